from datetime import UTC, datetime

import pytest

from agentloop import Context
from agentloop.errors import ModelError
from agentloop.testing import MovableClock, ScriptedModel, call
from tests.support import results, use


@pytest.fixture
def model():
    return ScriptedModel(default="Ping.")


async def fired(agent, clock, key="app:default", **time):
    clock.advance(**time)
    await agent.settle()
    return [each.content for each in await agent.bus.collect(key)]


@pytest.mark.parametrize("when", [{"in_minutes": 30}, {"at": "2026-01-05T10:30", "timezone": "Europe/Oslo"}])
async def test_a_reminder_fires_once_labelled_and_across_a_restart(make, model, clock, when):
    async with make(model, policy={}) as agent:
        await use(agent, model, call("schedule", prompt="Stretch", **when))
        assert await fired(agent, clock, minutes=29) == []
    async with make(model, policy={}) as agent:
        assert await fired(agent, clock, minutes=1) == ["Ping."]
        assert await fired(agent, clock, days=9) == []
        assert (await agent.ask("/schedule")).text == "This chat has no schedules."
    assert "from schedule, not from the user] Scheduled task 1" in model.requests[-1].messages[-1].content


async def test_downtime_becomes_one_firing_and_the_rhythm_is_kept(make, model, clock):
    async with make(model, policy={}) as agent:
        await use(agent, model, call("schedule", prompt="Check", every_minutes=60))
    clock.advance(hours=50, minutes=20)
    async with make(model, policy={}) as agent:
        assert [len(await fired(agent, clock, minutes=minutes)) for minutes in (0, 39, 1)] == [1, 0, 1]


async def test_cron_keeps_its_zone_across_a_restart_and_a_change_of_daylight_saving(make, model):
    clock, hours = MovableClock(datetime(2026, 3, 6, tzinfo=UTC).timestamp()), []
    async with make(model, policy={}, clock=clock) as agent:
        await use(agent, model, call("schedule", prompt="Morning", cron="0 9 * * *", timezone="America/New_York"))
    async with make(model, policy={}, clock=clock) as agent:
        for _ in range(96):
            hours += [datetime.fromtimestamp(clock.now(), UTC).hour for _ in await fired(agent, clock, hours=1)]
    assert hours == [14, 14, 13, 13]


async def test_listing_from_a_job_causes_no_reruns(start, model, clock):
    agent = await start(model, policy={})
    await use(agent, model, *(call("schedule", prompt=name, cron="0 10 * * *", timezone="UTC") for name in "ab"))
    model.steps.append(call("schedule", action="list"))
    assert len(await fired(agent, clock, hours=1)) == 2
    assert results(model.requests[-1])[-1].count("next Tue 2026-01-06 10:00 UTC") == 2
    assert await fired(agent, clock, hours=23) == []


async def test_a_firing_runs_with_its_creators_rights_and_may_stay_silent(start, model, clock):
    async def whoami(ctx: Context) -> str:
        return f"{ctx.person} {ctx.role}"

    async def say(text, person, role="member"):
        return (await agent.ask(text, session="test:g", person=person, role=role, group=True)).text

    agent = await start(model, policy={}, tools=[whoami])
    model.steps.append(call("schedule", prompt="Check", every_minutes=5))
    await say("Watch this", "ann")
    await say("Hello", "boss", "owner")
    model.steps.extend([call("whoami"), "(nothing)"])
    assert await fired(agent, clock, "test:g", minutes=5) == []
    assert results(model.requests[-1])[-1] == "test:ann member"
    assert "Only its creator" in await say("/schedule cancel 1", "bob")
    assert "no schedule 1" in (await agent.ask("/schedule cancel 1")).text
    assert await say("/schedule cancel 1", "ann") == "Cancelled schedule 1."
    assert await fired(agent, clock, "test:g", hours=1) == []


