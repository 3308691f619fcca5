"""A seeded state machine mixes messages, edits, ticks, stops, failures and restarts, and holds the invariants."""

import asyncio
import itertools
import re
import shutil
import tempfile
from collections import defaultdict
from pathlib import Path

import pytest
from hypothesis import HealthCheck, Phase, seed, settings
from hypothesis import strategies as st
from hypothesis.stateful import RuleBasedStateMachine, initialize, invariant, rule, run_state_machine_as_test

from agentloop import InboundMessage, Runtime
from agentloop.errors import ModelError, SessionError
from agentloop.testing import MovableClock, ScriptedModel, call
from tests.support import NO_LIMITS, OWN_TOOLS_ONLY, said, until

CHATS = ("a", "b")
chats = st.sampled_from(CHATS)
helper_modes = st.sampled_from(["works", "works", "hangs", "fails", "nothing", "bloats"])
MARKER = re.compile(r"<m(\d+)>")
CONTROL = "This is a connection test"
"""The request that follows a failure. It holds nothing of any chat, and here it fails too."""
WORDS = re.compile(r"<[mar]\d+>")
"""Every question, answer and result has one of these, and every summary repeats those that it was written from."""


class World(RuleBasedStateMachine):
    def __init__(self):
        super().__init__()
        self.runner = asyncio.Runner()
        self.folder = Path(tempfile.mkdtemp())
        self.numbers = itertools.count(1)
        self.clock = MovableClock()
        self.model = ScriptedModel(default=self.answer, context_window=2500)
        self.helper = ScriptedModel(default=self.summarise, context_window=1000)
        self.model.retries = self.helper.retries = 0
        self.model.timeout_seconds = 1e9
        self.helper_mode = "works"
        self.plans = {}
        self.acknowledged = defaultdict(list)
        self.published = []
        self.hanging = {}
        self.hanging_helpers = set()
        self.tool_runs = []
        self.replies = defaultdict(list)
        self.answers = defaultdict(list)
        self.ghosts = set()
        self.agent = None

    # The model and its tool. What a turn does is chosen with its message.

    async def answer(self, request):
        if CONTROL in request.text:
            return ModelError("MODEL-ERROR", status=400)
        asked = next(each.content for each in reversed(request.messages) if each.role == "user")
        number = int(MARKER.findall(asked)[-1])
        chat, plan = self.plans[number]
        self.plans[number] = (chat, "answer")
        if plan == "hang":
            await self.hang(chat)
        if plan == "fail":
            return ModelError("MODEL-ERROR", status=400)
        if plan.endswith("tool"):
            return [call("work", number=number, part=part, hangs=plan == "hung tool" and part == 1) for part in (0, 1)]
        self.answers[chat].append(f"answer <a{next(self.numbers)}>")
        return self.answers[chat][-1]

    async def work(self, number: int, part: int, hangs: bool) -> str:
        self.tool_runs.append((number, part))
        if hangs:
            await self.hang(self.plans[number][0])
        return f"<r{next(self.numbers)}> " + "output " * 300

    async def hang(self, chat):
        assert chat not in self.hanging
        self.hanging[chat] = event = asyncio.Event()
        try:
            await event.wait()
        finally:
            if self.hanging.get(chat) is event:
                del self.hanging[chat]

    async def summarise(self, request):
        if self.helper_mode == "hangs":
            self.hanging_helpers.add(event := asyncio.Event())
            try:
                await event.wait()
            finally:
                self.hanging_helpers.discard(event)
        answers = {"fails": ModelError("no", status=500), "nothing": "(nothing)", "bloats": "x" * 9000}
        sources = " ".join(dict.fromkeys(WORDS.findall(request.text)))
        return answers.get(self.helper_mode, f"<s{next(self.numbers)}> {sources} " + "gist " * 30)

    # Driving it.

    @property
    def agents(self):
        return [self.agent] if self.agent else []

    def do(self, work):
        async def and_settle():
            result = await work
            # Invariants 2 and 6: each chat gets on by itself, whatever other chats and the helper are stuck in.
            for chat in CHATS:

                async def quiet(chat=chat):
                    return chat in self.hanging or not (await self.agent.status(f"test:{chat}")).unanswered

                await until(quiet, 10)
                self.replies[chat] += await self.agent.bus.collect(f"test:{chat}")
            return result

        return self.runner.run(and_settle())

    async def boot(self):
        self.agent = await self.new_agent()

    async def new_agent(self, **settings):
        agent = Runtime(
            self.model,
            tools=[self.work],
            data_dir=self.folder / "data",
            clock=self.clock,
            policy=OWN_TOOLS_ONLY,
            limits=NO_LIMITS,
            **self.settings,
            **settings,
        )
        return await agent.__aenter__()

    async def command(self, chat, text):
        return (await self.agent.ask(text, session=f"test:{chat}", person="ann")).text

    @initialize(
        keep=st.integers(0, 2),
        min_tokens=st.sampled_from([0, 600]),
        carry=st.sampled_from([True, True, False]),
        steer=st.booleans(),
        block=st.sampled_from([1, 2, 12]),
    )
    def begin(self, keep, min_tokens, carry, steer, block):
        self.settings = {
            "helper_model": self.helper,
            "session_ttl_minutes": 0.5,
            "compaction": {
                "keep_recent_turns": keep,
                "min_tokens": min_tokens,
                "carry_digest": carry,
                "block_turns": block,
            },
            "agent": {"when_busy": "steer" if steer else "queue"},
        }
        self.do(self.boot())

    @rule(
        chat=chats,
        plans=st.lists(
            st.sampled_from(["answer", "answer", "tool", "hang", "hung tool", "fail"]), min_size=1, max_size=3
        ),
        size=st.sampled_from([0, 150, 320]),
        system=st.booleans(),
    )
    def send(self, chat, plans, size, system):
        for plan in plans[: 4 - self.do(self.agent.status(f"test:{chat}")).unanswered]:
            number = next(self.numbers)
            self.plans[number] = (chat, plan)
            text = f"{'word ' * size}<m{number}>"
            message = said(text, chat=chat, message_id=str(number))
            if system:
                message = InboundMessage("system", "subagent", f"test:{chat}", text, message_id=str(number))
            self.do(self.agent.bus.publish_inbound(message))
            self.acknowledged[chat].append(text)
            self.published.append(message)

    @rule(
        chat=chats, mode=helper_modes, plan=st.sampled_from(["answer", "tool"]), then=st.sampled_from(["", "", "/new"])
    )
    def go_idle_and_return(self, chat, mode, plan, then):
        """The commonest story as one rule, since a random walk seldom tells it twice."""
        self.release_all(chat)
        self.send(chat, [plan, "answer", "answer"], 0 if plan == "tool" else 50, False)
        self.pass_time(31, mode)
        if then:
            self.reshape(chat, then)
        if chat not in self.hanging:
            waiting = self.stored(chat).session.note_since is not None
            self.send(chat, ["answer"], 0, False)
            assert "[Resumed Session]" in self.model.requests[-1].text or not waiting
            if self.settings["compaction"]["carry_digest"] and not self.hanging_helpers:
                self.send(chat, ["answer"], 0, False)
                assert "[Resumed Session]" not in self.model.requests[-1].text

    @rule(chat=chats, text=st.sampled_from(["/undo", "/retry", "/retry", "/take 1", "/take 2"]))
    def change_the_last_turn(self, chat, text):
        if chat not in self.hanging and (before := self.stored(chat)):
            asked = [each for each in before.messages if each.role == "user"]
            if text != "/retry" or (asked and asked[-1].turn == before.messages[-1].turn):
                self.do(self.agent.bus.publish_inbound(said(text, chat=chat)))
                last_turn = [each for each in before.messages if each.turn == before.messages[-1].turn]
                is_live = last_turn and last_turn[0].id > before.session.dropped_to
                self.note_change(chat, before, last_turn if text == "/undo" and is_live else [])

    @rule(chat=chats, pick=st.integers(0, 99), edit=st.booleans(), mode=helper_modes)
    def change_any_message(self, chat, pick, edit, mode):
        self.pass_time(31, mode)
        if not (before := self.stored(chat)) or not before.messages:
            return
        message, key = before.messages[pick % len(before.messages)], f"test:{chat}"
        if chat in self.hanging and message.turn == before.messages[-1].turn:
            return
        if edit and message.role == "user":
            self.plans[number := next(self.numbers)] = (chat, "answer")
            self.do(self.agent.sessions.edit_message(key, message.id, text := f"edited <m{number}>"))
            self.acknowledged[chat] = [text if each == message.content else each for each in self.acknowledged[chat]]
        else:
            self.do(self.agent.sessions.delete_message(key, message.id))
        self.note_change(chat, before, [message])

    @rule(chat=chats, back=st.integers(1, 6))
    def edit_what_the_helper_is_reading(self, chat, back):
        self.release_all(chat)
        self.pass_time(10, "hangs")
        self.send(chat, ["answer", "answer"], 150, False)
        self.pass_time(31, "hangs")
        asked = [at for at, each in enumerate(self.stored(chat).messages) if each.role == "user"]
        self.change_any_message(chat, asked[-back:][0], True, "hangs")
        self.pass_time(10, "works")

    def note_change(self, chat, before, removed):
        self.acknowledged[chat] = [
            text for text in self.acknowledged[chat] if text not in [each.content for each in removed]
        ]
        had, has = ({*WORDS.findall(str(each.messages))} for each in (before, self.stored(chat)))
        assert not has & {*WORDS.findall(str(removed))}
        self.every_request_is_valid_and_fits()
        self.ghosts = (self.ghosts | had) - has

    @rule(pick=st.integers(0, 99))
    def redeliver(self, pick):
        if self.published:
            assert self.do(self.agent.bus.publish_inbound(self.published[pick % len(self.published)])).duplicate

    @rule(chat=chats)
    def release(self, chat):
        if chat in self.hanging:
            self.hanging.pop(chat).set()
        self.do(self.agent.tick())

    @rule(chat=chats)
    def stop(self, chat):
        """Invariant 3: it is answered while the turn still hangs."""
        hung = self.hanging.get(chat)
        assert self.do(self.command(chat, "/stop")).startswith("Stopped" if hung else "No active task")
        assert not hung or self.hanging.get(chat) is not hung

    @rule(chat=chats)
    def status(self, chat):
        self.do(self.command(chat, "/status"))
        before = self.stored(chat).session
        self.do(self.command(chat, "/status"))
        after = self.stored(chat).session
        assert after.last_active == before.last_active
        assert after.note_since or not before.note_since

    @rule(chat=chats, text=st.sampled_from(["/new", "/compact"]))
    def reshape(self, chat, text):
        if chat not in self.hanging and (text == "/new" or (self.helper_mode != "hangs" and not self.hanging_helpers)):
            message = said(text, chat=chat, message_id=str(next(self.numbers)))
            self.do(self.agent.bus.publish_inbound(message))
            self.published.append(message)

    @rule(
        seconds=st.sampled_from([10, 31, 3600]),
        mode=helper_modes,
    )
    def pass_time(self, seconds, mode):
        self.helper_mode = mode
        for event in self.hanging_helpers if mode != "hangs" else ():
            event.set()

        async def advance():
            self.clock.advance(seconds)
            for agent in self.agents:
                await (agent.tick() if mode == "hangs" else agent.settle(turns=False))

        self.do(advance())

    @rule(crash=st.booleans())
    def restart(self, crash):
        async def cycle():
            data, image = self.folder / "data", self.folder / "image"
            if crash:
                # The files as they are now are what a kill would leave. A write under way is torn, as it would be.
                await self.agent.status()
                shutil.copytree(data, image, ignore=shutil.ignore_patterns("*-shm"))
            await self.agent.__aexit__(None, None, None)
            if crash:
                shutil.rmtree(data)
                image.rename(data)
            await self.boot()

        self.do(cycle())

    def release_all(self, chat):
        while chat in self.hanging:
            self.release(chat)

    def stored(self, chat):
        try:
            return self.runner.run(self.agent.sessions.read(f"test:{chat}"))
        except SessionError:
            return None

    # What must hold.

    @invariant()
    def every_acknowledged_message_is_stored_once_in_order_and_no_command_is(self):
        for chat in CHATS:
            if stored := self.stored(chat):
                found = [each.content for each in stored.messages if each.role == "user"]
                expected = self.acknowledged[chat]
                assert found == (expected[: len(found)] if chat in self.hanging else expected)
                assert all(
                    re.fullmatch(r"(answer <a\d+>)?", each.content)
                    for each in stored.messages
                    if each.role == "assistant"
                )

    @invariant()
    def every_answer_is_delivered_once_and_no_tool_runs_twice(self):
        assert len(self.tool_runs) == len(set(self.tool_runs))
        for chat in CHATS:
            if stored := self.stored(chat):
                self.replies[chat] += self.runner.run(self.agent.bus.collect(f"test:{chat}"))
                delivered = [each.content for each in self.replies[chat] if each.content.startswith("answer")]
                assert delivered == self.answers[chat]
                stored_answers = [each.content for each in stored.messages if each.role == "assistant" and each.content]
                assert [each for each in delivered if WORDS.search(each)[0] not in self.ghosts] == stored_answers

    @invariant()
    def every_request_is_valid_and_fits(self):
        assert (self.model.refusals, self.helper.refusals) == ([], [])
        assert not any("failed with" in each.content for replies in self.replies.values() for each in replies)
        while self.model.requests:
            text = self.model.requests.pop().text
            summaries = re.findall(r"<s\d+>", text)
            assert len(summaries) == len(set(summaries))
            assert text.count("[Resumed Session]") <= 1
            assert "MODEL-ERROR" not in text
            assert not self.ghosts & {*WORDS.findall(text)}
            assert len({self.plans[int(number)][0] for number in MARKER.findall(text)}) == (0 if CONTROL in text else 1)

    @invariant()
    def what_left_the_window_is_covered_exactly_once(self):
        assert self.runner.run(self.agent.sessions.health()).coverage_faults == []
        for stored in filter(None, map(self.stored, CHATS)):
            assert not self.ghosts & {*WORDS.findall(str((stored.summaries, stored.digest)))}
            ids = {each.id for each in stored.messages}
            assert all({each.first_id, each.last_id} <= ids for each in (*stored.summaries, *stored.digest))
            for message in stored.messages:
                covers = [each for each in stored.summaries if each.first_id <= message.id <= each.last_id]
                assert len(covers) == 1 if message.id <= stored.session.cleared_to else len(covers) <= 1
                if stored.session.dropped_to < message.id <= stored.session.cleared_to and covers[0].kind != "nothing":
                    assert sum(each.first_id <= message.id <= each.last_id for each in stored.digest) == 1

    def teardown(self):
        for agent in self.agents:
            self.runner.run(agent.__aexit__(None, None, None))
        self.runner.close()
        shutil.rmtree(self.folder)


