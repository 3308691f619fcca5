"""What a chat may see. It follows from the session alone: no role and no argument widens it.

Everything remembered has an owner. A direct chat's is its person, a group's is the group with all its threads, and a
session in which nobody has spoken yet, such as an import, is its own.
"""

import json
from dataclasses import dataclass

from agentloop.memory import people
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.storage.database import Tx, marks

EVERY_PROJECT = ""
_PERSON, _GROUP = "person ", "group "


@dataclass(frozen=True, slots=True)
class Scope:
    owner: str
    """Of what is said here."""
    owners: tuple[str, ...]
    """Of all that may be seen here."""
    project: str
    people: tuple[str, ...] = ()

    @property
    def spaces(self) -> list[str]:
        return [space(each, project) for each in self.owners for project in (None, EVERY_PROJECT, self.project)]


def space(owner: str, project: str | None = None) -> str:
    """Its part of the search index: for messages and summaries, or with a `project` for facts."""
    return json.dumps([owner, project])


def owner_of(session: Session) -> str:
    if session.is_group:
        return f"{_GROUP}{session.address.channel}:{session.address.chat_id}"
    return _PERSON + session.person if session.person else f"session {session.id}"


def is_group(owner: str) -> bool:
    return owner.startswith(_GROUP)


def scope_of(tx: Tx, session: Session, project: str) -> Scope | None:
    """A subagent has that of its chat, and a temporary session none."""
    chat = sessions.require(tx, session.parent) if session.parent else session
    if chat.is_temporary:
        return None
    if chat.person:
        return of_person(tx, chat.person, project)
    owners = {owner_of(chat)}
    if chat.is_group:
        sql = "SELECT DISTINCT filed_under FROM sessions WHERE is_group = 1 AND channel = ? AND chat_id = ?"
        owners |= {row["filed_under"] for row in tx.rows(sql, chat.address.channel, chat.address.chat_id)}
    return Scope(owner_of(chat), tuple(filter(None, owners)), project)


def of_person(tx: Tx, person: str, project: str) -> Scope:
    """Sessions that were indexed before the person spoke in them stay under their first owner."""
    identities = people.identities(tx, person)
    rows = tx.rows(f"SELECT DISTINCT filed_under FROM sessions WHERE person IN ({marks(identities)})", *identities)
    owners = {*(_PERSON + each for each in identities), *(row["filed_under"] for row in rows)}
    return Scope(_PERSON + person, tuple(filter(None, owners)), project, tuple(identities))


def file_under_owner(tx: Tx, session: Session) -> str:
    sql = "UPDATE sessions SET filed_under = COALESCE(filed_under, ?) WHERE id = ? RETURNING filed_under"
    return str(tx.value(sql, owner_of(session), session.id))
