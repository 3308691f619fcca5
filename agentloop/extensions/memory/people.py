"""Identities on several channels that are one person."""

import itertools
from collections.abc import Sequence

from agentloop.errors import ConfigError
from agentloop.storage.database import Tx, marks
from agentloop.text import clean_id


def checked(person: str) -> str:
    channel, _, sender = person.partition(":")
    if not channel or not sender or channel == "system":
        raise ConfigError(f"{person!r} is not a person's id. An id is channel:sender_id, such as cli:user.")
    return clean_id(person)


def identities(tx: Tx, person: str) -> list[str]:
    sql = "SELECT person FROM links WHERE circle = (SELECT circle FROM links WHERE person = ?) ORDER BY person"
    return [row["person"] for row in tx.rows(sql, person)] or [person]


def link(tx: Tx, one: str, other: str) -> list[str]:
    """Returns all of the person's identities."""
    _regroup(tx, together := sorted({*identities(tx, one), *identities(tx, other)}))
    return together


def unlink(tx: Tx, person: str) -> bool:
    """Each identity keeps what was said under it, even what the other had superseded."""
    rest = [each for each in identities(tx, person) if each != person]
    theirs = "IN (SELECT id FROM facts WHERE person = ?)"
    others = f"IN (SELECT id FROM facts WHERE person IN ({marks([person, *rest])}) AND person <> ?)"
    for one, other in (("old_id", "new_id"), ("new_id", "old_id")):
        tx.execute(
            f"DELETE FROM supersessions WHERE {one} {theirs} AND {other} {others}", person, person, *rest, person
        )
    _regroup(tx, [person])
    _regroup(tx, rest)
    return bool(rest)


def everyone(tx: Tx) -> list[list[str]]:
    """The identities of each person who has a direct chat or a link."""
    rows = tx.rows(
        """SELECT person, circle FROM links UNION SELECT person, person FROM sessions
           WHERE person IS NOT NULL AND person NOT IN (SELECT person FROM links) ORDER BY 2, 1"""
    )
    return [[row["person"] for row in circle] for _, circle in itertools.groupby(rows, lambda row: row["circle"])]


def _regroup(tx: Tx, circle: Sequence[str]) -> None:
    tx.execute_many("DELETE FROM links WHERE person = ?", [(each,) for each in circle])
    if len(circle) > 1:
        tx.execute_many("INSERT INTO links (person, circle) VALUES (?, ?)", [(each, circle[0]) for each in circle])
