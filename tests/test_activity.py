"""The log's lines and the metrics for turns, refusals, tools, approvals, HTTP and delivery; and the systemd unit."""

import shutil
import subprocess
from contextlib import suppress

import pytest
from loguru import logger
from prometheus_client.parser import text_string_to_metric_families

from agentloop import Extension, InboundMessage, LLMResponse, Usage, plugins
from agentloop.errors import MessageRefusedError
from agentloop.testing import ScriptedModel, call
from tests.support import AGENTLOOP, ROOT, Api, Recorder, free_port, said, serving, until, use


async def counted(agent, name):
    families = text_string_to_metric_families((await agent.bus.metrics()).decode())
    samples = [each for family in families for each in family.samples if each.name == f"agentloop_{name}_total"]
    return {tuple(value for _, value in sorted(each.labels.items())): each.value for each in samples}


class Quoting(Extension):
    async def on_message(self, ctx, text):
        raise MessageRefusedError(f"You may not say {text}")


async def test_each_turn_has_one_line_without_its_text(start, logs):
    agent = await start(ScriptedModel(default=LLMResponse("PRIVATE", usage=Usage(200, 5))), log_level="info")
    for _ in range(2):
        await agent.ask("PRIVATE")
    await agent.settle()
    assert len(logs) == 2 and "PRIVATE" not in "".join(logs)
    assert all("'app:default' ended as answered" in each and "200 tokens in and 5 out" in each for each in logs)


async def test_a_turns_line_is_silenced_with_the_rest_of_the_package(start, logs, stack):
    agent = await start(ScriptedModel(default="OK."), log_level="info")
    logger.disable("agentloop")
    stack.callback(logger.enable, "agentloop")
    await agent.ask("Hi")
    await agent.settle()
    assert logs == []


async def test_a_program_that_sets_no_log_level_gets_no_such_lines(start, logs):
    agent = await start(ScriptedModel(default="OK."), limits={"messages_per_minute": 1})
    await agent.bus.publish_inbound(said("One"))
    with pytest.raises(MessageRefusedError):
        await agent.bus.publish_inbound(said("Two"))
    await agent.settle()
    assert logs == []


async def test_a_flood_of_refusals_has_a_line_a_minute_and_a_bounded_number_of_series(start, logs, clock):
    agent = await start(ScriptedModel(), extensions=[Quoting()], log_level="info")
    for number in range(511):
        clock.advance(60 * (number == 510))
        with suppress(MessageRefusedError):
            await agent.bus.publish_inbound(InboundMessage(f"c{number}", "ann", "room", "PRIVATE"))
    assert [each.strip() for each in logs] == [
        "Refused a message on 'c0': MessageRefusedError",
        "Refused a message on 'c510': MessageRefusedError (and 509 more since the last such line)",
    ]
    refusals = await counted(agent, "refusals")
    assert len(refusals) == 501 and refusals["other", "other"] == 11


async def test_a_stranger_counts_as_a_refusal(bot, platform):
    async with bot(ScriptedModel()) as agent:
        await platform.say("Hello", user=9)
        assert await until(lambda: counted(agent, "refusals")) == {(platform.name, "stranger"): 1}


async def test_tools_approvals_and_deliveries_are_counted(start, clock):
    def look() -> str:
        """Look."""
        return "Seen."

    class FailsOnce(Recorder):
        async def send(self, message):
            await super().send(message)
            if len(self.sent) == 1:
                raise OSError

    model = ScriptedModel(default="OK.")
    agent = await start(model, tools=[look], policy={"owner": {"look": "ask"}, "member": {"look": "allow"}})
    await use(agent, model, call("look"), call("made_up"), role="member")
    async with serving(agent, channel := FailsOnce()):
        model.steps.extend([call("look"), call("look"), "Done."])
        await agent.bus.publish_inbound(said("Go", role="owner"))
        await until(lambda: channel.sent)
        await agent.bus.publish_inbound(said("/approve 1", role="owner"))

        async def has_sent(text):
            clock.advance(1)
            await agent.settle(turns=False)
            return any(text in each for each in channel.texts)

        await until(lambda: has_sent("/deny 2"))
        await agent.bus.publish_inbound(said("/deny 2", role="owner"))
        await until(lambda: has_sent("Done."))
        await agent.settle()
        assert await counted(agent, "tool_calls") == {
            ("done", "look"): 2,
            ("failed", "look"): 1,
            ("failed", "(unknown)"): 1,
        }
        assert await counted(agent, "approvals") == {("approved",): 1, ("denied",): 1}
        assert await counted(agent, "deliveries") == {("test", "failed"): 1, ("test", "sent"): len(channel.sent) - 1}


async def test_http_requests_are_counted_by_route_and_not_by_path(start, stack, logs):
    agent = await start(
        ScriptedModel(default="OK."), channels={"http": {"port": (port := free_port())}}, log_level="info"
    )
    api = Api(port, stack)
    async with serving(agent, *plugins.configured_channels(agent.config)):
        await until(api.healthy)
        await api.ask("Hello")
        await api.streamed("Hello")
        for path in ("/PRIVATE", "/PRIVATE/2"):
            async with api.http.get(path):
                pass
        found = await counted(agent, "http_requests")
    assert found == {("/health", "200"): 1, ("/v1/chat/completions", "200"): 2, ("(unknown)", "404"): 2}
    assert [each for each in logs if "Refused" in each] == ["Refused a request for (unknown): HTTP 404\n"]


@pytest.mark.skipif(not shutil.which("systemd-analyze"), reason="systemd is not installed")
def test_systemd_finds_no_fault_in_the_unit(tmp_path):
    text = (ROOT / "deploy/agentloop.service").read_text()
    assert "\nLimitNOFILE=65536\n" in text
    (unit := tmp_path / "agentloop.service").write_text(text.replace("/opt/agentloop/bin/agentloop", AGENTLOOP))
    checked = subprocess.run(
        ["systemd-analyze", "verify", "--man=no", unit], capture_output=True, text=True, check=False
    )
    assert checked.returncode == 0 and unit.name not in checked.stderr, checked.stderr
