"""The one way in which a stored message is removed or changed. All that was derived from it goes in the same commit."""

from collections import Counter
from collections.abc import Collection, Sequence
from dataclasses import replace

from agentloop.bus import inbox, outbox, receipts
from agentloop.compaction import coverage
from agentloop.errors import NotFoundError, SessionError
from agentloop.extensions.memory import search
from agentloop.sessions import derived, renditions, takes, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.derived import MESSAGES, SUMMARIES, Quote
from agentloop.sessions.session import Session
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx

WITHDRAWN = "[What was recalled here has since been removed or changed.]"
_DELETED = "[This message was deleted.]"
_INDEXED: dict[str, search.Kind] = {MESSAGES: "message", SUMMARIES: "summary", "facts": "fact"}
Tally = Counter[str]
"""How many rows went, by table."""


def change(
    tx: Tx, session: Session, now: float, *, removed: Sequence[Message] = (), rewritten: Sequence[Message] = ()
) -> Tally:
    if not (ids := [each.id for each in (*removed, *rewritten)]):
        return Tally()
    derived.note_change(tx, session, ids)
    renditions.withdraw(tx, ids)
    transcript.remove(tx, [each.id for each in removed])
    for message in rewritten:
        transcript.overwrite(tx, message)
    gone = _follow(tx, MESSAGES, ids, now)
    return gone + uncover(tx, session, ids, now) + Tally({MESSAGES: len(removed)})


def uncover(tx: Tx, session: Session, message_ids: Collection[int], now: float) -> Tally:
    """Withdraw only the summaries of these messages."""
    stale = [each.id for each in coverage.withdraw(tx, session, message_ids, now)]
    return _follow(tx, SUMMARIES, stale, now) + Tally({SUMMARIES: len(stale)})


def discard(tx: Tx, table: str, ids: Collection[int], now: float) -> Tally:
    """Delete derived rows, with all that rests on them."""
    deleted = sum(tx.execute(f"DELETE FROM {table} WHERE id = ?", each) for each in ids)
    return _follow(tx, table, ids, now) + Tally({table: deleted})


def append_copy(tx: Tx, session: Session, result: Message, quotes: Sequence[Quote]) -> Message:
    """Store a tool's result that repeats other rows, any of which may have changed since the tool read it."""
    if not all(derived.still_holds(tx, each) for each in quotes):
        return transcript.append(tx, session.id, replace(result, content=WITHDRAWN))
    stored = transcript.append(tx, session.id, result)
    for quote in () if session.is_temporary else quotes:
        derived.rests_on(tx, MESSAGES, stored.id, [quote.id], quote.table)
    return stored


def delete_session(tx: Tx, session: Session, now: float) -> Tally:
    """With its subagents, schedules and unsent replies. Raises SessionError while it has a turn."""
    gone = Tally()
    for child in sessions.children(tx, session.key):
        gone += delete_session(tx, sessions.require(tx, child), now)
    inbox.clear(tx, session.key)
    outbox.clear(tx, session.key)
    receipts.forget_replies(tx, session.key)
    held = {
        table: [row["id"] for row in tx.rows(f"SELECT id FROM {table} WHERE session_id = ?", session.id)]
        for table in (MESSAGES, SUMMARIES)
    }
    # The rows go first, so that no summary is written again for a session that is about to go.
    tx.execute("DELETE FROM messages WHERE session_id = ?", session.id)
    for table, ids in held.items():
        gone += _follow(tx, table, ids, now) + Tally({table: len(ids)})
    # What was stored by a command rests on no message.
    gone += discard(
        tx, "facts", [row["id"] for row in tx.rows("SELECT id FROM facts WHERE session = ?", session.key)], now
    )
    sessions.delete(tx, session)
    return gone + Tally(sessions=1)


def remove_turn(tx: Tx, session: Session, turn: Sequence[Message], now: float) -> Tally:
    forget_answers(tx, session, turn[0].turn)
    return change(tx, session, now, removed=turn)


