"""`agentloop experience eval`: whether experience helps the configured model. It uses a store of its own."""

import asyncio
import json
from contextlib import suppress
from dataclasses import asdict, astuple, dataclass, field
from typing import Annotated

import typer

from agentloop import plugins
from agentloop.cli.output import ConfigOption, JsonOption, say, say_json, say_table, warn
from agentloop.config import Config
from agentloop.errors import ConfigError, ModelError, ToolError, TurnError
from agentloop.extensions.experience import trials
from agentloop.extensions.experience.trials import Estimate, TrialTask
from agentloop.providers.model import LLMResponse, Model, ModelRequest, TextSink, ToolCall, Usage
from agentloop.providers.pool import build_model
from agentloop.runtime import Runtime
from agentloop.text import counted

_MOST_STEPS = 4
_SYSTEM = "Do what is asked with the tool `enter`. If a value is refused, correct it and call `enter` again."
_DELEGATE = "Delegate: "


@dataclass(slots=True)
class Attempt:
    task: TrialTask
    entered: str | None = None
    steps: int = 0
    tokens: int = 0
    had_bank: bool = False
    errors: list[ModelError] = field(default_factory=list)

    @property
    def success(self) -> bool:
        return self.entered == self.task.expected

    def __str__(self) -> str:
        return f"{'right' if self.success else 'wrong'} after {counted(self.steps, 'step')}"


class _Metered(Model):
    """Counts the real model's calls. It spawns the first task itself, and ends a task once a value is accepted."""

    def __init__(self, real: Model, attempt: Attempt) -> None:
        self.name, self.context_window, self.retries = real.name, real.context_window, real.retries
        self.timeout_seconds = real.timeout_seconds
        self._real = real
        self.attempt = attempt

    async def complete(self, request: ModelRequest, on_text: TextSink) -> LLMResponse:
        attempt = self.attempt
        if _DELEGATE in request.text:
            spawn = ToolCall("", "spawn", json.dumps({"task": attempt.task.request}))
            return LLMResponse(tool_calls=(spawn,)) if len(request.messages) == 2 else LLMResponse("Done.")
        if attempt.entered is not None:
            return LLMResponse("Done.")
        try:
            response = await self._real.complete(request, on_text)
        except ModelError as error:
            attempt.errors.append(error)
            raise
        used = response.usage or Usage(request.tokens)
        attempt.steps += 1
        attempt.tokens += used.input_tokens + used.output_tokens
        attempt.had_bank |= "[Experience]" in request.text
        return response


def eval_(
    pairs: Annotated[int, typer.Option(min=30, max=trials.MOST_PAIRS, help="Each costs up to 12 model calls.")] = 30,
    model: Annotated[str | None, typer.Option(metavar="NAME", help="Another model than the configured one.")] = None,
    config_path: ConfigOption = None,
    as_json: JsonOption = False,
) -> None:
    """Measure whether experience helps. This calls the model."""
    config = plugins.read_config(config_path).with_model(model)
    without, helped = asyncio.run(_run(config, pairs))
    arms = without, helped
    results = {
        "success": trials.compare_shares(*([each.success for each in arm] for arm in arms)),
        "steps": trials.compare_means(*([each.steps for each in arm] for arm in arms)),
        "tokens": trials.compare_means(*([each.tokens for each in arm] for arm in arms)),
    }
    banks, errors = sum(each.had_bank for each in helped), [sum(len(each.errors) for each in arm) for arm in arms]
    if as_json:
        about = {"model": config.model.name, "pairs": pairs, "with_a_bank": banks, "failed_calls": errors}
        say_json(about | {measure: asdict(each) for measure, each in results.items()})
        return
    say(f"{config.model.name}, {pairs} pairs. {banks} had a bank. Intervals are 95%.")
    say(f"Model calls that failed: {errors[0]} without experience, and {errors[1]} with it.")
    rows = [
        (measure, *map(_cell, (each.without, each.with_experience, each.difference)))
        for measure, each in results.items()
    ]
    say_table(("PER TASK", "WITHOUT", "WITH EXPERIENCE", "DIFFERENCE"), rows)


async def _run(config: Config, count: int) -> tuple[list[Attempt], list[Attempt]]:
    real = build_model(config.model)
    if real.is_tiny:
        raise ConfigError(
            f"{real.name} runs in this process and is offered no tools, so it can gain no experience. Serve it with "
            "llama.cpp or Ollama, or name a hosted model with --model."
        )
    await real.prepare()
    without, helped, pairs = [], [], trials.pairs(count)
    try:
        # One arm after the other, so that a local server keeps each arm's prefix in its cache.
        for number, (_, second) in enumerate(pairs, 1):
            without.append(await _attempt(real, second, after=None))
            if not without[0].steps:
                raise without[0].errors[-1] if without[0].errors else ModelError("The model did not answer.")
            warn(f"Without experience, {number} of {count}: {without[-1]}")
        for number, (first, second) in enumerate(pairs, 1):
            helped.append(await _attempt(real, second, after=first))
            warn(f"With experience, {number} of {count}: {helped[-1]}")
    finally:
        await real.aclose()
    return without, helped


async def _attempt(real: Model, task: TrialTask, *, after: TrialTask | None) -> Attempt:
    """With `after`, experience is on, and a subagent does that task first, in another session."""
    metered = _Metered(real, Attempt(after or task))

    async def enter(form: str, value: str | float) -> str:
        """Enter a value in a form."""
        wanted = metered.attempt.task.form
        if wanted.name not in form.lower():
            raise ToolError(f"the form is called {wanted.name}.")
        if not wanted.takes(text := f"{value:g}" if isinstance(value, float) else value.strip()):
            raise ToolError(f"refused: {wanted.rule}.")
        metered.attempt.entered = text
        return "Accepted."

    async with Runtime(
        metered,
        tools=[enter],
        policy={
            "member": {"*": "deny", "enter": "allow", "experience": "allow"},
            "owner": {"*": "deny", "enter": "allow", "spawn": "allow"},
        },
        system_prompt=_SYSTEM,
        helper_model="off",
        memory={"capture": "off"},
        experience={"enabled": after is not None},
        agent={"max_steps": _MOST_STEPS},
        subagents={"max_steps": _MOST_STEPS},
    ) as agent:
        if after:
            await agent.ask(_DELEGATE + after.request, session="first", person="tester", role="owner")
            await agent.settle()
            metered.attempt = Attempt(task, errors=metered.attempt.errors)
        with suppress(TurnError):
            await agent.ask(task.request, session="second", person="tester")
    return metered.attempt


def _cell(estimate: Estimate) -> str:
    mean, low, high = (f"{each:,.0f}" if abs(each) >= 100 else f"{each:.2f}" for each in astuple(estimate))
    return f"{mean} ({low} to {high})"
