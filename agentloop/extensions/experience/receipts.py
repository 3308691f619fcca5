"""The proof of a success. It comes from what the runtime recorded, never from what the model says."""

from collections.abc import Sequence

from agentloop.errors import ExperienceError
from agentloop.extensions.experience.cases import Case, ToolEvidence
from agentloop.extensions.memory.intake import MEMORY_TOOLS
from agentloop.storage.database import Row, Tx

NOT_WORK = (*MEMORY_TOOLS, "load_skill", "schedule", "spawn")
"""Arranging for work proves nothing, but the subagent's own calls do."""
_MOST_NAMED = 8


def resolve(tx: Tx, case: Case, references: Sequence[str]) -> list[ToolEvidence]:
    """A reference is a call's id, a result's handle, or a tool's name for its latest call."""
    results = _results_since_start(tx, case)
    good = [str(_receipt(row)) for row in results if _counts(row)][:_MOST_NAMED]
    choice = f"These count: {', '.join(good)}." if good else "No call that counts has succeeded since the case started."
    if not references:
        raise ExperienceError("receipt_required", f"a success needs a receipt. {choice}")
    found = []
    for reference in (each.strip() for each in references):
        row = next((row for row in results if reference in _names(row)), None)
        if row is None:
            raise ExperienceError(
                "dangling_reference", f"{reference!r:.80} is no call made while the case ran. {choice}"
            )
        if not _counts(row):
            raise ExperienceError("invalid_receipt", f"{reference!r:.80} failed, or is not work. {choice}")
        found.append(_receipt(row))
    return list(dict.fromkeys(found))


def _results_since_start(tx: Tx, case: Case) -> Sequence[Row]:
    """The newest first. A call that was made in the same reply as the start was made before it."""
    (stored,) = tx.rows("SELECT session_id, started_after FROM cases WHERE id = ?", case.id)
    return tx.rows(
        """SELECT m.id, m.name, m.tool_call_id, m.succeeded FROM messages m
           WHERE m.session_id IN (SELECT id FROM sessions WHERE id = ? OR parent = ?) AND m.role = 'tool' AND m.id > ?
           AND (SELECT id FROM messages WHERE session_id = m.session_id AND id < m.id AND role = 'assistant'
                ORDER BY id DESC LIMIT 1) > ?
           ORDER BY m.id DESC""",
        *(stored["session_id"], case.session, stored["started_after"], stored["started_after"]),
    )


def _names(row: Row) -> tuple[str, ...]:
    return row["tool_call_id"], f"m{row['id']}", row["name"], str(_receipt(row))


def _counts(row: Row) -> bool:
    return bool(row["succeeded"]) and row["name"] not in NOT_WORK


def _receipt(row: Row) -> ToolEvidence:
    return ToolEvidence(row["id"], row["name"])
