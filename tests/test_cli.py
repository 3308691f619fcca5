import gzip
import json
import stat
import sys

import pytest

from agentloop.errors import TranscriptError
from agentloop.sessions.records import read_transcript
from agentloop.testing import ScriptedModel
from tests.support import AGENTLOOP, ROOT, bytes_under, echo, free_port, shared_data

CALL = {"id": "c1", "type": "function", "function": {"name": "find", "arguments": '{"q": "é"}'}}
RECORDS = [
    {"role": "user", "content": "Hola\r\n\u2028你好", "name": "Ann", "timestamp": "2024-03-01T10:00:00+00:00"},
    {"role": "assistant", "content": None, "tool_calls": [CALL], "timestamp": "2024-03-01T10:00:01.250000+00:00"},
    {"role": "tool", "content": "found", "tool_call_id": "c1", "timestamp": "2024-03-01T10:00:02+00:00"},
    {"role": "assistant", "content": "Done.", "timestamp": "2024-03-01T10:00:03+00:00"},
]
LINES = "".join(json.dumps(record, ensure_ascii=False) + "\n" for record in RECORDS)


async def test_one_message_prints_the_reply_alone_and_piped_input_is_the_same(cli, model_server):
    server = await model_server(default=echo)
    cli.configure(server)
    result = await cli("-m", "hi")
    assert (result.out, result.err) == ("re: hi\n", "")
    piped = await cli("chat", "-s", "work", "--model", "openai/other", stdin=b"two\nlines \xff\n")
    assert piped.out == "re: two\nlines �\n"
    assert server.bodies[1]["model"] == "other"
    listed = json.loads((await cli("sessions", "list", "--json")).out)
    assert [(each["key"], each["messages"]) for each in listed] == [("cli:work", 2), ("cli:default", 2)]
    spent = json.loads((await cli("usage", "--by", "day", "--json")).out)
    assert sum(day["input_tokens"] for day in spent) == sum(request.tokens for request in server.model.requests)
    assert "openai/other" in (await cli("usage")).out


async def test_a_session_used_only_through_single_messages_still_gets_summaries(cli, model_server):
    server = await model_server("OK.", "SUMMARY")
    cli.configure(None, model=server.settings | {"context_window": 1000}, tools={"owner": {"*": "deny"}})
    await cli("-m", "filler " * 290)
    assert json.loads((await cli("sessions", "show", "cli:default", "--json")).out)["digest"] == ["SUMMARY"]


async def test_exit_codes(cli, model_server):
    server = await model_server()
    cli.configure(server)
    failed = await cli("-m", "hi", code=1)
    assert (failed.out, "no more steps" in failed.err) == ("", True)
    assert "no session cli:x" in (await cli("sessions", "show", "cli:x", code=1)).err
    await cli("chat", "--nope", code=2)
    await cli("chat", code=2)
    cli.configure(server, channels={})
    assert "No channel" in (await cli("serve", code=2)).err
    cli.configure(server, modle="x")
    assert "Did you mean `model`?" in (await cli("sessions", "list", code=2)).err
    cli.config.unlink()
    assert "config.yaml: cannot read" in (await cli("doctor", code=2)).err


async def test_sessions_are_managed_while_serve_runs(cli, model_server, tmp_path):
    server = await model_server("SUMMARY", "Welcome back.")
    cli.configure(server, session_ttl_minutes=0.001)
    _, api = await cli.serve()
    (tmp_path / "in.jsonl").write_text(LINES, encoding="utf-8")
    await cli("sessions", "import", "http:s", tmp_path / "in.jsonl")
    assert "exists already" in (await cli("sessions", "import", "http:s", tmp_path / "in.jsonl", code=1)).err
    assert not server.bodies
    assert (await cli("sessions", "compact", "http:s")).out == "Compacted 4 messages.\n"
    assert await cli.export("http:s") == [{"id": index + 1, **record} for index, record in enumerate(RECORDS)]
    assert (
        "summary of #1 to #4\nSUMMARY\n--- the live window starts here" in (await cli("sessions", "show", "http:s")).out
    )
    assert await api.ask("back") == "Welcome back."
    assert "SUMMARY" in server.model.requests[1].text
    await cli("sessions", "delete", "http:s")
    assert (await cli("sessions", "list", "--json")).out == "[]\n"
    assert b"Hola" not in bytes_under(cli.data)


async def test_a_bad_line_imports_nothing(cli):
    cli.configure(None)
    assert "line 5" in (await cli("sessions", "import", "cli:x", "-", stdin=f"{LINES}oops\n".encode(), code=1)).err
    assert (await cli("sessions", "list", "--json")).out == "[]\n"


