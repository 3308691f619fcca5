import json
import shutil
import stat
import time
from datetime import UTC, datetime
from functools import partial

import anyio
import pytest
import yaml
from typer.testing import CliRunner

from agentloop import Runtime
from agentloop.cli import tree
from agentloop.errors import ConfigError, NotYourSessionError
from agentloop.storage.postgres import is_blank
from agentloop.testing import MovableClock, ScriptedModel
from tests.consoles import Console
from tests.support import ROOT, Recorder, serving, transcript

RECORDED = ROOT / "tests" / "data" / "nanobot"
SUMMARY = "a voyage was planned"
SECRETS = ("made-up-model-key", "made-up-token")
CALL = {"id": "c1", "type": "function", "function": {"name": "exec", "arguments": "{}"}}
LATER_MS = 4_000_000_000_000
MATRIX = {"userId": "@bot:x.test", "accessToken": "made-up-token"}
MAIL = {"consentGranted": True, "imapHost": "in.x.test", "imapUsername": "bot@x.test", "imapPassword": "made-up"}
MAIL |= {"smtpHost": "out.x.test"}
releases = pytest.mark.parametrize("release", ["0.3.5", "0.2.2"])


class Move:
    """A nanobot folder, and the command line in this process."""

    def __init__(self, cli):
        self.cli = cli
        self.folder = cli.config.parent / "copied" / "bot"
        self.written = cli.config.with_name("config.nanobot.yaml")
        self.workspace = cli.data / "workspace"
        cli.configure(None, channels={})
        self.write("config.json", {})
        (self.folder / "workspace").mkdir()

    def recorded(self, release):
        shutil.copytree(RECORDED / release, self.folder, dirs_exist_ok=True)

    def write(self, name, content):
        (path := self.folder / name).parent.mkdir(parents=True, exist_ok=True)
        path.write_text(content if isinstance(content, str) else json.dumps(content))
        return path

    def session(self, key, *rows, summary=None, name=None, **header):
        first = {"_type": "metadata", "key": key, "metadata": {"_last_summary": summary and {"text": summary}}} | header
        lines = [row if isinstance(row, str) else json.dumps(row) for row in (first, *rows)]
        return self.write(name or f"workspace/sessions/{key.encode().hex()}.jsonl", "\n".join(lines) + "\n")

    def jobs(self, **jobs):
        self.write("workspace/cron/jobs.json", {"jobs": [{"id": name} | job for name, job in jobs.items()]})

    async def command(self, *words):
        app = tree.build()
        invoke = partial(CliRunner().invoke, app, [*map(str, words), "-c", self.cli.config], catch_exceptions=False)
        result = await anyio.to_thread.run_sync(invoke)
        assert result.exit_code == 0, result.output
        return result.stdout

    def __call__(self, *options):
        return self.command("import", "nanobot", self.folder, *options)

    async def keys(self):
        return {each["key"]: each["person"] for each in json.loads(await self.command("sessions", "list", "--json"))}

    def settings(self):
        """Those that were written, which must load."""
        Runtime.from_config(self.written)
        return yaml.safe_load(self.written.read_text())


@pytest.fixture
def move(cli):
    return Move(cli)


@pytest.fixture
def clock():
    return MovableClock(time.time())


def user(text, **fields):
    return {"role": "user", "content": text, **fields}


def reply(text, **fields):
    return {"role": "assistant", "content": text, **fields}


def job(key, schedule=None, **payload):
    return {
        "schedule": schedule or {"kind": "every", "everyMs": 3_600_000},
        "payload": {"message": "Water the plants", "sessionKey": key} | payload,
    }


def files_under(folder):
    return {path: path.is_file() and path.read_bytes() for path in folder.rglob("*")}


def counts(report):
    return {line.split()[0]: int(line.split()[1]) for line in report.splitlines()[1:8]}


