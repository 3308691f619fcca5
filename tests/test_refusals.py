"""Whatever a provider refuses, and in whatever words, the chat goes on. An outage costs it nothing."""

import base64
import io
import json
import os
import random
from contextlib import suppress

import pytest
from aiohttp import web
from PIL import Image

from agentloop import Extension, File, LLMResponse, Notice, ProviderState, Reply, TextDelta
from agentloop.errors import ModelError
from agentloop.testing import ScriptedModel, call
from tests.stand_ins.anthropic_api import Anthropic
from tests.stand_ins.openai_api import OpenAI

CLIENTS = {
    "chat": {"name": "openai/made-up-vision"},
    "litellm": {"name": "openai/made-up-vision", "client": "litellm"},
    "responses": {"name": "openai/responses/made-up-vision"},
    "claude": {"name": "anthropic/claude-sonnet-4-5"},
}
IN_STREAM = 200
STATUSES = [400, 403, 404, 413, 422, 429, 500, 503, 529, IN_STREAM]
WORDS = [
    "upstream",
    "image",
    "vision",
    "tokens",
    "size",
    "policy",
    "rejected",
    "E1042",
    "ungültig",
    "请求",
    "reasoning",
]


def picture(shade):
    Image.new("L", (8, 8), shade).save(data := io.BytesIO(), "PNG")
    return File(f"{shade}.png", data.getvalue())


def encoded(shade):
    return base64.b64encode(picture(shade).data).decode()


async def attempt(agent, text, **options):
    """The turn's notices, and whether it was answered."""
    events = []
    with suppress(ModelError):
        async for event in agent.stream(text, **options):
            events.append(event)
    return [each.text for each in events if isinstance(each, Notice)], any(isinstance(each, Reply) for each in events)


class Refusing:
    """Refuses each request whose JSON `refuses` picks, in made-up words."""

    refuses = staticmethod(lambda body: False)
    received = 0
    accepted = ""

    def _routes(self):
        return [web.post(route.path, self._guarded(route.handler)) for route in super()._routes()]

    def _guarded(self, answer):
        async def handle(http):
            self.received += 1
            if not self.refuses(body := await http.text()):
                self.accepted = body
                return await answer(http)
            error = json.dumps({"type": "error", "error": {"type": "odd", "message": self.words}})
            if self.status == IN_STREAM:
                return web.Response(text=f"event: error\ndata: {error}\n\n", content_type="text/event-stream")
            return web.Response(text=error, status=self.status, content_type="application/json")

        return handle


class RefusingOpenAI(Refusing, OpenAI):
    pass


class RefusingAnthropic(Refusing, Anthropic):
    pass


@pytest.mark.parametrize("client", CLIENTS)
@pytest.mark.parametrize("cause", ["size", "message", "older message", "image", "images", "outage", "passing outage"])
async def test_made_up_refusals(start, stack, client, cause):
    chance = random.Random(f"{client} {cause} {os.environ.get('REFUSAL_SEED', 0)}")
    server = await stack.enter_async_context(RefusingAnthropic() if client == "claude" else RefusingOpenAI())
    settings = CLIENTS[client] | {"api_base": server.url, "api_key": "made-up", "vision": True, "retries": 1}
    agent = await start(settings, helper_model=ScriptedModel(default="Short."))
    server.status, server.words = chance.choice(STATUSES), " ".join(chance.choices(WORDS, k=5))
    said, shades = [f"fact-{n} {'la ' * 400}" for n in range(3)], [1, 2, 3]
    for text, shade in zip(said, shades, strict=True):
        await agent.ask(text, attachments=[picture(shade)])
    size, before, lasts = len(server.accepted), server.received, chance.randint(2, 4)
    server.refuses = {
        "size": lambda body: body.count("la ") > 1000,
        "message": lambda body: "newest" in body,
        "older message": lambda body: "fact-1" in body,
        "image": lambda body: encoded(2) in body,
        "images": lambda body: sum(encoded(each) in body for each in range(5)) > 3,
        "outage": lambda body: True,
        "passing outage": lambda body: server.received <= before + lasts,
    }[cause]
    notices, is_answered = await attempt(agent, "newest", attachments=[picture(4)])
    assert server.received - before <= (3 if cause == "outage" else 22)
    answered = server.accepted
    if "outage" in cause:
        server.refuses = lambda body: False
    await agent.settle()
    before = server.received
    second = await agent.ask("hi")
    assert (second.text, second.notices, server.received) == ("OK.", (), before + 1)
    assert len(notices) == ("outage" not in cause)
    assert is_answered == (cause not in ("message", "outage", "passing outage"))
    whole = {"newest": "newest", **dict(enumerate(said)), **{f"image {n}": encoded(n) for n in (1, 2, 3, 4)}}
    missing = {name for name, text in whole.items() if text not in server.accepted}
    if cause == "size":
        assert len(answered) < size and "newest" in answered and 0 in missing
    else:
        lost = {"message": {"newest", "image 4"}, "older message": {1, "image 2"}, "image": {"image 2"}}
        assert missing == (lost | {"images": {"image 1"}}).get(cause, set())
    stored = [each.content for each in (await agent.sessions.read("app:default")).messages]
    assert {*said, "newest"} <= {*stored}


def refusing(picks, status=400, answer="OK.", **details):
    return ScriptedModel(default=lambda it: ModelError("No.", status=status, **details) if picks(it) else answer)


