"""What the operator sees and does, across all people. Looking changes nothing, and long lists come in pages."""

from importlib import import_module
from typing import TYPE_CHECKING

from agentloop.admin.channel import AdminChannel as AdminChannel

if TYPE_CHECKING:
    from agentloop.admin.names import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use: they would add 5% to the start of every command, and few commands need them.
        if name == "__all__" or name[:1].isupper():
            return getattr(import_module("agentloop.admin.names"), name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