async def prompt(agent, model, session, **sender):
    await agent.ask("Hello again", session=session, **sender)
    assert model.refusals == []
    return "\n".join(message.content for message in model.requests[-1].messages)


async def facts(agent):
    return [each.text for each in await agent.memory.facts()]


@pytest.mark.sqlite_only
@releases
async def test_the_command_carries_a_real_folder_and_leaves_it_as_it_was(move, cli, release):
    move.recorded(release)
    before = files_under(move.folder), cli.config.read_bytes()
    result = await cli("import", "nanobot", move.folder)
    assert (files_under(move.folder), cli.config.read_bytes()) == before
    sessions = counts(result.out)["sessions"]
    assert "100%" in result.err and f"{sessions}/{sessions}" in result.err
    assert not any(secret in result.out + result.err for secret in SECRETS)
    assert all(each in result.out for each in ("HEARTBEAT.md", "'carol'", "dream"))
    people = {"cli:direct": "cli:user", "http:bob": "http:bob", "telegram:1001": "telegram:1001"}
    people |= {"telegram:-100200:7": None} | ({"cli:trip": "cli:user"} if release == "0.2.2" else {})
    assert await move.keys() == people
    assert stat.S_IMODE(move.written.stat().st_mode) == 0o600
    settings = move.settings()
    assert settings["data_dir"] == str(cli.data)
    assert settings["model"]["name"] == "openai/gpt-4o-mini" and settings["model"]["api_key"] == SECRETS[0]
    assert settings["channels"]["telegram"] == {"token": "123456:made-up-token", "allow_from": ["1001"]}
    assert (move.workspace / "skills/tides/scripts/tide.sh").read_text() == "echo high at noon\n"


@releases
async def test_a_real_session_resumes_from_its_summary_with_no_call_before(move, start, clock, release):
    move.recorded(release)
    shutil.rmtree(move.folder / "workspace/cron")
    await move()
    agent = await start(model := ScriptedModel(default="Hi."), session_ttl_minutes=15)
    clock.advance(minutes=20)
    await agent.settle()
    assert model.requests == []
    assert (await agent.sessions.health()).coverage_faults == []
    said = [text for role, text in await transcript(agent, "http:bob") if role == "user"]
    assert said[:3] == ["My locker is number 4417", "Save the tide skill again", "Use $tides for Bergen"]
    assert "4417" in (await agent.memory.search("locker", session="http:bob"))[0].text
    assert await agent.memory.search("locker", session="telegram:1001") == []
    seen = await prompt(agent, model, "http:bob")
    assert seen.count(SUMMARY) == 1 and "4417" not in seen and "Petrel" not in seen
    seen = await prompt(agent, model, "cli:direct", person="user", role="owner")
    assert all(each in seen for each in ("Set up my reminders", "Petrel", "Ann Berg", "like a sailor", "- tides:"))
    assert await facts(agent) == [
        "Ann's boat is called Petrel.",
        "Boathouse: The roof is due in May.",
        "Name: Ann Berg",
    ]


async def test_a_summary_whose_messages_an_older_release_deleted_is_kept(move, start):
    move.recorded("0.2.2")
    await move()
    agent = await start(model := ScriptedModel(default="Hi."))
    seen = await prompt(agent, model, "cli:trip", person="user")
    assert SUMMARY in seen and "Pack the oilskins" in seen


@releases
async def test_real_cron_jobs_become_schedules_that_fire_in_their_chats(move, start, clock, release):
    move.recorded(release)
    assert counts(await move())["schedules"] == 4
    agent = await start(ScriptedModel(default="Stretch!"))
    listed = (await agent.ask("/schedule", session="cli:direct", person="user", role="owner")).text
    assert all(each in listed for each in ("every 120 min", "cron 0 7 * * 1", "07:00 JST", "once, "))
    async with serving(agent, Recorder("telegram")) as channel:
        clock.advance(days=3000)
        await agent.settle()
        assert [(each.chat_id, each.content) for each in channel.sent] == [("1001", "Stretch!")]


