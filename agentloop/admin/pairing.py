"""Who is let in on the chat platforms, and who asks to be. A change takes effect at once."""

from agentloop.admin.paging import FETCHED, PAGE, Page, number_in, page_of
from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.platform import members, pairing
from agentloop.platform.channel import AccessSettings
from agentloop.platform.members import Member
from agentloop.platform.pairing import PairingRequest
from agentloop.storage.database import Database
from agentloop.text import clean_id


class Pairing:
    def __init__(self, db: Database, config: Config, clock: Clock) -> None:
        self._db = db
        self._config = config
        self._clock = clock

    async def requests(self) -> list[PairingRequest]:
        return await self._db.read(pairing.waiting, self._clock.now())

    async def members(self, cursor: str | None = None) -> Page[Member]:
        """The first page begins with `channel:*` for each channel that lets anyone in."""
        skipped = number_in(cursor, 0)
        page = page_of(await self._db.read(members.everyone, FETCHED, skipped), lambda _: skipped + PAGE)
        if skipped:
            return page
        # The store has what the last start let in, and the configuration what the next one will.
        opened = set(await self._db.read(members.open_channels))
        for name, settings in self._config.channels.items():
            if isinstance(settings, AccessSettings) and members.ANYONE in settings.allow_from:
                opened.add(name)
        return Page([*map(members.anyone_on, sorted(opened)), *page.items], page.next)

    async def role_of(self, person: str) -> Role | None:
        return await self._db.read(members.role_of, clean_id(person))

    async def approve(self, code: str, role: Role = "member") -> Member:
        return await self._db.write(pairing.approve, clean_id(code), role, self._clock.now())

    async def deny(self, code: str) -> None:
        await self._db.write(pairing.turn_down, clean_id(code), self._clock.now())

    async def revoke(self, person: str, role: Role | None = None) -> str:
        """Withdraw a pairing of that role, or with no role any pairing or request. Returns the person's full id."""
        if role is None:
            return await self._db.write(pairing.revoke, clean_id(person))
        await self._db.write(pairing.withdraw, clean_id(person), role)
        return person
