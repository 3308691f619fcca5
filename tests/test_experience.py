"""Cases, receipts, patterns, banks, sharing and the evaluation."""

import hashlib
import json
import re
import sqlite3
from contextlib import closing

import psycopg
import pytest

from agentloop import InboundMessage, ToolCall
from agentloop.errors import ToolError
from agentloop.extensions.experience import trials
from agentloop.testing import Hold, ScriptedModel, call
from tests.support import bytes_under, use

ON = {"experience": {"enabled": True}}
PLAN = {"objective": "Deploy the billing service", "approach": "Run the migration first", "applies_to": "staging"}
SIMILAR = "Please deploy billing again"
TABLES = ("cases", "evidence", "patterns", "banks", "bank_items", "offers")


async def deploy(works: bool = True) -> str:
    if not works:
        raise ToolError("the disk is full.")
    return "Deployed."


async def look() -> str:
    return "Nothing new."


class Desk:
    """Drives the model's side of a runtime."""

    def __init__(self, agent, model, folder):
        self.agent, self.model, self.folder = agent, model, folder

    async def use(self, *calls, session="default"):
        return (await use(self.agent, self.model, *calls, session=session))[-1]

    def step(self, action, session="default", **arguments):
        return self.use(call("experience", action=action, **arguments), session=session)

    async def finished(self, action="succeed", **plan):
        number = int(re.search(r"\d+", await self.step("start", **PLAN | plan))[0])
        await self.use(call("deploy"))
        assert "generation 3" in await self.step(action, id=number, generation=2, receipt=["deploy"])
        return number

    async def say(self, text, **where):
        return (await self.agent.ask(text, **where)).text

    async def bank(self, text=SIMILAR, **where):
        await self.say(text, **where)
        found = re.search(r"\[Experience\].*\[/Experience\]", self.model.requests[-1].messages[-1].content, re.DOTALL)
        return found[0] if found else ""

    async def export(self):
        return json.loads((await self.say("/experience export")).removeprefix("```json").removesuffix("```"))

    def rows(self):
        url = self.agent.config.database_url
        with closing(psycopg.connect(url) if url else sqlite3.connect(self.folder / "agentloop.db")) as store:
            return {table: store.execute(f"SELECT COUNT(*) FROM {table}").fetchone()[0] for table in TABLES}


@pytest.fixture
def open_desk(start, tmp_path):
    async def opened(window=None, **settings):
        model, policy = ScriptedModel(default="OK.", context_window=window), {"owner": {"shell": "allow"}}
        return Desk(
            await start(model, tools=[deploy, look], policy=policy, helper_model="off", **settings),
            model,
            tmp_path / "data",
        )

    return opened


@pytest.fixture
async def desk(open_desk):
    return await open_desk(**ON)


async def test_off_means_no_tool_no_rows_and_no_change_to_the_prompt(open_desk):
    desk = await open_desk()
    assert "unknown tool" in await desk.step("start", **PLAN)
    desk.model.steps.append(call("spawn", task="Deploy"))
    await desk.say("Go")
    await desk.agent.settle()
    assert not any(desk.rows().values()) and await desk.say("/experience") == "Experience is off."
    assert not any("[Experience]" in each.text for each in desk.model.requests)


async def test_each_step_names_its_generation_and_only_finished_cases_are_recalled(desk):
    assert await desk.step("request", **PLAN) == "Case 1 is requested, at generation 1."
    assert "wrong_status" in await desk.step("fail", id=1, generation=1) and await desk.bank() == ""
    assert "stale_generation" in await desk.step("start", id=1, generation=2)
    assert "is running" in await desk.step("start", id=1, generation=1) and await desk.bank() == ""
    await desk.use(ToolCall("call_7", "deploy", "{}"))
    assert "stale_generation" in await desk.step("succeed", id=1, generation=1, receipt=["call_7"])
    assert "is succeeded" in await desk.step("succeed", id=1, generation=2, receipt=["call_7"])
    shown = await desk.bank(session="another", person="default")
    assert re.search(r"one success, for staging.*migration first.*It is one result, not a rule \(deploy m\d+", shown)
    assert not re.search("generation|objective|approach", shown, re.IGNORECASE)
    assert await desk.bank("What is the weather like in the service area?") == ""
    assert "[Experience]" not in str((await desk.agent.sessions.read("app:another")).messages)


async def test_a_failure_is_one_scoped_caution(desk):
    await desk.finished("fail")
    assert re.search("one failure, for staging.*a caution", await desk.bank())


