"""Limits that a provider did not state, as a session's refused requests showed them."""

import json
from dataclasses import asdict, dataclass

from agentloop.storage.database import Tx

LASTS_SECONDS = 24 * 3600
"""A limit may have been raised, so it is found anew from time to time."""


@dataclass(frozen=True, slots=True)
class FoundLimits:
    """The most tokens and files that a model's provider was found to take in one request of a session."""

    model: str = ""
    until: float = 0
    tokens: int | None = None
    files: int | None = None

    def for_model(self, model: str, now: float) -> "FoundLimits":
        return self if self.model == model and now < self.until else FoundLimits(model)

    def within(self, budget: int) -> int:
        return min(budget, self.tokens or budget)


def from_json(text: str | None) -> FoundLimits:
    return FoundLimits(**json.loads(text)) if text else FoundLimits()


def store(tx: Tx, session_id: int, limits: FoundLimits) -> None:
    tx.execute("UPDATE sessions SET found_limits = ? WHERE id = ?", json.dumps(asdict(limits)), session_id)
