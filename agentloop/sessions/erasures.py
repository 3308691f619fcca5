"""Receipts of deletions: counts and a reason code, and no content. The database refuses to change them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass, replace
from typing import Literal

from agentloop.errors import StorageError
from agentloop.logs import log_failure
from agentloop.storage.database import Database, Row, Tx

Reason = Literal["request", "consent_withdrawn", "retention", "legal", "other"]
# A receipt cannot change, so this is kept among the store's marks, with the receipt's id after it.
_OWED = "rewrite owed by erasure "


@dataclass(frozen=True, slots=True)
class Erasure:
    id: int
    erased_at: float
    subject: str
    reason: Reason
    counts: Mapping[str, int]
    rewrite_pending: bool = False
    """The rows are deleted, but the store's files may hold traces of them until they are rewritten."""


def record(tx: Tx, subject: str, reason: Reason, counts: Mapping[str, int], now: float) -> Erasure:
    tx.drop_copies()
    sql = "INSERT INTO erasures (erased_at, subject, reason, counts) VALUES (?, ?, ?, ?) RETURNING *"
    (row,) = tx.rows(sql, now, subject, reason, json.dumps(counts, sort_keys=True))
    return _erasure(row)


def every(tx: Tx) -> list[Erasure]:
    found, owed = map(_erasure, tx.rows("SELECT * FROM erasures ORDER BY id")), owing_rewrite(tx)
    return [replace(each, rewrite_pending=each.id in owed) for each in found]


def owe_rewrite(tx: Tx, receipt: Erasure) -> None:
    """In the erasure's own commit, so that no crash parts the two."""
    tx.execute("INSERT INTO imported (mark) VALUES (?)", f"{_OWED}{receipt.id}")


def owing_rewrite(tx: Tx) -> list[int]:
    rows = tx.rows("SELECT mark FROM imported WHERE mark LIKE ?", f"{_OWED}%")
    return sorted(int(row["mark"].removeprefix(_OWED)) for row in rows)


async def finish_rewrites(db: Database) -> None:
    """An erasure that commits meanwhile still owes its own."""
    if owed := [(f"{_OWED}{each}",) for each in await db.read(owing_rewrite)]:
        await db.purge()
        await db.write(lambda tx: tx.execute_many("DELETE FROM imported WHERE mark = ?", owed))


async def resume_rewrites(db: Database) -> None:
    """At a start, which a failure here does not prevent."""
    try:
        await finish_rewrites(db)
    except StorageError as error:
        log_failure("Erased text may be left in the store's files until the next start", error)


def _erasure(row: Row) -> Erasure:
    return Erasure(row["id"], row["erased_at"], row["subject"], row["reason"], json.loads(row["counts"]))
