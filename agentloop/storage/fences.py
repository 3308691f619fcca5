"""Work that was claimed writes behind a fence, so a worker that has lost its claim can commit nothing more for it."""

from collections.abc import Callable, Iterator
from contextlib import contextmanager
from contextvars import ContextVar
from dataclasses import dataclass

from agentloop.storage.database import Database, T, Tx

Check = Callable[[Tx], object]
"""Raises once the claim is lost."""


@dataclass(slots=True)
class _Fence:
    db: object
    check: Check
    stands: bool = True
    """A task that a tool started may outlive the block, and keeps its context."""


_fences: ContextVar[tuple[_Fence, ...]] = ContextVar("fences", default=())


@contextmanager
def fenced(db: Database, check: Check) -> Iterator[None]:
    """Within this, whatever code writes to `db`, its transaction starts with `check`."""
    fence = _Fence(db, check)
    token = _fences.set((*_fences.get(), fence))
    try:
        yield
    finally:
        fence.stands = False
        _fences.reset(token)


@contextmanager
def unfenced() -> Iterator[None]:
    """For giving a claim back."""
    token = _fences.set(())
    try:
        yield
    finally:
        _fences.reset(token)


def behind_fences(db: object, work: Callable[[Tx], T]) -> Callable[[Tx], T]:
    checks = [each.check for each in _fences.get() if each.db is db and each.stands]

    def checked(tx: Tx) -> T:
        tx.prefetch(*checks)
        for check in checks:
            check(tx)
        return work(tx)

    return checked