@pytest.mark.parametrize(
    ("work", "receipt", "error"),
    [
        (call("deploy"), [], "receipt_required"),
        (call("deploy"), ["invented"], "dangling_reference"),
        (call("deploy", works=False), ["deploy"], "invalid_receipt"),
        (call("deploy", works="perhaps"), ["deploy"], "invalid_receipt"),
        (call("shell", command="exit 3"), ["shell"], "invalid_receipt"),
        (call("remember", text="It worked"), ["remember"], "invalid_receipt"),
        (call("recall", query="worked"), ["recall"], "invalid_receipt"),
        (call("experience", action="request", **PLAN), ["experience"], "invalid_receipt"),
    ],
)
async def test_success_needs_a_call_that_was_work_and_succeeded(desk, work, receipt, error):
    await desk.step("start", **PLAN)
    await desk.use(work)
    assert error in await desk.step("succeed", id=1, generation=2, receipt=receipt)
    assert (await desk.export())["cases"][-1]["status"] == "running"


async def test_a_receipt_is_from_this_conversation_or_its_subagent_while_the_case_ran(desk):
    async def succeed():
        return await desk.step("succeed", id=1, generation=2, receipt=["deploy"])

    await desk.use(call("deploy"))
    await desk.use(call("experience", action="start", **PLAN), call("deploy"))
    await desk.use(call("deploy"), session="other")
    assert "dangling_reference" in await succeed()
    desk.model.default = lambda request: call("deploy") if request.messages[-1].content.endswith("TASK") else "OK."
    desk.model.steps.append(call("spawn", task="TASK"))
    await desk.say("Go")
    await desk.agent.settle()
    assert "is succeeded" in await succeed()


@pytest.mark.parametrize(
    ("calls", "status"),
    [([False, True], "succeeded"), ([True, False], "failed"), ([False, "look"], "failed"), ([], "failed")],
)
async def test_a_subagents_task_opens_and_closes_a_case(desk, calls, status):
    steps = iter(calls)

    def work(request):
        works = next(steps, None) if "You are a subagent" in request.text else None
        return "It worked!" if works is None else call("look") if works == "look" else call("deploy", works=works)

    desk.model.default = work
    desk.model.steps.append(call("spawn", task="Deploy the billing service"))
    await desk.say("Go")
    await desk.agent.settle()
    (case,) = (await desk.export())["cases"]
    assert (case["status"], case["session"], len(case["receipts"])) == (status, "app:default", status == "succeeded")
    shown = await desk.bank()
    assert ("the disk is full" in shown) == bool(calls)
    assert ('deploy {"works": true}' in shown) == (True in calls) and '"works": false' not in shown
    await desk.agent.sessions.delete_message("app:default", 1)
    assert desk.rows()["cases"] == 0


@pytest.mark.parametrize(
    ("change", "error"),
    [
        ({"approach": "x" * 601}, "field_too_large"),
        ({"objective": " "}, "field_missing"),
        ({"approach": "export OPENAI_API_KEY=sk-proj-a1B2c3D4e5F6g7H8i9J0k1L2"}, "credential_found"),
        ({"sources": ["m999"]}, "dangling_reference"),
        ({"confidence": 1.5}, "bad_confidence"),
    ],
)
async def test_bad_fields_are_refused_by_name(desk, change, error):
    assert (await desk.step("start", **PLAN | change)).startswith(f"Error: {error}: ") and not desk.rows()["cases"]


def pattern(desk, cases):
    return desk.step(
        "pattern", seen="Billing deploys need care", applies_to="staging", expected_effect="Less", case_ids=cases
    )


async def test_a_pattern_needs_two_finished_cases_and_lapses_with_a_correction(desk):
    await desk.finished()
    await desk.step("start", **PLAN)
    assert ["too_few_cases" in await pattern(desk, each) for each in ([1], [1, 1], [1, 2])] == [True] * 3
    assert "dangling_reference" in await pattern(desk, [1, 9])
    await pattern(desk, [1, await desk.finished("fail")])
    assert "Pattern 1, from cases 1, 3" in await desk.bank()
    assert "field_too_large" in await desk.say("/experience correct 1 " + "x" * 700)
    assert await desk.say("/experience correct 1 Back up first") == (
        "Case 1 is corrected. Case 4 supersedes it, and is consulted once it has been tried."
    )
    assert "Case 4 is requested, at generation 1. Objective: Deploy" in await desk.step("list")
    assert re.findall(r"(?:#|Pattern )\d", await desk.bank()) == ["#3"]
    new = (await desk.export())["cases"][0]
    assert (new["status"], new["supersedes"], new["approach"]) == ("requested", 1, "Back up first")
    assert "Pattern 1, lapsed" in await desk.say("/experience")


