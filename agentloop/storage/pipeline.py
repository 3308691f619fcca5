"""Sends many statements to PostgreSQL in one round trip.

It drives libpq's pipeline mode itself. psycopg's own pipeline writes each statement to the socket separately, so a
row that one statement locks would stay locked while this thread waits for the interpreter to send the next.
"""

import functools
import itertools
import re
import select
from collections.abc import Sequence
from dataclasses import dataclass, field
from typing import Any

import psycopg
from psycopg.adapt import PyFormat, Transformer
from psycopg.pq import DiagnosticField, ExecStatus
from psycopg.pq.abc import PGresult
from psycopg.rows import DictRow

Connection = psycopg.Connection[DictRow]
_MOST_PREPARED = 400


@dataclass(slots=True)
class SqlStatement:
    sql: str
    values: Sequence[object] = ()
    rows: list[DictRow] | None = None
    """None until it has been answered."""
    changed: int = field(default=0, init=False)


class Pipeline:
    def __init__(self, connection: Connection) -> None:
        self._connection = connection
        self._adapter = Transformer(connection)
        self._prepared: dict[tuple[str, tuple[int, ...]], bytes] = {}
        self._numbers = itertools.count()

    def run(self, statements: Sequence[SqlStatement]) -> None:
        """Raises the error of the first that fails. Those after it do not run."""
        if len(self._prepared) > _MOST_PREPARED:
            self._prepared.clear()
            self._connection.execute("DEALLOCATE ALL")
        adapter, pgconn = self._adapter, self._connection.pgconn
        bound = [
            (
                each,
                adapter.dump_sequence(each.values, [PyFormat.AUTO] * len(each.values)),
                adapter.types,
                adapter.formats,
            )
            for each in statements
        ]
        sent: list[SqlStatement | tuple[str, tuple[int, ...]]] = []
        try:
            pgconn.enter_pipeline_mode()
            for statement, values, types, formats in bound:
                if (key := (statement.sql, types or ())) not in self._prepared:
                    self._prepared[key] = b"agentloop_%d" % next(self._numbers)
                    pgconn.send_prepare(self._prepared[key], _native(statement.sql), types)
                    sent.append(key)
                pgconn.send_query_prepared(self._prepared[key], values, formats)
                sent.append(statement)
            pgconn.pipeline_sync()
            while pgconn.flush():
                self._wait(select.POLLIN | select.POLLOUT)
            results = [self._result() for _ in range(len(sent) + 1)]
            pgconn.exit_pipeline_mode()
        except BaseException:
            self._connection.close()
            raise
        for each, result in zip(sent, results, strict=False):
            if result.status in (ExecStatus.FATAL_ERROR, ExecStatus.PIPELINE_ABORTED):
                if isinstance(each, tuple):
                    del self._prepared[each]
            elif isinstance(each, SqlStatement):
                each.rows, each.changed = self._rows(result), result.command_tuples or 0
        if failed := next((each for each in results if each.status == ExecStatus.FATAL_ERROR), None):
            raise _error(failed)

    def _wait(self, events: int) -> None:
        (poll := select.poll()).register(self._connection.pgconn.socket, events)
        poll.poll()
        self._connection.pgconn.consume_input()

    def _result(self) -> PGresult:
        pgconn = self._connection.pgconn
        while pgconn.is_busy():
            self._wait(select.POLLIN)
        if (result := pgconn.get_result()) is None or self._connection.closed:
            raise psycopg.OperationalError("the connection was lost")
        if result.status != ExecStatus.PIPELINE_SYNC:
            if result.error_field(DiagnosticField.SEVERITY_NONLOCALIZED) in (b"FATAL", b"PANIC"):
                raise _error(result)
            pgconn.get_result()  # The mark that ends a statement's results.
        return result

    def _rows(self, result: PGresult) -> list[dict[str, Any]]:
        if not result.ntuples:
            return []
        names = [(result.fname(column) or b"").decode() for column in range(result.nfields)]
        self._adapter.set_pgresult(result)
        return self._adapter.load_rows(0, result.ntuples, lambda values: dict(zip(names, values, strict=True)))


@functools.lru_cache(1024)
def _native(sql: str) -> bytes:
    numbers = itertools.count(1)
    return re.sub(r"\?", lambda _: f"${next(numbers)}", sql).encode()


def _error(result: PGresult) -> psycopg.Error:
    state, message = (
        (result.error_field(each) or b"").decode(errors="replace")
        for each in (DiagnosticField.SQLSTATE, DiagnosticField.MESSAGE_PRIMARY)
    )
    try:
        return psycopg.errors.lookup(state)(message)
    except KeyError:
        return psycopg.OperationalError(message or "the connection was lost")
