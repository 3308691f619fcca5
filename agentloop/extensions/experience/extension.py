"""Experience's part in the loop. It is there only when `experience.enabled` is set."""

from agentloop.bus.inbox import Entry
from agentloop.bus.messages import Reply
from agentloop.clock import Clock
from agentloop.context.additions import Feature, PromptAddition
from agentloop.extensions.experience import banks, tasks
from agentloop.extensions.experience.cases import Viewer
from agentloop.extensions.experience.tool import ExperienceTool
from agentloop.sessions.session import Session
from agentloop.sessions.window import Window
from agentloop.storage.database import Database, Tx
from agentloop.tools.policy import ToolGroup
from agentloop.tools.tool import Tool


class ExperienceExtension(Feature):
    def __init__(self, db: Database, clock: Clock) -> None:
        self._db = db
        self._clock = clock
        self._has_tidied = False

    def tools(self) -> list[Tool]:
        return [Tool(ExperienceTool(self._db, self._clock).experience, ToolGroup.MEMORY)]

    async def add_to_prompt(self, window: Window, entry: Entry | None, budget: int) -> PromptAddition | None:
        session = window.session
        if entry is None or session.is_temporary:
            return None
        if entry.turn is None:
            asked, person = entry.content, entry.on_behalf_of(session)
            bank = await self._db.read(lambda tx: banks.preview(tx, Viewer.of(tx, person, session.key), asked, budget))
            return PromptAddition("Experience", this_turn=bank) if bank else None
        turn = entry.turn
        request = "\n".join(each.content for each in window.messages if each.turn == turn and each.role == "user")

        def consult(tx: Tx) -> str:
            if session.parent:
                tasks.open_case(tx, session, self._clock.now())
            return banks.for_turn(
                tx, Viewer.of(tx, entry.on_behalf_of(session), session.key), session, turn, request, budget
            )

        bank = await self._db.write(consult)
        return PromptAddition("Experience", this_turn=bank) if bank else None

    async def tick(self) -> None:
        if not self._has_tidied:
            await self._db.write(tasks.discard_unclosed, self._clock.now())
            self._has_tidied = True

    def turn_ended(self, tx: Tx, session: Session, reply: Reply) -> None:
        if session.parent:
            tasks.close_case(tx, session, reply, self._clock.now())
