"""Stand-ins for testing an agent with no provider: a scripted model, a strict model server and a movable clock."""

from typing import TYPE_CHECKING

from agentloop.testing.clock import MovableClock
from agentloop.testing.script import Hold, ScriptedModel, call

if TYPE_CHECKING:
    from agentloop.testing.server import ModelServer, RawResponse

__all__ = ["Hold", "ModelServer", "MovableClock", "RawResponse", "ScriptedModel", "call"]


def __getattr__(name: str) -> object:
    if name in ("ModelServer", "RawResponse"):
        from agentloop.testing import server

        return getattr(server, name)
    raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
