import itertools
import re

import pytest

from agentloop import LLMResponse, Usage
from agentloop.compaction.prompt_cache import CacheTerms
from agentloop.errors import ModelError
from agentloop.providers.wire import cache_breakpoints
from agentloop.testing import Hold, ScriptedModel, call
from tests.stand_ins.anthropic_api import THINK, Anthropic, unmarked
from tests.support import results

pytestmark = pytest.mark.one_case_on_postgres

KEY = "app:default"
LIMIT = 6000
CAPPED = {"compaction": {"max_tokens": LIMIT}, "agent": {"max_steps": 200}}
CHAT = "chat " * 250


async def page(number: int, words: int = 400) -> str:
    return f"{'text ' * (words // 2)} docs/page{number}.md {'text ' * (words // 2)}"


async def save(path: str, content: str) -> str:
    return "Saved."


def reading(pages, **options):
    return ScriptedModel(*(call("page", number=each) for each in range(pages)), default="OK.", **options)


def counting(*, factor=1.0, caches=True, summary="They chatted.", window=None):
    """Reports its own counts, as a provider does."""

    def answer(request):
        if request.purpose != "turn":
            return summary(request) if callable(summary) else summary
        tokens = int(request.tokens * factor)
        return LLMResponse("OK.", usage=Usage(tokens, 2, tokens // 2 * caches))

    return ScriptedModel(default=answer, context_window=window)


async def chat(agent, turns, **options):
    for number in range(turns):
        await agent.ask(f"<{number}> {CHAT}", **options)
        await agent.settle()


def asked(model, purpose="turn"):
    return [each for each in model.requests if each.purpose == purpose]


def spoils(requests):
    return sum(new.messages[: len(old.messages)] != old.messages for old, new in itertools.pairwise(requests))


async def test_one_long_turn_stays_near_the_limit_in_few_batches_and_with_no_helper(start):
    model, helper = reading(120), ScriptedModel(default=Hold())
    agent = await start(model, helper_model=helper, tools=[page], **CAPPED)
    assert (await agent.ask("Read them all")).text == "OK."
    assert max(each.tokens for each in model.requests) <= 1.2 * LIMIT and spoils(model.requests) <= 30
    last = model.requests[-1]
    assert "Read them all" in last.text and results(last)[-1] == await page(119)
    assert len(results(last)) < 100 and all(f"docs/page{each}.md" in last.text for each in range(60, 120))
    assert not model.refusals and not helper.requests


async def test_without_the_limit_a_large_window_keeps_everything(start):
    agent = await start(model := reading(20), tools=[page])
    await agent.ask("Read")
    assert model.requests[-1].tokens > 1.5 * LIMIT and not spoils(model.requests)


async def test_old_arguments_shrink_and_keep_their_identifiers(start):
    content = f"{'line ' * 300} def parse_row(): {'line ' * 300}"
    model = ScriptedModel(*(call("save", path=f"src/m{each}.py", content=content) for each in range(12)), "OK.")
    await (await start(model, tools=[save], **CAPPED)).ask("Write")
    first, *_, last = (each for each in model.requests[-1].messages if each.tool_calls)
    assert len(first.tool_calls[0].arguments) < 200 and "src/m0.py" in first.tool_calls[0].arguments
    assert "parse_row" in first.content and 'handle="m2"' in first.content and content in last.tool_calls[0].arguments
    assert model.requests[-1].tokens <= LIMIT


async def test_a_long_turn_of_writing_stays_near_the_limit_too(start):
    contents = (" ".join(f"def f_{file}_{each}(): {'line ' * 5}" for each in range(40)) for file in range(70))
    model = ScriptedModel(*(call("save", path=f"m{at}.py", content=each) for at, each in enumerate(contents)), "OK.")
    assert (await (await start(model, tools=[save], **CAPPED)).ask("Write")).text == "OK."
    assert max(each.tokens for each in model.requests) <= 1.25 * LIMIT and spoils(model.requests) <= 20
    assert all(f"m{at}.py" in str(model.requests[-1].messages) for at in range(50, 70)) and not model.refusals


async def test_a_request_that_needs_more_goes_out_whole(start):
    model = ScriptedModel([call("page", number=each, words=2000) for each in range(4)], "OK.")
    await (await start(model, tools=[page], **CAPPED)).ask(question := "word " * 10_000)
    assert question in model.requests[-1].text
    assert results(model.requests[-1]) == [await page(each, 2000) for each in range(4)]


@pytest.mark.parametrize("helper", [ScriptedModel(default="They chatted."), "off"], ids=["summaries", "excerpts"])
async def test_a_long_chat_stays_near_the_limit_and_keeps_its_newest_turn(start, helper):
    await chat(await start(model := ScriptedModel(default="OK."), helper_model=helper, **CAPPED), 50)
    assert 0.7 * LIMIT < max(each.tokens for each in model.requests) <= LIMIT and spoils(model.requests) <= 10
    assert all(f"<{number}>" in each.text for number, each in enumerate(model.requests[1:]))


async def test_nobody_waits_for_a_summary(start):
    model, hold = ScriptedModel(default="OK."), Hold()
    agent = await start(model, helper_model=ScriptedModel(default=hold), **CAPPED)
    for number in range(25):
        await agent.ask(f"<{number}> {CHAT}")
    await hold.reached.wait()
    assert model.requests[-1].tokens > LIMIT and "<0>" in model.requests[-1].text


@pytest.mark.parametrize(
    ("name", "minutes", "is_stubbed"), [("claude", 4, False), ("claude", 6, True), ("openai/gpt-5", 6, False)]
)
async def test_an_expired_cache_is_a_free_moment_for_stubs(start, clock, name, minutes, is_stubbed):
    agent = await start(model := reading(6, name=name), tools=[page], **CAPPED)
    await agent.ask("Read")
    await agent.settle()
    clock.advance(minutes=minutes)
    await agent.ask("Hi")
    assert results(model.requests[-1])[0].startswith("[Left out") == is_stubbed


@pytest.mark.parametrize(("cached_price", "is_stubbed"), [(0.02, False), (1, True)])
async def test_a_small_saving_is_made_only_where_the_cache_saves_little(start, cached_price, is_stubbed):
    model = reading(3)
    model.priced = lambda used: Usage(cost=used.input_tokens - used.cached_tokens * (1 - cached_price))
    assert CacheTerms.of(model).read == pytest.approx(cached_price)
    agent = await start(model, tools=[page], **CAPPED)
    await agent.ask("Read")
    await agent.ask("word " * 3600)
    assert results(model.requests[-1])[0].startswith("[Left out") == is_stubbed


async def test_even_the_cheapest_cache_does_not_let_the_prompt_grow_far(start):
    model = reading(20)
    model.priced = lambda used: Usage(cost=used.input_tokens - used.cached_tokens * 0.999)
    await (await start(model, tools=[page], **CAPPED)).ask("Read")
    assert LIMIT < max(each.tokens for each in model.requests) <= 1.25 * LIMIT


@pytest.mark.parametrize("factor", [0.6, 1.8])
async def test_the_limit_is_in_the_providers_own_tokens(start, factor):
    await chat(await start(model := counting(factor=factor, caches=False), **CAPPED), 30)
    assert 0.7 * LIMIT < max(each.tokens for each in asked(model)) * factor <= LIMIT


async def test_the_window_is_too_where_the_estimate_is_low(start):
    steps = [
        lambda request, each=each: LLMResponse("", (call("page", number=each),), usage=Usage(request.tokens * 2))
        for each in range(15)
    ]
    await (await start(model := ScriptedModel(*steps, "OK.", context_window=10_000), tools=[page])).ask("Read")
    assert max(each.tokens for each in model.requests) * 2 <= 10_000


async def test_the_main_model_summarises_from_its_cached_prompt(start):
    await chat(await start(model := counting(), tools=[page], **CAPPED), 15)
    (summary,) = asked(model, "summary")
    before = model.requests[model.requests.index(summary) - 1]
    assert summary.messages[:-2] == before.messages and summary.tools == before.tools
    assert len(before.messages) - 1 in cache_breakpoints(summary)
    kept = int(re.search(r"last (\d+) messages", summary.messages[-1].content)[1])
    after = model.requests[model.requests.index(summary) + 1]
    assert after.text.count(CHAT) == kept + 1 and "They chatted." in after.messages[0].content


@pytest.mark.parametrize("why", ["nothing", "expired", "no cache", "dearer", "instructions", "retention"])
async def test_otherwise_the_messages_are_sent_afresh(start, clock, why):
    settings = {"dearer": {"system_prompt": "Rule. " * 10_000}, "retention": {"retention_days": 30}}.get(why, {})
    agent = await start(model := counting(caches=why != "no cache"), **settings)
    await chat(agent, 3, **({"instructions": "Be brief."} if why == "instructions" else {}))
    clock.advance(minutes=6 if why == "expired" else 1)
    await agent.ask("/compact")
    assert [len(each.messages) for each in asked(model, "summary")] == [8 if why == "nothing" else 2]


@pytest.mark.parametrize("answer", [call("page", number=1), ModelError("No.", status=400)], ids=["call", "error"])
async def test_they_are_also_if_the_cached_prompt_yields_no_summary(start, answer):
    model = counting(summary=lambda request: answer if request.tools else "Afresh.")
    await chat(agent := await start(model, tools=[page]), 3)
    await agent.ask("/compact")
    assert [each.text for each in (await agent.sessions.read(KEY)).digest] == ["Afresh."]


async def test_a_summary_from_the_prompt_goes_with_a_message_outside_its_range(start):
    model = counting(summary=lambda request: "About the secret." if "secret" in request.text else "They chatted.")
    await chat(agent := await start(model, compaction={"keep_recent_turns": 1}), 3)
    await agent.ask("A secret")
    await agent.ask("/compact")
    assert [each.text for each in (await agent.sessions.read(KEY)).digest] == ["About the secret."]
    await agent.ask("/undo")
    await agent.settle()
    await agent.ask("Hi")
    assert "secret" not in model.requests[-1].text and "They chatted." in model.requests[-1].text


async def test_a_summary_that_is_tried_again_keeps_nothing_of_a_turn_that_is_undone_meanwhile(start, clock):
    def summarise(request):
        return "About the secret." if "secret" in request.text else "They chatted."

    steps = [ModelError("No.", status=400), ModelError("No.", status=400), hold := Hold(summarise)]
    model = counting(summary=lambda request: steps.pop(0) if steps else summarise(request))
    await chat(agent := await start(model, compaction={"block_turns": 2}), 4)
    steps.insert(0, summarise)  # For the second block.
    await agent.ask("A secret")
    await agent.settle()
    clock.advance(10)
    await hold.reached.wait()
    await agent.ask("/undo")
    hold.release()
    await agent.settle()
    await agent.ask("/compact")
    await agent.ask("Hi")
    assert "secret" not in model.requests[-1].text


async def test_claude_accepts_stubs_among_its_thinking_and_a_summary_from_its_cache(start):
    async with Anthropic(*([THINK, ("page", {"number": each})] for each in range(14))) as claude:
        model = {"name": "anthropic/claude-sonnet-4-5", "api_base": claude.url, "api_key": "made-up"}
        agent = await start(model, tools=[page], compaction={"max_tokens": 2000})
        assert (await agent.ask("Read")).text == "OK."
        await agent.ask("/compact")
    *_, turn, summary = claude.bodies
    assert claude.violations == [] and "[Left out" in str(turn)
    assert unmarked(summary)["messages"][:-2] == unmarked(turn)["messages"] and summary["tools"] == turn["tools"]
    assert "cache_control" in summary["messages"][-3]["content"][-1]
