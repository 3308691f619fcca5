"""Whether a message is taken, and the one commit that takes it."""

from dataclasses import replace

from agentloop.bus import continuations, histories, inbox, receipts, retries
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import SYSTEM_CHANNEL, InboundMessage, Receipt
from agentloop.bus.options import DEFAULT_PROFILE, TurnOptions, profile_name
from agentloop.config import Config
from agentloop.config.schema import InboxSettings
from agentloop.errors import (
    InboxFullError,
    MessageRefusedError,
    MessageTooLargeError,
    NotYourSessionError,
    SessionError,
)
from agentloop.events import PAUSED
from agentloop.sessions import limits
from agentloop.sessions import session as sessions
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.session import Address, Session
from agentloop.storage.database import Tx
from agentloop.storage.workers import Worker

MAX_MESSAGE_BYTES = 1_000_000
MAX_HISTORY_MESSAGES = 20_000
Admitted = Receipt | MessageRefusedError


class PausedReceipt(Receipt):
    """Its caller is told at once that the session is paused, and does not wait for the turns before it."""


def check_history_length(count: int) -> None:
    """Raises MessageTooLargeError if that many earlier messages and tool calls are more than a message may bring."""
    if count > MAX_HISTORY_MESSAGES:
        raise MessageTooLargeError(
            f"The history is too long: {count:,} messages and tool calls, and the limit is {MAX_HISTORY_MESSAGES:,}. "
            "Send only the newest, or use a session."
        )


def address_of(message: InboundMessage) -> Address:
    if message.channel != SYSTEM_CHANNEL:
        return Address(message.channel, message.chat_id, message.thread_id)
    try:
        return replace(Address.of_key(message.chat_id), thread_id=message.thread_id)
    except SessionError as error:
        raise MessageRefusedError(f"A system message's chat id names its session. {error}") from None


def entry_for(
    message: InboundMessage, kind: Kind, options: TurnOptions, *, awaited: bool, now: float, worker: Worker
) -> Entry:
    automatic, session = message.channel == SYSTEM_CHANNEL, address_of(message).key
    holder = worker.first_holder(session, is_priority=kind == "priority", awaited=awaited)
    holder = worker.id if options.own_deps else holder
    return Entry(
        session=session,
        kind=kind,
        person=f"{message.channel}:{message.sender_id}",
        role=message.role,
        name=message.sender_name or (message.sender_id if automatic or message.group else None),
        content=message.content,
        automatic=automatic,
        awaited=awaited,
        receipt=receipts.receipt_id(message),
        received_at=now,
        worker=holder,
        caller=worker.id if awaited and holder is None else None,
        attachments=tuple(each for each in message.attachments if isinstance(each, Attachment)),
        options=options,
        batch=message.album,
    )


def _check(
    tx: Tx, message: InboundMessage, entry: Entry, config: Config
) -> tuple[Session | None, Receipt | retries.Retry | None]:
    """Its session, and the first one's receipt or else the way to try again if it is a repeat. Raises to refuse."""
    session = sessions.find(tx, entry.session)
    # An anonymous sender's repeat is known by its receipt. Anything else for a temporary session is refused below.
    is_nameless = session and session.is_temporary and message.sender_id.startswith(limits.ANONYMOUS)
    if session and not (entry.automatic or is_nameless):
        check_access(session, entry.person)
    first = receipts.first_entry_id(tx, entry.receipt) if entry.receipt else None
    retry = retries.find(tx, entry, session, config) if first and (session or message.history is not None) else None
    if first and not retry:
        return session, Receipt(first, session.address if session else address_of(message), duplicate=True)
    if session and ((message.history is not None and not message.keep_session) or session.is_temporary):
        raise MessageRefusedError(f"A message with its own history needs a session of its own, not {session.key}.")
    if entry.kind == "message" and session and session.profile not in (None, *config.profiles) and not message.profile:
        raise MessageRefusedError(
            f"This chat uses the profile {session.profile}, which this program lacks. `/profile default` leaves it."
        )
    if entry.kind != "priority":
        _check_room(tx, entry.session, config.inbox)
        if entry.role != "owner" and not entry.automatic:
            _check_share(tx, entry.person, config.inbox, in_group=message.group)
        elif entry.automatic and entry.options.only_tools is not None:  # It is not trusted, and may come in floods.
            _check_share(tx, entry.person, config.inbox, in_group=True)
    if entry.options.results:
        continuations.check(tx, entry, session, message.history)
    return session, retry


def precheck(
    tx: Tx, message: InboundMessage, entry: Entry, config: Config
) -> tuple[Session | None, TurnOptions] | Receipt | MessageRefusedError:
    """What `admit` would return for a repeat or a refusal, or else the turn's session and options. It only reads."""
    try:
        session, earlier = _check(tx, message, entry, config)
        if not isinstance(earlier, Receipt) and _is_rate_limited(message, entry, config):
            limits.check_rate(tx, config.limits, entry.person, entry.received_at)
    except MessageRefusedError as refusal:
        return refusal
    return earlier if isinstance(earlier, Receipt) else (session, (earlier or entry).options)


