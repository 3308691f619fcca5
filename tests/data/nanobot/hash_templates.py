"""Adds the lines of nanobot's workspace templates to those that the import knows.

python -m tests.data.nanobot.hash_templates SITE_PACKAGES...
"""

import sys
from pathlib import Path

from agentloop.importing import templates

FILES = ("AGENTS.md", "HEARTBEAT.md", "SOUL.md", "USER.md", "legacy/SOUL.md", "memory/MEMORY.md")

if __name__ == "__main__":
    known = Path(templates.__file__).with_name(templates.HASHES)
    paths = [Path(folder, "nanobot/templates", name) for folder in sys.argv[1:] for name in FILES]
    lines = [line for path in paths if path.exists() for line in path.read_text().splitlines() if line.strip()]
    hashes = {*known.read_text().split(), *map(templates.line_hash, lines)}
    known.write_text("".join(f"{each}\n" for each in sorted(hashes)))
