"""What the channels of chat platforms share: access, reconnection, and the calls that delivery makes of them."""

import random
from abc import abstractmethod
from collections.abc import Callable
from typing import Annotated, Any

import anyio
from loguru import logger
from pydantic import BeforeValidator, field_validator

from agentloop.background import first_own_error
from agentloop.bus.bus import MessageBus
from agentloop.bus.channel import Channel
from agentloop.bus.messages import OutboundMessage
from agentloop.config import Section
from agentloop.errors import ConfigError, NotRunningError, SlowDownError
from agentloop.logs import describe
from agentloop.platform.members import ANYONE
from agentloop.platform.reception import Reception
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.session import Address

_FIRST_WAIT_SECONDS = 0.5
_LONGEST_WAIT_SECONDS = 60


def _listed(value: Any) -> Any:
    items = value if isinstance(value, list | tuple) else [value]
    if not all(isinstance(each, str | int) and not isinstance(each, bool) for each in items):
        raise ValueError("this needs a list of ids")
    return [word for each in items for word in str(each).replace(",", " ").split()]


Ids = Annotated[tuple[str, ...], BeforeValidator(_listed)]


class AccessSettings(Section):
    allow_from: Ids = ()
    owners: Ids = ()

    @field_validator("owners")
    @classmethod
    def _named(cls, owners: tuple[str, ...]) -> tuple[str, ...]:
        if ANYONE in owners:
            raise ValueError('owners must be named one by one. `allow_from: ["*"]` lets anyone in as a member')
        return owners


class PlatformChannel(Channel):
    """Its calls raise `PlatformError`s, or `ConfigError` for a token that is refused."""

    settings: AccessSettings
    command_prefix = "/"
    reception: Reception
    """Set by the runtime, before `run`."""

    @abstractmethod
    async def check(self) -> str:
        """Try the tokens, and say who the bot is."""

    @abstractmethod
    async def listen(self, reception: Reception, on_working: Callable[[], None]) -> None:
        """Pass messages on until the connection fails. Call `on_working` whenever it has proved sound."""

    @abstractmethod
    def split(self, text: str) -> tuple[str, str]:
        """As much Markdown as fits in one message, and the rest."""

    @abstractmethod
    async def post(self, message: OutboundMessage) -> str:
        """Send one part or one file, and return the platform's id for it."""

    @abstractmethod
    async def edit(self, handle: str, message: OutboundMessage) -> None: ...

    @abstractmethod
    async def delete(self, handle: str, address: Address) -> None: ...

    @abstractmethod
    def edit_seconds(self, address: Address, in_chat: int, in_all: int) -> float:
        """The time between two edits of a draft, while so many turns run in its chat and on this channel."""

    @abstractmethod
    async def fetch(self, attachment: Attachment) -> bytes: ...

    @abstractmethod
    async def aclose(self) -> None: ...

    async def show_typing(self, address: Address) -> None:
        """Where the platform has a sign for it."""

    async def send(self, message: OutboundMessage) -> None:
        await self.post(message)

    async def run(self, bus: MessageBus) -> None:
        await self.reception.guard(self.name, self.settings.allow_from, self.settings.owners)
        try:
            await self._stay_connected(self.reception)
        finally:
            with anyio.CancelScope(shield=True):
                await self.aclose()

    async def _stay_connected(self, reception: Reception) -> None:
        """A token that is refused at the start is an error. Any later trouble must not end the other channels."""
        starting, failures, trouble = True, 0, ""

        def on_working() -> None:
            nonlocal starting, failures, trouble
            if trouble:
                logger.info("The channel {} works again", self.name)
            starting, failures, trouble = False, 0, ""

        while True:
            wait = 0.0
            try:
                with first_own_error():
                    await self.listen(reception, on_working)
            except Exception as error:
                if starting and isinstance(error, ConfigError):
                    raise
                if describe(error) != trouble and not isinstance(error, NotRunningError):
                    logger.warning("The channel {} will keep trying: {}", self.name, trouble := describe(error))
                wait = error.seconds if isinstance(error, SlowDownError) else 0
            backoff = min(_FIRST_WAIT_SECONDS * 2 ** min(failures, 10), _LONGEST_WAIT_SECONDS)
            starting, failures = False, failures + 1
            await anyio.sleep(max(wait, backoff * random.uniform(0.75, 1)))
