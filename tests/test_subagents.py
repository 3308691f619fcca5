import pytest

from agentloop import Context
from agentloop.errors import ModelError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import Recorder, bytes_under, results, said, serving, transcript, until


def is_subagent(request):
    return "You are a subagent" in request.messages[0].content


def team(subagent, spawns=1):
    """A model that spawns when told to, acts as `subagent` in the subagents, and passes their results on."""

    def answer(request):
        last = request.messages[-1]
        if is_subagent(request):
            return subagent
        if last.role == "user" and last.content.endswith("Delegate"):
            return [call("spawn", task=f"TASK {number}") for number in range(spawns)]
        return f"Heard: {last.content.rpartition('] ')[2]}" if "from subagent" in last.content else "OK."

    return answer


async def test_the_result_returns_once_to_the_thread_that_asked(start):
    held = Hold("RESULT")
    model = ScriptedModel(default=team(held))
    agent = await start(model, policy={})
    async with serving(agent, Recorder()) as channel:
        await agent.bus.publish_inbound(said("PRIVATE. Delegate", thread_id="1"))
        await held.reached.wait()
        await agent.bus.publish_inbound(said("hello", thread_id="2"))
        await until(lambda: len(channel.sent) == 2)
        assert (await agent.ask("/tasks", session="test:room:1", person="ann")).text == "1: running: TASK 0"
        held.release()
        await agent.settle()
    assert [(each.thread_id, each.content) for each in channel.sent[2:]] == [
        ("1", "Heard: Task 1 (TASK 0): completed.\n\nRESULT")
    ]
    (fresh,) = filter(is_subagent, model.requests)
    assert "PRIVATE" not in fresh.text
    assert {each.session.key for each in await agent.sessions.overviews()} == {"test:room:1", "test:room:2"}


async def test_it_has_its_parents_rights_and_cannot_spawn(start):
    async def whoami(ctx: Context) -> str:
        return f"{ctx.person} {ctx.role}"

    def work(request):
        return "Done." if results(request) else [call("whoami"), call("spawn", task="x"), call("read_file", path="x")]

    model = ScriptedModel(default=team(work))
    agent = await start(model, tools=[whoami], policy={"owner": {"*": "allow"}})
    await agent.ask("Delegate", person="ann")
    await agent.settle()
    request = list(filter(is_subagent, model.requests))[-1]
    assert {tool.name for tool in request.tools} == {"whoami", "recall"}
    assert [each[:14] for each in results(request)] == ["app:ann member", "Error: denied:", "Error: denied:"]


@pytest.mark.parametrize(
    ("subagent", "outcome"),
    [(ModelError("boom", status=400), "failed"), (lambda request: call("nope", n=len(request.messages)), "incomplete")],
)
async def test_the_true_outcome_is_reported(start, subagent, outcome):
    model = ScriptedModel(default=team(subagent))
    agent = await start(model, policy={}, subagents={"max_steps": 2})
    await agent.ask("Delegate")
    await agent.settle()
    assert f"(TASK 0): {outcome}." in (await agent.bus.collect("app:default"))[0].content
    assert (await agent.ask("/tasks")).text == f"1: {outcome}: TASK 0"


async def test_they_run_under_their_own_bound_and_stop_cancels_them_all(start):
    model = ScriptedModel(default=team(Hold(), spawns=3))
    agent = await start(model, policy={}, subagents={"max_concurrent": 2})
    await agent.ask("Delegate")
    await until(lambda: sum(map(is_subagent, model.requests)) == 2)
    assert (await agent.ask("/stop")).text.startswith("Stopped")
    await agent.settle()
    assert (len(model.requests), await agent.bus.collect("app:default")) == (4, [])
    assert (await agent.ask("/tasks")).text.count("cancelled") == 3
    assert sum(text.endswith("cancelled.") for _, text in await transcript(agent, "app:default")) == 3
    assert (await agent.ask("Next")).text


async def test_the_result_meets_a_compacted_session_as_a_users_message_would(start, clock):
    held = Hold("RESULT")
    model = ScriptedModel(default=team(held))
    agent = await start(model, policy={}, helper_model=ScriptedModel("SUMMARY"), session_ttl_minutes=1)
    await agent.ask("Delegate")
    await held.reached.wait()
    clock.advance(minutes=5)
    await agent.settle(turns=False)
    held.release()
    await agent.settle()
    assert all(each in model.requests[-1].messages[-1].content for each in ("[Resumed Session]", "SUMMARY", "RESULT"))


async def test_results_cannot_set_off_tasks_for_ever(start):
    def answer(request):
        return (
            [call("spawn", task="again")] * 3
            if request.messages[-1].role == "user" and not is_subagent(request)
            else "OK."
        )

    agent = await start(ScriptedModel(default=answer), policy={})
    await agent.ask("Go")
    await agent.settle()
    assert (await agent.ask("/tasks")).text.count("completed") == 12


async def test_deleting_a_session_takes_its_subagents_with_it(make, tmp_path):
    async with make(ScriptedModel(default=team("RESULT-MARKER")), policy={}) as agent:
        await agent.ask("Delegate")
        await agent.settle()
        await agent.sessions.delete("app:default")
    assert b"RESULT-MARKER" not in bytes_under(tmp_path / "data")


async def test_it_survives_a_kill(cli, model_server):
    work = iter([held := Hold(), "RESULT"])
    server = await model_server(default=team(lambda request: next(work)))
    cli.configure(server)
    process, api = await cli.serve()
    await api.ask("Delegate")
    await held.reached.wait()
    process.kill()
    await process.wait()
    await cli("-m", "A chat in another session leaves it alone")
    assert sum(map(is_subagent, server.model.requests)) == 1
    await cli.serve()
    await until(lambda: "RESULT" in server.model.requests[-1].text)
    await api.ask("/help")
    assert sum(each.get("automatic", False) for each in await cli.stored("http:s")) == 1


async def test_a_runtime_kept_to_one_session_resumes_that_sessions_subagents(make):
    async with make(ScriptedModel(default=team(held := Hold())), policy={}) as agent:
        await agent.ask("Delegate", session="cli:mine")
        await held.reached.wait()
    agent = make(ScriptedModel(default=team("RESULT")), policy={})
    agent.hosting.only_session = "cli:mine"
    async with agent:
        await agent.settle()
        assert ["RESULT" in each.content for each in await agent.bus.collect("cli:mine")] == [True]


async def test_stop_also_quiets_a_result_that_is_waiting_its_turn(start):
    work, busy = Hold("RESULT"), Hold()
    model = ScriptedModel(default=team(work))
    agent = await start(model, policy={})
    await agent.ask("Delegate", session="test:room", person="ann")
    await work.reached.wait()
    model.steps.append(busy)
    await agent.bus.publish_inbound(said("Meanwhile"))
    await busy.reached.wait()
    work.release()

    async def result_waits():
        return (await agent.status("test:room")).unanswered == 2

    await until(result_waits)
    asked = len(model.requests)
    await agent.ask("/stop", session="test:room", person="ann")
    await agent.settle()
    assert (len(model.requests), await agent.bus.collect("test:room")) == (asked, [])
    assert (await transcript(agent, "test:room"))[-1][1].endswith("RESULT")
