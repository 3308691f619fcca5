import asyncio
import socket
import sys

from agentloop.testing import Hold, ScriptedModel, call
from tests.support import ROOT, free_port, until, use

SERVER = str(ROOT / "tests/notes_server.py")
ADD = call("mcp_notes_add", a=2, b=3)


async def test_a_server_on_standard_streams_hangs_dies_and_comes_back(start, monkeypatch):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    notes = {"command": sys.executable, "args": [SERVER], "env": {"NOTES_TOKEN": "given-secret"}, "timeout_seconds": 2}
    model = ScriptedModel("OK.")
    agent = await start(model, mcp_servers={"notes": notes})
    await agent.ask("hi", role="owner")
    read_env = next(tool.name for tool in model.requests[0].tools if tool.name.startswith("mcp_notes_read_env"))
    calls = [ADD, call(read_env, name="OPENAI_API_KEY"), call(read_env, name="NOTES_TOKEN")]
    *answers, bad, hung = await use(agent, model, *calls, call("mcp_notes_add", a="x"), call("mcp_notes_hang"))
    assert answers == ["5", "unset", "[secret]"]
    assert bad.startswith("Error")
    assert "timed out" in hung
    assert "outcome unknown" in (await use(agent, model, call("mcp_notes_die")))[0]
    assert await use(agent, model, ADD) == ["5"]
    assert "denied" in (await use(agent, model, ADD, role="member", session="member"))[0]
    assert not model.requests[-1].tools


async def test_a_server_over_http_that_forgets_its_sessions_harms_no_other_chat(start, cli):
    port = free_port()

    async def run_server():
        process = await cli.spawn(sys.executable, SERVER, str(port))

        def listening():
            with socket.socket() as probe:
                return probe.connect_ex(("127.0.0.1", port)) == 0

        await until(listening)
        return process

    process, model = await run_server(), ScriptedModel()
    agent = await start(model, mcp_servers={"notes": {"url": f"http://127.0.0.1:{port}/mcp"}})
    assert await use(agent, model, ADD) == ["5"]
    model.steps.append(held := Hold("Unharmed."))
    other = asyncio.create_task(agent.ask("hi", session="other"))
    await held.reached.wait()
    process.kill()
    await process.wait()
    assert (await use(agent, model, ADD))[0].startswith("Error: the MCP server notes")
    await run_server()
    assert await use(agent, model, ADD) == ["5"]
    held.release()
    assert (await other).text == "Unharmed."


async def test_a_server_that_cannot_start_costs_only_its_tools(cli, model_server):
    cli.configure(await model_server("OK."), mcp_servers={"broken": {"command": "/no/such/program"}})
    assert (await cli("-m", "hi")).out == "OK.\n"
    assert "Check `mcp_servers.broken`" in (await cli("doctor", code=1)).out
