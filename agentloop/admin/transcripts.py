"""One session's transcript and summaries."""

from dataclasses import dataclass
from typing import Literal

from agentloop.admin.paging import FETCHED, Page, number_in, page_of
from agentloop.bus import edits
from agentloop.sessions import renditions, summaries, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.summaries import SummaryKind
from agentloop.sessions.transcript import END, Message
from agentloop.storage.database import Database, Row, Tx
from agentloop.text import clean_id

_MESSAGES = 60
_LEAD_IN = 10
SummaryState = Literal["in_prompt", "rolled_up", "still_live", "dropped", "unused"]


@dataclass(frozen=True, slots=True)
class SummaryDetails:
    """A summary, the messages that it covers, and whether the next prompt holds it."""

    id: int
    kind: SummaryKind
    text: str
    first_id: int
    last_id: int
    first_turn: int | None
    last_turn: int | None
    standing: SummaryState
    is_owed: bool


@dataclass(frozen=True, slots=True)
class TranscriptPage:
    """Consecutive messages of a transcript."""

    messages: list[Message]
    covers: list[SummaryDetails]
    cleared_to: int
    dropped_to: int
    previous_id: int
    """Of the message before these, or 0."""
    has_later: bool


class Transcripts:
    def __init__(self, db: Database, carry_digest: bool) -> None:
        self._db = db
        self._carry_digest = carry_digest

    async def page(
        self, key: str, *, before: int = END, after: int | None = None, around: int | None = None
    ) -> TranscriptPage:
        """The messages around a message's id, or those that follow `after`, or else those that lead up to `before`."""

        def read(tx: Tx) -> TranscriptPage:
            session = sessions.require(tx, clean_id(key))
            if around is not None:
                return _page(tx, session, _back_from(tx, session, around, _LEAD_IN), END, self._carry_digest)
            start = _back_from(tx, session, before, _MESSAGES) if after is None else after
            return _page(tx, session, start, before, self._carry_digest)

        return await self._db.read(read)

    async def message(self, key: str, message_id: int) -> Message:
        return await self._db.read(
            lambda tx: renditions.attach(tx, edits.required(tx, sessions.require(tx, clean_id(key)), message_id))
        )

    async def summaries(self, key: str, cursor: str | None = None) -> Page[SummaryDetails]:
        """Rollups too, the last written first."""

        def read(tx: Tx) -> list[SummaryDetails]:
            session = sessions.require(tx, clean_id(key))
            sql = "SELECT * FROM summaries WHERE session_id = ? AND id < ? ORDER BY id DESC LIMIT ?"
            rows = tx.rows(sql, session.id, number_in(cursor), FETCHED)
            return [_summary(tx, session, row, self._carry_digest) for row in rows]

        return page_of(await self._db.read(read), lambda each: each.id)


def _back_from(tx: Tx, session: Session, message_id: int, count: int) -> int:
    """The message before the `count` that precede this one, or 0."""
    sql = "SELECT id FROM messages WHERE session_id = ? AND id < ? ORDER BY id DESC LIMIT 1 OFFSET ?"
    return tx.value(sql, session.id, message_id, count) or 0


def _page(tx: Tx, session: Session, after: int, before: int, carry_digest: bool) -> TranscriptPage:
    found = transcript.following(tx, session.id, after, _MESSAGES + 1)
    shown = [renditions.attach(tx, each) for each in found[:_MESSAGES] if each.id < before]
    covering: list[SummaryDetails] = []
    if shown:
        opening = summaries.latest(tx, session.id, shown[0].id)
        rows = tx.rows(
            """SELECT * FROM summaries WHERE session_id = ? AND first_id BETWEEN ? AND ? AND last_id >= ?
               AND kind <> 'rollup' ORDER BY first_id""",
            *(session.id, opening.first_id if opening else 0, shown[-1].id, shown[0].id),
        )
        covering = [_summary(tx, session, row, carry_digest) for row in rows]
    previous_id = _back_from(tx, session, shown[0].id, 0) if shown else 0
    return TranscriptPage(shown, covering, session.cleared_to, session.dropped_to, previous_id, len(found) > len(shown))


def _summary(tx: Tx, session: Session, row: Row, carry_digest: bool) -> SummaryDetails:
    edge = "SELECT turn FROM messages WHERE session_id = ? AND id BETWEEN ? AND ? ORDER BY id {} LIMIT 1"
    first_turn, last_turn = (
        tx.value(edge.format(order), session.id, row["first_id"], row["last_id"]) for order in ("ASC", "DESC")
    )
    return SummaryDetails(
        id=row["id"],
        kind=row["kind"],
        text=row["text"],
        first_id=row["first_id"],
        last_id=row["last_id"],
        first_turn=first_turn,
        last_turn=last_turn,
        standing=_state(session, row, carry_digest=carry_digest),
        is_owed=row["attempts"] > 0 or row["retry_at"] is not None,
    )


def _state(session: Session, row: Row, *, carry_digest: bool) -> SummaryState:
    if row["first_id"] <= session.dropped_to:
        return "dropped"
    if row["rolled_into"] is not None:
        return "rolled_up"
    if row["first_id"] > session.cleared_to:
        return "still_live"
    is_sent = row["kind"] != "nothing" and (carry_digest or session.note_since is not None)
    return "in_prompt" if is_sent else "unused"
