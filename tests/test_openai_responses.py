import pytest

from agentloop import TextDelta
from agentloop.errors import ModelError
from tests.stand_ins.openai_api import OpenAI
from tests.support import refusal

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
