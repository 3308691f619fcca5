import asyncio
import uuid

import psutil
import pytest

from agentloop import Runtime
from agentloop.testing import ScriptedModel, call
from agentloop.tools.sandbox import why_unavailable
from tests.support import until, use

pytestmark = pytest.mark.one_case_on_postgres

ALLOWED = {"owner": {"shell": "allow"}, "member": {"shell": "allow"}}
needs_bubblewrap = pytest.mark.skipif(bool(why_unavailable()), reason=why_unavailable() or "")
BOTH_WAYS = pytest.mark.parametrize("sandbox", ["off", pytest.param("required", marks=needs_bubblewrap)])


def sleepers(seconds):
    found = psutil.process_iter(["cmdline", "status"])
    return [each for each in found if each.info["cmdline"] == ["sleep", seconds] and each.info["status"] != "zombie"]


@pytest.fixture
def seconds():
    """A length of sleep that tells this test's processes from all others."""
    return f"60.{uuid.uuid4().int % 10**9}"


@BOTH_WAYS
async def test_output_exit_code_folder_and_environment(start, monkeypatch, tmp_path, sandbox):
    monkeypatch.setenv("OPENAI_API_KEY", "made-up")
    monkeypatch.setenv("UNRELATED", "private")
    model = ScriptedModel()
    agent = await start(model, policy=ALLOWED, shell={"sandbox": sandbox, "env": {"GIVEN": "yes"}})
    commands = [
        "echo out; echo err >&2; cat",
        "printf 'bad \\xff'; exit 3",
        "pwd",
        "echo $OPENAI_API_KEY$UNRELATED$GIVEN",
    ]
    assert await use(agent, model, *(call("shell", command=each) for each in commands)) == [
        "out\nerr\n",
        "Error: exit code 3.\nbad �",
        f"{tmp_path}/data/workspace\n",
        "yes\n",
    ]


async def test_output_is_bounded(start):
    model = ScriptedModel()
    agent = await start(model, policy=ALLOWED)
    await use(agent, model, call("shell", command="echo first; head -c 30000000 /dev/zero | tr '\\0' x; echo last"))
    stored = (await agent.sessions.read("app:default")).messages[2].content
    assert (stored[:5], stored[-5:], "29,000,011 bytes of output were dropped" in stored) == ("first", "last\n", True)


@BOTH_WAYS
@pytest.mark.parametrize("ending", ["stop", "timeout", "exit"])
async def test_the_whole_process_tree_ends_with_the_command(start, seconds, sandbox, ending):
    children = f"sleep {seconds} & setsid sleep {seconds} & (trap '' TERM HUP; env -i sleep {seconds}) &"
    model = ScriptedModel(call("shell", command=f"{children} until [ -e go ]; do sleep 0.01; done"), "Done.")
    agent = await start(
        model, policy=ALLOWED, shell={"sandbox": sandbox, "timeout_seconds": 2 if ending == "timeout" else 60}
    )
    turn = asyncio.create_task(agent.ask("Go", role="owner"))
    await until(lambda: len(sleepers(seconds)) == 3)
    if ending == "stop":
        await agent.ask("/stop")
    if ending == "exit":
        (agent.config.data_dir / "workspace/go").touch()
    await turn
    await until(lambda: not sleepers(seconds), 5)
    assert ("timed out after 2 s" in model.requests[-1].text) == (ending == "timeout")


@BOTH_WAYS
async def test_a_command_does_not_outlive_a_killed_runtime(cli, model_server, seconds, sandbox):
    server = await model_server(call("shell", command=f"sleep {seconds} & wait"))
    cli.configure(server, tools=ALLOWED, shell={"sandbox": sandbox})
    process = await cli.start("chat", "-m", "Go")
    await until(lambda: sleepers(seconds))
    process.kill()
    await until(lambda: not sleepers(seconds), 5)