async def test_a_refused_tool_result_is_left_out_of_its_own_turn_and_of_summaries(start):
    ran = []

    async def fetch() -> str:
        ran.append(1)
        return "poison"

    def answer(request):
        return "Sorry." if "[Left out" in request.text and "connection test" not in request.text else call("fetch")

    model, helper = refusing(lambda it: "poison" in it.text, answer=answer), ScriptedModel(default="Short.")
    agent = await start(model, tools=[fetch], helper_model=helper)
    *progress, reply = [event async for event in agent.stream("Fetch it")]
    assert ([each.text for each in progress if isinstance(each, TextDelta)], ran) == (["Sorry."], [1])
    assert reply.notices == ("The model's provider refused a result of fetch in this turn, so I left that out.",)
    await agent.ask("/compact")
    assert helper.requests and not any("poison" in each.text for each in helper.requests)


async def test_a_first_message_costs_no_probe_and_the_next_one_is_answered(start):
    agent = await start(model := refusing(lambda it: "poison" in it.text))
    with pytest.raises(ModelError):
        await agent.ask("poison")
    assert len(model.requests) == 1
    assert (await agent.ask("hi")).notices == (
        "The model's provider refused the message from 1 turn ago, so I left that out.",
    )


async def test_a_refused_summary_is_left_out(start):
    model, helper = refusing(lambda it: "poison" in it.text), ScriptedModel(default="Of poison.")
    agent = await start(model, helper_model=helper)
    await agent.ask("Hello " * 50)
    await agent.ask("/compact")
    assert "a summary" in (await agent.ask("hi")).notices[0]
    assert (await agent.ask("hi")).notices == ()


async def test_refused_reasoning_goes_and_every_message_stays(start):
    model = refusing(lambda it: any(each.state and each.state.reasoning for each in it.messages))
    model.steps.append(LLMResponse("Ten.", state=ProviderState("scripted", {"reasoning": "Hm."}, keeps_reasoning=True)))
    agent = await start(model)
    await agent.ask("When?")
    assert "reasoning" in (await agent.ask("Sure?")).notices[0]
    assert (await agent.ask("Thanks")).notices == ()
    assert "When?" in model.requests[-1].text and "Ten." in model.requests[-1].text


async def test_several_causes_at_once(start):
    agent = await start(model := ScriptedModel(default="OK."))
    for n in range(16):
        await agent.ask("poison" if n % 5 == 0 else f"<{n}>", attachments=[picture(n)] * (n % 2))
    model.default = refusing(lambda it: it.images or "poison" in it.text).default
    assert (await agent.ask("hi")).text == "OK."
    assert all(f"<{n}>" in model.requests[-1].text for n in range(16) if n % 5)


async def test_a_size_that_was_found_holds_after_a_restart(make):
    model, notices = refusing(lambda it: it.tokens > 3000), []
    for _ in range(3):
        async with make(model, helper_model=ScriptedModel(default="Short.")) as agent:
            notices += [each for _ in range(6) for each in (await agent.ask("la " * 700)).notices]
    assert len(notices) == 1


@pytest.mark.parametrize("details", [{"status": 401}, {"status": 402}, {"status": 429, "retry_after": 900}])
async def test_a_key_or_a_quota_is_never_probed(start, details):
    agent = await start(model := refusing(lambda it: "again" in it.text, **details))
    await agent.ask("hi")
    with pytest.raises(ModelError):
        await agent.ask("again")
    assert len(model.requests) == 2


async def test_the_rest_of_a_minutes_tokens_is_not_taken_for_a_size(start, clock):
    agent = await start(model := ScriptedModel(default="OK."))
    await agent.ask("la " * 3000)
    until = clock.now() + 50
    model.default = refusing(lambda it: it.tokens > 1000 and clock.now() < until, 429, retryable=True).default
    assert await attempt(agent, "hi") == ([], False)
    await agent.ask("Now?")
    assert "la " * 3000 in model.requests[-1].text


@pytest.mark.parametrize("pattern", ["x.x", "x.xxxx", "x.xx.", "x.x.x.x.x.x.x.x.x.x", "x.x" + "x" * 30, "x.xx.xxxxx"])
async def test_a_provider_that_comes_and_goes_gets_nothing_blamed(start, pattern):
    steps = [ModelError("No.", status=400) if each == "x" else "OK." for each in pattern]
    agent = await start(model := ScriptedModel("One.", default=lambda it: steps.pop(0) if steps else "OK."))
    await agent.ask("first")
    notices, _ = await attempt(agent, "second")
    steps.clear()
    await agent.ask("third")
    assert notices == [] and all(each in model.requests[-1].text for each in ("first", "One.", "second"))


async def test_probes_pass_through_wrappers_and_are_counted(start):
    seen, used = [], []

    class Watcher(Extension):
        name = "watcher"

        async def wrap_model_call(self, ctx, request, proceed):
            seen.append(request)
            used.append((await proceed(request), request.tokens)[1])
            return LLMResponse("OK.")

    agent = await start(model := ScriptedModel(default="OK."), extensions=[Watcher()])
    await agent.ask("poison")
    model.default = refusing(lambda it: "poison" in it.text).default
    reply = await agent.ask("hi")
    assert seen == model.requests and len(used) > 2
    assert reply.usage.input_tokens == sum(used[1:])


async def test_a_fallback_is_not_probed_and_costs_no_history(start, model_server):
    down, small = await model_server("One.", default=ModelError("Down.", status=503)), await model_server()
    agent = await start(down.settings | {"retries": 0, "fallbacks": [small.settings | {"context_window": 500}]})
    await agent.ask("la " * 1000)
    with pytest.raises(ModelError, match="passed over"):
        await agent.ask("hi")
    assert (len(down.bodies), small.bodies) == (3, [])
