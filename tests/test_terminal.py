"""The chat in a real pseudo-terminal, read through a terminal emulator."""

import os
import re
import select

import anyio
import pexpect
import pyte
import pytest

from agentloop.testing import Hold, call
from tests.support import AGENTLOOP, bytes_under, echo, until


class Terminal:
    def __init__(self, *words):
        environment = os.environ | {"TERM": "xterm-256color", "LC_ALL": "C.UTF-8"}
        self.child = pexpect.spawn(AGENTLOOP, [*map(str, words)], env=environment, dimensions=(50, 100))
        self.child.delaybeforesend = None
        self.screen = pyte.Screen(100, 50)
        self.stream = pyte.ByteStream(self.screen)
        self.raw, self._text = b"", ""

    def text(self):
        while select.select([self.child.child_fd], [], [], 0)[0]:
            try:
                data = self.child.read_nonblocking(65536, 0)
            except pexpect.EOF:
                break
            self.raw += data
            self.stream.feed(data)
        if self.screen.dirty:
            self._text = "\n".join(line.rstrip() for line in self.screen.display).rstrip()
            self.screen.dirty.clear()
        return self._text

    async def shows(self, expected):
        try:
            await until(lambda: expected in self.text())
        except TimeoutError:
            pytest.fail(f"{expected!r} is not on the screen:\n{self.text()}")

    async def type(self, keys):
        data = keys if isinstance(keys, bytes) else keys.encode()
        for start in range(0, len(data), 97):
            self.child.send(data[start : start + 97])
            self.text()
            await anyio.sleep(0.001)

    async def leave(self):
        await self.type("\x04")
        await until(lambda: self.text() and not self.child.isalive())
        assert self.child.exitstatus == 0


@pytest.fixture
def chat(cli, stack):
    async def open_chat(*words):
        terminal = Terminal("chat", *words, "-c", cli.config)
        stack.callback(terminal.child.close, force=True)
        await terminal.shows("context ")
        return terminal

    return open_chat


async def test_a_reply_is_shown_once_as_markdown_with_tools_and_a_status_line(cli, chat, model_server):
    reply = "A **bold** List<int>.\n\n- one\n- two\n\n```python\nx = 1\n\ny = 2\n```\n\nEnd \x1b]0;title\x07 &#27;[2J."
    server = await model_server(call("look", at="sky"), reply)
    cli.configure(None, model=server.settings | {"name": "openai/gpt-4o-mini"})
    terminal = await chat()
    await terminal.type("hello\r")
    await until(lambda: re.search(r"cost \$0\.000\d · cli:default", terminal.text()))
    text = terminal.text()
    shown = ("> hello", "· look failed", "A bold List<int>.", "• two", "y = 2", "End ", "gpt-4o-mini · context 1%")
    assert [text.count(each) for each in shown] == [1] * len(shown)
    assert "```" not in text
    assert b"\x1b]0;" not in terminal.raw
    assert b"\x1b[2J" not in terminal.raw
    await terminal.leave()


async def test_typing_while_it_works_steers_and_ctrl_c_stops(cli, chat, model_server):
    first, second = Hold(call("look")), Hold()
    server = await model_server(first, second, default=echo)
    cli.configure(server)
    terminal = await chat()
    await terminal.type("work\r")
    await terminal.shows("working")
    await terminal.type("and also this\r/status\r")
    await terminal.shows("1 waiting")
    first.release()
    await second.reached.wait()
    assert server.model.requests[1].messages[-1].content.endswith("and also this")
    await terminal.type("half a li\x03")
    await terminal.shows("Stopped the current task.")
    await terminal.type("ne\r")
    await terminal.shows("re: half a line")


async def test_commands_complete_and_history_and_odd_unicode_survive_a_restart(cli, chat, model_server):
    cli.configure(await model_server(default="OK."))
    terminal = await chat()
    await terminal.type("/us")
    await terminal.shows("Show this session's tokens")
    await terminal.type("\t\r")
    await terminal.shows("0 model calls")
    await terminal.type("😀 你好 ".encode() + b"\xed\xa0\xbd \xff end\r")
    await terminal.shows("OK.")
    await terminal.leave()
    terminal = await chat()
    await terminal.shows("Earlier in cli:default")
    await terminal.type("\x1b[A")
    await until(lambda: terminal.text().count(" end") == 2)
    await terminal.type("\r")
    await until(lambda: terminal.text().count("OK.") == 2)
    assert [each["content"] for each in await cli.stored("cli:default")][::2] == ["😀 你好 ��� � end"] * 2
    await terminal.type("\x12usa")
    await terminal.shows("I-search")
    await terminal.type("\r\r")
    await terminal.shows("2 model calls")
    await terminal.leave()
    await cli("sessions", "delete", "cli:default")
    assert "你好".encode() not in bytes_under(cli.data)