def scope_of(message: InboundMessage, entry: Entry, config: Config) -> list[str]:
    """What `admit` locks. A member's limits span their chats."""
    if entry.kind == "priority" or entry.role == "owner" or entry.automatic:
        return [entry.session]
    is_counted = config.limits.messages_per_minute is not None and _is_rate_limited(message, entry, config)
    return [entry.session, f"person {limits.account_of(entry.person) if is_counted else entry.person}"]


def admit(tx: Tx, message: InboundMessage, entry: Entry, config: Config) -> Admitted:
    """A refusal writes nothing. It is returned, since raising it would roll back all that shares the commit."""
    tx.prefetch(
        lambda tx: sessions.find(tx, entry.session),
        lambda tx: entry.receipt and receipts.first_entry_id(tx, entry.receipt),
        lambda tx: inbox.waiting(tx, entry.session),
        lambda tx: inbox.waiting_from(tx, entry.person),
        lambda tx: limits.check_rate(tx, config.limits, entry.person, entry.received_at),
        inbox.size,
    )
    try:
        session, earlier = _check(tx, message, entry, config)
        if isinstance(earlier, Receipt):
            return earlier
        entry = replace(entry, options=earlier.options) if earlier else entry
        if (profile := _profile_for(entry, session, config)) != entry.options.profile:
            entry = replace(entry, options=replace(entry.options, profile=profile))
        if _is_rate_limited(message, entry, config):
            limits.count_message(tx, config.limits, entry.person, entry.received_at)
    except MessageRefusedError as refusal:
        return refusal
    session = session or _open_session(tx, message, entry)
    if not (session.person or session.is_group or entry.automatic):
        sessions.adopt(tx, session, None if message.group else entry.person)
        if session.address != (address := address_of(message)):  # A key does not show where its thread's id starts.
            sql = "UPDATE sessions SET chat_id = ?, thread_id = ? WHERE id = ?"
            tx.defer(sql, address.chat_id, address.thread_id, session.id)
            session = replace(session, address=address)
    if not (entry.automatic or message.group or session.is_group or session.is_temporary):
        sessions.note_role(tx, session, is_owner=entry.role == "owner")
    if entry.kind != "priority" and (route := config.route_for(session.key)) != session.route:
        sessions.set_route(tx, session, route)
    if entry.kind == "message" and session.paused_from is not None and inbox.head(tx, session.key):
        entry = replace(entry, options=replace(entry.options, while_paused=True), caller=None)
    if entry.options.results:
        entry = continuations.add(tx, entry, session)
        entry = retries.take_receipt(tx, entry) if earlier else entry
    else:
        entry = retries.add(tx, earlier, entry, session) if earlier else inbox.add(tx, entry)
    if entry.receipt and not earlier:
        receipts.add(tx, entry)
    if not (entry.options.while_paused and entry.awaited):
        return Receipt(entry.id, session.address)
    receipts.keep_reply(tx, entry, PAUSED)
    return PausedReceipt(entry.id, session.address)


def _is_rate_limited(message: InboundMessage, entry: Entry, config: Config) -> bool:
    is_exempt = entry.kind == "priority" or entry.role == "owner" or entry.automatic or message.backlog
    return not is_exempt and (message.default_limits or "messages_per_minute" in config.limits.model_fields_set)


def check_access(session: Session, person: str) -> None:
    if session.person not in (None, person):
        raise NotYourSessionError("This session is another person's direct chat.")


def _check_room(tx: Tx, session: str, room: InboxSettings) -> None:
    if inbox.waiting(tx, session) >= room.max_waiting_per_session:
        raise InboxFullError(f"This chat's inbox is full: {room.max_waiting_per_session} messages wait. Try later.")
    if inbox.size(tx) >= room.max_waiting:
        raise InboxFullError(f"The inbox is full: {room.max_waiting:,} messages wait. Try later.")


def _check_share(tx: Tx, person: str, room: InboxSettings, *, in_group: bool) -> None:
    """One member can fill neither the whole inbox nor a group's."""
    share = max(1, room.max_waiting_per_session // (2 if in_group else 1))
    if inbox.waiting_from(tx, person) >= share:
        raise InboxFullError(f"{share} of your messages wait already. Try later.")


def _open_session(tx: Tx, message: InboundMessage, entry: Entry) -> Session:
    address, now = address_of(message), entry.received_at
    if message.history is None:
        return sessions.create(tx, address, now)
    history = continuations.with_kept_steps(tx, entry, message.history) if entry.options.results else message.history
    return histories.open_session(tx, address, history, now, is_temporary=not message.keep_session)


def _profile_for(entry: Entry, session: Session | None, config: Config) -> str | None:
    """What its options must name, so that only a profile that they allow answers. Raises if there is none."""
    options = entry.options
    if options.only_profiles is None or entry.kind == "priority":
        return options.profile
    chosen = session.profile if session else None
    due = options.profile or profile_name(config, chosen, config.route_for(entry.session), entry.role)
    if options.allows_profile(due):
        return options.profile
    if not options.profile and (allowed := [each for each in options.only_profiles if each in config.profiles]):
        return allowed[0]
    raise MessageRefusedError(f"This sender may not use the profile {due or DEFAULT_PROFILE}.")
