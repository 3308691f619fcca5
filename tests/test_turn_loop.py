"""The loop of a turn, with a list in place of the store."""

import anyio
import pytest

from agentloop import Outcome, Reply, ToolCall, ToolFinished, ToolStarted
from agentloop.sessions.transcript import Message
from agentloop.tools.tool import ToolResult
from agentloop.turn.loop import Step, TurnLoop


def calling(*names, was_cut_off=False):
    calls = tuple(ToolCall(f"id-{number}", name, "{}") for number, name in enumerate(names))
    return Step(Message("assistant", "", tool_calls=calls), calls, was_cut_off)


def saying(text, was_cut_off=False):
    return Step(Message("assistant", text), was_cut_off=was_cut_off)


class Turn:
    def __init__(self, *steps, earlier=()):
        self.own_messages = [Message("user", "Go"), *earlier]
        self.steps, self.ran, self.events = list(steps), [], []

    async def record(self, message, quotes=()):
        self.own_messages.append(message)

    async def before_step(self, steps):
        return None

    async def ask_model(self):
        return self.steps.pop(0)

    async def run_tool(self, call):
        assert any(call in each.tool_calls for each in self.own_messages), "a call is recorded before it runs"
        self.ran.append(call.name)
        return ToolResult.error("broken.") if call.name == "bad" else ToolResult(f"{call.name} done")

    def run(self, max_steps=10):
        return TurnLoop(self, self.before_step, self.ask_model, self.run_tool, self.events.append, max_steps).run()

    @property
    def results(self):
        return [each.content for each in self.own_messages if each.role == "tool"]


async def test_model_and_tools_alternate_and_the_answer_is_left_to_the_caller():
    turn = Turn(calling("good"), calling("bad"), saying("Done."))
    assert await turn.run() == (Reply("Done."), Message("assistant", "Done."))
    assert [each.role for each in turn.own_messages] == ["user", "assistant", "tool", "assistant", "tool"]
    assert [each.succeeded for each in turn.own_messages[2::2]] == [True, False]
    assert turn.events == [
        *(ToolStarted("good", "{}"), ToolFinished("good", False)),
        *(ToolStarted("bad", "{}"), ToolFinished("bad", True)),
    ]


async def test_the_calls_of_one_reply_run_side_by_side():
    turn, second_ran = Turn(calling("first", "second"), saying("Done.")), anyio.Event()

    async def run_tool(call):
        await second_ran.wait() if call.name == "first" else second_ran.set()
        return ToolResult(call.name)

    turn.run_tool = run_tool
    await turn.run()
    assert turn.results == ["second", "first"]


@pytest.mark.parametrize(
    ("steps", "outcome", "ran"),
    [
        ([saying("Half", was_cut_off=True)], Outcome.TRUNCATED, 0),
        ([calling(f"tool{number}") for number in range(9)], Outcome.STEP_LIMIT, 5),
        ([calling("same")] * 9, Outcome.REPEATING, 3),
    ],
)
async def test_other_ends(steps, outcome, ran):
    reply, answer = await (turn := Turn(*steps)).run(max_steps=5)
    assert (reply.outcome, len(turn.ran), answer is not None) == (outcome, ran, outcome.is_from_model)


@pytest.mark.parametrize(
    ("step", "why"), [(calling("a", "b", was_cut_off=True), "cut off"), (calling(*["a"] * 65), "64 calls")]
)
async def test_a_call_that_may_not_run_gets_a_result_all_the_same(step, why):
    await (turn := Turn(step, saying("Done."))).run()
    assert len(turn.ran) + 1 == len(turn.results) == len(step.calls)
    assert why in turn.results[-1]


async def test_a_reply_from_before_a_step_ends_the_turn():
    turn, over = Turn(calling("a"), saying("Never.")), Reply("Over.", Outcome.OVER_LIMIT)

    async def before_step(steps):
        return over if steps else None

    turn.before_step = before_step
    assert await turn.run() == (over, None)
    assert turn.results == ["a done"] and len(turn.steps) == 1


async def test_a_turn_that_resumes_runs_only_its_open_calls_and_counts_its_earlier_steps():
    earlier = [calling("a", "b").message, Message("tool", "a done", tool_call_id="id-0")]
    reply, _ = await (turn := Turn(earlier=earlier)).run(max_steps=1)
    assert (turn.ran, reply.outcome) == (["b"], Outcome.STEP_LIMIT)
