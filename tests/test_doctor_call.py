import re
import sys

from agentloop.testing import call
from tests.support import ROOT, refusal


def without_times(body):
    return body | {"messages": [each | {"content": re.sub(r"\d", "0", each["content"])} for each in body["messages"]]}


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


async def test_the_call_is_the_request_of_a_real_turn_and_stores_nothing(cli, model_server):
    server = await model_server(call("write_file", path="made.txt", content="x"), "OK.")
    (skill := cli.data / "workspace" / "skills" / "tides").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: tides\ndescription: Reads tide tables.\n---\nLook them up.")
    cli.configure(
        None,
        model=server.settings | {"params": {"top_p": 0.5}},
        system_prompt="You keep the harbour's log.",
        tools={"owner": {"web_fetch": "deny"}},
        memory={"capture": "off"},
        mcp_servers={"notes": {"command": sys.executable, "args": [str(ROOT / "tests" / "notes_server.py")]}},
    )
    assert "it answers" in (await cli("doctor", "--call")).out
    assert (await cli("sessions", "list", "--json")).out.strip() == "[]"
    assert not (cli.data / "workspace" / "made.txt").exists()
    await cli("chat", "-m", "Say OK.")
    probe, turn = server.bodies
    assert without_times(probe) == without_times(turn)
    assert all(word in str(probe) for word in ("harbour", "Reads tide tables", "notes", "shell", "top_p"))


async def test_each_model_is_tried_with_what_it_would_be_sent(cli, model_server):
    no_tools = refusal(400, {"error": {"message": "This model does not support tools."}})
    server = await model_server(default=lambda request: no_tools if request.tools else "OK.")
    main, helper = ({"name": f"openai/{name}", "fallbacks": [f"openai/{name}-spare"]} for name in ("main", "helper"))
    cli.configure(await model_server(default="OK."))
    await cli("chat", "-m", "hi")
    cli.configure(None, model=server.settings | main, helper_model=helper, limits={"daily_usd": 0})
    before = files_under(cli.data)
    report = (await cli("doctor", "--call", code=1)).out
    assert re.findall(r"failed.*openai/(\S+) answered 400: This model", report) == ["main", "main-spare"]
    assert re.findall(r"openai/(\S+) is unknown.*it answers", report) == ["helper", "helper-spare"]
    assert "The price of openai/helper-spare is unknown" in report
    assert files_under(cli.data) == before
