"""Whether `member_commands` names commands that exist."""

from collections.abc import AsyncIterator

from agentloop import plugins
from agentloop.cli.checks.finding import Finding
from agentloop.cli.checks.turn_request import Recorder
from agentloop.config import Config
from agentloop.dispatch.router import CommandRouter
from agentloop.errors import AgentLoopError
from agentloop.runtime import Runtime


async def findings(config: Config) -> AsyncIterator[Finding]:
    if config.member_commands is None:
        return
    try:
        added = [command for each in plugins.with_extensions(config, ())[1] for command in each.commands()]
        # The built-in extensions have commands only in a running agent, so one is started on a temporary store.
        async with Runtime(
            Recorder(),
            commands=added,
            profiles=dict.fromkeys(config.profiles),
            experience=config.experience,
            disabled_extensions=config.disabled_extensions,
        ) as agent:
            usable = CommandRouter(agent.commands, config.member_commands).usable_by("member")
    except AgentLoopError as error:
        yield Finding.of_error("commands", error)
    else:
        yield Finding("ok", "commands", f"members can use {', '.join(f'/{name}' for name in sorted(usable)) or 'none'}")
