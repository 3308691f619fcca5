"""Stores in use have run the released migrations, so those never change. A change is a new, higher number."""

import hashlib

from tests.support import ROOT

RELEASED = {
    "0001_runtime.sql": "5fb36039c8fbedf60c81c54b7b26a31c282f2cb567b5f185c0403d909b1cabb7",
    "0002_work.sql": "d148087832c085b3bc9ef573228c747b878d8ae34e5ac43d36b1e6547fee5a04",
    "0003_channels.sql": "f28fbde810e723577f10ef69f07060a7e6cc0d42d1a606ef3f3491c77097b5a1",
    "0004_revisions.sql": "0a45923d2ee0ece6797b41ee6308c8ac806d374a5858a7107bcb77a1dcd6e732",
    "0005_search.sql": "eb050548d669c40e00804536972dfc18ac53660e973a3bf4beae9d61f7953fd2",
    "0006_memory.sql": "e17793f8471a3752e6f002dc508ec815c41a288a0c3629a94ba7e91fe94992e9",
    "0007_experience.sql": "991a86c9e48b3dc0a0ef6b1be07eac387e8b99d035c9633e0a961e75ac80aa15",
    "0008_workers.sql": "e9f09b20826d8e498977f5e12aa84538d5370f7af6099ab8b038d5c990b66847",
}
"""SHA-256, with LF line ends. Each file serves both SQLite and PostgreSQL."""


def checksum(path):
    return hashlib.sha256(path.read_bytes().replace(b"\r\n", b"\n")).hexdigest()


def migrations():
    return sorted((ROOT / "agentloop").glob("**/migrations/**/*.sql"), key=lambda path: path.name)


def test_the_released_migrations_are_unchanged_and_come_first():
    assert [(each.name, checksum(each)) for each in migrations()[: len(RELEASED)]] == list(RELEASED.items())


def test_migrations_are_numbered_without_a_gap_or_a_repeat():
    numbers = [int(each.name[:4]) for each in migrations()]
    assert numbers == list(range(1, len(numbers) + 1))


def test_a_checkout_with_windows_line_ends_has_the_same_checksums(tmp_path):
    first = migrations()[0]
    (copy := tmp_path / first.name).write_text(first.read_text(encoding="utf-8"), encoding="utf-8", newline="\r\n")
    assert b"\r\n" in copy.read_bytes() and checksum(copy) == RELEASED[first.name]
