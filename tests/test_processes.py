"""Real processes: killed, drained, restarted, short of disk, and sharing one folder."""

import asyncio
import random
import resource
import signal
import sqlite3
import stat
import sys
from contextlib import closing, suppress

import openai
import psutil
import pytest

from agentloop.testing import Hold, call
from tests.support import ROOT, Api, bytes_under, echo, until

pytestmark = pytest.mark.slow


async def kill(process):
    with suppress(ProcessLookupError):
        process.kill()
    await process.wait()


async def lost(request):
    with suppress(openai.APIConnectionError):
        await request


@pytest.fixture
def tooled(cli, tmp_path, stack):
    class Tooled:
        trace_file = tmp_path / "trace"

        def spawn(self):
            return cli.spawn(sys.executable, ROOT / "tests/crashing_agent.py", cli.config, self.trace_file)

        async def serve(self):
            process, api = await self.spawn(), Api(cli.port, stack)
            await until(api.healthy)
            return process, api

        def trace(self):
            return self.trace_file.read_text().split() if self.trace_file.exists() else []

    return Tooled()


async def test_a_killed_turn_resumes_by_itself_and_repeats_no_tool(cli, tooled, model_server):
    server = await model_server([call("quick"), call("slow")], "Recovered.")
    cli.configure(server)
    process, api = await tooled.serve()
    request = asyncio.create_task(lost(api.ask("work", key="k")))
    await until(lambda: "slow" in tooled.trace())

    async def checkpointed():
        return len(await cli.stored("http:s")) == 3

    await until(checkpointed)
    await kill(process)
    await request
    _, api = await tooled.serve()
    await until(lambda: len(server.bodies) == 2)
    assert await api.ask("work", key="k") == "Recovered."
    first, second = (each["content"] for each in server.bodies[1]["messages"] if each["role"] == "tool")
    assert first == "quick result"
    assert "interrupted, outcome unknown" in second
    assert sorted(tooled.trace()) == ["quick", "slow"]
    assert [each["role"] for each in await cli.stored("http:s")] == ["user", "assistant", "tool", "tool", "assistant"]


async def test_a_message_that_keeps_crashing_is_set_aside_after_three_tries(cli, tooled, model_server):
    server = await model_server(default=lambda request: call("crash") if "POISON" in request.text else "Fine.")
    cli.configure(server)
    process, api = await tooled.serve()
    await lost(api.ask("POISON", key="k"))
    await process.wait()
    for _ in range(2):
        assert await (await tooled.spawn()).wait() == -signal.SIGKILL
    _, api = await tooled.serve()
    with pytest.raises(openai.InternalServerError, match="set aside"):
        await api.ask("POISON", key="k")
    assert await api.ask("something else") == "Fine."
    assert tooled.trace() == ["crash"] * 3
    assert (await cli.stored("http:s"))[0].items() >= {"content": "POISON", "set_aside": "crashed"}.items()
    assert "http:s has a message that kept crashing" in (await cli("doctor")).out


async def test_a_message_that_only_ran_beside_the_crashing_one_is_answered(cli, tooled, model_server):
    def answer(request):
        if "POISON" in request.text:
            return call("crash")
        return "Innocent." if len(tooled.trace()) >= 5 else Hold()

    server = await model_server(default=answer)
    cli.configure(server)
    process, api = await tooled.serve()
    bystander = asyncio.create_task(lost(api.ask("hello", "other", key="k")))
    await until(lambda: server.bodies)
    await lost(api.ask("POISON"))
    await asyncio.gather(bystander, process.wait())
    while (await cli.stored("http:s"))[0].get("set_aside") is None:
        process = await tooled.spawn()

        async def up_or_dead(process=process):
            return process.returncode is not None or await api.healthy()

        await until(up_or_dead)
        await lost(api.ask("/help", key="after the poison"))
        await kill(process)
    assert len(tooled.trace()) in (5, 6)
    _, api = await tooled.serve()
    assert await api.ask("hello", "other", key="k") == "Innocent."
    await api.ask("/help")
    async with api.http.post("/v1/outbox/collect", params={"session_id": "s"}) as response:
        assert "set aside" in (await response.json())["data"][0]["content"]


