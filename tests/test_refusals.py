"""Whatever a provider refuses, and in whatever words, the chat goes on. An outage costs it nothing."""

import base64
import io
import itertools
import json
import os
import random
import re

import pytest
from aiohttp import web
from PIL import Image

from agentloop import Extension, File, LLMResponse, Notice, ProviderState, Reply, TextDelta
from agentloop.errors import ModelError, PromptTooLongError
from agentloop.testing import ScriptedModel, call
from tests.stand_ins.anthropic_api import THINK, Anthropic
from tests.stand_ins.openai_api import OpenAI
from tests.support import refusal

pytestmark = pytest.mark.one_case_on_postgres

CLIENTS = {
    "chat": {"name": "openai/made-up-vision"},
    "litellm": {"name": "openai/made-up-vision", "client": "litellm"},
    "responses": {"name": "openai/responses/made-up-vision"},
    "claude": {"name": "anthropic/claude-sonnet-4-5"},
}
IN_STREAM = 200
STATUSES = [400, 401, 402, 403, 404, 413, 422, 429, 500, 503, 529, IN_STREAM]
MAY_PASS = [401, 402, 429, 500, 503, 529, IN_STREAM]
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
    """What the turn said that it left out, in notices or in its error, and whether it was answered."""
    told, is_answered = [], False
    try:
        async for event in agent.stream(text, **options):
            told += [event.text] if isinstance(event, Notice) else []
            is_answered |= isinstance(event, Reply)
    except ModelError as error:
        told += [str(error)] if "I left it out" in str(error) else []
    return told, is_answered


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


CAUSES = ["size", "message", "older message", "image", "images", "outage", "passing outage"]


@pytest.mark.parametrize(
    ("client", "cause"),
    [*itertools.product(CLIENTS, CAUSES), ("claude", "old reasoning"), ("responses", "old reasoning")],
)
async def test_made_up_refusals(start, stack, clock, client, cause):
    chance = random.Random(f"{client} {cause} {os.environ.get('REFUSAL_SEED', 0)}")
    server = await stack.enter_async_context(RefusingAnthropic() if client == "claude" else RefusingOpenAI())
    settings = CLIENTS[client] | {"api_base": server.url, "api_key": "made-up", "vision": True, "retries": 1}
    if (client, cause) == ("claude", "old reasoning"):
        server.replies, settings["params"] = [[THINK, "OK."]] * 3, {"reasoning_effort": "low"}
    agent = await start(settings, helper_model=ScriptedModel(default="Short."))
    server.status, server.words = chance.choice(STATUSES), " ".join(chance.choices(WORDS, k=5))
    said, shades = [f"fact-{n} {'la ' * 400}" for n in range(3)], [1, 2, 3]
    for text, shade in zip(said, shades, strict=True):
        await agent.ask(text, attachments=[picture(shade)])
    size, before, lasts = len(server.accepted), server.received, chance.randint(2, 4)
    old_reasoning = re.findall(r'"(?:signature|encrypted_content)": ?"[^"]+"', server.accepted)
    server.refuses = {
        "size": lambda body: len(body) > size - 600,
        "message": lambda body: "newest" in body,
        "older message": lambda body: "fact-1" in body,
        "image": lambda body: encoded(2) in body,
        "images": lambda body: sum(encoded(each) in body for each in range(5)) > 3,
        "old reasoning": lambda body: any(each in body for each in old_reasoning),
        "outage": lambda body: True,
        "passing outage": lambda body: server.received <= before + lasts,
    }[cause]
    files = [picture(4)]
    if server.status in (401, 402):
        assert (await attempt(agent, "newest", attachments=files), server.received) == (([], False), before + 1)
        before, files = before + 1, []
    notices, is_answered = await attempt(agent, "newest", attachments=files)
    assert server.received - before <= (3 if cause == "outage" else 22)
    answered = server.accepted
    if "outage" in cause:
        server.refuses = lambda body: False
    await agent.settle()
    before = server.received
    second = await agent.ask("hi")
    assert (second.text, second.notices, server.received) == ("OK.", (), before + 1)
    assert len(notices) == ("outage" not in cause)
    was_waited_out = cause == "passing outage" and server.status == 429 and lasts == 2
    assert is_answered == (was_waited_out or cause not in ("message", "outage", "passing outage"))
    whole = {"newest": "newest", **dict(enumerate(said)), **{f"image {n}": encoded(n) for n in (1, 2, 3, 4)}}
    missing = {name for name, text in whole.items() if text not in server.accepted}
    if cause == "size":
        assert len(answered) < size and "newest" in answered and 0 in missing
    else:
        lost = {"message": {"newest", "image 4"}, "older message": {1, "image 2"}, "image": {"image 2"}}
        assert missing == (lost | {"images": {"image 1"}}).get(cause, set())
    stored = [each.content for each in (await agent.sessions.read("app:default")).messages]
    assert {*said, "newest"} <= {*stored}
    if server.status in MAY_PASS:
        server.refuses = lambda body: False
        clock.advance(minutes=6)
        await agent.ask("And now?")
        assert all(text in server.accepted for text in whole.values())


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
async def test_a_key_or_a_quota_is_believed_for_one_turn(start, details):
    agent = await start(model := refusing(lambda it: "again" in it.text, **details))
    await agent.ask("hi")
    with pytest.raises(ModelError):
        await agent.ask("again")
    assert len(model.requests) == 2
    assert "from 1 turn ago" in (await agent.ask("hi")).notices[0]


