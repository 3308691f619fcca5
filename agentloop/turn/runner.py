"""One turn: the model and the tools, in alternation, until there is an answer."""

from contextlib import nullcontext
from dataclasses import replace
from functools import cached_property

import anyio
from loguru import logger

from agentloop.admin.parts import Parts
from agentloop.bus.inbox import Entry
from agentloop.bus.messages import (
    Outcome,
    Reply,
    TextDelta,
    TextReset,
    TurnEvent,
)
from agentloop.compaction.wording import is_nothing
from agentloop.context.fidelity import valid_arguments, weight
from agentloop.context.signatures import fingerprint
from agentloop.dispatch.recovery import refusal_to_run
from agentloop.dispatch.slots import TurnSlot
from agentloop.errors import ConfigError, ContentRefusedError, ModelError, PromptTooLongError
from agentloop.logs import log_failure
from agentloop.providers.chain import Listener
from agentloop.providers.model import LLMResponse, ModelRequest
from agentloop.sessions import limits
from agentloop.sessions.transcript import Message, SetAside
from agentloop.text import clean, clip, counted
from agentloop.turn.budget import ContextBudget
from agentloop.turn.journal import STOPPED, Claim, Journal
from agentloop.turn.repeats import is_repeating
from agentloop.turn.tool_calls import Calls
from agentloop.turn.uploads import Uploads

_MOST_REFUSALS = 6


