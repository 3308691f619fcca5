"""The whole service, with a scripted model in the provider's place."""

import asyncio
import base64
import json
import re
from contextlib import asynccontextmanager

import httpx
import pytest

from agentloop.errors import ModelError
from agentloop.testing import ScriptedModel, call

from .agent import build_agent
from .app import create_app
from .shop import Shop

PNG = base64.b64decode(
    "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mNk+M9QDwADhgGAWjR9awAAAABJRU5ErkJggg=="
)
ANN = {"X-Customer": "ann"}


class Desk:
    def __init__(self, http, agent):
        self.http, self.agent = http, agent

    async def chat(self, text, customer="ann", **headers):
        """The events of the answer, as (name, data)."""
        response = await self.http.post("/chat", json={"text": text}, headers={"X-Customer": customer, **headers})
        return [(name, json.loads(data)) for name, data in re.findall(r"event: (.*)\ndata: (.*)", response.text)]

    async def staff(self, method, path, **body):
        response = await self.http.request(method, f"/staff{path}", json=body, headers={"Authorization": "Bearer t0p"})
        return response.raise_for_status().json()

    async def next_approval(self):
        await anext(self.agent.approvals.watch())
        (request,) = await self.staff("GET", "/approvals")
        return request


@pytest.fixture
def anyio_backend():
    return "asyncio"


@pytest.fixture
def shop():
    return Shop()


@pytest.fixture
def open_desk(shop, tmp_path):
    @asynccontextmanager
    async def run(model):
        app = create_app(agent := build_agent(model, shop, tmp_path), staff_token="t0p")
        client = httpx.AsyncClient(transport=httpx.ASGITransport(app), base_url="http://desk")
        async with app.router.lifespan_context(app), client:
            yield Desk(client, agent)

    return run


def last_message(request):
    return request.messages[-1].content


async def test_an_answer_is_streamed_and_a_repeated_request_gets_no_second_turn(open_desk):
    async with open_desk(model := ScriptedModel("Hello, Ann.")) as desk:
        first, again = [await desk.chat("Hi", **{"Idempotency-Key": "1"}) for _ in range(2)]
    done = ("done", {"text": "Hello, Ann.", "outcome": "answered"})
    assert first == [("text", "Hello,"), ("text", " Ann."), done]
    assert (again[-1], len(model.requests)) == (done, 1)


async def test_a_customer_reaches_only_their_own_chat_and_orders(open_desk):
    async with open_desk(model := ScriptedModel("Sorry.", call("look_up_order", number=7), last_message)) as desk:
        await desk.chat("My kettle leaks.")
        events = await desk.chat("What is order 7?", customer="bob")
    assert "no order 7" in events[-1][1]["text"]
    assert "kettle" not in model.requests[-1].text


async def test_card_numbers_reach_neither_the_model_nor_the_disk(open_desk, tmp_path):
    async with open_desk(model := ScriptedModel(call("look_up_order", number=7), "Yes.")) as desk:
        await desk.chat("Did I pay with 4111-1111-1111-1111?")
    assert model.requests[-1].text.count("[card]") == 2
    stored = b"".join(each.read_bytes() for each in tmp_path.rglob("*") if each.is_file())
    assert b"Did I pay" in stored
    assert not re.search(rb"4111.1111", stored)


async def test_a_ticket_with_a_screenshot_is_triaged(open_desk):
    triage = {"team": "technical", "urgent": True, "summary": "The checkout shows an error."}
    async with open_desk(model := ScriptedModel('{"team": "nobody"}', json.dumps(triage))) as desk:
        files = {"screenshot": ("error.png", PNG)}
        response = await desk.http.post("/tickets", data={"text": "I cannot pay."}, files=files, headers=ANN)
    assert response.json() == triage
    request = model.requests[0]
    assert [image.data for image in request.images] == [PNG]
    assert "You sort" in request.text
    assert not request.tools