async def test_kills_at_random_moments_lose_and_repeat_nothing(cli, model_server, stack):
    cli.configure(await model_server(default=echo))
    dice, answered, api = random.Random(7), [], Api(cli.port, stack)

    async def talk(session):
        for number in range(25):

            async def attempt(text=f"m{number}"):
                with suppress(openai.APIConnectionError):
                    return await api.ask(text, session, key=text)

            assert await until(attempt, 60) == f"re: m{number}"
            answered.append(number)

    talking = asyncio.gather(*(talk(f"s{number}") for number in range(6)))
    for goal in sorted(dice.sample(range(5, 120), 4)):
        process = await cli.start("serve")
        await until(lambda goal=goal: len(answered) >= goal)
        await kill(process)
    await cli.start("serve")
    await talking
    expected = [text for number in range(25) for text in (f"m{number}", f"re: m{number}")]
    for session in range(6):
        assert [each["content"] for each in await cli.stored(f"http:s{session}")] == expected


async def test_sigterm_drains_and_exits(cli, model_server):
    cli.configure(await model_server(held := Hold("Finished.")))
    process, api = await cli.serve()
    request = asyncio.create_task(api.ask("work"))
    await held.reached.wait()
    process.terminate()

    async def draining():
        return not await api.healthy()

    await until(draining)
    with pytest.raises(openai.InternalServerError, match="not taken"):
        await api.ask("late")
    held.release()
    assert await request == "Finished."
    assert await process.wait() == 0


async def test_a_turn_that_outlasts_the_drain_resumes_and_is_never_set_aside(cli, model_server):
    server = await model_server(*[Hold() for _ in range(4)], "At last.")
    cli.configure(server, agent={"drain_seconds": 0})
    for attempt in range(1, 5):
        process, api = await cli.serve()
        stream = await api.create("work", key="k", stream=True)
        await until(lambda attempt=attempt: len(server.bodies) == attempt)
        process.terminate()
        with pytest.raises(openai.APIError, match="Shutting down"):
            async for _ in stream:
                pass
        assert await process.wait() == 0
    _, api = await cli.serve()
    assert await api.ask("work", key="k") == "At last."


async def test_restart_takes_effect_once(cli, model_server):
    server = await model_server()
    cli.configure(server, http={"role": "owner"})
    process, api = await cli.serve()

    async def restart(key):
        assert (await api.ask("/restart", key=key)).startswith("Restarting")

    async def listening_again():
        assert b"Listening" in await process.stderr.readline()

    await listening_again()
    await restart("first")
    await listening_again()
    await restart("first")
    assert "/stop" in await api.ask("/help")
    await restart("second")
    await listening_again()
    assert "takes no arguments" in await api.ask("/restart nginx for me")
    for fault in ({"typo": 1}, {"model": "hosted_vllm/needs-an-address"}, {"channels": {}}):
        cli.configure(server, **fault)
        assert "Not restarting" in await api.ask("/restart")
    process.terminate()
    assert await process.stderr.read() == b""


async def test_two_processes_never_run_one_session_at_once(cli, model_server):
    server = await model_server(held := Hold("First."), "Second.")
    cli.configure(server)
    await cli.serve()
    first = asyncio.create_task(cli("chat", "-m", "one"))
    await held.reached.wait()
    second = asyncio.create_task(cli("chat", "-m", "two"))

    async def queued():
        return "1 waiting" in (await cli("chat", "-m", "/status")).out

    await until(queued)
    assert len(server.bodies) == 1
    assert "has a turn running" in (await cli("sessions", "delete", "cli:default", code=1)).err
    held.release()
    assert [(await first).out, (await second).out] == ["First.\n", "Second.\n"]
    assert "First." in server.model.requests[1].text


async def test_stop_crosses_processes_and_ctrl_c_stops_a_single_message(cli, model_server):
    holds = [Hold(), Hold()]
    cli.configure(await model_server(*holds))
    work = asyncio.create_task(cli("chat", "-m", "work", code=1))
    await holds[0].reached.wait()
    assert (await cli("chat", "-m", "/stop")).out.startswith("Stopped")
    assert (await work).err == "Stopped.\n"
    process = await cli.start("chat", "-m", "more")
    await holds[1].reached.wait()
    process.send_signal(signal.SIGINT)
    assert await process.communicate() == (b"", b"Stopped.\n")
    assert (await cli("chat", "-m", "/stop")).out.startswith("No active task")