class Turn:
    def __init__(self, parts: Parts, claim: Claim, place: TurnSlot) -> None:
        self._parts = parts
        self._journal = Journal(parts, claim)
        self._model = parts.models.for_session(claim.window.session.model)
        self._streamed: list[str] = []
        self._answer: Message | None = None
        self._calls = Calls(parts, self._journal, place)
        self._uploads = Uploads(parts, self._journal, has_vision=self._model.first.has_vision)
        self._prompt_tokens = 0
        self._set_aside: SetAside | None = None

    @cached_property
    def _fitter(self) -> ContextBudget:
        """Its tools are fixed for the turn, once MCP servers have had their moment."""
        prompts = self._parts.prompts(self._journal.entry.role, self._journal.window.session)
        return ContextBudget(self._parts, self._journal, self._model, prompts)

    @property
    def _may_stay_silent(self) -> bool:
        return self._journal.entry.schedule_id is not None and not self._journal.window.session.parent

    async def run(self, stop: anyio.CancelScope) -> Entry | None:
        """Run to the end, or until `stop` is cancelled. Returns the entry that is due next."""
        journal, started = self._journal, anyio.current_time()
        reply = refusal_to_run(journal.entry)
        if reply is None:
            with stop, nullcontext() if self._may_stay_silent else self._parts.bus.drafting(journal.receipt):
                reply = await self._converse_or_explain()
        elif reply.outcome == Outcome.SET_ASIDE:
            self._set_aside = "crashed"
        if reply and reply.outcome.is_error and journal.entry.automatic:
            # Nobody has seen this message, and a reminder must not vanish with its turn.
            reply = replace(reply, text=f"{reply.text}\n\nIt was about this:\n{clip(journal.entry.content, 500)}")
        if reply is None and (partial := clean("".join(self._streamed))).strip():
            self._answer = Message("assistant", partial)
        reply, following = await journal.finish(
            replace(reply or STOPPED, notices=tuple(self._calls.notices)), self._answer, self._set_aside
        )
        self._emit(reply)
        self._parts.bus.metrics.turn_ended(reply.outcome, seconds := anyio.current_time() - started)
        logger.trace("A turn ended as {} after {:.3f} s", reply.outcome, seconds)
        if self._prompt_tokens:
            tokens = self._prompt_tokens + (weight(self._answer) if self._answer else 0)
            self._parts.auto_compact.turn_ended(journal.window, tokens, self._model.prompt_budget)
        return following

    async def _converse_or_explain(self) -> Reply:
        try:
            return await self._converse()
        except PromptTooLongError as error:
            self._leave_out("too_long")
            return Reply(f"That is too long for the model's context window. {error}", Outcome.TOO_LONG)
        except ContentRefusedError as error:
            self._leave_out("refused")
            return Reply(
                f"The model's provider refused this. If it goes on, /new starts afresh. {error}", Outcome.MODEL_FAILED
            )
        except (ModelError, ConfigError) as error:
            return Reply(clean(f"The model could not answer. {error}"), Outcome.MODEL_FAILED)
        except Exception as error:
            log_failure(f"A turn of {self._journal.entry.session!r} failed", error)
            return Reply(f"The turn failed with {type(error).__name__}. The log says where.", Outcome.FAILED)

    def _leave_out(self, why: SetAside) -> None:
        """Left in the window, a message that no model will take would spoil every later turn."""
        if len(self._journal.own_messages) == 1:
            self._set_aside = why

    async def _converse(self) -> Reply:
        journal = self._journal
        await self._parts.tools.ready()
        await self._calls.resume()
        await self._uploads.gather_album()
        while True:
            steps = sum(message.role == "assistant" for message in journal.own_messages)
            if reply := await self._reason_to_end(steps):
                return reply
            if steps:
                await journal.admit_joiners()
            await self._uploads.fetch()
            if self._uploads.left_nothing_to_answer:
                return Reply("", Outcome.UNREADABLE)
            request, response = await self._ask_model()
            message = self._as_message(request, response)
            self._streamed.clear()
            if not response.tool_calls:
                self._answer = message
                silent = self._may_stay_silent and is_nothing(message.content)
                if silent and not self._journal.entry.origin_id:
                    self._set_aside = "silent"
                outcome = Outcome.TRUNCATED if response.finish_reason == "length" else Outcome.ANSWERED
                return Reply("" if silent else message.content, outcome)
            await journal.record(message)
            await self._calls.run(request, response)

    async def _reason_to_end(self, steps: int) -> Reply | None:
        parts, journal, config = self._parts, self._journal, self._parts.config
        if is_repeating(journal.own_messages):
            text = "I stopped, because I kept repeating the same tool call with the same result."
            return Reply(text, Outcome.REPEATING)
        if steps >= (max_steps := (config.subagents if journal.window.session.parent else config.agent).max_steps):
            text = f"I reached the limit of {counted(max_steps, 'step')} (max_steps) before finishing."
            return Reply(f"{text} Ask me to continue.", Outcome.STEP_LIMIT)
        if config.limits.has_daily_cap and (
            limit := await journal.read(
                lambda tx: limits.exhausted(tx, config.limits, journal.person, parts.clock.now())
            )
        ):
            if journal.entry.origin_id is None:
                self._leave_out("refused")
            return Reply(limit.explanation, Outcome.OVER_LIMIT)
        return None

    async def _ask_model(self) -> tuple[ModelRequest, LLMResponse]:
        listener = Listener(self._journal.count_call, self._on_text, self._on_reset)
        budget = self._model.prompt_budget
        request = await self._fitter.request(budget)
        for _ in range(_MOST_REFUSALS):
            try:
                return request, await self._model.complete(await self._uploads.with_images(request), listener)
            except PromptTooLongError:
                refused = request.tokens
                budget = min(self._model.prompt_budget, refused // 2)
                request = await self._fitter.request(budget)
                if request.tokens >= refused:
                    raise
            except ModelError as error:
                if not (request.images and await self._uploads.withdraw_images(error)):
                    raise
                request = await self._fitter.request(budget)
        return request, await self._model.complete(await self._uploads.with_images(request), listener)

    def _as_message(self, request: ModelRequest, response: LLMResponse) -> Message:
        self._prompt_tokens = max(request.tokens, response.usage.input_tokens if response.usage else 0)
        state = response.state
        if state and state.signed:
            state = replace(state, prefix=fingerprint(request))
        if state and not response.tool_calls and not any(each.tool_calls for each in self._journal.own_messages):
            # Providers want plain reasoning back only from turns that called tools; elsewhere it is paid for twice.
            state = replace(state, reasoning={})
        calls = tuple(replace(call, arguments=valid_arguments(call.arguments)) for call in response.tool_calls)
        return Message("assistant", response.content, tool_calls=calls, state=state)

    def _on_text(self, text: str) -> None:
        self._streamed.append(text)
        if not self._may_stay_silent:
            self._emit(TextDelta(text))

    def _on_reset(self) -> None:
        self._streamed.clear()
        self._emit(TextReset())

    def _emit(self, event: TurnEvent) -> None:
        self._parts.bus.emit(self._journal.receipt, event)