async def test_the_rest_of_a_minutes_tokens_is_not_taken_for_a_size(start, clock):
    agent = await start(model := ScriptedModel(default="OK."))
    await agent.ask("la " * 3000)
    until = clock.now() + 50
    model.default = refusing(lambda it: it.tokens > 1000 and clock.now() < until, 429, retryable=True).default
    assert await attempt(agent, "hi") == ([], True)
    assert len(model.requests) == 1 + (1 + model.retries) + 2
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


@pytest.mark.parametrize("words", ["maximum context length is 5120 tokens", "rate_limit: 0"])
@pytest.mark.parametrize(("client", "field"), [("auto", "input"), ("auto", "message"), ("litellm", "message")])
async def test_an_echo_of_the_request_is_not_read_as_the_providers_words(start, model_server, client, words, field):
    echo = refusal(422, {"error": {"message": "Bad character", field: words}})
    server = await model_server(default=lambda it: echo if words in it.text else "OK.")
    agent = await start(server.settings | {"client": client})
    await agent.ask(first := "la " * 500)
    assert re.search("refused (this. I left it out|the message in this turn)", (await attempt(agent, words))[0][0])
    await agent.ask("hi")
    assert first in server.model.requests[-1].text and (await agent.status()).context_window == 128_000


@pytest.mark.parametrize("status", [400, 503])
async def test_too_long_said_of_every_request_costs_no_history_and_sets_no_window(start, model_server, status):
    server = await model_server("OK.", default=refusal(status, {"error": "maximum context length is 9000 tokens"}))
    agent = await start(server.settings)
    await agent.ask(first := "la " * 3000)
    told, is_answered = await attempt(agent, "hi")
    assert (len(told), is_answered) == (status == 400, False)
    server.model.default = "OK."
    await agent.ask("Now?")
    assert first in server.model.requests[-1].text and (await agent.status()).context_window == 128_000


async def test_a_window_smaller_than_a_request_that_passed_is_ignored(start):
    agent = await start(ScriptedModel("OK.", PromptTooLongError("No.", window=512), default="Fits."))
    await agent.ask("la " * 3000)
    assert ((await agent.ask("hi")).text, (await agent.status()).context_window) == ("Fits.", 128_000)


