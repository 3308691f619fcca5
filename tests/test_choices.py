import json
from enum import Enum
from typing import Literal

import pytest

from agentloop import Runtime, Section
from agentloop.errors import ConfigError


def test_letter_case_does_not_matter_in_a_choice():
    config = Runtime(
        {"name": "openai/Big", "client": "LiteLLM"},
        helper_model="oFF",
        memory={"capture": "Balanced"},
        agent={"whenBusy": "QUEUE"},
        shell={"sandbox": "Required", "env": {"MODE": "Auto"}},
        policy={"member": {"Pay": "Ask"}},
        compaction={"ladder": "Off"},
        limits={"messages_per_minute": "OFF"},
        channels={"http": {"role": "Owner"}},
        log_level="Debug",
    ).config
    assert (config.model.name, config.model.client, config.has_helper) == ("openai/Big", "litellm", False)
    assert (config.memory.capture, config.agent.when_busy, config.log_level) == ("balanced", "queue", "debug")
    assert (config.shell.sandbox, config.shell.env) == ("required", {"MODE": "Auto"})
    assert (config.tools.member, config.channels["http"].role) == ({"Pay": "ask"}, "owner")
    assert (config.compaction.ladder, config.limits.messages_per_minute) == ((), None)
    with pytest.raises(ConfigError, match="'balanced'"):
        Runtime(memory={"capture": "Balance"})


def test_nor_in_the_settings_of_a_channel_of_ones_own():
    class Tone(Enum):
        LOUD = "loud"

    class Settings(Section):
        markup: Literal["HTML", "plain"] | None = None
        events: tuple[Literal["join", "leave"], ...] = ()
        tone: Tone = Tone.LOUD

    settings = Settings(markup="html", events=["Join"], tone="Loud")
    assert (settings.markup, settings.events, settings.tone) == ("HTML", ("join",), Tone.LOUD)


async def test_nor_on_the_command_line(cli, model_server):
    cli.configure(await model_server("OK."))
    await cli("-m", "hi")
    assert "cli:user" in json.loads((await cli("usage", "--by", "Person", "--json")).out)[0].values()
    await cli("memory", "forget", "--all", "--person", "cli:user", "--reason", "LEGAL", "--yes")
    assert "legal" in (await cli("memory", "receipts", "--json")).out