@pytest.mark.parametrize("through_a_subagent", [False, True])
async def test_reminders_cannot_breed(start, model, clock, through_a_subagent):
    agent = await start(model, policy={})
    again = call("schedule", prompt="Remind me", in_minutes=1)
    await use(agent, model, again)

    def eager(request):
        last = request.messages[-1].content
        if "Scheduled task" in last and through_a_subagent:
            return call("spawn", task="Help")
        return again if "not from the user" in last else "OK."

    model.default = eager
    await fired(agent, clock, minutes=1)
    assert "cannot add one" in results(model.requests[-1])[-1]
    assert await fired(agent, clock, hours=1) == []


async def test_a_person_has_a_bounded_number(start, model):
    agent = await start(model, policy={})
    added = await use(agent, model, *(call("schedule", prompt=str(number), in_minutes=5) for number in range(22)))
    assert sum(each.startswith("Added") for each in added) == 20


@pytest.mark.parametrize(
    ("arguments", "problem"),
    [
        ({}, "exactly one"),
        ({"in_minutes": 1, "cron": "* * * * *"}, "exactly one"),
        ({"every_minutes": 0.1}, "greater than or equal to 1"),
        ({"at": "2020-01-01T00:00Z"}, "in the past"),
        ({"at": "tomorrow"}, "ISO 8601"),
        ({"cron": "* * * * * *"}, "five fields"),
        ({"cron": "0 25 * * *"}, "not a cron"),
        ({"in_minutes": 1, "timezone": "Mars/Base"}, "not a time zone"),
    ],
)
async def test_a_bad_schedule_is_refused_with_its_cause(start, model, arguments, problem):
    agent = await start(model, policy={})
    assert problem in (await use(agent, model, call("schedule", prompt="x", **arguments)))[0]
    assert "no schedules" in (await agent.ask("/schedule")).text


async def test_silent_firings_neither_fill_the_window_nor_hold_off_compaction(start, model, clock):
    helper = ScriptedModel(default="SUMMARY")
    agent = await start(model, policy={}, helper_model=helper, session_ttl_minutes=15)
    await use(agent, model, call("schedule", prompt="Check", every_minutes=10))
    model.default = "(nothing)"
    for _ in range(6):
        await fired(agent, clock, minutes=10)
    await agent.ask("Back")
    assert (len(helper.requests), len(model.requests[-1].messages)) == (1, 2)
    assert "Inactive for 60 minutes" in model.requests[-1].text


async def test_a_reminder_is_shown_even_if_the_model_fails(start, model, clock):
    agent = await start(model, policy={})
    await use(agent, model, call("schedule", prompt="Take the pill", in_minutes=1))
    model.default = ModelError("down", status=400)
    assert (await fired(agent, clock, minutes=1))[0].endswith("Take the pill")


async def test_a_former_owners_schedule_runs_as_a_members(start, model, clock):
    agent = await start(model, policy={"owner": {"read_file": "allow"}})
    await use(agent, model, call("schedule", prompt="Check", every_minutes=1))
    offered = []
    for role in ("owner", "member"):
        await agent.ask("/status", role=role)
        await fired(agent, clock, minutes=1)
        offered.append(any(tool.name == "read_file" for tool in model.requests[-1].tools))
    assert offered == [True, False]


async def test_cron_in_the_machines_zone_runs_through_the_repeated_hour(start, model, monkeypatch):
    monkeypatch.setenv("TZ", "America/New_York")
    clock = MovableClock(datetime(2026, 11, 1, 5, tzinfo=UTC).timestamp())
    agent = await start(model, policy={}, clock=clock)
    await use(agent, model, call("schedule", prompt="Check", cron="*/20 * * * *"))
    assert [len(await fired(agent, clock, minutes=20)) for _ in range(6)] == [1] * 6


@pytest.mark.parametrize("zone", ["Asia/Tokyo", ":Asia/Tokyo", "JST-9"])
async def test_the_machines_zone_is_read_however_tz_spells_it(cli, model_server, monkeypatch, zone):
    monkeypatch.setenv("TZ", zone)
    cli.configure(server := await model_server(call("schedule", prompt="Check", cron="0 9 1 1 *"), "Done."))
    await cli("-m", "Go")
    assert "-01-01 09:00 JST" in server.model.requests[-1].messages[-1].content
