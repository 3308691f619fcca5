import pytest

from agentloop import Outcome, TextDelta
from agentloop.errors import ModelError
from tests.stand_ins.openai_api import THINK, OpenAI
from tests.support import refusal

pytestmark = pytest.mark.one_case_on_postgres

TWO_CALLS = ["Adding.", ("add", {"a": 1, "b": 2}), ("add", {"a": 3, "b": 4})]


async def add(a: int, b: int = 0) -> int:
    return a + b


@pytest.fixture
async def openai():
    async with OpenAI() as server:
        yield server
    assert server.violations == []


def outputs(body):
    items = [item["output"] for item in body["input"] if item.get("type") == "function_call_output"]
    return [output if isinstance(output, str) else output[0]["text"] for output in items]


async def test_chat_completes_a_turn_with_a_tool_on_gpt_5_6(cli, openai, tmp_path):
    (workspace := tmp_path / "workspace").mkdir()
    (workspace / "tides.txt").write_text("High water at 06:40")
    openai.replies = [[("read_file", {"path": "tides.txt"})], ["At 06:40."]]
    model = {"name": "openai/gpt-5.6", "api_base": openai.url, "api_key": "made-up"}
    cli.configure(None, model=model, workspace=str(workspace), memory={"capture": "off"})
    assert (await cli("chat", "-m", "When is high water?")).out == "At 06:40.\n"
    assert "High water at 06:40" in outputs(openai.bodies("responses")[1])[0]


@pytest.mark.parametrize("client", ["auto", "litellm"])
@pytest.mark.parametrize("stream", [True, False])
@pytest.mark.parametrize("name", ["openai/gpt-5.6", "gpt-6-sol", "openai/gpt-9.1-unlisted", "openai/our-alias"])
async def test_a_model_that_takes_tools_only_on_responses_answers(start, openai, client, stream, name):
    openai.replies = [TWO_CALLS, ["Three and seven."], ["Welcome."]]
    model = {"name": name, "api_base": openai.url, "api_key": "made-up", "client": client, "stream": stream}
    agent = await start(model, tools=[add])
    assert (await agent.ask("Add")).text.endswith("Three and seven.")
    assert (await agent.ask("Thanks")).text == "Welcome."
    last = openai.bodies("responses")[-1]
    assert outputs(last) == ["3", "7"]
    assert (last["model"], last["store"], last["tools"][0]["strict"]) == (name.removeprefix("openai/"), False, False)
    must_be_told = client == "litellm" or name == "openai/our-alias"
    assert (len(openai.bodies("chat")), openai.keys) == (int(must_be_told), {"made-up"})


@pytest.mark.parametrize("client", ["auto", "litellm"])
async def test_without_api_base_it_streams_and_is_priced(start, openai, monkeypatch, client):
    monkeypatch.setenv("OPENAI_BASE_URL", openai.url)
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    openai.replies = [["At ten"]]
    agent = await start({"name": "openai/gpt-5.6", "client": client}, tools=[add])
    *progress, reply = [event async for event in agent.stream("When?")]
    assert [event.text for event in progress if isinstance(event, TextDelta)] == ["At ", "ten"]
    assert reply.usage.cost == pytest.approx(200 * 5e-6 + 800 * 0.5e-6 + 100 * 30e-6)
    assert (reply.usage.cached_tokens, openai.keys) == (800, {"made-up"})


@pytest.mark.parametrize("name", ["openai/gpt-5.4", "openai/gpt-5.6", "openai/gpt-9.1-unlisted", "openai/our-alias"])
async def test_params_reach_responses_under_its_own_names(start, openai, name):
    params = {"reasoning_effort": "high", "max_completion_tokens": 4000}
    await (await start({"name": name, "api_base": openai.url, "params": params}, tools=[add])).ask("hi")
    (body,) = openai.bodies("responses")
    assert (body["reasoning"]["effort"], body["max_output_tokens"]) == ("high", 4000)