@pytest.mark.blank_database
async def test_a_dry_run_writes_nothing_and_foretells_the_import(move, tmp_path, database_url):
    move.recorded("0.3.5")
    before = files_under(tmp_path)
    foretold = await move("--dry-run", "--owner", "telegram:1001")
    assert files_under(tmp_path) == before
    assert database_url is None or is_blank(database_url)
    assert counts(foretold) == counts(await move())
    move.session("cli:new", user("Hi"))
    before = files_under(tmp_path)
    assert counts(await move("--dry-run"))["sessions"] == 1
    assert files_under(tmp_path) == before
    assert "cli:new" not in await move.keys()


async def test_running_again_adds_nothing_and_brings_back_nothing(move, start):
    move.recorded("0.3.5")
    await move()
    assert not any(counts(await move()).values())
    agent = await start(ScriptedModel())
    await agent.memory.forget("Petrel")
    await agent.memory.erase("telegram:1001")
    await agent.sessions.delete("cli:direct")
    shutil.rmtree(move.workspace)
    move.written.replace(move.cli.config)
    assert not any(counts(await move()).values())
    assert set(await move.keys()) == {"http:bob", "telegram:-100200:7"}
    assert len(await facts(agent)) == 2
    assert not (move.workspace.exists() or move.written.exists())


async def test_a_run_that_failed_midway_is_finished_by_the_next(move):
    move.recorded("0.3.5")
    move.workspace.mkdir(parents=True)
    (move.workspace / "skills").touch()
    with pytest.raises(FileExistsError):
        await move()
    (move.workspace / "skills").unlink()
    shutil.copytree(move.folder / "workspace/skills", move.workspace / "skills")
    assert {kind: number for kind, number in counts(await move()).items() if number} == {
        "skills": 1,
        "schedules": 4,
        "files": 1,
    }


async def test_nothing_that_exists_is_replaced(move, start):
    move.recorded("0.3.5")
    agent = await start(ScriptedModel("Hi."))
    await agent.ask("Mine", session="http:bob")
    mine = [move.written, move.workspace / "AGENTS.md", move.workspace / "skills/tides/SKILL.md"]
    for path in mine:
        path.parent.mkdir(parents=True, exist_ok=True)
        path.write_text("mine")
    assert (await move()).count("exists already") == 4
    assert [path.read_text() for path in mine] == ["mine"] * 3
    assert await transcript(agent, "http:bob") == [("user", "Mine"), ("assistant", "Hi.")]


async def test_rows_that_are_no_conversation_are_left_out(move, start, monkeypatch):
    block = {"type": "text", "text": "CONTEXT"}
    move.session(
        "cli:a",
        {"_type": "provider_state", "state": {}},
        user("/status", _command=True),
        user("hidden", _hidden_history={"kind": "subagent_result"}),
        user("One\n\nCONTEXT", _runtime_context={"suffix": "CONTEXT"}, timestamp="2026-01-15T12:00:00"),
        reply("[Assistant reply unavailable due to model error.]"),
        user([{"type": "text", "text": "Two"}, {"type": "image_url"}, block], _runtime_context={"blocks": [block]}),
        '{"role": "assistant", "cont',
        user("", media=["/home/ann/media/cat.png"]),
        user("Job is due", _automation_turn={"kind": "cron"}),
        name="sessions/any/cli_misnamed.jsonl",
    )
    for key in ("heartbeat", "cron:12", "dream:20260101"):
        move.session(key, user("Housekeeping"))
    move.write("workspace/sessions/headless.jsonl", "{broken\n" + json.dumps(user("Lost")))
    with monkeypatch.context() as patch:
        patch.setenv("TZ", "Asia/Tokyo")
        time.tzset()
        report = await move()
    time.tzset()
    assert "cli_misnamed.jsonl, line 8: not valid JSON" in report and "headless.jsonl: line 1" in report
    assert list(await move.keys()) == ["cli:a"]
    messages = (await (await start(ScriptedModel())).sessions.read("cli:a")).messages
    assert [(each.content, each.automatic) for each in messages] == [
        ("One", False),
        ("Two\n[Attachment, not kept]", False),
        ("[Attachment, not kept: cat.png]", False),
        ("Job is due", True),
    ]
    assert messages[0].timestamp == datetime(2026, 1, 15, 3, tzinfo=UTC).timestamp()


