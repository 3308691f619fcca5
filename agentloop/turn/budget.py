"""Makes a turn's request fit, without waiting for any model."""

from collections.abc import Callable, Collection, Sequence
from dataclasses import replace

from agentloop.compaction import ladder
from agentloop.compaction.consolidator import Consolidator
from agentloop.compaction.ladder import Load
from agentloop.config.schema import CompactionSettings
from agentloop.context.additions import PromptAddition
from agentloop.context.prompt import PromptBuilder
from agentloop.errors import PromptTooLongError
from agentloop.providers.model import ModelRequest
from agentloop.sessions.window import Window
from agentloop.storage.database import retry_until_stored
from agentloop.tools.context import Context
from agentloop.turn.journal import Journal
from agentloop.turn.prompts import Prompts


class ContextBudget:
    _builder: PromptBuilder

    def __init__(
        self,
        journal: Journal,
        prompts: Prompts,
        consolidator: Consolidator,
        settings: CompactionSettings,
        context: Callable[[], Context],
    ) -> None:
        self._journal = journal
        self._model = journal.model
        self._prompts = prompts
        self._consolidator = consolidator
        self._zones = settings.ladder
        self._context = context
        self._edition: int | None = None

    async def request(self, budget: int) -> ModelRequest:
        """What loses least is tried first. The request itself stays whole."""
        await self._take_additions()
        journal, request = self._journal, self._build()
        for remedy, drastic in ((self._stub, False), (self._clear, False), (self._stub, True), (self._clear, True)):
            if request.tokens <= budget and not journal.window.overfull:
                return request
            self._refuse_if_hopeless()
            await remedy(Load.of(journal.window, request.tokens, budget), drastic)
            request = self._build()
        return request if request.tokens <= budget else self._build(budget)

    @property
    def additions(self) -> Sequence[PromptAddition]:
        return [each for each in self._builder.additions if each.standing or each.this_turn]

    def leave_out(self, parts: Collection[object]) -> None:
        """The additions among them, for this turn."""
        self._builder = replace(self._builder, additions=[each for each in self.additions if each not in parts])

    def view(self, window: Window, additions: Sequence[PromptAddition]) -> ModelRequest:
        """The request as it would be with other contents. Nothing is stored."""
        return replace(self._builder, additions=additions).build(window, self._model, self._journal.entry.received_at)

    async def _take_additions(self) -> None:
        """They and the tools are fixed for the turn, unless its profile or a message changes."""
        journal, edition = self._journal, self._journal.window.session.edition
        if self._edition != edition:
            self._model, self._edition = journal.model, edition
            self._builder = await retry_until_stored(
                lambda: self._prompts.builder(journal.window, journal.entry, self._context())
            )

    def _build(self, budget: int | None = None) -> ModelRequest:
        return self._builder.build(self._journal.window, self._model, self._journal.entry.received_at, budget)

    async def _stub(self, load: Load, drastic: bool) -> None:
        journal, zones = self._journal, self._zones
        if zones and not journal.window.overfull:
            journal.window = await journal.commit(
                lambda tx: ladder.squeeze(tx, journal.entry.session, journal.turn, load, zones, last_resort=drastic)
            )

    async def _clear(self, load: Load, drastic: bool) -> None:
        journal = self._journal
        if len(journal.own_messages) < len(journal.window.messages):
            journal.window = await self._consolidator.make_room(
                journal.window.session, journal.turn, load.budget, keep_recent=not drastic
            )

    def _refuse_if_hopeless(self) -> None:
        """Where the window is only assumed, the provider is left to refuse."""
        journal, window = self._journal, self._model.known_window
        alone = replace(journal.window, digest=[], messages=journal.own_messages)
        tokens = self._builder.build(alone, self._model, journal.entry.received_at, budget=1).tokens
        if window and tokens > window:
            raise PromptTooLongError(
                f"It needs about {tokens:,} tokens, and {self._model.first.name} takes {window:,}."
            )
