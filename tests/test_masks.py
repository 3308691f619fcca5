import os
import sys

import pytest

from agentloop.testing import ScriptedModel, call
from tests.support import ROOT, results, use

KEY = "tide-key-123456"
ENV = f"TIDES_API_KEY={KEY}\n"


@pytest.fixture
def workspace(tmp_path, monkeypatch):
    monkeypatch.setenv("TIDES_API_KEY", KEY)
    (folder := tmp_path / "files").mkdir()
    (folder / ".env").write_text(ENV)
    return folder


@pytest.fixture
def posted():
    return []


@pytest.fixture
def options(workspace, posted):
    async def post(body: dict[str, list[str]]) -> str:
        posted.append(body)
        return "posted"

    return {"policy": {"owner": {"*": "allow"}}, "workspace": workspace, "tools": [post]}


@pytest.fixture
async def do(start, options):
    model = ScriptedModel()
    agent = await start(model, **options)

    async def one_call(tool, **arguments):
        return (await use(agent, model, call(tool, **arguments)))[0]

    assert await one_call("read_file", path=".env") == "TIDES_API_KEY=[secret]\n"
    return one_call


@pytest.mark.parametrize("end", ["\n", "\r\n"])
async def test_a_file_that_is_written_back_keeps_its_key(do, workspace, end):
    (workspace / ".env").write_text(ENV, newline=end)
    await do("write_file", path=".env", content="PORT=1\nTIDES_API_KEY=[secret]\nDEBUG=1\n")
    assert (workspace / ".env").read_text() == f"PORT=1\n{ENV}DEBUG=1\n"


async def test_no_tool_takes_the_mask(do, workspace, posted):
    for tool, arguments in [
        ("write_file", {"path": ".env", "content": "RENAMED=[secret]\n"}),
        ("write_file", {"path": "copy", "content": "TIDES_API_KEY=[secret]\n"}),
        ("write_file", {"path": "[secret]", "content": "x"}),
        ("edit_file", {"path": ".env", "old_text": "KEY=[secret]", "new_text": "KEY=[secret]\nA=1"}),
        ("edit_file", {"path": ".env", "old_text": "\n", "new_text": "\nCOPY=[secret]\n"}),
        ("shell", {"command": "echo 'TIDES_API_KEY=[secret]' > .env"}),
        ("shell", {"command": r"echo TIDES_API_KEY=\[secret\] > .env"}),
        ("web_fetch", {"url": "http://127.0.0.1/?key=%5Bsecret%5D"}),
        ("remember", {"text": "The tide code is [secret]"}),
        ("spawn", {"task": "Write [secret] to .env"}),
        ("schedule", {"prompt": "Use [secret]", "in_minutes": 1}),
        ("post", {"body": {"keys": ["[secret]"]}}),
    ]:
        assert "holds [secret], which stands in results for a secret" in await do(tool, **arguments), tool
    assert ({each.name: each.read_text() for each in workspace.iterdir()}, posted) == ({".env": ENV}, [])


async def test_an_mcp_tool_does_not_take_the_mask(start, options):
    model, notes = ScriptedModel(), {"command": sys.executable, "args": [str(ROOT / "tests/notes_server.py")]}
    agent = await start(model, mcp_servers={"notes": notes}, **options)
    await use(agent, model, call("read_file", path=".env"))
    assert "`a` holds [secret]" in (await use(agent, model, call("mcp_notes_add", a="[secret]", b=1)))[0]


async def test_lines_that_look_alike_when_masked_are_not_guessed(do, workspace):
    (workspace / "two").write_text(before := f"key: {KEY}\nkey: [secret]\n")
    assert "line 1 of `content`" in await do("write_file", path="two", content="key: [secret]\n")
    assert "`old_text` holds" in await do("edit_file", path="two", old_text="key: [secret]", new_text="")
    assert (workspace / "two").read_text() == before


async def test_the_mask_is_refused_after_a_restart_that_no_longer_knows_the_key(make, options, workspace, monkeypatch):
    model = ScriptedModel()
    async with make(model, **options) as agent:
        await use(agent, model, call("read_file", path=".env"))
    monkeypatch.delenv("TIDES_API_KEY")
    async with make(model, **options) as agent:
        (result,) = await use(agent, model, call("write_file", path=".env", content="TIDES_API_KEY=[secret]\n"))
    assert ("nothing was done" in result, (workspace / ".env").read_text()) == (True, ENV)


async def test_text_that_really_has_those_characters_is_workable(do, workspace, posted):
    (file := workspace / "a.ini").write_text("[secret]\na=1\n")
    await do("write_file", path="a.ini", content="[secret]\na=2\n")
    await do("edit_file", path="a.ini", old_text="[secret]\na=2", new_text="[secret]\na=3")
    await do("edit_file", path="a.ini", old_text="a=3", new_text="a=3 # [literal-secret]")
    await do("write_file", path="new", content="[literal-secret]")
    await do("post", body={"tags": ["[literal-secret]"]})
    assert (file.read_text(), (workspace / "new").read_text()) == ("[secret]\na=3 # [secret]\n", "[secret]")
    assert posted == [{"tags": ["[secret]"]}]