async def test_the_mark_counts_message_lines_and_splits_no_turn(move, start):
    state, command = {"_type": "provider_state"}, user("/help", _command=True)
    result = {"role": "tool", "tool_call_id": "c1", "content": "out"}
    first, second = [user("one"), reply("1")], [user("two"), reply("", tool_calls=[CALL]), result, reply("2")]
    cases = {
        "skipped": ([state, command, command, *first, *second], {"last_archived": 4, "last_consolidated": 0}, 2),
        "older": ([*first, *second], {"last_consolidated": 6}, 6),
        "as-text": ([*first, *second], {"last_archived": "2.0"}, 2),
        "in-a-call": ([*first, *second], {"last_archived": 4}, 2),
        "spoiled": ([user("one"), "{spoiled", *second, *first], {"last_archived": 6}, 5),
        "inserted": ([user("one"), "noise", reply("1"), *second], {"last_archived": 2}, 2),
        "beyond": ([*first, *second], {"last_archived": 7}, 0),
    }
    for name, (rows, header, _) in cases.items():
        move.session(f"api:{name}", *rows, summary="(nothing)", **header)
    await move()
    agent = await start(model := ScriptedModel(default="Hi."), session_ttl_minutes=15)
    await agent.settle()
    assert (model.requests, (await agent.sessions.health()).coverage_faults) == ([], [])
    for name, (_, _, archived) in cases.items():
        stored = await agent.sessions.read(f"http:{name}")
        assert sum(each.id <= stored.session.cleared_to for each in stored.messages) == archived, name
        assert [each.kind for each in stored.summaries] == ["excerpt"] * bool(archived)
        await prompt(agent, model, f"http:{name}")


async def test_chats_keep_their_people_and_memory_reaches_only_the_owner(move, start):
    for key in ("telegram:1", "telegram:2", "telegram:-5", "slack:C1:17.5", "slack:D1", "discord:9", "bare"):
        move.session(key, user(f"Said in {key}"), reply("Yes"))
    move.write("workspace/memory/MEMORY.md", "- The boat is Petrel")
    log = [{"content": f"Log of {key}", "session_key": key} for key in ("telegram:1", "telegram:2", "cli:direct")]
    move.write("workspace/memory/history.jsonl", "\n".join(map(json.dumps, log)))
    assert "`discord:`" in await move("--owner", "telegram:1")
    assert (await move.keys())["cli:bare"] == "cli:user"
    kept = (move.workspace / "nanobot-history.md").read_text()
    assert [f"Log of {each['session_key']}" in kept for each in log] == [True, False, True]
    agent = await start(model := ScriptedModel(default="Hi."))
    groups = {each.session.address: each.session.is_group for each in await agent.sessions.overviews()}
    assert {(each.chat_id, each.thread_id) for each in groups if groups[each]} == {("-5", None), ("C1", "17.5")}
    with pytest.raises(NotYourSessionError):
        await agent.ask("Mine?", session="telegram:2", person="3")
    assert "Petrel" in await prompt(agent, model, "telegram:1")
    assert "Petrel" not in await prompt(agent, model, "telegram:2")
    assert "Petrel" not in await prompt(agent, model, "telegram:-5", person="1", group=True, role="owner")
    assert "Said in slack:D1" in await prompt(agent, model, "slack:D1", person="U1")


