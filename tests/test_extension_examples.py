"""The guard and the memory in examples/.

mem0ai needs an older protobuf than constraints.txt pins, so the memory's tests use a stand-in. Where mem0ai is
installed, they also run against it, with its model and embedder on loopback.
"""

import json
import re
import sys

import pytest
from aiohttp import web
from aiohttp.test_utils import TestServer

from agentloop import ToolCall
from agentloop.testing import ScriptedModel, call
from examples import mem0_memory
from examples.card_guard import MASK, CardGuard, redact, redact_call
from examples.mem0_memory import Mem0Memory
from tests.stand_ins import mem0 as stand_in
from tests.support import later

CARD = "4111 1111 1111 1111"


@pytest.mark.parametrize("text", ["#", "pay #.", "#, #", "4111 1111 1111 1112", "+44 20 7946 0958", "9" * 40])
@pytest.mark.parametrize("number", [CARD, "5555-5555-5555-4444", "378282246310005"])
def test_only_card_numbers_are_redacted(text, number):
    assert redact(text.replace("#", number)) == text.replace("#", MASK)


@pytest.mark.parametrize("text", ["{} #", "# {}", "# {} #"])
def test_digits_beside_a_card_number_hide_no_part_of_it(text):
    for beside in range(100):
        assert not re.search(r"\d{4}", redact(text.format(beside).replace("#", "5555-5555-5555-4444")))


def test_the_arguments_of_a_call_stay_json():
    arguments = {"card": 4111111111111111, "note": f'"{CARD}"', "all": [7, 4111111111111111], "sum": -1.5}
    safe = redact_call(ToolCall("c", "pay", json.dumps(arguments)))
    assert json.loads(safe.arguments) == {"card": MASK, "note": f'"{MASK}"', "all": [7, MASK], "sum": -1.5}


async def test_no_card_number_is_shown_used_or_stored(start, stored_bytes):
    paid = []

    async def pay(card: str) -> str:
        paid.append(card)
        return f"Charged {CARD}"

    model = ScriptedModel(call("pay", card=CARD), f"Paid with {CARD}.")
    agent = await start(model, tools=[pay], extensions=[CardGuard()])
    events = [event async for event in agent.stream(f"Use {CARD}")]
    assert (events[-1].text, paid) == (f"Paid with {MASK}.", [MASK])
    assert "4111 1111" not in f"{events}{model.requests}{stored_bytes()}"


async def real_mem0(stack, tmp_path, monkeypatch):
    async def extract(request):
        facts = re.findall(r"My \w+ is \w+", (await request.json())["messages"][-1]["content"])
        content = json.dumps({"memory": [{"text": each} for each in facts]})
        return web.json_response({"choices": [{"index": 0, "message": {"role": "assistant", "content": content}}]})

    async def embed(request):
        texts = (await request.json())["input"]
        return web.json_response({"data": [{"index": at, "embedding": [1.0, 0.0]} for at in range(len(texts))]})

    monkeypatch.setenv("MEM0_TELEMETRY", "False")
    monkeypatch.setenv("MEM0_DIR", str(tmp_path / "mem0"))
    mem0 = pytest.importorskip("mem0")
    (app := web.Application()).add_routes([web.post("/chat/completions", extract), web.post("/embeddings", embed)])
    server = await stack.enter_async_context(TestServer(app))
    endpoint = {"provider": "openai", "config": {"api_key": "unused", "openai_base_url": str(server.make_url("/"))}}
    vectors = {"provider": "qdrant", "config": {"path": str(tmp_path / "facts"), "embedding_model_dims": 2}}
    settings = {"llm": endpoint, "embedder": endpoint, "vector_store": vectors, "history_db_path": ":memory:"}
    return mem0.AsyncMemory.from_config(settings)


class Remembering:
    def __init__(self, agent, model, memory):
        self.agent, self.model, self.memory = agent, model, memory

    async def say(self, text, person="ann lee", **where):
        """Returns what the model was reminded of."""
        await self.agent.ask(text, **{"session": person, "person": person, **where})
        await self.agent.settle()
        return sorted(re.findall(r"(?m)^- My \w+ is (\w+)", self.model.requests[-1].messages[-1].content))

    async def facts(self, person="ann%20lee"):
        found = await self.memory.get_all(filters={"user_id": f"app:{person}"})
        return sorted(each["memory"].split()[-1] for each in found["results"])


@pytest.fixture(params=["stand-in", "mem0ai"])
async def chat(request, start, stack, tmp_path, monkeypatch):
    memory = await real_mem0(stack, tmp_path, monkeypatch) if request.param == "mem0ai" else stand_in.AsyncMemory()
    model = ScriptedModel(default="OK.")
    return Remembering(
        await start(model, extensions=[Mem0Memory(memory)], disabled_extensions=["memory"]), model, memory
    )


async def test_facts_follow_their_person_and_stay_out_of_groups(chat):
    await chat.say("My dog is Biscuit")
    assert await chat.say("My cat is Tom", "bob") == []
    assert await chat.say("My team is Red", session="room", group=True) == []
    assert await chat.say("Which?", "bob", session="room", group=True) == ["Red"]
    assert await chat.say("Which?", session="elsewhere") == ["Biscuit", "Red"]


async def test_undo_deletion_and_erasure_reach_mem0(chat):
    await chat.say("My dog is Biscuit")
    await chat.say("My secret is Regret")
    await chat.say("/undo")
    await chat.say("My town is Leeds")
    await chat.say("My car is Blue", session="garage")
    await chat.say("My cat is Tom", "bob")
    assert await chat.facts() == ["Biscuit", "Blue", "Leeds"]
    await chat.agent.sessions.delete("app:garage")
    await chat.agent.settle()
    assert await chat.facts() == ["Biscuit", "Leeds"]
    await chat.memory.add([{"role": "user", "content": "My past is Imported"}], user_id="app:ann%20lee")
    await chat.agent.memory.erase("app:ann lee")
    await chat.agent.settle()
    assert (await chat.facts(), await chat.facts("bob")) == ([], ["Tom"])


async def test_an_event_that_comes_twice_leaves_one_fact(chat, clock, monkeypatch):
    add, added = chat.memory.add, []

    async def lose_the_first_answer(*arguments, **options):
        added.append(await add(*arguments, **options))
        if len(added) == 1:
            raise ConnectionError

    monkeypatch.setattr(chat.memory, "add", lose_the_first_answer)
    await chat.say("My dog is Biscuit")
    await later(chat.agent, clock, 5)
    assert (len(added), await chat.facts()) == (2, ["Biscuit"])


async def test_the_memory_runs_as_a_program(cli, model_server, monkeypatch, capsys):
    cli.configure(await model_server("Noted."))
    monkeypatch.setenv("AGENTLOOP_CONFIG", str(cli.config))
    monkeypatch.setenv("MEM0_TELEMETRY", "False")
    monkeypatch.setitem(sys.modules, "mem0", stand_in)
    await mem0_memory.main("My dog is Biscuit")
    assert capsys.readouterr().out == "Noted.\n"
