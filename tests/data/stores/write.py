"""Writes a store with some of everything, as <format>.db.gz. Run `python -m tests.data.stores.write` for a new format.

The files of earlier formats are never written again.
"""

import asyncio
import gzip
import json
import re
import tempfile
from contextlib import asynccontextmanager
from pathlib import Path

from agentloop import InboundMessage, Runtime
from agentloop.bus import pairing
from agentloop.storage.backup import back_up
from agentloop.storage.schema import FORMAT_VERSION
from agentloop.storage.store import open_store
from agentloop.testing import Hold, MovableClock, ScriptedModel, call
from tests.platforms import PNG, Telegram
from tests.support import handled, serving, until

PLAN = {"objective": "Deploy the billing service", "approach": "Run the migration first", "applies_to": "staging"}


async def page(number: int) -> str:
    """Read a page."""
    return f"PAGE{number} " + "text " * 700


async def deploy() -> str:
    """Deploy."""
    return "Deployed."


def helper(request):
    if request.purpose == "rendition":
        return json.dumps({"summary": "GIST", "left_out": "Most", "can_answer": "Little", "entities": ["Page"]})
    if request.purpose == "facts":
        return json.dumps({"facts": [{"text": "Prefers green tea"}], "conflicts": []})
    return "They plan a trip to Oslo.\nGoal: Reach Oslo\nState: Train chosen\nNext step: Book it"


@asynccontextmanager
async def running(folder, clock, model, **settings):
    options = {"helper_model": ScriptedModel(default=helper), "tools": [page, deploy], "experience": {"enabled": True}}
    async with Runtime(model, data_dir=folder, clock=clock, **options | settings) as agent:
        yield agent


async def converse(folder, clock):
    async with running(folder, clock, model := ScriptedModel(default="OK.", context_window=12_000)) as agent:

        async def say(session, text, *steps):
            model.steps.extend(steps)
            reply = await agent.ask(text, session=session)
            await agent.settle()
            return reply.text

        for text in ("I prefer green tea", "/remember My phone number is 111", "/remember My phone number is 222"):
            await say("ann", text)
        await agent.memory.flush()
        await say("ann", "/memory pin phone")
        await agent.memory.link("app:ann", "cli:user")
        await say("ann", "Which train goes to Oslo? 猫", "The night train.")
        await say("ann", "/compact")
        await say("ann", "Name a colour", "Red.")
        await say("ann", "/retry", "Blue.")
        await say("work", "Remind me", call("schedule", prompt="Water the fern", cron="0 9 * * 1", timezone="UTC"))
        await say("work", "Count", call("spawn", task="Count the stairs"))
        for number in range(5):
            await say("reader", f"Read {number}", call("page", number=number))
        for _ in range(2):
            await say("ops", "Deploy billing", call("experience", action="start", **PLAN), call("deploy"))
            case = int(re.findall(r"Case (\d+) is running", model.requests[-1].text)[-1])
            await say("ops", "Finish", call("experience", action="succeed", id=case, generation=2, receipt=["deploy"]))
        pattern = {
            "seen": "Deploy billing after its migration",
            "applies_to": "staging",
            "expected_effect": "No outage",
        }
        await say("ops", "Conclude", call("experience", action="pattern", case_ids=[case - 1, case], **pattern))
        code = (await say("ops", f"/experience share {case}")).split()[-1]
        await say("ops", f"/experience share {case} {code}")
        await say("gone", "Erase me")
        await agent.memory.erase("app:gone")
        model.steps.append("Kept for a repeat.")
        await (await agent.bus.request(InboundMessage("app", "keyed", "keyed", "Once", message_id="key"))).reply()


async def use_telegram(folder, clock):
    platform = Telegram()
    async with platform.server:
        section = platform.settings(owners=[1])
        async with (
            running(folder, clock, ScriptedModel(default="Seen."), channels={"telegram": section}) as agent,
            serving(agent, platform.channel(section)),
        ):
            await platform.send_file("map.png", PNG, "image/png", "A map")
            await platform.say_in_group("Hello all", name="One")
            for stranger in (2, 3):
                await platform.say("Let me in", stranger)
            await handled(agent, platform)
    async with open_store(folder, None) as db:
        await db.write(lambda tx: pairing.approve(tx, pairing.waiting(tx, 0)[0].code, "member", clock.now()))


async def leave_work_unfinished(folder, clock):
    model = ScriptedModel("Undelivered.", call("deploy"), held := Hold())
    async with running(folder, clock, model, policy={"owner": {"deploy": "ask"}}) as agent:
        await agent.bus.publish_inbound(InboundMessage("app", "away", "away", "Answer me later"))
        await agent.settle()
        await agent.bus.publish_inbound(InboundMessage("app", "boss", "boss", "Deploy now", role="owner"))
        await until(lambda: agent.bus.collect("app:boss"))
        await agent.bus.publish_inbound(InboundMessage("app", "busy", "busy", "Unfinished"))
        await held.reached.wait()


async def main():
    with tempfile.TemporaryDirectory() as name:
        folder, clock = Path(name), MovableClock()
        for step in (converse, use_telegram, leave_work_unfinished):
            await step(folder, clock)
        back_up(folder / "agentloop.db", copy := folder / "copy.db")
        with Path(__file__).with_name(f"{FORMAT_VERSION}.db.gz").open("xb") as file:
            file.write(gzip.compress(copy.read_bytes(), mtime=0))


if __name__ == "__main__":
    asyncio.run(main())
