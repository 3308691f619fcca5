"""Copies the workspace's skills."""

import json
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from agentloop.importing.report import NotCarriedError
from agentloop.importing.source import ImportSource, read
from agentloop.importing.target import PlannedFile, Target
from agentloop.text import decode_file
from agentloop.tools.folder import owners_folder
from agentloop.tools.skills import Library, read_skill

_INSTRUCTIONS = Path("SKILL.md")
_CLUTTER = (".git", "__pycache__")


async def carry_skills(source: ImportSource, target: Target) -> None:
    workspace = owners_folder(target.config)
    taken = {name: skill.folder.name for name, skill in Library(workspace).skill_set().skills.items()}
    for folder in source.entries(source.workspace / "skills"):
        if folder / _INSTRUCTIONS not in source.entries(folder):
            continue
        with source.attempt(folder):
            if folder.name in source.settings.agents.defaults.disabled_skills:
                raise NotCarriedError("it is disabled")
            instructions = _with_front_matter(PlannedFile(_INSTRUCTIONS, read(folder / _INSTRUCTIONS)))
            name = read_skill(decode_file(instructions.data), folder).name
            if taken.setdefault(name, folder.name) != folder.name:
                raise NotCarriedError(f"another skill is named {name}")
            files = [instructions, *(each for each in _files(source, folder, folder) if each.name != _INSTRUCTIONS)]
            await target.add_files("skills", folder.name, workspace.root / "skills" / folder.name, files)


def _with_front_matter(file: PlannedFile) -> PlannedFile:
    """nanobot takes a skill without any. Its first line then describes it."""
    text = decode_file(file.data).lstrip()
    if text.startswith("---"):
        return file
    description = json.dumps(text.partition("\n")[0].strip("# "), ensure_ascii=False)
    return replace(file, data=f"---\ndescription: {description}\n---\n{text}".encode())


def _files(source: ImportSource, skill: Path, folder: Path) -> Iterator[PlannedFile]:
    for path in (each for each in source.entries(folder) if each.name not in _CLUTTER):
        if path.is_dir():
            yield from _files(source, skill, path)
            continue
        with source.attempt(path):
            yield PlannedFile(path.relative_to(skill), read(path), bool(path.stat().st_mode & stat.S_IXUSR))
