"""What features ask of a database. Their SQL keeps to what SQLite and PostgreSQL both accept, with `?` for values."""

from collections.abc import Awaitable, Callable, Collection, Iterable, Sequence, Sized
from contextlib import AbstractAsyncContextManager
from typing import Any, Concatenate, ParamSpec, Protocol, TypeVar

import anyio

from agentloop.errors import StorageError
from agentloop.logs import log_failure

_RETRY_SECONDS = 0.5
P = ParamSpec("P")
T = TypeVar("T")


class Row(Protocol):
    def __getitem__(self, column: str, /) -> Any: ...


class Tx(Protocol):
    def execute(self, sql: str, *values: object) -> int:
        """Run a statement, and return the number of rows that it changed."""

    def defer(self, sql: str, *values: object) -> None:
        """Run a statement whose result nobody reads. It keeps its place, but may travel with a later one."""

    def defer_to_commit(self, sql: str, *values: object) -> None:
        """The same for a change to a row that all chats share, which is then locked only during the commit."""

    def prefetch(self, *looks: Callable[["Tx"], object]) -> None:
        """A hint that these functions are about to be called, so that their queries can share a round trip.

        Each may be run on trial, finding nothing, so it must only read.
        """

    def require_exclusive(self) -> None:
        """What follows reaches beyond one chat, so a scoped write is rolled back and run again as `write`."""

    def execute_many(self, sql: str, rows: Iterable[Sequence[object]]) -> None: ...

    def rows(self, sql: str, *values: object) -> Sequence[Row]: ...

    def row(self, sql: str, *values: object) -> Row | None: ...

    def value(self, sql: str, *values: object) -> Any:
        """The first column of the first row, or None."""

    def scrub(self) -> None:
        """Ask that what this transaction deletes also leaves the database's log files soon."""

    def drop_copies(self) -> None:
        """Remove at once the copies of the store that migrations left."""

    def fire(self, change: object) -> None:
        """Run the store's triggers for a change of this type, within this transaction."""


class Triggers:
    """How a package keeps its own tables right when another, which does not know of it, changes something."""

    def __init__(self) -> None:
        self._by_type: dict[type, list[Callable[[Tx, Any], object]]] = {}
        self._reaching: set[type] = set()

    def add(self, kind: type[T], trigger: Callable[[Tx, T], object], *, is_local: bool = False) -> None:
        """A local one keeps to the chat that has changed, so it may run in a scoped write."""
        if not is_local:
            self._reaching.add(kind)
        self._by_type.setdefault(kind, []).append(trigger)

    def fire(self, tx: Tx, change: object) -> None:
        if type(change) in self._reaching:
            tx.require_exclusive()
        for trigger in self._by_type.get(type(change), ()):
            trigger(tx, change)


class Database(Protocol):
    """A transaction is a plain function of a `Tx`. It runs off the event loop, and may be run again after a rollback.

    Cancellation waits for it, so a caller always learns whether it committed.
    """

    triggers: Triggers

    async def read(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T: ...

    async def write(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """No other write runs meanwhile, in any process."""

    async def write_in(
        self, scope: Collection[str], work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs
    ) -> T:
        """Only scoped writes that share no name with `scope` may run meanwhile. A chat's name is its session's key.

        So `work` may check and then change only what its names stand for, and rely on what only `write` changes.
        """

    async def peek(self, work: Callable[Concatenate[Tx, P], T], /, *args: P.args, **kwargs: P.kwargs) -> T:
        """A `read` that is prefetched whole. It takes one round trip unless what it finds leads to further queries."""

    def polling(self, now: float) -> AbstractAsyncContextManager[None]:
        """One round of polls. What the last round asked is fetched together at its start, and holds until it writes."""

    async def poll(self, look: Callable[[Tx, float], T], now: float) -> T:
        """A `peek` for a tick, which passes an equal `look` each time. Within a round, `now` may be the round's."""

    def presence(self, worker: str) -> AbstractAsyncContextManager[None]:
        """Within this, every process that shares the store finds the worker present, for as long as it lives."""

    def is_present(self, tx: Tx, worker: str) -> bool: ...

    def stop_waiting(self) -> None:
        """The process is about to end, so no transaction is to wait for a database that has gone."""

    async def check_health(self) -> None:
        """Raise if the store is out of reach, out of room or seen to be damaged. The error names no path or host."""

    async def check_integrity(self) -> None:
        """Raise if the store is damaged. This may read all of it."""

    async def purge(self) -> None:
        """Leave no trace in the database's files of what has been deleted. Writers wait meanwhile."""


def marks(values: Sized, mark: str = "?") -> str:
    """A placeholder for each value."""
    return ", ".join([mark] * len(values))


def containing(text: str, *columns: str) -> tuple[str, list[str]]:
    """A condition, and its values, that one of the columns holds `text` in any case."""
    pattern = "%" + text.replace("!", "!!").replace("%", "!%").replace("_", "!_") + "%"
    condition = " OR ".join(f"LOWER({column}) LIKE LOWER(?) ESCAPE '!'" for column in columns)
    return f"({condition})", [pattern] * len(columns)


async def write_until_stored(
    db: Database,
    work: Callable[[Tx], T],
    on_trouble: Callable[[StorageError], None] | None = None,
    *,
    scope: Collection[str] = (),
) -> T:
    """Record something that has already happened, waiting out a full disk rather than having it happen twice."""
    return await retry_until_stored(lambda: db.write_in(scope, work) if scope else db.write(work), on_trouble)


async def retry_until_stored(
    attempt: Callable[[], Awaitable[T]], on_trouble: Callable[[StorageError], None] | None = None
) -> T:
    """Wait out a full disk, or a database that is restarting."""
    reported = False
    while True:
        try:
            return await attempt()
        except StorageError as error:
            if not reported:
                log_failure("Waiting for the store", error)
                reported = True
            if on_trouble:
                on_trouble(error)
        await anyio.sleep(_RETRY_SECONDS)