@pytest.mark.parametrize(
    ("verdict", "status", "result"), [("approve", "refunded", "Refunded 40"), ("deny", "delivered", "It was used.")]
)
async def test_a_refund_waits_for_staff(open_desk, shop, verdict, status, result):
    async with open_desk(ScriptedModel(call("refund", number=7, reason="It leaks."), last_message)) as desk:
        chatting = asyncio.create_task(desk.chat("I want my money back."))
        request = await desk.next_approval()
        assert (request["person"], request["arguments"]) == ("app:ann", {"number": 7, "reason": "It leaks."})
        assert shop.find("ann", 7).status == "delivered"
        await desk.staff("POST", f"/approvals/{request['id']}/{verdict}", reason="It was used.")
        events = await chatting
    assert events[0][0] == "waiting"
    assert result in events[-1][1]["text"]
    assert shop.find("ann", 7).status == status


async def test_a_refund_can_be_approved_after_a_restart(open_desk, shop):
    async with open_desk(ScriptedModel(call("refund", number=7, reason="It leaks."))) as desk:
        chatting = asyncio.create_task(desk.chat("I want my money back."))
        await desk.next_approval()
    await chatting
    async with open_desk(ScriptedModel("It is on its way.")) as desk:
        await desk.staff("POST", f"/approvals/{(await desk.next_approval())['id']}/approve")
        await desk.agent.settle()
        assert (await desk.http.get("/chat", headers=ANN)).json()[-1] == ["assistant", "It is on its way."]
    assert shop.find("ann", 7).status == "refunded"


async def test_a_person_takes_over_and_hands_back(open_desk):
    model = ScriptedModel(call("call_staff", reason="Asked for a person."), "One moment.", "On Friday.")
    async with open_desk(model) as desk:
        await desk.chat("A person, please.")
        assert await desk.chat("Where is my kettle?") == [("done", {"text": "", "outcome": "paused"})]
        assert await desk.staff("GET", "/chats") == {"ann": ["Where is my kettle?"]}
        await desk.staff("POST", "/chats/ann/say", text="A new one arrives on Friday.")
        assert (await desk.http.get("/chat", headers=ANN)).json()[-1] == ["assistant", "A new one arrives on Friday."]
        await desk.staff("POST", "/chats/ann/resume")
        await desk.chat("When was that?")
        await desk.staff("POST", "/chats/bob/pause")
        assert await desk.staff("GET", "/chats") == {"bob": []}
    assert "A new one arrives on Friday." in model.requests[-1].text


async def test_staff_and_customer_talk_while_a_refund_waits(open_desk):
    async with open_desk(ScriptedModel(call("refund", number=7, reason="It leaks."))) as desk:
        chatting = asyncio.create_task(desk.chat("I want my money back."))
        await desk.next_approval()
        await desk.staff("POST", "/chats/ann/pause")
        await desk.staff("POST", "/chats/ann/say", text="Which order?")
        assert await desk.chat("Number 7.") == [("done", {"text": "", "outcome": "paused"})]
        assert await desk.staff("GET", "/chats") == {"ann": ["Number 7."]}
        history = (await desk.http.get("/chat", headers=ANN)).json()
        assert history[1:] == [["assistant", "Which order?"], ["user", "Number 7."]]
    await chatting


async def test_a_customer_cannot_repeat_a_turn_or_act_as_staff(open_desk):
    async with open_desk(model := ScriptedModel(default="Hello.")) as desk:
        await desk.chat("Hi")
        assert (await desk.chat("/retry"))[-1][1]["outcome"] == "command"
        assert (await desk.http.get("/staff/approvals", headers=ANN)).status_code == 401
    assert len(model.requests) == 1


async def test_a_failure_is_told_without_the_providers_words(open_desk):
    async with open_desk(ScriptedModel(default=ModelError("Account 42 is out of credit.", status=402))) as desk:
        assert await desk.chat("Hi") == [("error", "We cannot answer just now. Please try again.")]
        assert (await desk.http.post("/tickets", data={"text": "Help"}, headers=ANN)).status_code == 503
        assert (await desk.http.get("/chat", headers={"X-Customer": "bob"})).status_code == 404