def forget_answers(tx: Tx, session: Session, turn: int) -> None:
    """The copies that are kept outside the transcript."""
    takes.discard(tx, session.id, turn)
    receipts.forget_reply(tx, session.key, turn)


def delete_message(tx: Tx, key: str, message_id: int, now: float) -> int:
    """A call and its result go together. Returns how many messages went."""
    session = sessions.require(tx, key)
    message = required(tx, session, message_id)
    if is_being_answered(tx, session, message):
        raise SessionError(f"Message {message_id} is part of a turn that has not ended. Try later, or send /stop.")
    turn = transcript.turn_of(tx, session.id, message)
    removed, rewritten = _with_partner(turn, message)
    forget_answers(tx, session, message.turn)
    change(tx, session, now, removed=removed, rewritten=rewritten)
    # What the rest of the turn said still holds, though it was derived together with what has gone.
    transcript.note_again(tx, [each for each in turn if each.role == "user"])
    return len(removed)


def edit_message(tx: Tx, session: Session, message: Message, text: str, now: float) -> None:
    if text != message.content:
        forget_answers(tx, session, message.turn)
        change(tx, session, now, rewritten=[replace(message, content=text)])


def follow_platform(tx: Tx, key: str, receipt: str, person: str, text: str | None, now: float) -> None:
    """Its sender has edited a message in the chat, or with None deleted it. No turn follows from that."""
    inbox.revise(tx, key, receipt, person, text)
    session, message = sessions.find(tx, key), transcript.with_receipt(tx, receipt)
    if session is None or message is None or message.person != person:
        return
    if text is not None:
        edit_message(tx, session, message, text, now)
    elif is_being_answered(tx, session, message):
        forget_answers(tx, session, message.turn)
        change(tx, session, now, rewritten=[replace(message, content=_DELETED, attachments=())])
    else:
        delete_message(tx, key, message.id, now)


def required(tx: Tx, session: Session, message_id: int) -> Message:
    if (message := transcript.find(tx, session.id, message_id)) is None:
        raise NotFoundError(f"{session.key} has no message {message_id}.")
    return message


def is_being_answered(tx: Tx, session: Session, message: Message) -> bool:
    pending = inbox.next_turn(tx, session.key)
    return pending is not None and pending.turn == message.turn


def _follow(tx: Tx, table: str, ids: Collection[int], now: float) -> Tally:
    """These rows have gone or changed. A result that repeats one is blanked, and all else that rests on one goes."""
    derived.detach(tx, table, ids)
    if table in _INDEXED:
        search.remove(tx, _INDEXED[table], ids)
    tx.scrub()
    gone = Tally()
    for dependent, dependents in derived.resting_on(tx, table, ids).items():
        derived.detach(tx, dependent, dependents)
        if dependent != MESSAGES:
            gone += discard(tx, dependent, dependents, now)
            continue
        for message_id in sorted(dependents):
            holder = sessions.holding(tx, message_id)
            if holder and (copy := transcript.find(tx, holder.id, message_id)):
                gone += change(tx, holder, now, rewritten=[replace(copy, content=WITHDRAWN)])
    return gone


def _with_partner(turn: Sequence[Message], message: Message) -> tuple[list[Message], list[Message]]:
    """What is removed with a message, and what is rewritten."""
    index = turn.index(message)
    if message.role != "tool":
        end = next((at for at in range(index + 1, len(turn)) if turn[at].role != "tool"), len(turn))
        return list(turn[index:end]) if message.tool_calls else [message], []
    reply = next((each for each in reversed(turn[:index]) if each.role != "tool"), None)
    if reply is None or not any(call.id == message.tool_call_id for call in reply.tool_calls):
        return [message], []
    rest = replace(reply, tool_calls=tuple(call for call in reply.tool_calls if call.id != message.tool_call_id))
    return ([message], [rest]) if rest.tool_calls or rest.content.strip() else ([reply, message], [])
