"""Whether this process may take up a message: it must have the turn's profile, and the `deps` that it came with."""

from loguru import logger

from agentloop.bus import inbox
from agentloop.bus.inbox import Entry
from agentloop.bus.requests import Requests
from agentloop.events import Outcome, Reply
from agentloop.sessions.session import Session
from agentloop.storage.database import Tx
from agentloop.turn.profiles import Profiles

INTERRUPTED = Reply(
    "The request was interrupted, and was not taken up again: the `deps` that it came with were lost in a restart.",
    Outcome.INTERRUPTED,
)


class Eligibility:
    def __init__(self, requests: Requests, profiles: Profiles) -> None:
        self._requests = requests
        self._profiles = profiles
        self._missed: set[str] = set()

    def may_take(self, tx: Tx, entry: Entry, session: Session) -> bool:
        """To run it, or only to close it."""
        if entry.stopped_by or entry.options.by_staff:
            return True
        if entry.kind == "message" and self._lacks_profile(tx, entry, session):
            return False
        # Without its deps it waits to be repeated. Nobody can repeat background work, and a new message ends the wait.
        if entry.origin_id or not self._awaits_repeat(entry):
            return True
        return not all(map(self._awaits_repeat, inbox.behind(tx, entry)))

    def _awaits_repeat(self, entry: Entry) -> bool:
        return entry.options.own_deps and not entry.options.while_paused and entry.request not in self._requests.values

    def _lacks_profile(self, tx: Tx, entry: Entry, session: Session) -> bool:
        own = self._profiles.name_for(session, entry.role, entry.options.profile)
        held = inbox.held_calls(tx, entry.id).values() if entry.turn else ()
        name = next((each for each in (own, *held) if each and each not in self._profiles.named), None)
        if name is None:
            return False
        if name not in self._missed:
            self._missed.add(name)
            logger.warning("A message waits for a program that has the profile {!r}. /stop in its chat drops it", name)
        return True
