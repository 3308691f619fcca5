"""Receipts of deletions: counts and a reason code, and no content. The database refuses to change them."""

import json
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Literal

from agentloop.storage.database import Row, Tx

Reason = Literal["request", "consent_withdrawn", "retention", "legal", "other"]


@dataclass(frozen=True, slots=True)
class Erasure:
    id: int
    erased_at: float
    subject: str
    reason: Reason
    counts: Mapping[str, int]


def record(tx: Tx, subject: str, reason: Reason, counts: Mapping[str, int], now: float) -> Erasure:
    sql = "INSERT INTO erasures (erased_at, subject, reason, counts) VALUES (?, ?, ?, ?) RETURNING *"
    (row,) = tx.rows(sql, now, subject, reason, json.dumps(counts, sort_keys=True))
    return _erasure(row)


def every(tx: Tx) -> list[Erasure]:
    return [_erasure(row) for row in tx.rows("SELECT * FROM erasures ORDER BY id")]


def _erasure(row: Row) -> Erasure:
    return Erasure(row["id"], row["erased_at"], row["subject"], row["reason"], json.loads(row["counts"]))
