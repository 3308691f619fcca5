"""Several agents in one runtime and one store."""

import pytest

from agentloop import Context
from agentloop.errors import ConfigError, MessageRefusedError
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import later, results, said, until

PROFILES = {"sales": {"system_prompt": "SALES", "members": True}, "ops": {"system_prompt": "OPS"}}
BACKGROUND = {"member": {"recall": "deny"}}


def who(request):
    return request.messages[0].content.split()[0]


async def quote(ctx: Context) -> str:
    return f"Quoted by {ctx.profile}."


@pytest.fixture
def begin(start):
    return lambda *steps, **settings: start(
        ScriptedModel(*steps, default=who), **{"system_prompt": "TOP", "profiles": PROFILES} | settings
    )


async def test_the_request_wins_over_the_chats_choice_and_that_over_the_route(begin):
    agent = await begin(routes={"app:*": "sales", "app:vip*": "ops"})
    assert [(await agent.ask("Hi", session=each)).text for each in ("x:1", "a", "vip")] == ["TOP", "SALES", "OPS"]
    assert (await agent.ask("/profile SALES", session="vip")).text == "This chat now uses the profile sales."
    assert (await agent.ask("Hi", session="vip", profile="ops")).text == "OPS"
    assert (await agent.ask("Hi", session="vip")).text == "SALES"
    assert (await agent.ask("/profile default", session="vip")).text == "This chat now uses the profile ops."
    with pytest.raises(MessageRefusedError, match="no profile 'sale'"):
        await agent.ask("Hi", profile="sale")


async def test_a_handoff_changes_the_model_and_the_tools_within_the_turn(begin):
    seller = ScriptedModel(call("quote"), lambda request: results(request)[-1], "Still me.")
    profiles = {"sales": {"model": seller, "tools": [quote], "members": True}}
    agent = await begin(call("handoff", profile="sales"), profiles=profiles)
    assert (await agent.ask("Price?")).text == "Quoted by sales."
    assert [each.name for each in seller.requests[0].tools] == ["quote"]
    assert (await agent.ask("And?")).text == "Still me."


async def test_a_member_never_reaches_a_profile_that_is_not_for_members(begin):
    def refused(request):
        assert "ops" not in request.messages[0].content
        return f"{who(request)} {results(request)[-1]}"

    agent = await begin(call("handoff", profile="ops"), refused)
    assert (await agent.ask("Hi")).text.startswith("TOP Error")
    assert (await agent.ask("/profile OPS")).text == "There is no such profile. You can choose: sales."
    owner, member = ({"session": "g", "group": True, "person": each, "role": each} for each in ("owner", "member"))
    assert (await agent.ask("/profile ops", **owner)).text == "This chat now uses the profile ops."
    assert (await agent.ask("/profile", **owner)).text.startswith("Profile: ops.")
    assert [(await agent.ask("Hi", **each)).text for each in (owner, member)] == ["OPS", "TOP"]
    assert "only an owner" in (await agent.ask("/profile sales", **member)).text


async def test_a_members_handoff_in_a_group_holds_for_their_turn_only(begin):
    agent = await begin(call("handoff", profile="sales"))
    replies = [await agent.ask("Hi", session="g", group=True, person=each) for each in ("ann", "bo")]
    assert [each.text for each in replies] == ["SALES", "TOP"]


async def test_a_profile_has_its_own_policy_and_workspace_without_the_store(start, tmp_path):
    (tmp_path / "AGENTS.md").write_text("PERSONA")
    (skill := tmp_path / "skills/haggle").mkdir(parents=True)
    (skill / "SKILL.md").write_text("---\nname: haggle\ndescription: HAGGLING\n---\nOffer less.")
    (tmp_path / "data").mkdir()
    (tmp_path / "data/kept.txt").write_text("KEPT")
    model = ScriptedModel([call("read_file", path=each) for each in ("AGENTS.md", "data/kept.txt")], default="Done.")
    own = {"workspace": tmp_path, "tools": {"owner": {"read_file": "allow", "quote": "deny"}}}
    agent = await start(model, tools=[quote], profiles={"ops": own})
    await agent.ask("Hi", role="owner", profile="ops")
    await agent.ask("Hi", role="owner", session="plain")
    _, ops, plain = model.requests
    assert "PERSONA" in results(ops)[0]
    assert "outside the workspace" in results(ops)[1]
    for request, is_ops in (ops, True), (plain, False):
        names, system = {each.name for each in request.tools}, request.messages[0].content
        assert {"PERSONA" in system, "HAGGLING" in system, "read_file" in names, "quote" not in names} == {is_ops}


