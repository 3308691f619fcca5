"""A web page for the owner: a chat, and a view of all that the agent keeps."""

from agentloop import MessageBus, Receipt, TurnEvent
from agentloop.admin import AdminChannel
from agentloop_channels.console.draft import ConsoleDraft
from agentloop_channels.console.settings import ConsoleSettings


class ConsoleChannel(AdminChannel):
    """It does not push, so what is meant for its chat stays in the outbox until a page is open to show it."""

    name = "console"
    Settings = ConsoleSettings

    def __init__(self, settings: ConsoleSettings | None = None) -> None:
        self.settings = settings or ConsoleSettings()
        self.link: str | None = None
        """The sign-in link, once the console listens."""
        self._draft = ConsoleDraft()

    async def run(self, bus: MessageBus) -> None:
        # Every command loads this module to check the configuration, and only `serve` needs the server.
        from agentloop_channels.console.server import serve

        await serve(self.settings, bus, self.admin, self._draft, self._announce)

    def show(self, about: Receipt, event: TurnEvent) -> None:
        self._draft.note(about, event)

    def _announce(self, link: str) -> None:
        self.link = link
        # Not a log line: logs are kept and shipped, and this holds the token.
        print(link, flush=True)


__all__ = ["ConsoleChannel", "ConsoleSettings"]