async def test_memory_files_become_statements_without_templates_or_keys(move, start):
    move.write("workspace/USER.md", "- **Name**: (your name)\n### Technical Level\n- [ ] Beginner\n- [x] Expert\n- \n")
    move.write("workspace/SOUL.md", "# Soul\n")
    move.write(
        "workspace/memory/MEMORY.md",
        "## Important Notes\n(Things to remember)\nBo is her\nbrother.\n\n## Trips\n- Oslo:\n  - in May\n"
        "<!-- a comment -->\n- The wifi password is Tr0ub4dor&3x\n",
    )
    report = await move()
    assert "MEMORY.md, line 10" in report and "Tr0ub4dor" not in report
    assert await facts(await start(ScriptedModel())) == [
        "Bo is her\nbrother.",
        "Trips: Oslo: in May",
        "Technical Level: Expert",
    ]
    assert not (move.workspace / "AGENTS.md").exists()


async def test_jobs_that_cannot_run_here_are_reported(move, start):
    move.jobs(
        group=job("telegram:-5:topic:3", originMetadata={"user_id": 2}),
        legacy=job(None, channel="telegram", to="2"),
        removed=job("telegram:2"),
        off=job("telegram:2") | {"enabled": False},
        past=job("telegram:2", {"kind": "at", "atMs": 1000}),
        wrong=job("telegram:2", {"kind": "cron", "expr": "often"}),
        nobodys=job("telegram:-5", {"kind": "at", "atMs": LATER_MS}),
        elsewhere=job("discord:1"),
        shapeless={},
    )
    move.write("workspace/cron/action.jsonl", {"action": "del", "params": {"job_id": "removed"}})
    report = await move()
    assert counts(report)["schedules"] == 2
    assert all(f"job {name}" in report for name in ("off", "past", "wrong", "nobodys", "elsewhere", "9"))
    agent = await start(ScriptedModel())
    cancelled = await agent.ask("/schedule cancel 1", session="telegram:-5:3", person="2", group=True)
    assert cancelled.text == "Cancelled schedule 1."


async def test_links_are_not_followed(move, tmp_path):
    (foreign := tmp_path / "foreign").mkdir()
    (foreign / "SKILL.md").write_text("FOREIGN")
    move.session("cli:foreign", user("FOREIGN")).rename(foreign / "a.jsonl")
    move.write("workspace/skills/plain/SKILL.md", "# Plain notes\nNo front matter.")
    move.write("workspace/skills/plain/run.sh", "true").chmod(0o755)
    links = {"skills/linked": "", "skills/plain/dir": "", "skills/plain/file": "SKILL.md", "USER.md": "SKILL.md"}
    for name, to in (links | {"memory": "", "sessions/a.jsonl": "a.jsonl"}).items():
        (move.folder / "workspace" / name).symlink_to(foreign / to)
    report = await move()
    assert report.count("links are not followed") == 6
    assert [kind for kind, number in counts(report).items() if number] == ["skills", "files"]
    assert sorted(each.name for each in move.workspace.glob("skills/*/*")) == ["SKILL.md", "run.sh"]
    assert 'description: "Plain notes"' in (move.workspace / "skills/plain/SKILL.md").read_text()
    assert (move.workspace / "skills/plain/run.sh").stat().st_mode & stat.S_IXUSR


@pytest.mark.parametrize("where", ["in the copy", "outside", "named"])
async def test_the_workspace_is_found(move, start, tmp_path, monkeypatch, where):
    monkeypatch.setenv("HOME", str(tmp_path))
    for folder, text in ((".nanobot/workspace", "the original"), ("notes", "outside"), ("other", "named")):
        (tmp_path / folder).mkdir(parents=True)
        (tmp_path / folder / "USER.md").write_text(text)
    (tmp_path / ".nanobot/config.json").write_text("{}")
    move.write("workspace/USER.md", "in the copy")
    configured = "~/notes" if where == "outside" else str(tmp_path / ".nanobot/workspace")
    move.write("config.json", {"agents": {"defaults": {"workspace": configured}}})
    await move(*["--workspace", tmp_path / "other"] * (where == "named"))
    assert await facts(await start(ScriptedModel())) == [where]


