"""The main job, on the real embedded model. The first run downloads it."""

import pytest

from agentloop import Outcome, TextDelta
from agentloop.errors import ConfigError


@pytest.mark.timeout(900)
@pytest.mark.sqlite_only
async def test_it_remembers_across_an_idle_compaction_and_can_be_stopped(start, clock, monkeypatch):
    # Its threads spin while they wait for a core, which slows it and the tests beside it many times over.
    for name in ("RAYON_NUM_THREADS", "CANDLE_NUM_THREADS"):
        monkeypatch.setenv(name, "1")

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


async def test_a_folder_without_a_model_is_named(start, tmp_path):
    with pytest.raises(ConfigError, match="does not hold a model"):
        await (await start(f"local/{tmp_path}")).prepare()
