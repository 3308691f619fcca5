"""The types of fact, and which of them each level of capture takes."""

from enum import StrEnum
from typing import Literal

Level = Literal["conservative", "balanced", "aggressive"]


class FactType(StrEnum):
    explicit = "note"
    correction = "correction"
    preference = "preference"
    decision = "decision"
    convention = "convention"
    insight = "insight"
    runbook = "runbook"
    goal = "goal"


_CONSERVATIVE = frozenset({FactType.explicit, FactType.correction, FactType.preference})
_BALANCED = _CONSERVATIVE | {FactType.decision, FactType.convention, FactType.insight, FactType.runbook}
TAKEN: dict[Level, frozenset[FactType]] = {
    "conservative": _CONSERVATIVE,
    "balanced": _BALANCED,
    "aggressive": _BALANCED | {FactType.goal},
}