async def test_the_written_configuration_passes_the_doctor_and_answers(move, cli, model_server):
    server = await model_server("Ahoy.")
    move.recorded("0.3.5")
    settings = json.loads((move.folder / "config.json").read_text())
    settings["providers"]["custom"]["apiBase"] = server.url
    move.write("config.json", settings | {"channels": {}})
    await move()
    cli.config = move.written
    assert "with 1 skill" in await move.command("doctor")
    async with Runtime.from_config(move.written) as agent:
        assert (await agent.ask("Hello", session="http:bob")).text == "Ahoy."
    assert server.headers[0]["Authorization"] == f"Bearer {SECRETS[0]}"


@pytest.mark.parametrize(
    ("defaults", "providers", "expected"),
    [
        ({}, {"anthropic": {"apiKey": "k"}}, {"name": "anthropic/claude-opus-4-5", "api_key": "k"}),
        ({}, {"openrouter": {"apiKey": "k"}}, {"name": "openrouter/anthropic/claude-opus-4-5", "api_key": "k"}),
        (
            {"model": "deepseek-chat", "temperature": 0.7},
            {"openai": {"apiKey": "other"}, "deepseek": {"api_key": "${MY_KEY}"}},
            {"name": "deepseek/deepseek-chat", "api_key": "${MY_KEY}", "params": {"temperature": 0.7}},
        ),
        (
            {"modelPreset": "home"},
            {"myProxy": {"apiBase": "http://localhost:1/v1"}},
            {"name": "openai/small", "api_base": "http://localhost:1/v1", "api_key": "none"},
        ),
        ({"provider": "openai_codex"}, {}, None),
        ({}, {}, None),
    ],
)
async def test_the_model_follows_its_provider(move, monkeypatch, defaults, providers, expected):
    monkeypatch.setenv("MY_KEY", "k")
    presets = {"home": {"model": "myProxy/small"}}
    move.write("config.json", {"agents": {"defaults": defaults}, "providers": providers, "modelPresets": presets})
    assert ("The model:" in await move()) == (expected is None)
    assert move.settings().get("model") == expected


@pytest.mark.parametrize(
    ("name", "section", "allowed"),
    [
        ("telegram", {"allowFrom": [1, "2|bo", "-100", "carol"]}, ["1", "2", "7"]),
        ("telegram", {"allowFrom": ["*"]}, ["*", "7"]),
        ("slack", {}, []),
        ("slack", {"allowFrom": ["*"], "dm": {"policy": "allowlist", "allowFrom": ["U1", "*"]}}, ["U1"]),
        ("slack", {"allowFrom": ["U1"], "groupPolicy": "allowlist", "groupAllowFrom": ["C1"]}, []),
        ("slack", {"allowFrom": ["U1"], "dm": {"enabled": False}}, []),
        ("discord", {"allowFrom": [12, "ann#1"]}, ["12"]),
        ("discord", {"allowFrom": ["*"], "allowChannels": ["5"]}, []),
        ("matrix", MATRIX | {"allowFrom": ["@ann:x.test", "ann"]}, ["@ann:x.test"]),
        ("matrix", MATRIX | {"allowFrom": ["*"], "groupPolicy": "allowlist"}, []),
        ("email", MAIL | {"allowFrom": ["ann@x.test", "*@x.test", "x.test"]}, ["ann@x.test"]),
    ],
)
async def test_allow_lists_never_widen(move, name, section, allowed):
    tokens = {"enabled": True, "token": "1:a", "botToken": "xoxb-1", "appToken": "xapp-1"}
    move.write("config.json", {"channels": {name: tokens | section}})
    move.write("pairing.json", {"approved": {"telegram": ["7|di"]}})
    await move()
    written = move.settings()["channels"][name]
    assert (written["allow_from"], written.get("owners")) == (allowed, None)