async def test_chat_resumes_its_own_session_and_no_other(cli, model_server):
    holds = [Hold(), Hold()]
    server = await model_server(*holds, default=echo)
    cli.configure(server)
    for name, held in zip(("mine", "other"), holds, strict=True):
        process = await cli.start("chat", "-s", name, "-m", f"killed in {name}")
        await held.reached.wait()
        await kill(process)
    result = await cli("chat", "-s", "mine", "-m", "back")
    assert (result.out, result.err) == ("re: back\n", "Left from earlier: re: killed in mine\n")
    assert len(server.bodies) == 4
    await cli.serve()
    await until(lambda: len(server.bodies) == 5)


async def test_a_runtime_kept_to_one_session_compacts_no_other(make, clock, model_server):
    server = await model_server(default="OK.")
    async with make(server.settings) as agent:
        for name in ("mine", "other"):
            await agent.ask("hello", session=f"cli:{name}")
    clock.advance(minutes=15)
    agent = make(server.settings, session_ttl_minutes=15)
    agent.hosting.only_session = "cli:mine"
    async with agent:
        await agent.settle()
        live = {each.session.key: each.live_messages for each in await agent.sessions.overviews()}
    assert live == {"cli:mine": 0, "cli:other": 2}


@pytest.mark.blank_database
async def test_processes_that_start_together_share_one_new_store(cli, model_server):
    cli.configure(await model_server(default=echo))
    results = await asyncio.gather(*(cli("chat", "-m", f"m{number}") for number in range(4)))
    assert [each.out for each in results] == [f"re: m{number}\n" for number in range(4)]


@pytest.mark.skipif(sys.platform != "linux", reason="changes another process's limit on file size")
@pytest.mark.sqlite_only
async def test_a_full_disk_refuses_and_a_running_turn_waits_for_room(cli, model_server):
    server = await model_server("Before.", held := Hold("Held."), default=echo)
    cli.configure(server)
    process, api = await cli.serve()
    await api.ask("before")
    running = asyncio.create_task(api.ask("running", key="k"))
    await held.reached.wait()
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (1, resource.RLIM_INFINITY))
    held.release()
    for request in (running, api.ask("refused"), api.streamed("refused")):
        with pytest.raises(openai.InternalServerError, match="disk") as raised:
            await request
        assert raised.value.status_code == 507
    psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (resource.RLIM_INFINITY, resource.RLIM_INFINITY))
    assert await api.ask("running", key="k") == "Held."
    assert await api.ask("after") == "re: after"
    stored = [each["content"] for each in await cli.stored("http:s")]
    assert stored == ["before", "Before.", "running", "Held.", "after", "re: after"]


@pytest.mark.sqlite_only
async def test_a_store_from_a_newer_version_is_refused_untouched(cli, model_server):
    cli.configure(await model_server("OK."))
    await cli("chat", "-m", "hi")
    with closing(sqlite3.connect(cli.data / "agentloop.db")) as connection:
        connection.execute("PRAGMA user_version = 999")
    before = bytes_under(cli.data)
    for words in (["serve"], ["chat", "-m", "hi"], ["sessions", "list"]):
        assert "newer version" in (await cli(*words, code=1)).err
    assert bytes_under(cli.data) == before


@pytest.mark.sqlite_only
async def test_files_are_private_and_logs_hold_no_key_or_text(cli, model_server):
    server = await model_server(call("nope", text="PRIVATE"), "PRIVATE reply")
    cli.configure(None, model=server.settings | {"api_key": "PRIVATE-key"}, log_level="debug")
    process, api = await cli.serve(umask=0)
    await api.ask("PRIVATE question")
    with pytest.raises(openai.InternalServerError):
        await api.ask("PRIVATE failure")
    assert [path for path in (cli.data, *cli.data.rglob("*")) if stat.S_IMODE(path.stat().st_mode) & 0o077] == []
    process.terminate()
    out, err = await process.communicate()
    assert b"failed" in err
    assert b"PRIVATE" not in out + err
