"""A Slack app, in Socket Mode."""

from collections.abc import Callable
from functools import cached_property
from typing import TYPE_CHECKING

from agentloop import OutboundMessage
from agentloop.platform.channel import PlatformChannel
from agentloop.platform.reception import Reception
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.session import Address
from agentloop_channels.slack.settings import SlackSettings

if TYPE_CHECKING:
    from agentloop_channels.slack.api import SlackApi

_EDIT_SECONDS = 1.5  # All chats share 50 edits a minute, and each reply needs a last one.


class SlackChannel(PlatformChannel):
    """Every command loads this module to check the configuration, so the SDK is imported only on first use."""

    name = "slack"
    Settings = SlackSettings
    settings: SlackSettings
    command_prefix = "!"

    def __init__(self, settings: SlackSettings) -> None:
        self.settings = settings

    @cached_property
    def _api(self) -> "SlackApi":
        from agentloop_channels.slack.api import SlackApi

        return SlackApi(self.settings)

    async def check(self) -> str:
        me = await self._api.identity()
        await self._api.socket_url()
        return f"@{me.user} in {me.team}"

    async def listen(self, reception: Reception, on_working: Callable[[], None]) -> None:
        from agentloop_channels.slack.sockets import listen

        await listen(self._api, reception, on_working)

    def split(self, text: str) -> tuple[str, str]:
        from agentloop_channels.slack.markup import first_part

        return first_part(text)

    def edit_seconds(self, address: Address, in_chat: int, in_all: int) -> float:
        return _EDIT_SECONDS * in_all

    async def post(self, message: OutboundMessage) -> str:
        return await self._api.post(message)

    async def edit(self, handle: str, message: OutboundMessage) -> None:
        await self._api.edit(handle, message)

    async def delete(self, handle: str, address: Address) -> None:
        await self._api.delete(handle, address)

    async def fetch(self, attachment: Attachment) -> bytes:
        return await self._api.download(attachment)

    async def aclose(self) -> None:
        if api := self.__dict__.pop("_api", None):
            await api.session.close()


__all__ = ["SlackChannel", "SlackSettings"]
