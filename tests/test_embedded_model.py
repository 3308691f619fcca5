"""The main job, on the real embedded model. The first run downloads it."""

import json

import pytest

from agentloop import Outcome, TextDelta
from agentloop.config.schema import EMBEDDED_MODEL
from agentloop.errors import ConfigError
from agentloop.providers.local_files import model_folder

TOOL_TEMPLATE = """{% for m in messages %}<|im_start|>{{ m.role }}
{{ m.content }}{% if loop.first and tools %}
Functions: {% for tool in tools %}{{ tool.function.name }} {% endfor %}
Call one within <tool_call></tool_call>.{% endif %}<|im_end|>
{% endfor %}<|im_start|>assistant
"""


@pytest.fixture(autouse=True)
def one_thread(monkeypatch):
    """Its threads spin while they wait for a core, which slows it and the tests beside it many times over."""
    for name in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"):
        monkeypatch.setenv(name, "1")


@pytest.mark.timeout(900)
@pytest.mark.sqlite_only
@pytest.mark.slow
async def test_it_remembers_across_an_idle_compaction_and_can_be_stopped(start, clock):
    def unused() -> None:
        """A tool whose description alone would not fit the window."""

    unused.__doc__ *= 500
    agent = await start(None, tools=[unused], session_ttl_minutes=15)
    await agent.ask("My dog is called Biscuit. Please say hello to him.")
    clock.advance(minutes=20)
    await agent.settle()
    assert (await agent.status()).live_messages == 0
    assert "Biscuit" in (await agent.ask("What is my dog called?")).text

    story = agent.stream("Write a very long story about the sea.")
    assert isinstance(await anext(story), TextDelta)
    assert (await agent.ask("/stop")).text.startswith("Stopped")
    assert [event async for event in story][-1].outcome == Outcome.STOPPED
    assert (await agent.status()).spent.cost_text == "$0.00"
    assert "Paris" in (await agent.ask("What is the capital of France?", session="other")).text


@pytest.mark.integration
@pytest.mark.timeout(900)
async def test_asked_for_a_reminder_it_gives_a_new_answer_and_says_that_it_has_no_tools(start):
    agent = await start({"name": EMBEDDED_MODEL, "params": {"max_tokens": 50}})
    first = await agent.ask("My dog is called Biscuit. What is a good treat for him?")
    *events, second = [event async for event in agent.stream("Remind me in 2 minutes to feed him")]
    assert second.text[:30] != first.text[:30]
    assert "".join(each.text for each in events if isinstance(each, TextDelta)).strip() == second.text
    assert (first.notices, "has no tools" in second.notices[0]) == ((), True)


@pytest.mark.integration
@pytest.mark.timeout(900)
async def test_with_a_template_that_takes_tools_the_engines_call_is_run(start, tmp_path):
    """These weights were not taught to call tools, so a grammar makes them write the call."""
    (folder := tmp_path / "model").mkdir()
    for file in model_folder(EMBEDDED_MODEL.removeprefix("local/")).iterdir():
        (folder / file.name).symlink_to(file)
    settings = json.loads((tokenizer := folder / "tokenizer_config.json").read_text())
    tokenizer.unlink()
    tokenizer.write_text(json.dumps(settings | {"chat_template": TOOL_TEMPLATE}))
    cities = []

    def weather(city: str) -> str:
        cities.append(city)
        return "Sunny."

    grammar = r'<tool_call>\{"name": "weather", "arguments": \{"city": "[A-Za-z]+"\}\}</tool_call>'
    model = {"name": f"local/{folder}", "tools": True, "params": {"grammar": grammar, "grammar_type": "regex"}}
    agent = await start(model, tools=[weather], agent={"max_steps": 2})
    events = [event async for event in agent.stream("What is the weather in Paris?")]
    assert (len(cities), cities[0]) == (2, "Paris")
    assert not [each for each in events if isinstance(each, TextDelta)]


async def test_a_folder_without_a_model_is_named(start, tmp_path):
    with pytest.raises(ConfigError, match="does not hold a model"):
        await (await start(f"local/{tmp_path}")).prepare()
