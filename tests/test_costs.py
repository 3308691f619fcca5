import json
import os

import pytest

from agentloop.errors import DailyLimitError
from agentloop.testing import RawResponse

EVERY_ROUTE = pytest.mark.parametrize(
    ("client", "stream"), [(client, stream) for client in ("auto", "litellm") for stream in (True, False)]
)


def billed(stream, cost, is_byok, upstream):
    """A reply as OpenRouter sends it."""
    usage = {"prompt_tokens": 1000, "completion_tokens": 100, "total_tokens": 1100, "cost": cost, "is_byok": is_byok}
    usage["cost_details"] = {"upstream_inference_cost": upstream}
    head, said = {"id": "gen-1", "created": 1, "model": "deepseek-v4-pro"}, {"role": "assistant", "content": "OK."}
    if not stream:
        body = head | {"choices": [{"index": 0, "message": said, "finish_reason": "stop"}], "usage": usage}
        return RawResponse([json.dumps(body).encode()], content_type="application/json")
    chunks = [
        head | {"choices": [{"index": 0, "delta": said}]},
        head | {"choices": [{"index": 0, "delta": {"content": ""}, "finish_reason": "stop"}]},
        head
        | {"choices": [{"index": 0, "delta": {"content": ""}}] if stream == "with a choice" else [], "usage": usage},
    ]
    return RawResponse([f"data: {line}\n\n".encode() for line in [*map(json.dumps, chunks), "[DONE]"]])


def openrouter(server, client, stream):
    name = "openrouter/deepseek/deepseek-v4-pro"
    return server.settings | {"name": name, "api_key": "made-up", "client": client, "stream": bool(stream)}


@pytest.mark.parametrize("client", ["auto", "litellm"])
@pytest.mark.parametrize("stream", [False, True, "with a choice"])
async def test_spend_on_ones_own_key_is_added_to_the_fee_and_no_other_is(start, model_server, client, stream):
    by_the_table = 1000 * 0.9e-6 + 100 * 1.5e-6
    bills = {
        (0, True, 0.18): 0.18,
        (0.009, True, 0.18): 0.189,
        (0, True, None): by_the_table,
        (0.18, False, 0.18): 0.18,
        (0.18, False, None): 0.18,
    }
    server = await model_server(*(billed(stream, *bill) for bill in bills))
    agent = await start(openrouter(server, client, stream))
    assert [(await agent.ask("hi")).usage.cost for _ in bills] == pytest.approx(list(bills.values()))


@EVERY_ROUTE
async def test_spend_on_ones_own_key_reaches_the_daily_limit(start, model_server, client, stream):
    server = await model_server(default=billed(stream, 0, True, 0.18))
    agent = await start(openrouter(server, client, stream), limits={"daily_usd": 0.05})
    await agent.ask("hi")
    with pytest.raises(DailyLimitError):
        await agent.ask("again")
    ((_, totals),) = await agent.sessions.usage("model")
    assert (totals.calls, totals.usage.cost) == (1, pytest.approx(0.18))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("table", [None, "", '{"gpt-4o-mini": {"litellm_provider": "op', '{"models": []}'])
async def test_a_price_table_that_cannot_be_read_fails_the_doctor(cli, model_server, tmp_path, table):
    (package := tmp_path / "packages" / "litellm").mkdir(parents=True)
    (package / "__init__.py").touch()
    if table is not None:
        (package / "model_prices_and_context_window_backup.json").write_text(table)
    cli.configure(None, model=(await model_server()).settings | {"name": "openai/gpt-4o-mini"})
    path = os.pathsep.join(filter(None, [str(package.parent), os.environ.get("PYTHONPATH")]))
    process = await cli.start("doctor", "--json", env=os.environ | {"PYTHONPATH": path})
    out, _ = await process.communicate()
    (failed,) = [finding for finding in json.loads(out) if finding["level"] == "failed"]
    assert (process.returncode, failed["about"]) == (1, "prices")
    assert "Reinstall litellm" in failed["text"]
