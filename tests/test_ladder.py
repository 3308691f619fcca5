import json
import re

import pytest

from agentloop.errors import ModelError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import results

KEY = "app:default"
DETAILED = json.dumps({"summary": "GIST", "left_out": "LOSSES", "can_answer": "ANSWERS", "entities": ["E1", "E2"]})


async def page(number: int, words: int = 700) -> str:
    return f"PAGE{number} " + "text " * (words // 2) + f"MIDDLE{number} " + "text " * (words // 2)


def reader(window=10_000):
    """Reads the page that it is asked for."""

    def answer(request):
        last = request.messages[-1]
        if last.role == "user" and (asked := re.search(r"Read (\d+)(?: of (\d+))?$", last.content)):
            return call("page", number=int(asked[1]), words=int(asked[2] or 700))
        return "OK."

    return ScriptedModel(default=answer, context_window=window)


def helper(detailed=DETAILED):
    return ScriptedModel(default=lambda request: "BRIEF" if "Shorten" in request.text else detailed)


async def read(agent, numbers, words=700):
    for number in numbers:
        await agent.ask(f"Read {number} of {words}")
        await agent.settle()


async def levels(agent):
    return [each.level for each in (await agent.sessions.read(KEY)).messages if each.role == "tool"]


async def test_a_rendition_is_asked_for_by_schema_and_read_among_sentences(start):
    model, summariser = reader(), helper(f"I read it. {DETAILED} That is all.")
    await read(await start(model, helper_model=summariser, tools=[page]), range(5))
    assert "has it all]\nGIST\nKey entities: E1; E2" in model.requests[-1].text
    assert summariser.requests[0].output.schema["required"] == [*json.loads(DETAILED)]


async def test_old_large_results_step_down_in_a_batch_that_keeps_the_prefix_for_turns(start):
    model, summariser = reader(), helper()
    agent = await start(model, helper_model=summariser, tools=[page])
    await read(agent, range(3))
    assert summariser.requests == []
    await read(agent, [3])
    assert await levels(agent) == [1, 1, 1, 0] and "MIDDLE0" in summariser.requests[0].text
    for number in range(8):
        await agent.ask(f"Chat {number}")
        await agent.settle()
    first, *_, last = model.requests[-8:]
    assert last.messages[: len(first.messages)] == first.messages
    assert "MIDDLE0" not in last.text and "MIDDLE3" in last.text
    assert all(each in results(last)[0] for each in ("GIST", "LOSSES", "ANSWERS", "E1; E2", "turn 1", 'handle="m3"'))


async def test_level_two_is_written_from_level_one_and_nothing_is_written_twice(make):
    summariser = helper(DETAILED.replace("GIST", "gist " * 100))
    async with make(reader(), helper_model=summariser, tools=[page]) as agent:
        await read(agent, range(4))
    settings = {"compaction": {"ladder": [0.1, 0.2, 0.9, 0.95]}}
    async with make(model := reader(), helper_model=summariser, tools=[page], **settings) as agent:
        await read(agent, [4], words=1000)
        await read(agent, [5], words=10)
        assert await levels(agent) == [2, 2, 2, 2, 2, 0]
        await agent.ask("Hi")
    shortenings = [each.text for each in summariser.requests if "Shorten" in each.text]
    assert len(shortenings) == 5 and all("LOSSES" in each and "MIDDLE" not in each for each in shortenings)
    assert ["".join(each.text for each in summariser.requests).count(f"MIDDLE{n}") for n in range(4)] == [1] * 4
    assert results(model.requests[-1])[0].endswith("BRIEF")


@pytest.mark.parametrize("answer", [ModelError("down", status=400), "(nothing)", '{"summary": ""}', Hold()])
async def test_without_a_summary_the_content_stays_whole_and_no_turn_waits(start, answer):
    model, summariser = reader(), ScriptedModel(default=answer)
    agent = await start(model, helper_model=summariser, tools=[page])
    for number in range(4):
        await agent.ask(f"Read {number}")
    for _ in range(3):
        await (agent.tick() if isinstance(answer, Hold) else agent.settle())
        await agent.ask("Hi")
    assert all(f"MIDDLE{number}" in model.requests[-1].text for number in range(4))
    asked = [re.search(r"PAGE\d", each.text)[0] for each in summariser.requests]
    assert 0 < len(asked) == len(set(asked))


@pytest.mark.parametrize("answer", ["Plain words.", "long " * 3000, f"```json\n{DETAILED}\n```"])
async def test_any_form_of_answer_is_taken_within_the_levels_size(start, answer):
    agent = await start(model := reader(), helper_model=ScriptedModel(default=answer), tools=[page])
    await read(agent, range(5))
    shown = results(model.requests[-1])[0]
    assert shown.startswith("[Summary") and "json" not in shown and len(shown) < 0.35 * len(await page(0))


async def test_with_no_helper_things_become_stubs_and_then_go_with_their_calls(start):
    model = reader()
    agent = await start(model, helper_model="off", tools=[page])
    await read(agent, range(5))
    assert await levels(agent) == [0] * 5
    await read(agent, range(5, 8))
    (stub,) = results(model.requests[-1])[0].splitlines()
    assert stub == '[Left out: a long result of page in turn 1; recall(handle="m3") has it all]'
    await read(agent, range(7, 30), words=2500)
    assert (await levels(agent))[0] == 4 and 'm3"' not in model.requests[-1].text
    assert model.refusals == [] and {each.purpose for each in model.requests} == {"turn"}
    assert "Read 0 of" in model.requests[-1].text


async def test_an_old_paste_becomes_a_stub_and_the_current_one_stays_whole(start):
    model = ScriptedModel(default="OK.", context_window=8000)
    agent = await start(model, helper_model=ScriptedModel(default=Hold()))
    for number in range(2):
        await agent.ask(paste := await page(number, 2400))
    assert model.requests[-1].messages[-1].content.endswith(paste)
    assert "Left out: a long message in turn 1" in model.requests[-1].text


async def test_a_long_turn_keeps_its_latest_result_whole(start):
    model = ScriptedModel(*(call("page", number=number) for number in range(15)), "Done.", context_window=8000)
    agent = await start(model, tools=[page], helper_model="off")
    await agent.ask("THE TASK")
    for number, request in enumerate(model.requests[1:]):
        assert results(request)[-1] == await page(number) and "THE TASK" in request.text
    assert model.refusals == []


async def test_large_arguments_step_down_as_valid_json(start):
    async def save(name: str, text: str) -> str:
        return "Saved."

    model = ScriptedModel(call("save", name="a", text=await page(0, 3000)), default="OK.", context_window=8000)
    agent = await start(model, tools=[save], helper_model=helper())
    for text in ("Save", "Next", "Again"):
        await agent.ask(text)
        await agent.settle()
    (saved,) = model.requests[-1].messages[2].tool_calls
    assert json.loads(saved.arguments)["name"] == "a" and "MIDDLE0" not in saved.arguments


async def test_what_is_recalled_comes_back_whole_and_is_pinned_for_a_while(start):
    model = reader()
    agent = await start(model, helper_model="off", tools=[page], policy={"member": {"s*": "deny"}})
    await read(agent, range(7))
    model.steps.append(call("recall", handle="m3"))
    await agent.ask("What was in the middle?")
    await read(agent, range(7, 10), words=2000)
    assert "MIDDLE0" in model.requests[-1].text and "MIDDLE7" not in model.requests[-1].text
    await read(agent, range(10, 14), words=2000)
    assert "MIDDLE0" not in model.requests[-1].text


async def test_context_shows_parts_and_levels_that_add_up(start):
    agent = await start(reader(), helper_model=helper(), tools=[page])
    await read(agent, range(4))
    heading, *lines = (await agent.ask("/context")).text.splitlines()
    shares = {line.rpartition(": ")[0]: int(line.rpartition(": ")[2].replace(",", "")) for line in lines}
    assert shares["L1, 3 messages in detailed summaries"] > 0 < shares["Tools (1)"]
    assert int(re.search(r"[\d,]+", heading)[0].replace(",", "")) == pytest.approx(sum(shares.values()), abs=5)
