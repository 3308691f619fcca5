"""The transactions that choose what to compact and move a session's marks."""

import itertools
from collections.abc import Sequence
from dataclasses import dataclass, replace
from enum import StrEnum

from agentloop.bus import inbox
from agentloop.compaction.wording import as_line, excerpt
from agentloop.config.schema import CompactionSettings
from agentloop.sessions import session as sessions
from agentloop.sessions import summaries, transcript
from agentloop.sessions.session import Session
from agentloop.sessions.summaries import Summary
from agentloop.sessions.transcript import Message
from agentloop.sessions.window import Window, load_window
from agentloop.storage.database import Tx
from agentloop.text import estimate_tokens


class Reason(StrEnum):
    IDLE = "idle"
    ASKED = "asked"
    PRESSURE = "pressure"


@dataclass(frozen=True, slots=True)
class Plan:
    session: Session
    reason: Reason
    to_summarise: Sequence[Message]
    to_clear: Sequence[Message]


def claim(tx: Tx, key: str, worker: str) -> Session | None:
    """None while another compaction holds the session. Turns take no notice of this claim."""
    session = sessions.require(tx, key)
    sql = "UPDATE sessions SET compactor = ? WHERE id = ? AND compactor IS NULL"
    return session if tx.execute(sql, worker, session.id) else None


def release(tx: Tx, session: Session, worker: str) -> None:
    tx.execute("UPDATE sessions SET compactor = NULL WHERE id = ? AND compactor = ?", session.id, worker)


def plan(
    tx: Tx, session: Session, reason: Reason, settings: CompactionSettings, budget: int, now: float
) -> Plan | None:
    """None where an idle session has woken since it was claimed."""
    window = load_window(tx, session.key)
    pending = inbox.next_turn(tx, session.key)
    if reason == Reason.IDLE and (pending or window.session.revision != session.revision):
        return None
    open_turn = pending.turn if pending else None
    finished = [message for message in window.messages if message.turn != open_turn]
    if reason == Reason.PRESSURE:
        to_clear = _all_but_recent(finished, tokens=budget // 3)
    elif reason == Reason.IDLE and _tokens(finished) < settings.min_tokens:
        to_clear = []
    else:
        to_clear = _all_but_recent(finished, turns=settings.keep_recent_turns)
    covered = to_clear or (finished if reason == Reason.IDLE else [])
    if pending and open_turn and pending.worker is None and len(covered) == len(finished):
        # An interrupted turn is summarised with the rest, and stays live because it will resume.
        covered = [*window.messages, *transcript.close_open_calls(tx, session.id, window.messages, now)]
    unsummarised = [message for message in covered if message.id > window.session.summarised_to]
    return Plan(window.session, reason, unsummarised, to_clear)


def commit(tx: Tx, plan: Plan, written: Sequence[Summary], *, carry_digest: bool) -> bool:
    """Store the summaries and clear the window. Returns whether it was cleared."""
    session = sessions.find(tx, plan.session.key)
    if session is None or session.id != plan.session.id or session.summarised_to != plan.session.summarised_to:
        return False
    session = _store(tx, session, written)
    undisturbed = session.revision == plan.session.revision and not inbox.next_turn(tx, session.key)
    if undisturbed and plan.reason != Reason.PRESSURE:
        tx.execute("UPDATE sessions SET idle_since = NULL WHERE id = ?", session.id)
    if not plan.to_clear or (plan.reason == Reason.IDLE and not undisturbed):
        return False
    return _clear(tx, session, plan.to_clear[-1].id, leave_note=plan.reason == Reason.IDLE or not carry_digest)


def clear_at_once(
    tx: Tx, key: str, *, open_turn: int | None, keep_tokens: int, excerpt_tokens: int, leave_note: bool, now: float
) -> Window:
    """Clear the window without a model. An excerpt covers it until the background has written a summary."""
    window = load_window(tx, key)
    session = window.session
    leaving = _all_but_recent([each for each in window.messages if each.turn != open_turn], tokens=keep_tokens)
    if bare := [message for message in leaving if message.id > session.summarised_to]:
        retry_at = None if session.is_temporary else now
        stand_in = Summary("excerpt", bare[0].id, bare[-1].id, excerpt(bare, excerpt_tokens), retry_at=retry_at)
        session = _store(tx, session, [stand_in])
    if leaving:
        _clear(tx, session, leaving[-1].id, leave_note=leave_note)
    return load_window(tx, key)


def drop_digest(tx: Tx, session: Session) -> None:
    tx.execute(
        """UPDATE sessions SET cleared_to = summarised_to, dropped_to = summarised_to, note_since = NULL,
           idle_since = NULL, revision = revision + 1 WHERE id = ?""",
        session.id,
    )


def _store(tx: Tx, session: Session, written: Sequence[Summary]) -> Session:
    if not written:
        return session
    for summary in written:
        summaries.add(tx, session.id, summary)
    tx.execute("UPDATE sessions SET summarised_to = ? WHERE id = ?", written[-1].last_id, session.id)
    return replace(session, summarised_to=written[-1].last_id)


def _clear(tx: Tx, session: Session, through: int, *, leave_note: bool) -> bool:
    if through <= session.cleared_to:
        return False
    digest = summaries.digest(tx, replace(session, cleared_to=through))
    says_something = any(summary.last_id > session.cleared_to for summary in digest)
    note_since = session.last_active if leave_note and says_something else session.note_since
    tx.execute("UPDATE sessions SET cleared_to = ?, note_since = ? WHERE id = ?", through, note_since, session.id)
    return True


def _all_but_recent(messages: Sequence[Message], *, turns: int = 0, tokens: int = 0) -> list[Message]:
    """Everything before the newest `turns` turns, or before the newest whole turns that fit in `tokens`."""
    kept = 0
    for index, (_, group) in enumerate(itertools.groupby(reversed(messages), key=lambda message: message.turn)):
        turn = list(group)
        tokens -= _tokens(turn)
        if index >= turns and tokens < 0:
            break
        kept += len(turn)
    return list(messages[: len(messages) - kept])


def _tokens(messages: Sequence[Message]) -> int:
    return sum(estimate_tokens(as_line(message, timestamps=True)) for message in messages)
