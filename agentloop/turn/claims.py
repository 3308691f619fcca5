"""The commit that starts a turn, or takes one up again."""

from collections.abc import Callable
from dataclasses import field, replace

from agentloop.bus import inbox, retries
from agentloop.bus.inbox import Entry
from agentloop.bus.options import NO_OPTIONS
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.session import Session
from agentloop.sessions.transcript import Message
from agentloop.sessions.window import Window, window_of
from agentloop.storage.database import Tx
from agentloop.values import internal_value

MayTake = Callable[[Tx, Entry, Session], bool]


@internal_value
class Claim:
    entry: Entry
    window: Window
    held: dict[str, str | None] = field(default_factory=dict)
    """The calls that had not started when the last process ended, each with its profile."""
    as_read: Window | None = None
    """The window before this claim added to it."""


def claim_next(
    tx: Tx,
    key: str,
    worker: str,
    now: float,
    may_take: MayTake,
    *,
    has_slot: bool,
    earlier: Window | None = None,
    only: int | None = None,
) -> Claim | None:
    """Take a session's oldest entry. With `only`, take it only if it has that id.

    A message enters the transcript here; one that is there already resumes.
    """
    tx.prefetch(lambda tx: inbox.head(tx, key), lambda tx: sessions.find(tx, key))
    entry = inbox.head(tx, key)
    if (
        entry is None
        or only not in (None, entry.id)
        or entry.worker not in (None, worker)
        or not (has_slot or entry.stopped_by or only_stores(tx, key))
    ):
        return None
    session, held = sessions.require(tx, key), dict[str, str | None]()
    if not may_take(tx, entry, session):
        if entry.worker:
            inbox.let_go(tx, entry)
        return None
    tx.fire(inbox.Starting(entry))
    if entry.kind == "command":
        return Claim(inbox.still_held(tx, inbox.claim(tx, entry, worker, now)), Window(session, [], []))
    tx.prefetch(lambda tx: window_of(tx, session, earlier))
    turn = sessions.start_turn(tx, session) if entry.turn is None else entry.turn
    window, claimed = window_of(tx, session, earlier), inbox.claim(tx, entry, worker, now, turn)
    tx.prefetch(lambda tx: inbox.still_held(tx, claimed))
    if entry.turn is None:
        added = [enter(tx, session.id, entry, turn)]
        if session.is_temporary and entry.receipt:
            added += retries.restore_steps(tx, entry, session, turn)
    else:
        held = inbox.held_calls(tx, entry.id)
        added = transcript.close_open_calls(tx, session.id, window.messages, now, unstarted=held, spare=True)
    return Claim(inbox.still_held(tx, claimed), replace(window, messages=[*window.messages, *added]), held, window)


def only_stores(tx: Tx, key: str) -> bool:
    """Whether a session is paused and its next entry has not begun, so that it needs no slot."""
    return sessions.is_paused(tx, key) and (entry := inbox.head(tx, key)) is not None and entry.turn is None


def enter(tx: Tx, session_id: int, entry: Entry, turn: int) -> Message:
    """Put an entry's message into the transcript, with its files and its options."""
    message = transcript.append(tx, session_id, as_message(entry, turn))
    # Background work has a copy of its first message's metadata, which must not outlive that message.
    metadata = {} if entry.origin_id else entry.options.metadata
    if entry.options != NO_OPTIONS and (
        options := replace(entry.options.as_kept(entry.role), metadata=metadata).to_json()
    ):
        transcript.keep_options(tx, message.id, options)
    return replace(message, attachments=inbox.move_files(tx, entry, message.id)) if entry.attachments else message


def waiting_messages(tx: Tx, key: str) -> list[Message]:
    """Those that will enter the transcript once the turns before them have ended."""
    entries = [first, *inbox.behind(tx, first)] if (first := inbox.head(tx, key)) else []
    return [as_message(each, 0) for each in entries if each.kind == "message" and each.turn is None]


def as_message(entry: Entry, turn: int) -> Message:
    if entry.options.by_staff:
        return Message("assistant", entry.content, entry.received_at, turn, name=entry.name, automatic=True)
    return Message(
        *("user", entry.content, entry.received_at, turn, entry.person, entry.name),
        automatic=entry.automatic,
        attachments=entry.attachments,
        receipt=entry.receipt,
    )