async def test_a_key_in_the_environment_stays_with_its_provider_on_responses(start, openai, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    agent = await start({"name": "our-alias", "api_base": openai.url}, tools=[add])
    assert (await agent.ask("hi")).text == "OK."
    assert openai.bodies("responses")
    assert "made-up" not in openai.keys


async def test_a_gateway_that_takes_tools_on_chat_completions_stays_there(start, model_server):
    server = await model_server("OK.")
    assert (await (await start(server.settings | {"name": "openai/gpt-5.6"}, tools=[add])).ask("hi")).text == "OK."
    assert ["messages" in body for body in server.bodies] == [True]


async def test_a_refusal_on_responses_too_is_shown(start, model_server):
    server = await model_server(default=refusal(400, {"error": {"message": "Use /v1/responses."}}))
    with pytest.raises(ModelError, match=r"400.*Use /v1/responses"):
        await (await start(server.settings)).ask("hi")
    assert ["input" in body for body in server.bodies] == [False, True]


@pytest.mark.parametrize("client", ["auto", "litellm"])
@pytest.mark.parametrize("status", [400, 404])
async def test_a_refusal_that_only_echoes_the_other_route_moves_nothing(start, model_server, client, status):
    server = await model_server(refusal(status, {"error": {"message": "Bad input: what is v1/responses?"}}), "OK.")
    agent = await start(server.settings | {"client": client})
    with pytest.raises(ModelError, match=f"{status}.*Bad input"):
        await agent.ask("what is v1/responses?")
    assert (await agent.ask("hi")).text == "OK."
    assert ["messages" in body for body in server.bodies] == [True, True]


def kinds(body):
    return [item.get("type") or item["role"] for item in body["input"]]


def at(server, name="openai/gpt-5.6", **settings):
    return {"name": name, "api_base": server.url, "api_key": "made-up", **settings}


@pytest.mark.parametrize("stream", [True, False])
async def test_encrypted_reasoning_goes_back_in_its_own_order_after_a_restart_too(make, openai, stream):
    openai.replies = [["Hello."], [*TWO_CALLS[:2], THINK, TWO_CALLS[2]], ["Three,", THINK, "seven.", THINK]]
    async with make(at(openai, stream=stream), tools=[add]) as agent:
        await agent.ask("hi")
        *progress, reply = [event async for event in agent.stream("Add")]
    async with make(at(openai, stream=stream), tools=[add]) as agent:
        await agent.ask("Thanks")
    assert "".join(event.text for event in progress if isinstance(event, TextDelta)).endswith(reply.text)
    assert reply.text == "Three,\n\nseven."
    last = openai.bodies("responses")[-1]
    assert kinds(last) == [
        *("system", "user", "reasoning", "message"),
        *("user", "reasoning", "message", "function_call", "reasoning", "function_call"),
        *("function_call_output", "function_call_output", "reasoning", "message", "reasoning", "message", "user"),
    ]
    texts = [item["content"][0]["text"] for item in last["input"] if item.get("type") == "message"]
    assert texts == ["Hello.", "Adding.", "Three,", "seven."]


async def test_reasoning_stays_out_of_other_models_and_apis(make, openai):
    openai.replies = [TWO_CALLS]
    for model in (at(openai), at(openai, "openai/gpt-6-sol"), at(openai, params={"reasoning_effort": "none"})):
        async with make(model, tools=[add]) as agent:
            await agent.ask("Add")
    assert "sealed" not in str([openai.bodies("responses")[-1], *openai.bodies("chat")])
    assert len(openai.bodies("chat")) == 1


async def test_a_session_from_litellm_goes_on(make, openai):
    openai.replies = [TWO_CALLS]
    for client in ("litellm", "auto"):
        async with make(
            at(openai, "openai/responses/gpt-5.6", client=client, params={"store": False}), tools=[add]
        ) as agent:
            assert (await agent.ask("Add")).text == "OK."
    assert outputs(openai.bodies("responses")[-1]) == ["3", "7"]


@pytest.mark.parametrize(("name", "marked"), [("openai/gpt-5.6", [0, 4, 7]), ("openai/responses/gpt-5", [])])
async def test_models_that_take_cache_marks_get_them(start, openai, name, marked):
    agent = await start(at(openai, name))
    for text in "abcd":
        await agent.ask(text)
    items = openai.bodies("responses")[-1]["input"]
    assert [index for index, item in enumerate(items) if "prompt_cache_breakpoint" in str(item)] == marked


@pytest.mark.parametrize(
    ("name", "extra", "expected"),
    [
        ("openai/o3", {}, {"max_completion_tokens": 4000}),
        ("openai/gpt-5-mini", {}, {"max_completion_tokens": 4000}),
        ("openai/gpt-5.6", {}, {"max_output_tokens": 4000}),
        ("openai/gpt-5.6", {"reasoning_effort": "none"}, {"max_completion_tokens": 4000, "temperature": 0.3}),
        ("openai/our-alias", {}, {"max_output_tokens": 4000}),
        ("openai/gpt-4o", {}, {"max_tokens": 4000, "temperature": 0.3, "stop": ["END"]}),
    ],
)
async def test_a_reasoning_model_gets_no_params_that_it_refuses(start, openai, name, extra, expected):
    params = {"max_tokens": 4000, "temperature": 0.3, "stop": ["END"]}
    await (await start(at(openai, name, params=params | extra), tools=[add])).ask("hi")
    assert {key: value for key, value in openai.calls[-1].params.items() if key in params or "max" in key} == expected


async def test_the_doctor_names_params_that_are_not_sent(cli, openai):
    cli.configure(None, model=at(openai, params={"temperature": 0.3}))
    assert "would refuse temperature" in " ".join((await cli("doctor")).out.split())


async def test_an_incomplete_reply_is_marked(start, openai):
    openai.ending = {"status": "incomplete", "incomplete_details": {"reason": "max_output_tokens"}}
    assert (await (await start(at(openai))).ask("hi")).outcome == Outcome.TRUNCATED


@pytest.mark.parametrize(
    ("ending", "cause", "attempts"),
    [
        ({"status": "incomplete", "incomplete_details": {"reason": "content_filter"}}, "refused", 1),
        ({"status": "failed", "error": {"code": "server_error", "message": "It broke."}}, "It broke", 4),
        ({"status": "failed", "error": {"code": "invalid_image", "message": "Odd pixels."}}, "Odd pixels", 1),
        ({"status": "in_progress"}, "cut off", 4),
    ],
)
async def test_half_a_reply_is_no_answer(start, openai, ending, cause, attempts):
    openai.ending = ending
    with pytest.raises(ModelError, match=cause):
        await (await start(at(openai))).ask("hi")
    assert len(openai.calls) == attempts