@pytest.mark.parametrize(("approach", "cases"), [("Short", 6), ("é" * 500, 3)])
async def test_a_bank_is_bounded_recorded_and_frozen(desk, approach, cases):
    for _ in range(8):
        await desk.finished(approach=approach)
    for _ in range(4):
        await pattern(desk, [1, 2])
    shown = await desk.bank()
    assert (shown.count("- Pattern"), shown.count("- #")) == (3, cases) and len(shown.encode()) <= 4000
    assert await desk.bank() == shown
    asked = (await desk.agent.sessions.read("app:default")).messages[-2]
    await desk.agent.sessions.edit_message("app:default", asked.id, "Something else entirely")
    await desk.say("/experience correct 8 Otherwise")
    assert await desk.bank("/retry") == shown
    recorded = (await desk.export())["banks"][-1]
    assert (recorded["turn"], recorded["digest"]) == (asked.turn, hashlib.sha256(shown.encode()).hexdigest())
    assert recorded["references"][2:4] == ["pattern 2", "case 8"]


async def test_in_a_small_window_the_bank_shrinks_and_the_history_stays(open_desk):
    desk = await open_desk(3000, **ON)
    for _ in range(6):
        await desk.finished(approach="Run the migration first, and wait until every replica has caught up")
    await desk.say("My name is Zed", session="new", person="default")
    assert (await desk.bank(session="new", person="default")).count("- #") in range(1, 6)
    assert "Zed" in desk.model.requests[-1].text


async def test_a_stopped_task_teaches_nothing_and_one_that_ended_while_it_was_off_is_dropped(open_desk):
    desk = await open_desk(**ON)
    for number in (1, 2):
        held = Hold()
        desk.model.default = lambda request, held=held: held if "You are a subagent" in request.text else "OK."
        desk.model.steps.append(call("spawn", task="Deploy the billing service"))
        await desk.say("Go")
        await held.reached.wait()
        if number == 1:
            await desk.say("/stop")
    assert [each["status"] for each in (await desk.export())["cases"]] == ["running", "failed"]
    assert await desk.bank() == ""
    await desk.agent.__aexit__()
    await (await open_desk()).agent.settle()
    assert [each["status"] for each in (await (await open_desk(**ON)).export())["cases"]] == ["failed"]


async def test_in_a_group_each_person_has_their_own_cases(desk):
    desk.model.steps.append(call("experience", action="start", **PLAN))
    await desk.say("Go", person="ann", group=True)
    desk.model.steps.append(call("experience", action="fail", id=1, generation=2))
    await desk.say("Go", person="ann", group=True)
    assert [bool(await desk.bank(person=each, group=True)) for each in ("ann", "bo")] == [True, False]


async def test_a_deletion_takes_all_that_rests_on_the_case_and_leaves_one_receipt(desk):
    await pattern(desk, [await desk.finished(approach="REGRETTED"), await desk.finished()])
    assert "REGRETTED" in await desk.bank()
    await desk.say("/experience delete 1")
    (receipt,) = await desk.agent.memory.receipts()
    assert receipt.counts == {"cases": 1, "evidence": 1, "patterns": 1, "bank_items": 2, "banks_invalidated": 1}
    assert [each["is_valid"] for each in (await desk.export())["banks"]] == [False]
    assert re.findall(r"(?:#|Pattern )\d", await desk.bank("/retry")) == ["#2"]


async def test_undo_and_erasure_reach_cases(desk):
    await pattern(desk, [await desk.finished(approach="REGRETTED"), await desk.finished()])
    await desk.bank(session="another", person="default")
    for _ in range(2):
        await desk.say("/undo")
    assert [desk.rows()[each] for each in ("cases", "patterns", "bank_items")] == [1, 0, 1]
    await desk.say("/experience correct 1 REGRETTED too")
    assert len((await desk.agent.memory.export("app:default"))["cases"]) == 2
    assert (await desk.agent.memory.erase("app:default")).counts["cases"] == 2
    assert not any(desk.rows().values()) and b"REGRETTED" not in bytes_under(desk.folder)


