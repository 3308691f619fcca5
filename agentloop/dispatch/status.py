"""A session at a glance."""

from dataclasses import dataclass

from agentloop.bus import inbox
from agentloop.clock import Clock
from agentloop.config import Config
from agentloop.context.breakdown import Share, breakdown
from agentloop.providers.pool import ModelPool
from agentloop.sessions import session as sessions
from agentloop.sessions import summaries, usage
from agentloop.sessions.usage import Totals
from agentloop.sessions.window import Window, window_of
from agentloop.storage.database import Database, Tx
from agentloop.turn.prompts import Prompts


@dataclass(frozen=True, slots=True)
class SessionStatus:
    model: str
    context_tokens: int
    """An estimate of the next prompt."""
    context_window: int
    prompt_budget: int
    """The window, less the room that is kept for a reply."""
    shares: list[Share]
    live_messages: int
    summaries: int
    failed_summaries: int
    unanswered: int
    """Messages and commands that are running or waiting."""
    idle_seconds: float
    ttl_minutes: float
    spent: Totals
    profile: str | None = None
    paused: bool = False

    @property
    def context_fill(self) -> float:
        return self.context_tokens / self.context_window


class StatusReporter:
    def __init__(self, db: Database, clock: Clock, config: Config, models: ModelPool, prompts: Prompts) -> None:
        self._db = db
        self._clock = clock
        self._config = config
        self._models = models
        self._prompts = prompts

    async def of(self, key: str) -> SessionStatus:
        def read(tx: Tx) -> tuple[Window | None, int, int, Totals]:
            session = sessions.find(tx, key)
            owed = summaries.awaiting_retry(tx, session.id, None) if session else []
            failed = sum(each.attempts > 0 for each in owed)
            return (
                window_of(tx, session) if session else None,
                failed,
                inbox.waiting(tx, key),
                usage.of_session(tx, key),
            )

        window, failed, unanswered, spent = await self._db.read(read)
        model, now = self._prompts.model_of(window.session, None) if window else self._models.main, self._clock.now()
        digest = window.digest if window else []
        tokens, shares = 0, list[Share]()
        if window:
            tokens, shares = breakdown(await self._prompts.builder(window, None), window, model, now)
        return SessionStatus(
            model=model.first.name,
            context_tokens=tokens,
            context_window=model.window,
            prompt_budget=model.prompt_budget,
            shares=shares,
            live_messages=len(window.messages) if window else 0,
            summaries=len(digest),
            failed_summaries=failed,
            unanswered=unanswered,
            idle_seconds=now - window.session.last_active if window else 0,
            ttl_minutes=self._config.session_ttl_minutes,
            spent=spent,
            profile=self._prompts.profile_of(window.session, None).name if window else None,
            paused=bool(window and window.session.paused_from is not None),
        )