async def test_the_recorded_sections_of_discord_matrix_and_email_are_carried_once_they_are_filled_in(move):
    move.recorded("0.3.5")
    settings = json.loads((move.folder / "config.json").read_text())
    mail = {"fromAddress": "Bot <agent@x.test>", "smtpPort": 465, "smtpUseSsl": True, "verifyDkim": False}
    mail |= MAIL | {"trustedAuthservIds": ["mx.x.test", "mx2.x.test"], "postAction": "delete"}
    for name, filled in {"discord": {"token": "made-up-token"}, "matrix": MATRIX, "email": mail}.items():
        settings["channels"][name] |= filled | {"enabled": True}
    move.write("config.json", settings)
    report = await move("--owner", "matrix:@ann:x.test")
    channels = move.settings()["channels"]
    assert channels["discord"] == {"token": "made-up-token", "allow_from": []}
    account = {"homeserver": "https://matrix.org", "user_id": "@bot:x.test", "access_token": "made-up-token"}
    assert channels["matrix"] == account | {"allow_from": [], "owners": ["@ann:x.test"]}
    imap = {"host": "in.x.test", "port": 993, "user": "bot@x.test", "password": "made-up", "folder": "INBOX"}
    assert channels["email"] == {
        "address": "agent@x.test",
        "name": "Bot",
        "imap": imap | {"security": "tls"},
        "smtp": {"host": "out.x.test", "port": 465, "security": "tls"},
        "authserv_id": ["mx.x.test", "mx2.x.test"],
        "allow_from": [],
    }
    assert "postAction" in report and "matrix.groupPolicy" in report and "made-up" not in report


@pytest.mark.parametrize(
    ("name", "section", "cause"),
    [
        ("matrix", {"userId": "@bot:x.test", "password": "made-up"}, "an access token is needed"),
        ("email", MAIL | {"consentGranted": False}, "not allowed to answer mail"),
        ("email", MAIL | {"autoReplyEnabled": False}, "not allowed to answer mail"),
        ("feishu", {}, "no such channel"),
    ],
)
async def test_a_channel_that_cannot_run_as_it_did_is_reported(move, name, section, cause):
    move.write("config.json", {"channels": {name: section | {"enabled": True}}})
    assert cause in await move() and not move.settings()["channels"]


async def test_the_chats_of_discord_matrix_and_email_get_their_keys_here(move):
    for key in ("discord:9:thread:10", "matrix:!a:x.test", "matrix:!a:x.test:thread:$b", "email:Ann@x.test"):
        move.session(key, user("Hello"), reply("Yes"))
    move.jobs(mail=job("email:ann@x.test"), room=job("matrix:!a:x.test", originMetadata={"user_id": "@ann:x.test"}))
    report = await move()
    assert await move.keys() == {
        "discord:9:10": None,
        "matrix:!a:x.test": None,
        "matrix:!a:x.test:$b": None,
        "email:ann@x.test": "email:ann@x.test",
    }
    assert counts(report)["schedules"] == 1 and "job room" in report


@pytest.mark.parametrize(
    ("web", "expected"),
    [
        ({"search": {"provider": "Tavily", "apiKey": "k"}}, {"provider": "tavily", "api_key": "k"}),
        ({"search": {"apiKey": "k"}}, {"provider": "brave", "api_key": "k"}),
        (
            {"search": {"provider": "searxng", "baseUrl": "http://s.test"}},
            {"provider": "searxng", "url": "http://s.test"},
        ),
        ({"search": {"provider": "kagi", "apiKey": "k"}}, None),
        ({"search": {"provider": "duckduckgo"}}, None),
    ],
)
async def test_web_search_replaces_the_current_one_whole_or_is_reported(move, cli, web, expected):
    cli.configure(None, web_search=(current := {"provider": "searxng", "url": "http://current.test"}))
    move.write("config.json", {"tools": {"web": web}})
    assert ("tools.web.search" in await move()) == (expected is None)
    assert move.settings()["web_search"] == (expected or current)


