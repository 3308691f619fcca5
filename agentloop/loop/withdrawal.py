"""The one way in which a stored message is removed or changed. All that was derived from it goes in the same commit."""

from collections.abc import Sequence
from dataclasses import replace

from agentloop.bus import inbox
from agentloop.compaction import coverage
from agentloop.errors import NotFoundError, SessionError
from agentloop.sessions import derived, renditions, takes, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx

COPY = "copy"
"""The kind, in `derived`, of a tool's result that repeats other messages."""
_DELETED = "[This message was deleted.]"
WITHDRAWN = "[What was recalled here has since been removed or changed.]"


def change(
    tx: Tx, session: Session, now: float, *, removed: Sequence[Message] = (), rewritten: Sequence[Message] = ()
) -> None:
    if not (ids := [each.id for each in (*removed, *rewritten)]):
        return
    derived.note_change(tx, session, ids)
    copies = derived.take_resting_on(tx, COPY, ids)
    derived.forget(tx, COPY, ids)
    renditions.withdraw(tx, ids)
    transcript.remove(tx, [each.id for each in removed])
    for message in rewritten:
        transcript.overwrite(tx, message)
    coverage.withdraw(tx, session, ids, now)
    blank_copies(tx, copies.difference(ids), now)
    tx.scrub()


def blank_copies(tx: Tx, message_ids: set[int], now: float) -> None:
    for message_id in sorted(message_ids):
        holder = sessions.holding(tx, message_id)
        if holder and (copy := transcript.find(tx, holder.id, message_id)):
            change(tx, holder, now, rewritten=[replace(copy, content=WITHDRAWN)])


def delete_message(tx: Tx, key: str, message_id: int, now: float) -> int:
    """A call and its result go together. Returns how many messages went."""
    session = sessions.require(tx, key)
    message = required(tx, session, message_id)
    if is_being_answered(tx, session, message):
        raise SessionError(f"Message {message_id} is part of a turn that has not ended. Try later, or send /stop.")
    turn = transcript.turn_of(tx, session.id, message)
    removed, rewritten = _with_partner(turn, message)
    takes.discard(tx, session.id, message.turn)
    change(tx, session, now, removed=removed, rewritten=rewritten)
    return len(removed)


def edit_message(tx: Tx, session: Session, message: Message, text: str, now: float) -> None:
    if text != message.content:
        takes.discard(tx, session.id, message.turn)
        change(tx, session, now, rewritten=[replace(message, content=text)])


def follow_platform(tx: Tx, key: str, receipt: str, person: str, text: str | None, now: float) -> None:
    """Its sender has edited a message in the chat, or with None deleted it. No turn follows from that."""
    inbox.revise(tx, key, receipt, person, text)
    session, message = sessions.find(tx, key), transcript.with_receipt(tx, receipt)
    if session is None or message is None or message.person != person:
        return
    if text is not None or is_being_answered(tx, session, message):
        edit_message(tx, session, message, _DELETED if text is None else text, now)
    else:
        delete_message(tx, key, message.id, now)


def required(tx: Tx, session: Session, message_id: int) -> Message:
    if (message := transcript.find(tx, session.id, message_id)) is None:
        raise NotFoundError(f"{session.key} has no message {message_id}.")
    return message


def is_being_answered(tx: Tx, session: Session, message: Message) -> bool:
    pending = inbox.next_turn(tx, session.key)
    return pending is not None and pending.turn == message.turn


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
