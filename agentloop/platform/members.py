"""Who is let in on a guarded channel. Roles are looked up when they are used, so a change takes effect at once."""

from collections.abc import Collection
from dataclasses import dataclass

from agentloop.bus import chats, inbox
from agentloop.config import Role
from agentloop.sessions import session as sessions
from agentloop.sessions.erasures import PersonErased
from agentloop.sessions.session import Address
from agentloop.sessions.transcript import END
from agentloop.storage.database import Triggers, Tx, marks

ANYONE = "*"


@dataclass(frozen=True, slots=True)
class Member:
    person: str
    role: Role
    paired: bool
    """False for someone whom the configuration names."""
    name: str | None = None


def guard(tx: Tx, channel: str, allowed: Collection[str], owners: Collection[str]) -> None:
    tx.execute(
        """INSERT INTO guarded_channels (channel, is_open) VALUES (?, ?)
           ON CONFLICT (channel) DO UPDATE SET is_open = excluded.is_open""",
        *(channel, int(ANYONE in allowed)),
    )
    tx.execute("DELETE FROM members WHERE channel = ? AND paired = 0", channel)
    for sender in {*allowed, *owners} - {ANYONE}:
        add(tx, Member(f"{channel}:{sender}", "owner" if sender in owners else "member", paired=False))


def guarded_channels(tx: Tx) -> set[str]:
    return {row["channel"] for row in tx.rows("SELECT channel FROM guarded_channels")}


def anyone_on(channel: str) -> Member:
    """Stands for all whom an open channel lets in."""
    return Member(f"{channel}:{ANYONE}", "member", paired=False)


def open_channels(tx: Tx) -> list[str]:
    return [row["channel"] for row in tx.rows("SELECT channel FROM guarded_channels WHERE is_open = 1 ORDER BY 1")]


def add(tx: Tx, member: Member) -> None:
    tx.execute(
        """INSERT INTO members (person, paired, channel, role, name) VALUES (?, ?, ?, ?, ?)
           ON CONFLICT (person, paired) DO UPDATE SET role = excluded.role""",
        *(member.person, int(member.paired), member.person.partition(":")[0], member.role, member.name),
    )


def unpair(tx: Tx, person: str) -> bool:
    return bool(tx.execute("DELETE FROM members WHERE person = ? AND paired = 1", person))


def everyone(tx: Tx, limit: int = END, skipped: int = 0) -> list[Member]:
    rows = tx.rows("SELECT * FROM members ORDER BY person, paired LIMIT ? OFFSET ?", limit, skipped)
    return [Member(row["person"], row["role"], bool(row["paired"]), row["name"]) for row in rows]


def role_of(tx: Tx, person: str, unguarded: Role | None = None) -> Role | None:
    """None for a stranger. Where the person's channel is not guarded, their role is `unguarded`."""
    tx.prefetch(lambda tx: _roles(tx, person))
    is_open = tx.value("SELECT is_open FROM guarded_channels WHERE channel = ?", person.partition(":")[0])
    if is_open is None:
        return unguarded
    roles = _roles(tx, person)
    return "owner" if "owner" in roles else "member" if roles or is_open else None


def _roles(tx: Tx, person: str) -> set[str]:
    return {row["role"] for row in tx.rows("SELECT role FROM members WHERE person = ?", person)}


def owners_chats(tx: Tx, channels: Collection[str]) -> list[Address]:
    """Each owner's latest direct chat on these channels, and every terminal or console that is open."""
    latest: dict[str, Address] = {}
    for channel in channels:
        # Platforms take a person's id for their direct chat, so an owner is reached before they have spoken.
        for row in tx.rows("SELECT person FROM members WHERE channel = ? AND role = 'owner'", channel):
            latest[row["person"]] = Address.of_key(row["person"])
        for session in sessions.of_owners(tx, channel):
            if session.person and role_of(tx, session.person, "owner") == "owner":
                latest[session.person] = session.address
    attended = tx.rows("SELECT attended_session FROM workers WHERE attended_session IS NOT NULL")
    terminals = [Address.of_key(row["attended_session"]) for row in attended]
    return [each for each in dict.fromkeys([*latest.values(), *terminals]) if not chats.is_closed(tx, each)]


def add_triggers(triggers: Triggers) -> None:
    triggers.add(inbox.Starting, _check_role, is_local=True)
    triggers.add(PersonErased, _erase)


def _check_role(tx: Tx, starting: inbox.Starting) -> None:
    entry = starting.entry
    if not entry.awaited and (role := role_of(tx, entry.person, entry.role)) not in (entry.role, "owner"):
        inbox.demote(tx, entry, shut_out=role is None)


def _erase(tx: Tx, erased: PersonErased) -> None:
    erased.delete_rows(tx, "strangers")
    tx.execute(f"UPDATE members SET name = NULL WHERE person IN ({marks(erased.identities)})", *erased.identities)