async def test_settings_are_laid_over_the_current_ones_and_faulty_ones_are_reported(move, cli):
    telegram = {"token": "9:old", "owners": [5], "allow_from": [7]}
    rules = {"owner": {"mcp_notes_find": "ask"}}
    cli.configure(None, sessionTtlMinutes=1, tools=rules, channels={"telegram": telegram}, limits={"daily_usd": 3})
    servers = {"notes": {"command": "notes", "enabledTools": ["find", "add"]}, "old": {"url": "http://a/SECRET/sse"}}
    move.write(
        "config.json",
        {
            "agents": {"defaults": {"idleCompactAfterMinutes": 30}},
            "channels": {"telegram": {"enabled": True, "token": "1:new"}, "discord": {"enabled": True}},
            "api": {"host": "192.0.2.1"},
            "tools": {"exec": {"enable": False}, "mcpServers": servers},
        },
    )
    report = await move("--owner", "telegram:1")
    assert all(each in report for each in ("channels.discord", "MCP server old", "channel http", "telegram.token`"))
    assert "SECRET" not in report
    settings = move.settings()
    assert (settings["sessionTtlMinutes"], settings["limits"]) == (30, {"daily_usd": 3})
    assert settings["channels"] == {"telegram": {"token": "1:new", "owners": [5, "1"], "allow_from": [7]}}
    assert list(settings["mcp_servers"]) == ["notes"]
    denied = {"shell": "deny", "mcp_notes_*": "deny"}
    assert settings["tools"] == {"owner": denied | rules["owner"] | {"mcp_notes_add": "allow"}, "member": denied}


async def test_nanobots_clients_become_no_owners_and_a_deleted_configuration_is_written_again(move, cli):
    cli.configure(None, http={"role": "owner"})
    move.write("config.json", {"api": {"host": "192.0.2.1", "apiKey": "shared-with-all"}})
    for _ in range(2):
        assert "members" in await move()
        assert "role" not in move.settings()["channels"]["http"]
        move.written.unlink()


async def test_passwords_in_the_log_and_other_workspaces_sessions_are_reported_and_left(move):
    move.write("workspace/memory/HISTORY.md", "Went sailing.\n\nThe password: hunter2hunter2")
    move.write("workspace/.nanobot/workspace-id", "aa")
    for name in ("aa", "bb"):
        move.session(f"cli:{name}", user("Hello"), name=f"sessions/{name}/one.jsonl")
    report = await move()
    assert "sessions/bb" in report and "1 entry with a password" in report and list(await move.keys()) == ["cli:aa"]
    assert (move.workspace / "nanobot-history.md").read_text() == "Went sailing.\n"


async def test_an_imported_fact_is_corrected_in_the_console(move, start, stack):
    move.write("workspace/memory/MEMORY.md", "- The boat is green")
    await move()
    console = await Console.on(agent := await start(ScriptedModel(default='{"conflicts": []}')), stack)
    await console.post("facts/correct", id=1, text="The boat is blue")
    await agent.memory.flush()
    assert [each.text for each in await agent.memory.facts(person="cli:user")] == ["The boat is blue"]


async def test_bad_usage_names_its_cause(move, cli):
    assert "usually ~/.nanobot" in (await cli("import", "nanobot", move.folder / "workspace", code=2)).err
    cli.configure(None, workspace=str(move.folder / "workspace"))
    with pytest.raises(ConfigError, match="`workspace` is among nanobot's files"):
        await move()
    move.write("config.json", '{\n"api": {"apiKey": "SECRET",}}')
    with pytest.raises(ConfigError, match="not valid JSON at line 2"):
        await move()
    assert not cli.data.exists()
