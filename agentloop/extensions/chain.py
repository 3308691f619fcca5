"""The loaded extensions, as the plain functions that the core calls. The core knows nothing else of them."""

import inspect
from collections.abc import Sequence
from contextlib import AbstractContextManager, nullcontext
from dataclasses import replace

import anyio

from agentloop.background import contained
from agentloop.bus.screening import EXTENSION_SECONDS, Guard
from agentloop.clock import Clock
from agentloop.context.additions import PromptAddition
from agentloop.dispatch.commands import CommandContext
from agentloop.errors import ConfigError, StorageError
from agentloop.extension import Extension, overriding
from agentloop.logs import describe, log_failure
from agentloop.text import clean
from agentloop.turn.model_calls import ModelWrappers
from agentloop.turn.prompts import PromptContext
from agentloop.turn.runner import TurnWrapper
from agentloop.turn.tool_calls import ToolWrapper

_TICK_SECONDS = 0.25


def named(extensions: Sequence[Extension]) -> list[Extension]:
    """Give each a name of its own, since its events are kept under that."""
    taken: set[str] = set()
    for number, each in enumerate(extensions, 1):
        if not isinstance(each, Extension):
            raise ConfigError(f"{each!r} is not an extension. Pass an instance of a subclass of `Extension`.")
        for method, _ in inspect.getmembers(Extension, inspect.iscoroutinefunction):
            own = getattr(each, method)
            if not (inspect.iscoroutinefunction(own) or inspect.iscoroutinefunction(inspect.unwrap(own))):
                raise ConfigError(f"{type(each).__name__}.{method} must be defined with `async def`.")
        if each.name in taken:
            raise ConfigError(f"Two extensions are named {each.name}.")
        plain = type(each).__name__
        each.name = each.name or (f"{plain} {number}" if plain in taken else plain)
        taken.add(each.name)
    return list(extensions)


class ExtensionChain:
    """A program's own come first and outermost, so an owner approves a call as it will really run."""

    def __init__(self, own: Sequence[Extension], built_in: Sequence[Extension], clock: Clock) -> None:
        self._clock = clock
        self._built_in = built_in
        self._all = [*own, *built_in]
        self._adding = overriding([*built_in, *own], "add_to_prompt")
        self._ticking = overriding(self._all, "tick")
        self._ticking_own = anyio.Lock()
        self._trouble: dict[str, str] = {}
        self.guards: list[Guard] = [contained(each.on_message) for each in overriding(self._all, "on_message")]
        self.tool_wrappers: list[ToolWrapper] = [
            contained(each.wrap_tool_call) for each in overriding(self._all, "wrap_tool_call")
        ]
        self._carrying = overriding(self._all, "carry")
        self.turn_wrappers: list[TurnWrapper] = [
            contained(each.wrap_turn) for each in overriding(self._all, "wrap_turn")
        ]
        self.model_wrappers = ModelWrappers(
            [contained(each.wrap_model_call) for each in overriding(self._all, "wrap_model_call")],
            hold_streaming=any(each.holds_streaming for each in self._all),
            hold_to_the_end=any(each.holds_streaming for each in overriding(self._all, "wrap_turn")),
        )

    def carry(self) -> dict[str, str]:
        carried: dict[str, str] = {}
        for each in self._carrying:
            try:
                carried |= {str(key): str(value) for key, value in each.carry().items()}
            except Exception as error:
                log_failure(f"carry of the extension {each.name} failed", error)
        return carried

    async def additions(self, context: PromptContext) -> list[PromptAddition]:
        """`/status` never queues, so it waits for no outside service to measure the prompt."""
        found = []
        for each in self._adding:
            try:
                with self._in_time(each):
                    added = (
                        await contained(each.add_to_prompt)(context)
                        if context.entry or each in self._built_in
                        else None
                    )
                if isinstance(added, PromptAddition):
                    found.append(replace(added, standing=clean(added.standing), this_turn=clean(added.this_turn)))
                elif added:
                    found.append(PromptAddition(each.name, this_turn=clean(added)))
            except Exception as error:
                if isinstance(error, StorageError) and each in self._built_in:
                    raise
                log_failure(f"add_to_prompt of the extension {each.name} failed", error)
        return found

    async def status_lines(self, context: CommandContext) -> list[str]:
        lines = []
        for each in overriding(self._all, "add_to_status"):
            try:
                with self._in_time(each):
                    lines.append(await contained(each.add_to_status)(context))
            except Exception as error:
                log_failure(f"add_to_status of the extension {each.name} failed", error)
        return [str(line) for line in lines if line]

    async def tick_built_in(self) -> None:
        await self._tick([each for each in self._ticking if each in self._built_in])

    async def tick_own(self) -> None:
        async with self._ticking_own:
            await self._tick([each for each in self._ticking if each not in self._built_in])

    async def keep_ticking_own(self) -> None:
        """On a timer of their own, so that a slow one delays no stop, recovery or delivery."""
        while any(each not in self._built_in for each in self._ticking):
            await self.tick_own()
            await anyio.sleep(_TICK_SECONDS)

    async def _tick(self, extensions: Sequence[Extension]) -> None:
        for each in extensions:
            try:
                with self._in_time(each):
                    await contained(each.tick)()
                self._trouble.pop(each.name, None)
            except Exception as error:
                if describe(error) != self._trouble.get(each.name):
                    log_failure(f"A tick of the extension {each.name} failed", error)
                self._trouble[each.name] = describe(error)

    def _in_time(self, extension: Extension) -> AbstractContextManager[None]:
        return nullcontext() if extension in self._built_in else self._clock.fail_after(EXTENSION_SECONDS)
