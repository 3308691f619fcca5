"""What a caller in this process gave with its message, and no store can hold. It is kept while that has work left."""

from collections import Counter
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager
from contextvars import Context as Variables
from dataclasses import dataclass
from typing import Any

from agentloop.bus.inbox import Entry
from agentloop.storage.database import Database, Tx
from agentloop.storage.fences import unfenced


@dataclass(frozen=True, slots=True)
class CallerValues:
    variables: Variables
    deps: Any = None
    check_output: Callable[[str], object] | None = None
    """Raises OutputError."""


class Requests:
    """By `Entry.request`, which a repeat of the message has too, and which the work that it starts inherits."""

    def __init__(self, db: Database, deps: Any) -> None:
        self._db = db
        self._deps = deps
        self.values: dict[str | None, CallerValues] = {}
        self._admitting: Counter[str] = Counter()
        self._admitted_since_look: set[str] = set()

    @contextmanager
    def admitting(self, request: str, values: CallerValues) -> Iterator[None]:
        """The values are in place before the message is stored, since its turn may start at once."""
        if (first := self.values.get(request)) is None or first.deps is None:
            self.values[request] = values
        self._admitting[request] += 1
        try:
            yield
        finally:
            self._admitting -= Counter([request])
            self._admitted_since_look.add(request)

    def deps_of(self, request: str | None, *, own: bool) -> Any:
        """None where the request's own have been lost."""
        if not own:
            return self._deps
        return self.values[request].deps if request in self.values else None

    def lacks_deps(self, entry: Entry) -> bool:
        return entry.options.own_deps and self.deps_of(entry.request, own=True) is None

    @contextmanager
    def as_caller(self, request: str | None) -> Iterator[None]:
        """Within this, context variables have the values that they had for the caller."""
        with ExitStack() as stack:
            if values := self.values.get(request):
                for variable, value in values.variables.items():
                    stack.callback(variable.reset, variable.set(value))
                stack.enter_context(unfenced())  # The caller may be a tool in another turn.
            yield

    async def tick(self) -> None:
        self._admitted_since_look.clear()
        if stored := self.values.keys() - self._admitting.keys():
            in_use = await self._db.read(_in_use)
            for request in stored - in_use - self._admitting.keys() - self._admitted_since_look:
                self.values.pop(request, None)


def _in_use(tx: Tx) -> set[str]:
    sql = "SELECT request FROM {} WHERE request IS NOT NULL"
    return {row["request"] for row in tx.rows(f"{sql.format('inbox')} UNION {sql.format('extension_events')}")}
