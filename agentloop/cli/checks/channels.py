"""The channels, and what they could be made to spend."""

from collections.abc import AsyncIterator

import anyio

from agentloop import plugins
from agentloop.cli.checks.finding import PROBE_SECONDS, Finding
from agentloop.cli.exposure import spending_risks
from agentloop.config import Config
from agentloop.errors import AgentLoopError
from agentloop.platform.channel import PlatformChannel


async def findings(config: Config) -> AsyncIterator[Finding]:
    yield Finding("ok", "channels", ", ".join(config.channels) or "none. `serve` needs one under `channels`.")
    for channel in plugins.configured_channels(config) if config.channels else ():
        if isinstance(channel, PlatformChannel):
            yield await _messenger(channel)
    for risk in spending_risks(config):
        yield Finding("warning", "limits", risk)


async def _messenger(channel: PlatformChannel) -> Finding:
    try:
        with anyio.move_on_after(PROBE_SECONDS):
            return Finding("ok", channel.name, await channel.check())
        return Finding("failed", channel.name, f"no answer within {PROBE_SECONDS} s")
    except AgentLoopError as error:
        return Finding.of_error(channel.name, error)
    finally:
        await channel.aclose()