async def test_what_a_person_typed_is_no_mask(start, options, posted):
    model = ScriptedModel(call("post", body={"tags": ["[secret]"]}), "Done.")
    await (await start(model, **options)).ask("Tag it [secret]", role="owner")
    assert (results(model.requests[-1]), posted) == (["posted"], [{"tags": ["[secret]"]}])


@pytest.mark.parametrize("mask", ["[secret]", "[literal-secret]"])
@pytest.mark.parametrize("was_read", [False, True])
async def test_no_spelling_of_the_mask_replaces_a_key(start, options, workspace, mask, was_read):
    (workspace / ".env").write_text(before := f"[secret]\n{ENV}")
    agent = await start(model := ScriptedModel(), **options)
    await use(agent, model, call("read_file", path=".env") if was_read else call("list_files"))
    for each in [
        call("write_file", path=".env", content=f'TIDES_API_KEY="{mask}"\nA=1\n'),
        call("edit_file", path=".env", old_text="=tide", new_text=f"={mask}"),
        call("shell", command=f"echo 'TIDES_API_KEY={mask}' > .env"),
    ]:
        assert "nothing was done" in (await use(agent, model, each))[0]
    assert (workspace / ".env").read_text() == before


async def test_the_characters_are_no_mask_until_a_secret_is_masked(start, options, workspace, posted):
    (workspace / "a.py").write_text("x = cache[secret]\n")
    agent = await start(model := ScriptedModel("Sure."), **options)
    await agent.ask("Our labels are [public] and [secret]", role="owner")
    await use(agent, model, call("read_file", path="a.py"))
    post, search = call("post", body={"tags": ["[secret]"]}), call("search_files", text="cache[secret]")
    assert await use(agent, model, post, search) == ["posted", "a.py:1: x = cache[secret]"]
    await use(agent, model, call("search_files", text="TIDES"))
    assert "nothing was done" in (await use(agent, model, post))[0]


async def test_with_no_secrets_a_command_may_hold_the_characters(start, options, monkeypatch):
    for name in [name for name in os.environ if name.endswith("_API_KEY")]:
        monkeypatch.delenv(name)
    agent = await start(model := ScriptedModel(), **options)
    for _ in range(2):
        assert await use(agent, model, call("shell", command="printf '[secret]'")) == ["[secret]"]


async def test_a_mask_is_refused_in_the_turn_that_showed_it_and_where_it_is_recalled(start, options, posted):
    post = call("post", body={"tags": ["[secret]"]})
    model = ScriptedModel(call("read_file", path=".env"), post, "The tides line is TIDES_API_KEY=[secret]")
    agent = await start(model, memory={"capture": "off"}, **options)
    await agent.ask("Look", role="owner", session="a", person="ann")
    await agent.settle()
    model.steps.extend([call("recall", query="tides line"), post, "Done."])
    await agent.ask("Again", role="owner", session="b", person="ann")
    assert ("[secret]" in results(model.requests[-2])[0], posted) == (True, [])


async def test_a_subagents_report_carries_the_mask(start, options, posted):
    steps = call("spawn", task="Read it"), call("read_file", path=".env"), call("post", body={"tags": ["[secret]"]})

    def answer(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "It says TIDES_API_KEY=[secret]" if "TIDES" in last.content else "Ok."
        return steps[2 if "TIDES" in last.content else 1 if "Read it" in last.content else 0]

    agent = await start(model := ScriptedModel(default=answer), memory={"capture": "off"}, **options)
    await agent.ask("Go", role="owner")
    await agent.settle()
    assert ("nothing was done" in results(model.requests[-1])[-1], posted) == (True, [])


@pytest.mark.parametrize(
    ("error", "shown"),
    [
        ("postgres://bob:1234/abc@db/x", "postgres://bob:{}@db/x"),
        ("https://bob:1234/abc@proxy/x", "https://bob:{}@proxy/x"),
        ("https://example.com:8443/@ann", "https://example.com:8443/@ann"),
        ("Cookie: session=abcdef123456; id=77\nHost: db", "Cookie: {}\nHost: db"),
        ("set-cookie: sid=abcdef123456", "set-cookie: {}"),
    ],
)
async def test_an_exception_loses_a_password_that_looks_like_a_port_and_its_cookies(start, error, shown):
    def connect():
        raise RuntimeError(error)

    agent = await start(model := ScriptedModel(call("connect"), "Done."), tools=[connect])
    await agent.ask("Connect")
    assert model.requests[-1].messages[-1].content.endswith(shown.format("[secret]"))
