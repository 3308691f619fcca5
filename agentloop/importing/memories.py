"""Carries the memory files to the owner, and the persona to the workspace."""

from collections.abc import Collection, Sequence
from functools import partial
from pathlib import Path

from agentloop.extensions.memory import facts, people, scope
from agentloop.extensions.memory.facts import Fact
from agentloop.extensions.memory.gate import FactType, has_credential
from agentloop.importing.chats import OWNER, chat_of, is_housekeeping
from agentloop.importing.report import NotCarriedError
from agentloop.importing.session_file import record_of
from agentloop.importing.source import ImportSource
from agentloop.importing.statements import statements
from agentloop.importing.target import Target
from agentloop.importing.templates import own_text
from agentloop.storage.database import Tx
from agentloop.text import clean, counted, split
from agentloop.tools.folder import owners_folder

_ORIGIN = "import:nanobot"
_LONGEST_FACT_TOKENS = 1000
_HISTORY = "nanobot-history.md"


async def carry_facts(source: ImportSource, target: Target) -> None:
    notes = [each for each in source.entries(source.workspace / "memory") if each.suffix == ".md"]
    for path in (each for each in notes if each.name != "HISTORY.md"):
        await _carry_file(source, target, path, FactType.explicit)
    await _carry_file(source, target, source.workspace / "USER.md", FactType.preference)


async def link_owners(target: Target, owners: Sequence[str]) -> None:
    for each in owners:
        await target.change(partial(people.link, one=OWNER, other=each))
    linked = await target.db.read(people.identities, OWNER) if target.db else []
    reached = " and ".join(dict.fromkeys([OWNER, *owners, *linked]))
    target.report.note(
        f"The memory files reach only {reached}. To have them in your other chats: "
        f"`agentloop people link {OWNER} ID`, with an id such as telegram:12345 or console:owner."
    )
    if owners and target.report.imported_before.total():
        target.report.note("What was imported before stays as it is, so its schedules keep the rights that they had.")


async def carry_persona(source: ImportSource, target: Target) -> None:
    texts = {name: own_text(source.text(source.workspace / name)) for name in ("SOUL.md", "AGENTS.md")}
    if not (written := {name: text for name, text in texts.items() if text}):
        return
    path, names = owners_folder(target.config).root / "AGENTS.md", " and ".join(written)
    with source.attempt(names):
        if await target.add_files("files", path.name, path, "\n\n".join(written.values()).encode() + b"\n"):
            target.report.note(f"What was added to {names} goes to {path}. As in nanobot, every chat sees it.")


async def carry_history(source: ImportSource, target: Target, owners: Collection[str]) -> None:
    """nanobot's log of earlier summaries becomes a file that only owners' tools can search."""
    log = source.workspace / "memory" / "history.jsonl"
    entries, of_others = source.text(log.with_name("HISTORY.md")).strip().split("\n\n"), 0
    for number, line in enumerate(source.text(log).split("\n"), 1):
        if not line.strip():
            continue
        with source.attempt(f"{source.name(log)}, line {number}"):
            record = record_of(line)
            if not (key := str(record.get("session_key") or "")) or chat_of(key).person in (OWNER, *owners):
                entries.append(f"## {record.get('timestamp', '')}\n\n{record.get('content', '')}")
            elif not is_housekeeping(key):
                of_others += 1
    if of_others:
        target.report.leave(source.name(log), f"{counted(of_others, 'entry', 'entries')} from chats not the owner's")
    kept = [each for each in entries if not has_credential(each)]
    if secret := len(entries) - len(kept):
        target.report.leave(source.name(log), f"{counted(secret, 'entry', 'entries')} with a password or a key")
    if text := clean("\n\n".join(filter(None, kept))):
        with source.attempt(log):
            path = owners_folder(target.config).root / _HISTORY
            if await target.add_files("files", _HISTORY, path, f"{text}\n".encode()):
                target.report.note(f"nanobot's log of earlier summaries goes to {path}.")


async def _carry_file(source: ImportSource, target: Target, path: Path, kind: FactType) -> None:
    def store(tx: Tx, fact: Fact) -> None:
        facts.add(tx, scope.of_person(tx, OWNER, target.config.project), fact, now, check_at=None)

    now, seen = target.clock.now(), set()
    for statement in statements(clean(source.text(path))):
        with source.attempt(f"{source.name(path)}, line {statement.line}"):
            if has_credential(statement.text):
                raise NotCarriedError("it seems to hold a password or a key")
            for text in (each for each in split(statement.text, _LONGEST_FACT_TOKENS) if each not in seen):
                seen.add(text)
                fact = Fact(text, kind, _ORIGIN, OWNER, min(now, path.stat().st_mtime))
                await target.add("facts", text, partial(store, fact=fact))
