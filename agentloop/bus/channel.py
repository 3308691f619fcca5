"""The contract between the runtime and a place where people chat."""

from abc import ABC, abstractmethod
from typing import TYPE_CHECKING, ClassVar

from agentloop.bus.messages import OutboundMessage, Receipt, TurnEvent
from agentloop.config import Section

if TYPE_CHECKING:
    from agentloop.bus.bus import MessageBus


class Channel(ABC):
    """A channel that is loaded from the configuration is built with an instance of its `Settings`."""

    name: str
    Settings: ClassVar[type[Section]] = Section

    @abstractmethod
    async def run(self, bus: "MessageBus") -> None:
        """Publish messages to `bus` until cancelled. Confirm each to its sender only after publishing it."""

    async def send(self, message: OutboundMessage) -> None:
        """Deliver one message, or raise to be given it again later.

        A channel that cannot push leaves this out, and its messages wait for `MessageBus.collect`.
        """
        raise NotImplementedError

    def show(self, about: Receipt, event: TurnEvent) -> None:  # noqa: B027
        """See the progress of a message. This must not block, and a crash may lose events."""
