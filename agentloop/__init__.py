"""A durable chat-agent runtime. These names are public, with those of `errors`, `platform`, `admin` and `testing`."""

from importlib import import_module
from typing import TYPE_CHECKING

from agentloop.startup import without_collecting

if TYPE_CHECKING:
    from agentloop.names import *  # noqa: F403
else:

    def __getattr__(name: str) -> object:
        # Loaded on first use, so that a command imports only the modules that it runs.
        if name in ("admin", "errors", "platform"):
            return import_module(f"agentloop.{name}")
        if name == "__all__" or name[:1].isupper():
            with without_collecting():
                names = import_module("agentloop.names")
            if hasattr(names, name):
                return getattr(names, name)
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")

    def __dir__() -> list[str]:
        return [*globals(), *__getattr__("__all__")]
