"""A Slack app, in Socket Mode."""

from functools import cached_property
from typing import TYPE_CHECKING

from agentloop import Address, Attachment, OutboundMessage
from agentloop.platform import PlatformChannel, Reception
from agentloop_channels.slack.settings import SlackSettings

if TYPE_CHECKING:
    from agentloop_channels.slack.api import SlackApi


class SlackChannel(PlatformChannel):
    """Every command loads this module to check the configuration, so the SDK is imported only on first use."""

    name = "slack"
    Settings = SlackSettings
    settings: SlackSettings
    command_prefix = "!"
    max_length = 3000  # A section's limit, which a message with buttons needs. An edit's is 4,000.

    @cached_property
    def _api(self) -> "SlackApi":
        from agentloop_channels.slack.api import SlackApi

        return SlackApi(self.settings)

    async def check(self) -> str:
        me = await self._api.identity()
        await self._api.socket_url()
        return f"@{me.user} in {me.team}"

    async def listen(self, reception: Reception) -> None:
        from agentloop_channels.slack.sockets import listen

        await listen(self._api, reception)

    def length_of(self, markdown: str) -> int:
        from agentloop_channels.slack.markup import length_of

        return length_of(markdown)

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