@pytest.mark.parametrize("mid_turn", [False, True])
async def test_a_long_paste_is_one_message(cli, chat, model_server, mid_turn):
    held = Hold("Paragraph.\n\n" * 30)
    server = await model_server(*[held] * mid_turn, "Got it.")
    cli.configure(server)
    terminal = await chat()
    if mid_turn:
        await terminal.type("work\r")
        await held.reached.wait()
    pasted = "\n".join(["/new", "", *(f"\tline {number} é " + "x" * 60 for number in range(220)), "", "/new", "end �"])
    keys = f"\x1b[200~{pasted}\x1b[201~".replace("\n", "\r").encode().replace("�".encode(), b"\xe9")
    await terminal.type(keys[:7000])
    held.release()
    await terminal.type(keys[7000:] + b"\r")
    await terminal.shows("Got it.")
    assert (await cli.stored("cli:default"))[-2]["content"] == pasted


async def test_going_idle_and_coming_back_then_restarting(cli, chat, model_server):
    server = await model_server("Hello.", "SUMMARY", "Welcome back.")
    cli.configure(server)
    terminal = await chat("--ttl", "0.002")
    await terminal.type("hi\r")
    await terminal.shows("(compacted)")
    await terminal.type("/restart\r")
    await until(lambda: terminal.text().count("/help lists") == 2 and "(compacted)" in terminal.text())
    await terminal.type("back\r")
    await terminal.shows("Welcome back.")
    assert "[Resumed Session]" in server.model.requests[2].text
    assert "SUMMARY" not in terminal.text()


async def test_a_command_is_shown_approved_and_run_even_after_leaving(cli, chat, model_server):
    server = await model_server(call("shell", command="echo **made** > file; cat file"), echo)
    cli.configure(server)
    for first_time in (True, False):
        terminal = await chat()
        await terminal.type("Make it\r" * first_time)
        await terminal.shows("Answer /approve 1")
        assert 'shell {"command": "echo **made** > file; cat file"}' in terminal.text()
        if first_time:
            await terminal.leave()
    await terminal.type("/approve\r")
    await terminal.shows("re: made")


async def test_sessions_are_listed_searched_and_switched_and_the_others_still_reach_you(cli, chat, model_server):
    def model(request):
        last = request.messages[-1]
        if last.role == "tool":
            return "Set." if "Added" in last.content else f"Fed: {last.content}"
        if "is due" in last.content:
            return call("shell", command="echo cat")
        return call("schedule", prompt="Feed", in_minutes=0.002) if "Remind" in last.content else "Noted."

    cli.configure(await model_server(default=model))
    await cli("chat", "-s", "rem", "Remind me to feed Tibbles")
    terminal = await chat()
    await terminal.shows("From cli:rem:\nApproval needed")
    await terminal.type("/approve\r")
    await terminal.shows("From cli:rem:\nFed: cat")
    await terminal.type("Plan a trip to Oslo\r")
    await terminal.shows("Noted.")
    await terminal.type("/sessions\r")
    await terminal.shows("N switches")
    assert re.search(r"\* 1  cli:default .* Plan a trip to Oslo\n  2  cli:rem .* feed Tibbles\n", terminal.text())
    await terminal.type("/sessions tibb\r/sessions 1\r")
    await terminal.shows("Earlier in cli:rem")
    assert "Switched to cli:rem.\n\n> Remind me to feed Tibbles\n\nSet.\n\nFed: cat" in terminal.text()
    await terminal.type("A secret plan\r")
    await until(lambda: terminal.text().count("Noted.") == 2 and terminal.text().endswith("cli:rem"))
    await terminal.leave()
    assert [each["content"] for each in await cli.stored("cli:rem")][-2:] == ["A secret plan", "Noted."]
    await cli("sessions", "delete", "cli:rem")
    assert b"A secret plan" not in bytes_under(cli.data)


async def test_files_are_attached_to_the_next_message_and_edits_are_shown(cli, chat, model_server, tmp_path):
    server = await model_server(call("write_file", path="my list.txt", content="eggs\n\x1b[2Jtea\n"), "Done.", "Bye.")
    cli.configure(server)
    (project := tmp_path / "project").mkdir()
    (listed := project / "my list.txt").write_text("eggs\nmilk\n")
    terminal = await chat("--workspace", project)
    await terminal.type(f"/attach nope.txt\r/attach '{listed}'\r/status\rTea, not milk\r")
    await terminal.shows("Done.")
    shown = ("There is no file nope.txt", "You: cli:user", "Changed my list.txt (+1 -1)", " eggs\n-milk\n+�[2Jtea")
    assert all(each in terminal.text() for each in shown)
    await terminal.type("Thanks\r")
    await terminal.shows("Bye.")
    said = [each.content for each in server.model.requests[-1].messages if each.role == "user"]
    assert ["eggs\nmilk" in each for each in said] == [True, False]
