"""Everyone's facts and cases, with the messages that they came from."""

from collections.abc import Sequence
from dataclasses import dataclass

from agentloop.admin.paging import FETCHED, Page, containing, page_of
from agentloop.admin.parts import Parts
from agentloop.errors import NotFoundError
from agentloop.extensions.experience import cases
from agentloop.extensions.experience.case_store import CaseStore
from agentloop.extensions.experience.cases import Case, Viewer
from agentloop.extensions.memory import chat_facts as notebook
from agentloop.extensions.memory import facts
from agentloop.extensions.memory.facts import Fact
from agentloop.extensions.memory.scope import Scope
from agentloop.providers.model import MessageRole
from agentloop.sessions.transcript import END
from agentloop.storage.database import Row, Tx, marks

_QUOTED_CHARACTERS = 300
_MOST_SOURCES = 24


@dataclass(frozen=True, slots=True)
class Source:
    message_id: int
    session: str
    role: MessageRole
    text: str


@dataclass(frozen=True, slots=True)
class SourcedFact:
    fact: Fact
    sources: list[Source]


@dataclass(frozen=True, slots=True)
class SourcedCase:
    case: Case
    sources: list[Source]


async def current_facts(parts: Parts, query: str, before: int = END) -> Page[SourcedFact]:
    """The newest first."""
    matches, patterns = containing(query, "text", "person", "session")
    sql = f"""SELECT id FROM facts WHERE id < ? AND {matches}
              AND NOT EXISTS (SELECT 1 FROM supersessions WHERE old_id = facts.id) ORDER BY id DESC LIMIT ?"""

    def sourced(tx: Tx, row: Row) -> SourcedFact:
        fact = _require_fact(tx, row["id"])
        return SourcedFact(fact, _sources(tx, fact.sources))

    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, *patterns, FETCHED), lambda r: sourced(tx, r)))


async def correct_fact(parts: Parts, fact_id: int, text: str) -> None:
    """The new text stays with the old one's person, chat and project."""

    def store(tx: Tx) -> None:
        old = _require_fact(tx, fact_id)
        scope = Scope(old.owner, (old.owner,), old.project or parts.config.project)
        notebook.correct(tx, scope, old, notebook.stated(text, old.session, old.person, now))

    now = parts.clock.now()
    await parts.db.write(store)


async def forget_fact(parts: Parts, fact_id: int) -> None:
    now = parts.clock.now()
    await parts.db.write(lambda tx: facts.forget(tx, _require_fact(tx, fact_id), now))


async def all_cases(parts: Parts, query: str, before: int = END) -> Page[SourcedCase]:
    """The newest first."""
    matches, patterns = containing(query, "objective", "approach", "applies_to", "person")
    sql = f"SELECT id, person FROM cases WHERE id < ? AND {matches} ORDER BY id DESC LIMIT ?"

    def sourced(tx: Tx, row: Row) -> SourcedCase:
        case = cases.require(tx, Viewer.of(tx, row["person"], None), row["id"])
        return SourcedCase(case, _sources(tx, [*case.sources, *(each.message_id for each in case.receipts)]))

    return await parts.db.read(lambda tx: page_of(tx.rows(sql, before, *patterns, FETCHED), lambda r: sourced(tx, r)))


async def correct_case(parts: Parts, case_id: int, approach: str, generation: int | None = None) -> None:
    await (await _casebook(parts, case_id)).correct(case_id, approach, generation=generation)


async def forget_case(parts: Parts, case_id: int, generation: int | None = None) -> None:
    await (await _casebook(parts, case_id)).delete(case_id, generation=generation)


async def _casebook(parts: Parts, case_id: int) -> CaseStore:
    person = await parts.db.read(lambda tx: tx.value("SELECT person FROM cases WHERE id = ?", case_id))
    if person is None:
        raise NotFoundError(f"There is no case {case_id}.")
    return CaseStore(parts.db, parts.config, parts.clock, person)


def _require_fact(tx: Tx, fact_id: int) -> Fact:
    if (fact := facts.find(tx, fact_id)) is None:
        raise NotFoundError(f"There is no fact {fact_id}.")
    if fact.superseded:
        raise NotFoundError("That fact has been replaced by a newer one, so nothing was changed.")
    return fact


def _sources(tx: Tx, message_ids: Sequence[int]) -> list[Source]:
    if not (ids := message_ids[:_MOST_SOURCES]):
        return []
    rows = tx.rows(
        f"""SELECT m.id, m.role, s.key, SUBSTR(m.content, 1, {_QUOTED_CHARACTERS}) AS text
            FROM messages m JOIN sessions s ON s.id = m.session_id WHERE m.id IN ({marks(ids)}) ORDER BY m.id""",
        *ids,
    )
    return [Source(row["id"], row["key"], row["role"], row["text"]) for row in rows]
