"""A stranger's way in: a code that the operator approves. What a stranger writes is never stored."""

import secrets
from dataclasses import dataclass

from agentloop.bus import outbox
from agentloop.bus.messages import InboundMessage, OutboundMessage
from agentloop.config import Role
from agentloop.errors import AgentLoopError, NotFoundError
from agentloop.platform import members
from agentloop.platform.members import Member
from agentloop.sessions.session import Address
from agentloop.storage.database import Row, Tx
from agentloop.text import clean

_LETTERS = "ABCDEFGHJKMNPQRSTUVWXYZ23456789"
_CODE_LENGTH = 8
_LIFETIME_SECONDS = 3600
_MOST_STRANGERS = 1000
_IN_A_GROUP = "I do not know you yet. Send me a direct message to ask for access."


@dataclass(frozen=True, slots=True)
class PairingRequest:
    code: str
    person: str
    name: str | None
    chat_id: str
    expires_at: float


def greeting(tx: Tx, message: InboundMessage, now: float) -> str | None:
    """What to tell a stranger. None if they have been told within the code's lifetime."""
    person = f"{message.channel}:{message.sender_id}"
    tx.execute("DELETE FROM strangers WHERE expires_at <= ?", now)
    known = tx.row("SELECT code FROM strangers WHERE person = ?", person)
    if known and (known["code"] or message.group):
        return None
    if not known and tx.value("SELECT COUNT(*) FROM strangers") >= _MOST_STRANGERS:
        tx.execute("DELETE FROM strangers WHERE expires_at = (SELECT MIN(expires_at) FROM strangers)")
    code = None if message.group else "".join(secrets.choice(_LETTERS) for _ in range(_CODE_LENGTH))
    tx.execute("DELETE FROM strangers WHERE person = ?", person)
    tx.execute(
        "INSERT INTO strangers (person, name, code, chat_id, expires_at) VALUES (?, ?, ?, ?, ?)",
        *(person, message.sender_name and clean(message.sender_name), code, message.chat_id, now + _LIFETIME_SECONDS),
    )
    if code is None:
        return _IN_A_GROUP
    return (
        f"I do not know you yet. Your pairing code is `{code}`, and it lasts an hour. "
        f"Ask whoever runs this agent to enter:\n\n`agentloop pair approve {code}`\n\nYour id is `{message.sender_id}`."
    )


def waiting(tx: Tx, now: float) -> list[PairingRequest]:
    sql = "SELECT * FROM strangers WHERE code IS NOT NULL AND expires_at > ? ORDER BY expires_at"
    return [_request(row) for row in tx.rows(sql, now)]


def approve(tx: Tx, code: str, role: Role, now: float) -> Member:
    row = tx.row("DELETE FROM strangers WHERE code = ? AND expires_at > ? RETURNING *", code.strip().upper(), now)
    if row is None:
        raise AgentLoopError(f"No request has the code {code!r}. A code lasts an hour; `agentloop pair list` has them.")
    request = _request(row)
    member = Member(request.person, role, paired=True, name=request.name)
    members.add(tx, member)
    chat = Address(request.person.partition(":")[0], request.chat_id)
    welcome = f"You are in, as {'an owner' if role == 'owner' else 'a member'}. Send your message again."
    outbox.add(tx, OutboundMessage.to(chat, welcome), now)
    return member


def turn_down(tx: Tx, code: str, now: float) -> None:
    """By its code, so that neither a pairing nor a later request of the same person is touched."""
    if not tx.execute("DELETE FROM strangers WHERE code = ? AND expires_at > ?", code, now):
        raise NotFoundError("That request is gone. It was answered elsewhere, or has expired.")


def withdraw(tx: Tx, person: str, role: Role) -> None:
    """Only while the pairing still has the role that the operator saw."""
    if not tx.execute("DELETE FROM members WHERE person = ? AND paired = 1 AND role = ?", person, role):
        raise NotFoundError("That pairing is gone or has changed, so nobody was revoked.")


def revoke(tx: Tx, who: str) -> str:
    """Withdraw a pairing or a request, named by its person, the bare id or the code. Returns the person."""
    who = who.strip()
    known = members.everyone(tx)
    named = {each.person for each in known if who in (each.person, each.person.partition(":")[2])}
    if len(named) > 1:
        raise AgentLoopError(f"{who} could be {' or '.join(sorted(named))}. Name one of them.")
    if named and members.unpair(tx, person := named.pop()):
        return person
    for row in tx.rows("SELECT person, code FROM strangers"):
        if who.upper() == row["code"] or who in (row["person"], row["person"].partition(":")[2]):
            tx.execute("DELETE FROM strangers WHERE person = ?", row["person"])
            return str(row["person"])
    raise AgentLoopError(
        f"{who} is not paired. Someone in `allow_from` or `owners` is removed there; `agentloop pair list` shows all."
    )


def _request(row: Row) -> PairingRequest:
    return PairingRequest(row["code"], row["person"], row["name"], row["chat_id"], row["expires_at"])
