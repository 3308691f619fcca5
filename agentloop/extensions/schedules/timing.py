"""When a schedule fires."""

from contextlib import suppress
from dataclasses import dataclass
from datetime import datetime
from zoneinfo import ZoneInfo, ZoneInfoNotFoundError

from agentloop.errors import ToolError


@dataclass(frozen=True, slots=True)
class Timing:
    """With neither an interval nor a cron expression, it fires once."""

    every_seconds: float | None = None
    cron: str | None = None
    timezone: str | None = None
    """None is the machine's own."""

    def after(self, due: float, now: float) -> float | None:
        """The first time after `now`, so that all that was missed during downtime becomes one firing."""
        if self.every_seconds:
            return due + ((now - due) // self.every_seconds + 1) * self.every_seconds
        if not self.cron:
            return None
        from cronsim import CronSim, CronSimError

        try:
            if len(self.cron.split()) != 5:
                raise CronSimError("it needs five fields")
            times = (each.timestamp() for each in CronSim(self.cron, datetime.fromtimestamp(now, self._zone())))
            return next((each for each in times if each > now), None)
        except CronSimError as error:
            raise ToolError(f"{self.cron!r} is not a cron expression: {error}.") from None

    def read(self, text: str) -> float:
        try:
            moment = datetime.fromisoformat(text.strip())
        except ValueError:
            raise ToolError(f"{text!r} is not an ISO 8601 time, such as 2026-03-14T09:30.") from None
        return (moment if moment.tzinfo else moment.replace(tzinfo=self._zone())).timestamp()

    def describe(self, next_at: float) -> str:
        zone = self._zone()
        moment = f"{datetime.fromtimestamp(next_at, zone).astimezone(zone):%a %Y-%m-%d %H:%M %Z}"
        if self.every_seconds:
            return f"every {self.every_seconds / 60:g} min, next {moment}"
        return f"cron {self.cron}, next {moment}" if self.cron else f"once, {moment}"

    def _zone(self) -> ZoneInfo | None:
        try:
            return ZoneInfo(self.timezone) if self.timezone else _machines_zone()
        except (ZoneInfoNotFoundError, ValueError, OSError):
            raise ToolError(f"{self.timezone!r} is not a time zone, such as Europe/Oslo.") from None


def _machines_zone() -> ZoneInfo | None:
    """None, which is plain local time, where `TZ` holds a rule such as `JST-9` and names no zone."""
    import tzlocal

    with suppress(ZoneInfoNotFoundError, ValueError, OSError):
        return tzlocal.reload_localzone()
    return None
