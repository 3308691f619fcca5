"""`member_commands` limits what customers can type."""

import json
import re

import pytest

from agentloop.errors import ConfigError
from agentloop.testing import ScriptedModel
from tests.support import echo, handled, transcript


async def test_a_refused_command_does_nothing_and_is_not_offered(start):
    agent = await start(model := ScriptedModel(default=echo), member_commands=["/Help", "stop"])
    await agent.ask("A coupon, please")
    for text in ("/retry", " /RETRY ", "/Retry@some_bot", "/retry now"):
        assert (await agent.ask(text)).text == "/retry is not available here."
    assert (await agent.ask("/remember one\ntwo")).text == "/remember is not available here."
    assert "/retry" not in (await agent.ask("/retri")).text
    assert re.findall(r"(?m)^\W*/(\w+)", (await agent.ask("/HELP")).text) == ["help", "stop"]
    assert len(model.requests) == 1
    assert len(await transcript(agent, "default")) == 2
    assert (await agent.ask("/retry", role="owner")).text == "re: A coupon, please"
    assert "two" not in (await agent.ask("/memory", role="owner")).text


async def test_an_unknown_name_is_a_fault(start):
    with pytest.raises(ConfigError, match="nearest is /help"):
        await start(ScriptedModel(), member_commands=["hlep"])


async def test_a_platform_refuses_it_and_keeps_it_out_of_the_menu(bot, platform):
    async with bot(model := ScriptedModel(), member_commands=["help"]) as agent:
        await platform.say(f"{platform.prefix}New", user=2)
        await handled(agent, platform)
        assert platform.texts(2) == ["/new is not available here."]
        assert model.requests == []
    if platform.name == "telegram":
        (menu,) = [each.params["commands"] for each in platform.server.calls if each.method == "setMyCommands"]
        assert [each["command"] for each in (json.loads(menu) if isinstance(menu, str) else menu)] == ["help"]


@pytest.mark.sqlite_only
async def test_doctor_checks_them_and_each_profile(cli, model_server, tmp_path):
    top, own = await model_server(default="OK."), await model_server(default="OK.")
    (tmp_path / "file").touch()
    profiles = {"sales": {"model": own.settings | {"name": "openai/unpriced"}, "workspace": "file"}}
    settings = {"routes": {"*": "sales"}, "member_commands": ["profile", "hlep"], "limits": {"daily_usd": 1}}
    cli.configure(top, profiles=profiles, **settings)
    report = (await cli("doctor", "--call", code=2)).out
    assert re.search("model of sales: .*openai/unpriced.*it answers", report)
    assert re.search("workspace of sales: .*file is not a folder", report)
    assert "The price of openai/unpriced is unknown" in report
    assert "there is no /hlep" in report
    assert (len(top.bodies), len(own.bodies)) == (1, 1)