async def test_a_case_is_not_found_by_another_person_or_from_a_group(desk):
    await desk.finished()
    for where in ({"session": "bo", "role": "owner"}, {"session": "room", "person": "default", "group": True}):
        assert await desk.bank(**where) == "" and "billing" not in await desk.say("/experience export", **where)
        for command in ("show 1", "delete 1", "correct 1 x", "share 1"):
            assert (await desk.say(f"/experience {command}", **where)).startswith("not_found")
    assert "not_found" in await desk.step("correct", session="bo", id=1, generation=3, approach="x")
    assert (await desk.say("/experience export app:default", session="bo")).startswith("not_your_scope")


async def test_sharing_takes_the_persons_code_records_the_terms_and_publishes_nothing(open_desk, clock):
    desk = await open_desk(experience={"enabled": True, "sharing": {"compensation": "A mug."}})
    await desk.finished()
    assert "invalid arguments" in await desk.step("share", id=1, generation=3)
    stale = (await desk.say("/experience share 1")).rpartition(": ")[2]
    clock.advance(minutes=11)
    assert "wrong_code" in await desk.say(stale)
    terms, _, confirmation = (await desk.say("/experience share 1")).rpartition(": ")
    assert all(each in terms for each in ("Intended use", "Attribution", "Compensation: A mug."))
    await desk.agent.bus.publish_inbound(InboundMessage("system", "job", "app:default", confirmation))
    await desk.agent.settle()
    assert "wrong_code" in await desk.say("/experience share 1 000000X")
    assert (await desk.export())["cases"][0]["offer"] is None
    await desk.say(confirmation)
    assert (await desk.export())["cases"][0]["offer"]["compensation"] == "A mug." and await desk.bank(
        session="bo"
    ) == ""
    await desk.say("/experience unshare 1")
    assert desk.rows()["offers"] == 0


async def test_the_command_line_manages_one_persons_cases(desk, cli):
    await desk.finished()
    cli.configure(None, **ON)
    own = ("--person", "app:default")
    assert "not_found" in (await cli("experience", "show", 1, code=1)).err
    assert "not_your_scope" in (await cli("experience", "export", "--session", "app:default", code=1)).err
    assert "stale_generation" in (await cli("experience", "correct", 1, "Wait", "--generation", 2, *own, code=1)).err
    await cli("experience", "correct", 1, "Wait", *own)
    assert "evidence 2" in (await cli("experience", "delete", 1, *own)).out
    assert re.search("2 +requested +app:default +Deploy", (await cli("experience", "list", *own)).out)


@pytest.mark.slow
async def test_the_evaluation_shows_the_steps_that_a_learner_saves(cli, model_server):
    tasks = {each.request: each for pair in trials.pairs(30) for each in pair}

    def learner(request):
        """It gets a form right once it has read that form's rule, and gives up on vouchers."""
        task = next(each for text, each in tasks.items() if request.messages[1].content.endswith(text))
        if task.form.name == "voucher":
            return "Done."
        return call("enter", form=task.form.name, value=task.expected if task.form.rule in request.text else "?")

    cli.configure(await model_server(default=learner))
    report = json.loads((await cli("experience", "eval", "--json")).out)
    assert (report["pairs"], report["with_a_bank"], report["success"]["without"]["mean"]) == (30, 30, 0.9)
    assert report["steps"]["difference"] == {"mean": -0.9, "low": -1, "high": -0.7}
    assert report["success"]["difference"]["low"] < -0.1 and len({b.request for _, b in trials.pairs(80)}) == 80
    tokens = report["tokens"]["difference"]
    assert tokens["low"] < tokens["mean"] < tokens["high"]


async def test_the_evaluation_saves_what_the_model_saw_and_said(cli, model_server, tmp_path):
    cli.configure(await model_server(default=lambda request: call("enter", form="shipping", value="01.01.2000")))
    (file := tmp_path / "runs.jsonl").write_text('{"kept": true}\n')
    await cli("experience", "eval", "--pairs", "10", "--transcripts", str(file))
    kept, *records = map(json.loads, file.read_text().splitlines())
    assert kept == {"kept": True} and len(records) == 30
    without, first, second = (each for each in records if each["pair"] == 1)
    assert [each["arm"] for each in (without, first, second)] == ["without", "first", "with"]
    assert (second["entered"], second["success"], second["steps"]) == ("01.01.2000", False, 1)
    assert (without["tools"], sorted(second["tools"])) == (["enter"], ["enter", "experience"])
    assert first["request"] in second["messages"][1]["content"] and "01.01.2000" in second["messages"][2]["calls"][0]
    assert "2027-01-1" in without["messages"][1]["content"], "every run is to send the same prompts"