async def test_what_is_refused_again_stays_out_for_longer(start, clock):
    agent = await start(model := refusing(lambda it: it.images, 503, retryable=True))
    for minutes in (5, 20, 80):
        reply = await agent.ask("Look", attachments=[picture(1)] * (minutes == 5))
        assert reply.notices[0].endswith(f"`1.png`, so I left that out. I will try it again in {minutes} minutes.")
        clock.advance(minutes=minutes + 1)
    model.default = "OK."
    await agent.ask("Now?")
    assert len(model.requests[-1].images) == 1


async def test_retry_sends_a_message_that_is_left_out_for_now(start):
    agent = await start(model := refusing(lambda it: "poison" in it.text, 503, retryable=True))
    await agent.ask("hi")
    assert "in 5 minutes" in (await attempt(agent, "poison"))[0][0]
    model.default = "OK."
    await agent.ask("/retry")
    assert "poison" in model.requests[-1].text


async def test_a_limit_for_a_minute_that_no_wait_meets(start, model_server):
    said = refusal(429, {"error": {"message": "This request would exceed the rate limit for your organization"}})
    server = await model_server("OK.", "OK.", default=lambda it: said if len(it.text) > 9000 else "Fits.")
    agent = await start(server.settings)
    for _ in range(2):
        await agent.ask("la " * 2000)
    assert await attempt(agent, "hi") == ([], False)
    assert (await agent.ask("hi")).text == "Fits."
    assert (await agent.sessions.read("app:default")).summaries == []


async def test_two_causes_with_different_statuses(start):
    agent = await start(model := ScriptedModel(default="OK."))
    await agent.ask("poison")
    await agent.ask("Look", attachments=[picture(1)])
    otherwise = refusing(lambda it: "poison" in it.text, 500, retryable=True).default
    model.default = refusing(lambda it: it.images, answer=otherwise).default
    assert len((await agent.ask("hi")).notices) == 2


async def test_what_a_fallback_refuses_is_left_out_until_the_first_model_is_back(start, model_server, clock):
    first = await model_server("One.", default=refusal(402, {"error": "No credit"}))
    second = await model_server(default=lambda it: refusal(400, {"error": "No"}) if "poison" in it.text else "Two.")
    agent = await start(first.settings | {"fallbacks": [second.settings]})
    await agent.ask("poison")
    assert await attempt(agent, "hi") == ([], False)
    assert (await agent.ask("hi")).text == "Two."
    first.model.default = "Back."
    clock.advance(minutes=6)
    await agent.ask("hi")
    assert "poison" in first.model.requests[-1].text


async def test_two_messages_that_are_refused_only_together_set_no_size(start):
    agent = await start(model := refusing(lambda it: "alpha" in it.text and "omega" in it.text))
    for text in ("I am Bo", "alpha", "fine"):
        await agent.ask(text)
    assert "the message from 2 turns ago with its answer." in (await agent.ask("omega")).notices[0]
    assert (await agent.ask("la " * 1000)).notices == ()
    assert all(each in model.requests[-1].text for each in ("I am Bo", "fine", "omega"))


async def test_a_provider_that_takes_no_tool_results_loses_only_those_exchanges(start):
    async def fetch() -> str:
        return "data"

    model = ScriptedModel("OK.", call("fetch"), "Got it.", default="OK.")
    agent = await start(model, tools=[fetch])
    for text in ("I am Bo", "Fetch", "Thanks"):
        await agent.ask(text)
    model.default = refusing(lambda it: any(each.role == "tool" for each in it.messages)).default
    assert "size" not in str((await agent.ask("hi")).notices)
    assert all(each in model.requests[-1].text for each in ("I am Bo", "Thanks"))


async def test_a_refused_fact_is_searched_for_once(start):
    agent = await start(model := refusing(lambda it: "poison" in it.text), policy={})
    await agent.ask("/remember I like poison")
    await attempt(agent, "One")
    assert "Memory" in (await agent.ask("Two")).notices[0]
    before = len(model.requests)
    assert ((await agent.ask("Three")).notices, len(model.requests)) == ((), before + 1)
