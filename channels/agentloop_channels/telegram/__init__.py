"""A Telegram bot, by long polling."""

from functools import cached_property
from typing import TYPE_CHECKING

from agentloop import Address, Attachment, OutboundMessage
from agentloop.platform import PlatformChannel, Reception
from agentloop_channels.telegram.settings import LONGEST_TEXT, TelegramSettings

if TYPE_CHECKING:
    from agentloop_channels.telegram.api import BotApi

# Telegram takes about one message a second in a direct chat, and 20 a minute in a group.
_EDIT_SECONDS_DIRECT = 1.2
_EDIT_SECONDS_GROUP = 3.5
_EDITS_PER_SECOND = 20


class TelegramChannel(PlatformChannel):
    """Every command loads this module to check the configuration, so the SDK is imported only on first use."""

    name = "telegram"
    Settings = TelegramSettings
    settings: TelegramSettings
    max_length = LONGEST_TEXT

    @cached_property
    def _api(self) -> "BotApi":
        from agentloop_channels.telegram.api import BotApi

        return BotApi(self.settings)

    async def check(self) -> str:
        me = await self._api.identity()
        await self._api.check_for_webhook()
        privacy = "" if me.can_read_all_group_messages else ". In groups it may miss @mentions: privacy mode is on"
        return f"@{me.username}{privacy}"

    async def listen(self, reception: Reception) -> None:
        from agentloop_channels.telegram.polling import poll

        await poll(self._api, reception)

    def length_of(self, markdown: str) -> int:
        from agentloop_channels.telegram.markup import length_of

        return length_of(markdown)

    def edit_seconds(self, address: Address, in_chat: int, in_all: int) -> float:
        alone = _EDIT_SECONDS_GROUP if address.chat_id.startswith("-") else _EDIT_SECONDS_DIRECT
        return max(alone * in_chat, in_all / _EDITS_PER_SECOND)

    async def post(self, message: OutboundMessage) -> str:
        return await self._api.post(message)

    async def edit(self, handle: str, message: OutboundMessage) -> None:
        await self._api.edit(handle, message)

    async def delete(self, handle: str, address: Address) -> None:
        await self._api.delete(handle, address)

    async def show_typing(self, address: Address) -> None:
        await self._api.show_typing(address)

    async def fetch(self, attachment: Attachment) -> bytes:
        return await self._api.download(attachment.source)

    async def aclose(self) -> None:
        if api := self.__dict__.pop("_api", None):
            await api.aclose()


__all__ = ["TelegramChannel", "TelegramSettings"]