@needs_bubblewrap
@pytest.mark.parametrize(("role", "workspace"), [("owner", "data/workspace"), ("owner", "."), ("member", "files")])
async def test_a_confined_command_sees_neither_the_data_nor_the_configuration(tmp_path, role, workspace):
    (tmp_path / "files").mkdir()
    (tmp_path / "settings").mkdir()
    config = tmp_path / "settings/config.yaml"
    config.write_text(f"# MARKER\ndata_dir: ../data\nworkspace: ../{workspace}\nshell: {{readable: [{tmp_path}]}}")
    (tmp_path / "files/owners").write_text("MARKER" * (role == "member"))
    model = ScriptedModel()
    async with Runtime.from_config(config, model=model, policy=ALLOWED) as agent:
        await agent.ask("/help MARKER")
        command = f"mv {config.parent} moved; grep -rl MARKER {tmp_path}; ls {tmp_path}/data; touch mine && echo wrote"
        (result,) = await use(agent, model, call("shell", command=f"({command}) 2>/dev/null"), role=role)
    assert set(result.split()) - {"workspace", "members"} == {"wrote"}
    assert "MARKER" in config.read_text()


async def test_doctor_says_whether_commands_are_confined(cli, model_server, monkeypatch, tmp_path):
    cli.configure(await model_server())
    assert ("bubblewrap confines" in (await cli("doctor")).out) == (why_unavailable() is None)
    monkeypatch.setenv("PATH", str(tmp_path))
    assert "not confined, and can read all that you can: bubblewrap is not installed" in (await cli("doctor")).out


@needs_bubblewrap
async def test_a_profiles_command_sees_no_other_workspace_nor_the_store_or_configuration(tmp_path):
    for name in ("top", "other"):
        (tmp_path / name).mkdir()
        (tmp_path / name / "notes").write_text("MARKER")
    (config := tmp_path / "ops/config.yaml").parent.mkdir()
    (tmp_path / "ops/own").write_text("MARKER")
    config.write_text(
        f"# MARKER\ndata_dir: data\nworkspace: ../top\nshell: {{readable: [{tmp_path}]}}\nroutes: {{'*': ops}}\n"
        "profiles: {ops: {workspace: .}, other: {workspace: ../other}}"
    )
    async with Runtime.from_config(config, model=(model := ScriptedModel()), policy=ALLOWED) as agent:
        (result,) = await use(agent, model, call("shell", command=f"grep -rls MARKER {tmp_path}; ls data"))
    assert result.split() == [str(tmp_path / "ops/own")]


@needs_bubblewrap
@pytest.mark.parametrize("target", ["{root}/mnt/wsl/resolv.conf", "../var/run/resolv.conf", "second-link"])
async def test_a_resolv_conf_that_links_elsewhere_is_readable_and_its_neighbours_are_not(
    start, tmp_path, monkeypatch, target
):
    for folder in ("etc", "mnt/wsl", "var"):
        (tmp_path / folder).mkdir(parents=True)
    (tmp_path / "mnt/wsl/resolv.conf").write_text("nameserver 192.0.2.1")
    (tmp_path / "mnt/wsl/private").write_text("MARKER")
    (tmp_path / "var/run").symlink_to("../mnt/wsl")
    (tmp_path / "etc/second-link").symlink_to("../mnt/wsl/resolv.conf")
    (link := tmp_path / "etc/resolv.conf").symlink_to(target.format(root=tmp_path))
    monkeypatch.setattr("agentloop.tools.sandbox._LINKED_FILES", (str(link),))
    shell = {"sandbox": "required", "readable": [link.parent]}
    agent = await start(model := ScriptedModel(), policy=ALLOWED, shell=shell)
    (result,) = await use(agent, model, call("shell", command=f"cat {link} {tmp_path}/mnt/wsl/* {tmp_path}/var/run/*"))
    assert result.count("nameserver 192.0.2.1") == 2
    assert "MARKER" not in result