@pytest.mark.parametrize(
    "settings", [{"profiles": {"default": {}}}, {"routes": {"*": "gone"}}, {"profiles": {"a": {"workspace": "d"}}}]
)
def test_faulty_profiles_are_refused(make, settings):
    with pytest.raises(ConfigError, match=r"profile|workspace"):
        make(ScriptedModel(), data_dir="d", **settings)


@pytest.mark.parametrize("by_request", [True, False])
async def test_subagents_and_schedules_keep_the_profile(begin, clock, by_request):
    agent = await begin([call("spawn", task="Dig"), call("schedule", prompt="Ring", in_minutes=1)], policy=BACKGROUND)
    await agent.ask("/profile" if by_request else "/profile sales")
    await agent.ask("Go", profile="sales" if by_request else None)
    await agent.ask("/profile default")
    await agent.settle()
    clock.advance(minutes=2)
    await agent.settle()
    assert [each.content for each in await agent.bus.collect("app:default")] == ["SALES", "SALES"]
    assert any(each.content.endswith("\n\nSALES") for each in (await agent.sessions.read("default")).messages)


@pytest.mark.parametrize("has_helper", [False, True])
async def test_summaries_fit_the_profiles_model_which_writes_them_unless_a_helper_is_set(start, clock, has_helper):
    def step(request):
        return "wordy " * 450 if request.purpose == "summary" else "Fine."

    top, small, helper = ScriptedModel(), ScriptedModel(default=step, context_window=2000), ScriptedModel(default=step)
    profiles = {"sales": {"model": small}}
    agent = await start(top, profiles=profiles, helper_model=helper if has_helper else None, session_ttl_minutes=1)
    await agent.ask("Hello " * 500, profile="sales")
    await later(agent, clock, 120)
    (summary,) = (await agent.sessions.read("default")).summaries
    assert 0 < summary.text.count("wordy") < 450
    assert (await agent.ask("Hi", profile="sales")).text == "Fine."
    assert (top.requests, small.refusals, bool(helper.requests)) == ([], [], has_helper)


async def test_a_program_never_takes_up_a_turn_whose_profile_it_lacks(make, logs):
    async with make(ScriptedModel(held := Hold()), profiles={"sales": {}}) as agent:
        await agent.bus.publish_inbound(said("Price?", profile="sales"))
        await held.reached.wait()
    async with make(stranger := ScriptedModel(), profiles={"ops": {}}) as other:
        await until(lambda: any("the profile 'sales'" in line for line in logs))
        async with make(ScriptedModel("Ten."), profiles={"sales": {}}):
            assert [each.content for each in await until(lambda: other.bus.collect("test:room"))] == ["Ten."]
    assert stranger.requests == []
    assert not any("shares this store" in line for line in logs)


async def test_two_different_programs_without_profiles_are_warned(start, logs):
    for tools, warnings in ([], 0), ([], 0), ([quote], 1):
        await start(ScriptedModel(), tools=tools)
        assert sum("shares this store" in line for line in logs) == warnings


async def test_a_demoted_owners_schedule_loses_their_profile(begin, clock):
    agent = await begin(call("schedule", prompt="Ring", in_minutes=1), policy=BACKGROUND)
    await agent.ask("/profile ops", role="owner")
    await agent.ask("Remind me", role="owner")
    assert (await agent.ask("Hi")).text == "TOP"
    clock.advance(minutes=2)
    await agent.settle()
    assert [each.content for each in await agent.bus.collect("app:default")] == ["TOP"]
