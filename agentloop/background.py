"""Tasks that nobody awaits, with an owner all the same."""

import asyncio
import math
from collections.abc import Awaitable, Callable, Iterator
from contextlib import contextmanager
from contextvars import copy_context
from typing import ParamSpec, TypeVar, TypeVarTuple

import anyio
from anyio.abc import TaskGroup

from agentloop.errors import AgentLoopError
from agentloop.logs import log_failure

Args = TypeVarTuple("Args")
P = ParamSpec("P")
T = TypeVar("T")


class Background:
    """Starts jobs in a task group, logs their failures so that one cannot end the rest, and knows when none is left."""

    def __init__(self, group: TaskGroup) -> None:
        self._group = group
        self._context = copy_context()
        self._jobs = 0
        self._emptied = anyio.Event()
        self.ended = 0
        """How many jobs have ended."""

    @property
    def busy(self) -> bool:
        return self._jobs > 0

    @property
    def running(self) -> int:
        return self._jobs

    def start(self, what: str, job: Callable[[*Args], Awaitable[object]], *args: *Args) -> None:
        if self._group.cancel_scope.cancel_called:
            return

        async def run() -> None:
            try:
                await job(*args)
            except Exception as error:
                log_failure(f"{what} failed", error)
            finally:
                self._jobs -= 1
                self.ended += 1
                if not self._jobs:
                    self._emptied.set()
                    self._emptied = anyio.Event()

        self._jobs += 1
        # It must not be logged or fenced as part of the turn that happened to start it.
        self._context.copy().run(lambda: self._group.start_soon(run, name=what))

    async def idle(self) -> None:
        while self._jobs:
            await self._emptied.wait()


@contextmanager
def first_own_error() -> Iterator[None]:
    """Raise our own errors as themselves, not inside a task group's wrapper."""
    try:
        yield
    except BaseExceptionGroup as group:
        own: BaseException | None = group.subgroup(AgentLoopError)
        while isinstance(own, BaseExceptionGroup):
            own = own.exceptions[0]
        if own is None:
            raise
        raise own from None


def contained(function: Callable[P, Awaitable[T]]) -> Callable[P, Awaitable[T]]:
    """Someone else's code that awaits a cancelled task raises CancelledError, though nobody has cancelled ours."""

    async def call(*args: P.args, **kwargs: P.kwargs) -> T:
        try:
            return await function(*args, **kwargs)
        except asyncio.CancelledError as error:
            if is_being_cancelled():
                raise
            raise RuntimeError("it awaited something that was cancelled") from error

    return call


async def isolated(job: Callable[[*Args], Awaitable[T]], *args: *Args) -> T:
    """Run a task's whole job. If someone else's code cancels the task, raise RuntimeError so that its group goes on."""
    try:
        return await job(*args)
    except asyncio.CancelledError as error:
        if anyio.current_effective_deadline() == -math.inf:
            raise
        raise RuntimeError("its task was cancelled") from error


def is_being_cancelled() -> bool:
    task = asyncio.current_task()
    return anyio.current_effective_deadline() == -math.inf or bool(task and task.cancelling())
