"""The import, step by step. Each thing is carried whole or not at all, so a run that was cut short can be repeated."""

from collections.abc import Callable, Iterable, Sequence
from pathlib import Path

from agentloop.config import Config
from agentloop.errors import ConfigError
from agentloop.extensions.memory import people
from agentloop.importing import memories
from agentloop.importing.chats import OWNER
from agentloop.importing.configuration import carry_configuration, written_path
from agentloop.importing.conversations import carry_sessions
from agentloop.importing.cron import carry_jobs
from agentloop.importing.report import ImportReport
from agentloop.importing.skills import carry_skills
from agentloop.importing.source import ImportSource, open_source
from agentloop.importing.target import open_target
from agentloop.tools.folder import owners_folder


async def import_nanobot(
    config: Config,
    folder: Path,
    *,
    workspace: Path | None = None,
    owners: Sequence[str] = (),
    dry_run: bool = False,
    progress: Callable[[Sequence[Path]], Iterable[Path]] = iter,
) -> ImportReport:
    """`owners` are the owner's own ids on other channels. `progress` passes the session files on as they are needed."""
    owners = sorted({people.checked(each) for each in owners} - {OWNER})
    source = open_source(folder, workspace, report := ImportReport())
    _check_apart(source, config)
    async with open_target(config, report, dry_run=dry_run) as target:
        await carry_sessions(source, target, progress(source.session_files()))
        await memories.carry_facts(source, target)
        await memories.link_owners(target, owners)
        await memories.carry_history(source, target, owners)
        await memories.carry_persona(source, target)
        await carry_skills(source, target)
        await carry_jobs(source, target, owners)
        await carry_configuration(source, target, owners)
    return report


def _check_apart(source: ImportSource, config: Config) -> None:
    written = {
        "`data_dir`": config.data_dir.resolve(),
        "`workspace`": owners_folder(config).root,
        "The configuration": written_path(config).parent.resolve(),
    }
    for name, path in written.items():
        if path.is_relative_to(source.folder) or path.is_relative_to(source.workspace):
            raise ConfigError(f"{name} is among nanobot's files, which the import never changes. Move it from {path}.")
