"""The schedules of every chat."""

from agentloop.admin.paging import FETCHED, Page, number_in, page_of
from agentloop.errors import NotFoundError
from agentloop.extensions.schedules import schedules
from agentloop.extensions.schedules.schedules import Schedule
from agentloop.sessions.transcript import END
from agentloop.storage.database import Database


class Schedules:
    def __init__(self, db: Database) -> None:
        self._db = db

    async def page(self, cursor: str | None = None) -> Page[Schedule]:
        """The newest first."""
        return page_of(await self._db.read(schedules.newest, number_in(cursor), FETCHED), lambda each: each.id)

    async def cancel(self, schedule_id: int) -> None:
        if not await self._db.write(schedules.remove, min(schedule_id, END)):
            raise NotFoundError(f"There is no schedule {schedule_id}.")
