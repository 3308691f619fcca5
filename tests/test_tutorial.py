"""The programs of the README and the tutorial, as they are printed, with only the services' addresses changed."""

import asyncio
import signal
import sys

import pytest
import yaml

from agentloop.testing import call
from tests.platforms import Telegram
from tests.support import ROOT, results, until
from tests.test_docs import PAGES, blocks

README, TUTORIAL = PAGES[ROOT / "README.md"], PAGES[ROOT / "docs/tutorial.md"]


@pytest.fixture
def openai_says(model_server, monkeypatch, tmp_path):
    async def start(*steps):
        server = await model_server(*steps)
        monkeypatch.setenv("OPENAI_BASE_URL", server.url)
        monkeypatch.chdir(tmp_path)
        return server.model

    return start


def name_if_known(request):
    return "You are Ann." if "Ann" in request.text else "You have not told me."


async def test_the_readmes_program_prints_what_it_shows(openai_says, capsys):
    await openai_says(call("order_status", number=7), lambda request: results(request)[0])
    (program,), (shown,) = blocks("python", README), blocks("text", README)
    await asyncio.to_thread(exec, program, {"__name__": "__main__"})
    assert capsys.readouterr().out == shown


async def test_each_step_prints_what_it_shows(openai_says, capsys):
    model = await openai_says(
        "Yes, every day.",
        *("Hello, Ann.", name_if_known, name_if_known),
        *(call("place_order", item="rye loaf", count=2), "They will be ready at eight."),
        *(call("place_order", item="plum cake", count=1), "I have added a plum cake."),
        '{"stars": 4, "complaint": "The queue was long."}',
        *(call("cancel_orders"), "Your orders are cancelled."),
    )
    names = {"__name__": "bakery"}
    for step, shown in zip(blocks("python", TUTORIAL)[:-1], blocks("text", TUTORIAL), strict=True):
        exec(step, names)
        await names["main"]()
        assert capsys.readouterr().out == shown
    assert (names["ORDERS"], list(model.steps)) == ({}, [])


async def test_the_finished_bot_asks_its_owner_and_ends_on_a_signal(openai_says, cli, stack, tmp_path):
    await openai_says(call("cancel_orders"), lambda request: results(request)[0])
    await stack.enter_async_context((telegram := Telegram()).server)
    (config,) = map(yaml.safe_load, blocks("yaml", TUTORIAL))
    config["channels"]["telegram"] |= telegram.settings(owners=[1], allow_from=[2])
    (tmp_path / "config.yaml").write_text(yaml.safe_dump(config))
    first, guard, ending = blocks("python", TUTORIAL)[0].partition("if __name__")
    (tmp_path / "bakery.py").write_text("\n".join([first, *blocks("python", TUTORIAL)[1:], guard + ending]))

    bot = await cli.spawn(sys.executable, "bakery.py")
    await telegram.say("/help", user=1)
    await telegram.say("Cancel everything.", user=2)
    await until(lambda: any("cancel_orders" in text for text in telegram.texts(1)))
    await telegram.press(next(each for each in telegram.chat(1) if "cancel_orders" in each.text), "Approve", user=1)
    await until(lambda: telegram.texts(2) == ["Cancelled."])
    bot.send_signal(signal.SIGTERM)
    assert await bot.wait() == 0
