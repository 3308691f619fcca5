"""How much background work may wait for the helper model at once."""

from collections.abc import Collection

from agentloop.config.schema import CompactionSettings

_OVERDUE_SECONDS = 10
_MOST_WITH_OVERDUE = 16


def has_room(started: Collection[float], now: float, settings: CompactionSettings) -> bool:
    """While all the jobs are overdue, one more may start, so calls that hang do not hold up everyone else's.

    A bound that the operator has set may be all that the model's server can take, so it is never passed.
    """
    if len(started) < settings.max_concurrent:
        return True
    may_grow = "max_concurrent" not in settings.model_fields_set and len(started) < _MOST_WITH_OVERDUE
    return may_grow and all(abs(now - each) >= _OVERDUE_SECONDS for each in started)
