"""The `schedule` tool, `/schedule`, and the tick that fires what is due."""

from collections.abc import Callable
from typing import Annotated, Literal

from pydantic import Field

from agentloop.clock import Clock
from agentloop.config.schema import LimitSettings
from agentloop.dispatch.clock_watch import ClockSetBack
from agentloop.dispatch.commands import Command, CommandContext
from agentloop.errors import ToolError
from agentloop.extension import Extension
from agentloop.extensions.schedules import schedules
from agentloop.extensions.schedules.schedules import Schedule
from agentloop.extensions.schedules.timing import Timing
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker
from agentloop.text import clean
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.tool import in_group

_FURTHEST_MINUTES = 10 * 366 * 24 * 60


class ScheduleExtension(Extension):
    name = "schedules"

    def __init__(
        self, db: Database, worker: Worker, allowed: LimitSettings, clock: Clock, may_fire: Callable[[], bool]
    ) -> None:
        self._db = db
        self._worker = worker
        self._allowed = allowed
        self._clock = clock
        self._may_fire = may_fire
        db.triggers.add(ClockSetBack, lambda tx, back: schedules.follow_clock(tx, allowed, back.reached, back.now))

    def tools(self) -> list[Callable[..., object]]:
        return [self.schedule]

    def commands(self) -> list[Command]:
        return [Command("schedule", "List or cancel this chat's schedules", self._command, arguments="[cancel N]")]

    async def tick(self) -> None:
        due = await self._db.poll(self._due, self._clock.now())
        if due and self._may_fire():
            await self._db.write(schedules.fire_due, self._worker, self._allowed, self._clock.now())

    def _due(self, tx: Tx, now: float) -> bool:
        return bool(schedules.due(tx, self._worker, now))

    async def _command(self, ctx: CommandContext) -> str:
        match ctx.arguments.lower().split():
            case [] | ["list"]:
                return await self._db.read(schedules.listing, ctx.session)
            case ["cancel", number] if number.isdecimal():
                return await self._db.write(schedules.cancel, ctx.session, int(number[:30]), ctx.person, ctx.role)
        return "Use /schedule, or /schedule cancel NUMBER. To add one, ask for it in your own words."

    @in_group(ToolGroup.BACKGROUND)
    async def schedule(
        self,
        ctx: Context,
        action: Literal["add", "list", "cancel"] = "add",
        prompt: str = "",
        at: str | None = None,
        in_minutes: Annotated[float, Field(gt=0, le=_FURTHEST_MINUTES)] | None = None,
        every_minutes: Annotated[float, Field(ge=1, le=_FURTHEST_MINUTES)] | None = None,
        cron: str | None = None,
        timezone: str | None = None,
        id: int | None = None,
    ) -> str:
        """Have a prompt sent to you later in this chat. To add, give one of: at (ISO 8601), in_minutes, every_minutes,
        cron. timezone is an IANA name. To cancel, give id."""
        if action == "list":
            return await self._db.read(schedules.listing, ctx.session)
        if action == "cancel":
            return await self._db.write(schedules.cancel, ctx.session, id or 0, ctx.person, ctx.role)
        if not prompt.strip() or sum(map(bool, (at, in_minutes, every_minutes, cron))) != 1:
            raise ToolError("give a prompt, and exactly one of at, in_minutes, every_minutes and cron.")
        timing, now = Timing(every_minutes and every_minutes * 60, cron or None, timezone or None), self._clock.now()
        first = timing.read(at) if at else now + in_minutes * 60 if in_minutes else timing.after(now, now)
        if first is None or not now < first <= now + _FURTHEST_MINUTES * 60:
            raise ToolError("that time is in the past, or over ten years away.")
        when = timing.describe(first)
        added = await self._db.write(
            schedules.add,
            Schedule(ctx.session, ctx.person, ctx.role, clean(prompt), timing, first, profile=ctx.profile),
        )
        return f"Added schedule {added.id}: {when}."