@pytest.mark.parametrize(
    "saved",
    [
        LINES.encode("utf-8-sig"),
        LINES.replace("\n", "\r\n").encode("utf-16"),
        LINES.replace("\n", "\n\n  \n").rstrip().encode(),
        LINES.replace("tool_calls", "toolCalls").replace("tool_call_id", "toolCallId").encode(),
        LINES.replace("10:00:00+00:00", "11:00:00+01:00").replace("+00:00", "Z").encode(),
        json.dumps(RECORDS, indent=2).encode(),
    ],
    ids=range(6),
)
def test_a_transcript_reads_the_same_however_it_was_saved(saved):
    messages = read_transcript(saved, "file")
    assert messages == read_transcript(LINES.encode(), "file")
    assert (messages[0].content, messages[0].timestamp) == (RECORDS[0]["content"], 1709287200)


@pytest.mark.parametrize(
    ("line", "fault"),
    [
        ('{"role": "user", "content": "x"', "not valid JSON"),
        ('{"role": "robot", "content": "x"}', "`role`"),
        ('{"role": "user", "text": "x"}', "`content` is missing"),
        ('{"role": "user", "content": 3}', "`content` must be text"),
        ('{"role": "tool", "content": "x"}', "`tool_call_id`"),
        ('{"role": "assistant", "tool_calls": [{"id": "x"}]}', "`function`"),
        ('{"role": "user", "content": "x", "timestamp": "01/02/2024"}', "ISO 8601"),
        ('{"role": "user", "content": "x", "timestamp": 1709287200000}', "ISO 8601"),
        ("42", "JSON object"),
    ],
)
def test_a_bad_line_is_named(line, fault):
    with pytest.raises(TranscriptError, match=f"file, line 6: .*{fault}"):
        read_transcript(f"{LINES}\n{line}\n{LINES}".encode(), "file")


async def test_a_ragged_import_becomes_a_valid_history(start):
    ragged = [RECORDS[2], RECORDS[3], {"role": "system", "content": "x"}, RECORDS[1], {"role": "user", "content": ""}]
    ragged += [RECORDS[1], RECORDS[2], RECORDS[2], RECORDS[3], {"role": "assistant", "content": None}, RECORDS[3]]
    agent = await start(ScriptedModel("OK."))
    await agent.sessions.add("app:default", read_transcript(json.dumps(ragged).encode(), "file"))
    assert (await agent.ask("hi")).text == "OK."


@pytest.mark.sqlite_only
async def test_recorded_runs_import_and_continue_on_a_strict_model(start):
    runs = json.loads(gzip.decompress(shared_data("tau-bench-airline.json.gz").read_bytes()))
    model = ScriptedModel(default="OK.")
    agent = await start(model)
    for number, run in enumerate(runs):
        await agent.sessions.add(f"app:{number}", read_transcript(json.dumps(run["traj"]).encode(), "file"))
        await agent.ask("hi", session=str(number))
    assert (sum(each.purpose == "turn" for each in model.requests), model.refusals) == (200, [])


async def test_init_writes_the_example_once_where_it_will_be_found(cli, tmp_path):
    async def bare(*words):
        process = await cli.spawn(AGENTLOOP, *words)
        return b"".join(await process.communicate()).decode()

    written = tmp_path / "xdg-config/agentloop/config.yaml"
    assert str(written) in await bare("init")
    assert written.read_bytes() == (ROOT / "config.example.yaml").read_bytes()
    assert stat.S_IMODE(written.stat().st_mode) == 0o600
    assert "exists already" in await bare("init")
    await bare("init", "--force", "--model", "openai/gpt-4o-mini")
    assert "openai/gpt-4o-mini needs a key: set OPENAI_API_KEY" in await bare("doctor")


async def test_doctor_checks_the_model(cli, model_server):
    server = await model_server("OK.")
    cli.configure(server)
    assert "Set `context_window`" in (await cli("doctor")).out
    assert not server.bodies
    assert "it answers" in (await cli("doctor", "--call")).out
    cli.configure(None, model={"name": "openai/x", "api_base": f"http://127.0.0.1:{free_port()}"})
    assert "mend `api_base`" in (await cli("doctor", code=1)).out


async def test_without_the_local_extra_the_choices_are_listed(cli):
    program = "import sys; sys.modules['mistralrs'] = None; from agentloop.cli import main; main()"
    process = await cli.spawn(sys.executable, "-c", program, "chat", "-m", "hi")
    _, err = await process.communicate()
    assert process.returncode == 2
    assert all(choice in err for choice in (b".[local]", b"--model openai/", b"--model ollama_chat/"))


@pytest.mark.sqlite_only
async def test_what_people_type_by_habit_is_understood(cli, model_server, tmp_path):
    cli.configure(await model_server("Hello."), session_ttl_minutes=15)
    await cli("-m", "Hi")
    assert "after 15 min" in (await cli("-m", "/status")).out
    words = ("-c", cli.config, "sessions", "delete", "cli:default", "--message", "m2")
    assert b"Deleted 1 message" in (await (await cli.spawn(AGENTLOOP, *words)).communicate())[0]
    assert (await cli("backup", f"{tmp_path}/new/")).out.startswith(f"{tmp_path}/new/agentloop-")
