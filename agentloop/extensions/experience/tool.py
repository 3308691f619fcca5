"""The `experience` tool. It cannot delete or share: those are the person's to do."""

import re
from collections.abc import Sequence
from typing import Literal

from agentloop.bus import inbox
from agentloop.clock import Clock
from agentloop.errors import ExperienceError
from agentloop.extensions.experience import cases, fields, patterns, receipts
from agentloop.extensions.experience.cases import Case, Viewer
from agentloop.extensions.experience.patterns import Pattern
from agentloop.extensions.experience.steps import CasePlan, CaseStep, check_step
from agentloop.sessions import session as sessions
from agentloop.sessions import transcript
from agentloop.sessions.derived import Quote
from agentloop.sessions.session import Session
from agentloop.storage.database import Database, Tx
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.tool import Recalled, in_group

_USUAL_CONFIDENCE = 0.5
_NEWEST_LISTED = 50


class ExperienceTool:
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock

    @in_group(ToolGroup.MEMORY)
    async def experience(
        self,
        ctx: Context,
        action: Literal["request", "start", "succeed", "fail", "correct", "pattern", "list"],
        id: int = 0,
        generation: int = 0,
        objective: str = "",
        approach: str = "",
        applies_to: str = "",
        confidence: float = _USUAL_CONFIDENCE,
        outcome: str = "",
        receipt: tuple[str, ...] = (),
        sources: tuple[str, ...] = (),
        seen: str = "",
        expected_effect: str = "",
        case_ids: tuple[int, ...] = (),
    ) -> str | Recalled:
        """Record notable work as a case, for similar requests later. Before the work: start, with objective, approach
        and applies_to. Later steps name id and generation. succeed needs receipt: names or call ids of tools that
        succeeded since the start. correct replaces a finished case. pattern takes seen, applies_to, expected_effect
        and two or more case_ids. list shows this chat's open cases."""

        def take(tx: Tx) -> str | Recalled:
            inbox.running_turn(tx, ctx.session)
            chat = sessions.require(tx, ctx.session)
            step = CaseStep(tx, Viewer.of(tx, ctx.person, chat.key), self._clock.now(), _sources(tx, chat, sources))
            if action == "list":
                return _open_cases(tx, step.viewer, chat)
            if action == "pattern":
                new = Pattern(seen, applies_to, expected_effect, confidence, case_ids)
                return f"Recorded pattern {patterns.add(step, chat, new)}."
            if action == "request" or (action == "start" and not id):
                case = step.request(chat, CasePlan(objective, approach, applies_to, confidence))
                return _report(step.start(case, case.generation) if action == "start" else case)
            case = cases.require(tx, step.viewer, id)
            if action == "correct":
                plan = CasePlan(objective or case.objective, approach, applies_to or case.applies_to, confidence)
                return f"Case {id} is corrected. {_report(step.correct(case, generation, plan))}"
            if case.session != chat.key:
                raise ExperienceError("wrong_conversation", f"case {id} goes on only in its own conversation.")
            if action == "start":
                return _report(step.start(case, generation))
            check_step(case, generation, ["running"])
            fields.check_count("receipt", len(receipt))
            proof = receipts.resolve(tx, case, receipt) if action == "succeed" else []
            return _report(step.finish(case, generation, proof, outcome, approach))

        return await self._db.write(take)


def _sources(tx: Tx, chat: Session, handles: Sequence[str]) -> list[int]:
    """The turn's own messages, and any others of the conversation that the model names by handle."""
    fields.check_count("sources", len(handles))
    found = [each.id for each in transcript.calling(tx, chat.id)]
    for handle in handles:
        match = re.fullmatch(r"m?(\d{1,18})", handle.strip())
        if not (match and transcript.find(tx, chat.id, int(match[1]))):
            raise ExperienceError("dangling_reference", f"this conversation has no message {handle!r:.80}.")
        found.append(int(match[1]))
    return found


def _open_cases(tx: Tx, viewer: Viewer, chat: Session) -> Recalled:
    recent = cases.seen_by(tx, viewer, _NEWEST_LISTED)
    found = [each for each in recent if each.session == chat.key and each.status in ("requested", "running")]
    lines = [f"{_report(each)} Objective: {each.objective} | Approach: {each.approach}" for each in found]
    quotes = tuple(Quote(cases.TABLE, each.id, "objective", each.objective) for each in found)
    return Recalled("\n".join(lines) or "No case is open here.", quotes)


def _report(case: Case) -> str:
    return f"Case {case.id} is {case.status}, at generation {case.generation}."
