"""An OpenAI-compatible HTTP API."""

from agentloop import Channel, MessageBus
from agentloop_channels.http.settings import HttpSettings


class HttpChannel(Channel):
    name = "http"
    Settings = HttpSettings

    def __init__(self, settings: HttpSettings | None = None) -> None:
        self.settings = settings or HttpSettings()

    async def run(self, bus: MessageBus) -> None:
        # Every command loads this module to check the configuration, and only `serve` needs the server.
        from agentloop_channels.http.server import serve

        await serve(self.settings, bus)


__all__ = ["HttpChannel", "HttpSettings"]