class Cluster(World):
    """Three workers on PostgreSQL, any of which may run a turn or a compaction."""

    def __init__(self, database_url):
        super().__init__()
        self.database_url = database_url
        self.others = []

    @property
    def agents(self):
        return [*super().agents, *self.others]

    async def boot(self):
        while len(self.others) < 3:
            self.others.append(await self.new_agent(database_url=self.database_url))
        self.agent = self.others.pop(0)

    @rule(plan=st.sampled_from(["answer", "tool"]))
    def send_through_all_workers_at_once(self, plan):
        async def send(chat):
            for _ in range(2):
                self.plans[number := next(self.numbers)] = (chat, plan)
                message = said(f"<m{number}>", chat=chat, message_id=str(number))
                receipts = await asyncio.gather(*(each.bus.publish_inbound(message) for each in self.agents))
                assert sum(not each.duplicate for each in receipts) == 1
                self.acknowledged[chat].append(message.content)

        async def everywhere():
            await asyncio.gather(*map(send, CHATS))

        for chat in CHATS:
            self.release_all(chat)
        self.do(everywhere())

    @rule(chat=chats)
    def stop(self, chat):
        hung = self.hanging.get(chat)

        async def stop():
            assert (await self.command(chat, "/stop")).startswith("Stopped" if hung else "No active task")
            await until(lambda: not hung or self.hanging.get(chat) is not hung)

        self.do(stop())

    @rule()
    def restart(self):
        async def cycle():
            await self.agent.__aexit__(None, None, None)
            await self.boot()

        self.do(cycle())


def explore(world, examples):
    quick = settings(
        max_examples=examples,
        stateful_step_count=40,
        deadline=None,
        database=None,
        phases=[Phase.generate],
        suppress_health_check=list(HealthCheck),
    )
    run_state_machine_as_test(seed(2026)(world), settings=quick)


@pytest.mark.timeout(240)
def test_the_invariants_hold_whatever_happens():
    explore(World, 16)


@pytest.mark.timeout(480)
def test_the_invariants_hold_with_several_writers_at_once(database_url, request):
    if database_url is None:
        pytest.skip("It runs with --store postgres")
    explore(lambda: Cluster(request.getfixturevalue("postgres").new_database()), 3)
