"""Stops that the store has had no room for. They hold in this process, and are saved by the first commit that can."""

from agentloop.events import Reply
from agentloop.storage.database import Database, Tx

_MOST_ANSWERS = 1000


class UnsavedStops:
    def __init__(self) -> None:
        self.stopped_by: dict[int, int] = {}
        """For each entry to stop, the id of the last entry that was sent before the stop."""
        self._answers: dict[str, Reply] = {}

    def apply(self, tx: Tx) -> list[int]:
        """Within a commit that must know of them. It may yet be rolled back, so they are kept."""
        stops = self.stopped_by.copy()
        for entry_id, by in stops.items():
            tx.require_exclusive()
            tx.execute("UPDATE inbox SET stopped_by = ? WHERE id = ? AND stopped_by IS NULL", by, entry_id)
        return list(stops)

    async def save(self, db: Database) -> None:
        for entry_id in await db.write(self.apply) if self.stopped_by else ():
            self.stopped_by.pop(entry_id, None)

    def note_answer(self, receipt: str | None, reply: Reply) -> None:
        """A redelivery of the command must not stop the next turn."""
        if len(self._answers) >= _MOST_ANSWERS:
            del self._answers[next(iter(self._answers))]
        if receipt:
            self._answers[receipt] = reply

    def answer_to(self, receipt: str | None) -> Reply | None:
        return self._answers.get(receipt) if receipt else None
