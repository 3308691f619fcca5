"""Kills, damaged files, a full disk and upgrades."""

import gzip
import json
import resource
import shutil
import signal
import sqlite3
import sys
from contextlib import closing, contextmanager

import anyio
import openai
import psutil
import psycopg
import pytest

from agentloop.checks import store as store_checks
from agentloop.cli.stopped_agent import StoppedAgent
from agentloop.errors import StorageError
from agentloop.plugins import read_config
from agentloop.storage import drafts, postgres, schema, sqlite
from agentloop.storage.backup import back_up
from agentloop.store import open_store
from agentloop.testing import ScriptedModel
from tests.support import ROOT, bytes_under, echo, transcript, until

pytestmark = pytest.mark.anyio
# The real command, which sends itself a signal when it first calls the named function.
INTERRUPTED = """
import os, pkgutil, sys
from agentloop.cli import main
owner, name, number = sys.argv[1:4]
del sys.argv[1:4]
setattr(pkgutil.resolve_name(owner), name, lambda *_: os.kill(os.getpid(), int(number)))
main()
"""


async def interrupt(cli, owner, name, number, *words):
    arguments = map(str, (owner, name, int(number), *words, "-c", cli.config))
    process = await cli.spawn(sys.executable, "-c", INTERRUPTED, *arguments)
    _, err = await process.communicate()
    assert process.returncode == -number, err


async def findings(cli, level):
    return "\n".join(
        [
            each.text
            async for each in store_checks.findings(StoppedAgent(read_config(cli.config)), "services")
            if each.level == level
        ]
    )


async def health(api):
    async with api.http.get("/health") as response:
        return response.status, await response.text()


def hidden(folder):
    return sorted(each.name for each in folder.glob(".*"))


@contextmanager
def connected(path, database_url=None):
    if database_url:
        with psycopg.connect(database_url, autocommit=True) as connection:
            yield connection
    else:
        with closing(sqlite3.connect(path, isolation_level=None)) as connection:
            yield connection


def overwrite_page(store, name):
    with connected(store) as db:
        db.execute("PRAGMA wal_checkpoint(TRUNCATE)")
        row = db.execute("SELECT rootpage FROM sqlite_master WHERE name = ?", [name]).fetchone()
    with store.open("r+b") as file:
        file.seek((row[0] - 1 if row else 0) * 4096)
        file.write(b"\xa5" * 4096)


DAMAGE = {
    "first page": lambda store: overwrite_page(store, None),
    "a table": lambda store: overwrite_page(store, "messages"),
    "an index that is seldom read": lambda store: overwrite_page(store, "evidence_by_case"),
    "emptied": lambda store: store.write_bytes(b""),
    "one byte": lambda store: store.write_bytes(b"S"),
    "cut short": lambda store: store.write_bytes(store.read_bytes()[:40960]),
}


@pytest.fixture
async def store(cli, make):
    cli.configure(None)
    async with make(ScriptedModel(default=echo)) as agent:
        await agent.ask("My secret is zq1x", session="ann")
    return cli.data / "agentloop.db"


@pytest.fixture
def next_format(monkeypatch, tmp_path):
    """Calling it makes this process a later version of agentloop."""

    def upgrade(script="ALTER TABLE messages ADD COLUMN mood TEXT;"):
        (path := tmp_path / "next.sql").write_text(script)
        version = schema.FORMAT_VERSION
        monkeypatch.setattr(schema, "MIGRATIONS", [*schema.MIGRATIONS, path])
        for module in (schema, sqlite, postgres):
            monkeypatch.setattr(module, "FORMAT_VERSION", version + 1)
        return version

    yield upgrade
    schema.tables_of.cache_clear()


async def test_an_erasure_killed_after_its_commit_says_so_and_is_finished_at_the_next_start(
    cli, store, make, database_url
):
    database = "agentloop.storage.postgres:_Postgres" if database_url else "agentloop.storage.sqlite:_Sqlite"
    # An open store keeps its log, as it does while `serve` runs.
    async with open_store(cli.data, database_url) as db:
        await db.write(lambda tx: tx.execute("UPDATE messages SET content = content || ' again'"))
        await interrupt(
            cli, database, "purge", signal.SIGKILL, "memory", "forget", "--person", "app:ann", "--all", "-y"
        )
        assert "receipt 1 is unfinished" in await findings(cli, "failed")
        assert "UNFINISHED" in (await cli("memory", "receipts")).out
        async with make(ScriptedModel()) as agent:
            (receipt,) = await agent.memory.receipts()
            assert (receipt.rewrite_pending, receipt.counts["messages"]) == (False, 2)
    assert b"zq1x" not in bytes_under(cli.data) and await findings(cli, "failed") == ""


@pytest.mark.sqlite_only
async def test_a_rewrite_that_fails_stays_owed_and_prevents_no_start(store, make, monkeypatch, logs):
    def no_room(path):
        raise sqlite3.OperationalError("database or disk is full")

    with connected(store) as db:  # A trace in a free page, which only a rewrite removes.
        db.executescript("PRAGMA secure_delete = OFF; CREATE TABLE old AS SELECT * FROM messages; DROP TABLE old")
    with monkeypatch.context() as patch:
        patch.setattr(sqlite, "_rewrite", no_room)
        async with make(ScriptedModel()) as agent:
            with pytest.raises(StorageError, match="traces may be left"):
                await agent.memory.erase("app:ann")
        async with make(ScriptedModel()) as agent:
            assert [each.rewrite_pending for each in await agent.memory.receipts()] == [True]
    assert any("Erased text may be left" in line for line in logs)
    async with make(ScriptedModel()):
        assert b"zq1x" not in bytes_under(store.parent)


@pytest.mark.sqlite_only
async def test_a_deletion_killed_before_the_log_was_emptied_is_finished_by_the_next_process(cli, store):
    with connected(store) as db:
        db.executescript("PRAGMA secure_delete = ON; UPDATE messages SET content = 'Edited'")
        shutil.copytree(cli.data, killed := cli.data.with_name("killed"))
    assert b"zq1x" in bytes_under(killed)
    async with open_store(killed, None):
        await until(lambda: b"zq1x" not in bytes_under(killed))


@pytest.mark.sqlite_only
async def test_a_stopped_backup_leaves_nothing_and_a_killed_one_is_cleared_by_the_next(cli, store, tmp_path):
    (folder := tmp_path / "backups").mkdir()
    await interrupt(cli, "os", "fsync", signal.SIGTERM, "backup", folder)
    assert list(folder.iterdir()) == []
    await interrupt(cli, "os", "fsync", signal.SIGKILL, "backup", folder)
    assert b"zq1x" in bytes_under(folder)
    (folder / ".agentloop-20260101-120000.db.77.tmp").write_text("A draft of the first release")
    (folder / ".notes.77.tmp").write_text("Not ours")
    back_up(store, folder / "copy.db")
    assert sorted(each.name for each in folder.iterdir()) == [".notes.77.tmp", "copy.db"]


@pytest.mark.sqlite_only
async def test_a_backup_leaves_alone_another_that_is_under_way(store, tmp_path):
    with drafts.draft_folder(tmp_path) as other:
        back_up(store, tmp_path / "copy.db")
        assert other.exists()
    assert hidden(tmp_path) == []


@pytest.mark.sqlite_only
async def test_a_stopped_import_leaves_no_partial_folder(cli, tmp_path):
    cli.configure(None)
    home = shutil.copytree(ROOT / "tests/data/nanobot/0.3.5", tmp_path / "nanobot")
    await interrupt(cli, "pathlib:Path", "rename", signal.SIGTERM, "import", "nanobot", home)
    assert (cli.data / "workspace").exists() and list(cli.data.rglob(".*")) == []


@pytest.mark.sqlite_only
@pytest.mark.parametrize("kind", DAMAGE)
async def test_doctor_fails_on_damage(cli, store, kind):
    assert await findings(cli, "failed") == ""
    DAMAGE[kind](store)
    before = store.read_bytes()
    assert "restore a backup" in await findings(cli, "failed")
    assert store.read_bytes() == before


@pytest.mark.sqlite_only
async def test_an_emptied_store_is_not_started_anew_and_replaces_no_backup(store, make, tmp_path):
    back_up(store, copy := tmp_path / "copy.db")
    store.write_bytes(b"")
    with pytest.raises(StorageError, match="restore a backup"):
        await make(ScriptedModel()).__aenter__()
    with pytest.raises(StorageError, match="restore a backup"):
        back_up(store, copy)
    shutil.copy(copy, store)
    async with make(ScriptedModel()) as agent:
        assert ("user", "My secret is zq1x") in await transcript(agent, "app:ann")


@pytest.mark.sqlite_only
async def test_those_that_create_a_store_together_do_not_take_it_for_damaged(tmp_path):
    async def use():
        async with open_store(tmp_path / "data", None) as db:
            await db.check_integrity()

    async with anyio.create_task_group() as tasks:
        for _ in range(6):
            tasks.start_soon(use)
    assert hidden(tmp_path / "data") == [] and not list((tmp_path / "data").glob("*.format-*"))


@pytest.mark.sqlite_only
@pytest.mark.parametrize("kind", ["an index that is seldom read", "emptied"])
async def test_health_fails_on_damage_under_a_running_server(cli, store, model_server, kind):
    cli.configure(await model_server(default=echo))
    _, api = await cli.serve()
    await api.ask("Hello")
    DAMAGE[kind](store)

    async def fails():
        return not await api.healthy()

    await until(fails)
    status, text = await health(api)
    assert status == 503 and "restore a backup" in text and str(cli.data) not in text
    with pytest.raises(openai.InternalServerError, match="restore a backup"):
        await api.ask("This would be lost with the restore")


@pytest.mark.sqlite_only
async def test_health_fails_while_the_disk_is_full(cli, model_server):
    cli.configure(await model_server(default=echo))
    process, api = await cli.serve()

    def limit(size):
        psutil.Process(process.pid).rlimit(resource.RLIMIT_FSIZE, (size, resource.RLIM_INFINITY))

    limit(1)
    status, text = await health(api)
    assert status == 503 and "disk full" in text
    limit(resource.RLIM_INFINITY)
    assert await api.healthy() and await api.ask("Hello") == "re: Hello"

    limit(300_000)  # A new file has some room, but the store's log soon has none.
    with pytest.raises(openai.InternalServerError, match="disk"):
        for _ in range(20):
            await api.ask("Hello")
    assert (await health(api))[0] == 503
    limit(resource.RLIM_INFINITY)
    assert await api.healthy()


async def test_health_fails_while_postgres_reports_a_full_disk(start, database_url):
    if not database_url:
        pytest.skip("needs --store postgres")
    agent = await start(ScriptedModel(default=echo))
    with connected(None, database_url) as db:
        db.execute("""CREATE FUNCTION no_room() RETURNS trigger LANGUAGE plpgsql AS $$ BEGIN RAISE disk_full; END $$;
                      CREATE TRIGGER no_room BEFORE INSERT ON agentloop_commits EXECUTE FUNCTION no_room()""")
        with pytest.raises(StorageError):
            await agent.ask("Hello")
        with pytest.raises(StorageError, match="disk full"):
            await agent.bus.check_health()
        db.execute("DROP TRIGGER no_room ON agentloop_commits")
    await agent.bus.check_health()
    assert (await agent.ask("Hello")).text == "re: Hello"


@pytest.mark.sqlite_only
@pytest.mark.parametrize("reason", ["request", "retention"])
async def test_a_migration_leaves_a_copy_until_an_erasure(cli, store, make, next_format, reason):
    old = next_format()
    async with make(ScriptedModel()) as agent:
        with connected(copy := store.with_name(f"agentloop.db.format-{old}")) as db:
            assert db.execute("PRAGMA user_version").fetchone() == (old,)
            assert ("My secret is zq1x",) in db.execute("SELECT content FROM messages").fetchall()
        assert copy.stat().st_mode & 0o777 == 0o600 and str(copy) in await findings(cli, "warning")
        await agent.memory.erase("app:ann", reason=reason)
        assert not copy.exists() and b"zq1x" not in bytes_under(cli.data)


@pytest.mark.sqlite_only
async def test_nothing_is_migrated_without_a_good_copy(store, next_format):
    overwrite_page(store, "messages")
    before = bytes_under(store.parent)
    next_format()
    with pytest.raises(StorageError, match="restore a backup"):
        await open_store(store.parent, None).__aenter__()
    assert bytes_under(store.parent) == before


@pytest.mark.parametrize("is_old", [False, True])
@pytest.mark.parametrize(
    ("change", "named"),
    [("DROP TABLE rates", "the table rates"), ("ALTER TABLE outbox DROP COLUMN buttons", "the column outbox.buttons")],
)
async def test_a_store_that_lacks_part_of_its_format_is_refused_untouched(
    store, database_url, next_format, is_old, change, named
):
    with connected(store, database_url) as db:
        db.execute(change)
    before = bytes_under(store.parent)
    if is_old:
        next_format()
    with pytest.raises(StorageError, match=f"lacks {named}. It was not changed.*restore a backup"):
        await open_store(store.parent, database_url).__aenter__()
    assert bytes_under(store.parent) == before
    with connected(store, database_url) as db:
        assert "mood" not in [column[0] for column in db.execute("SELECT * FROM messages").description]


def add_extras(db):
    db.execute("CREATE TABLE mine AS SELECT 'kept' AS note")
    db.execute("ALTER TABLE messages ADD COLUMN label TEXT DEFAULT 'kept'")


async def test_extra_tables_and_columns_are_left_alone(store, make, database_url, next_format):
    with connected(store, database_url) as db:
        add_extras(db)
    next_format()
    async with make(ScriptedModel(default=echo)) as agent:
        assert (await agent.ask("Hello", session="bo")).text == "re: Hello"
        await agent.memory.erase("app:ann")
    with connected(store, database_url) as db:
        assert db.execute("SELECT note, label, mood FROM mine, messages").fetchall() == [("kept", "kept", None)] * 2


@pytest.mark.blank_database
async def test_a_killed_move_leaves_no_rows_and_extras_are_named(cli, database_url):
    if not database_url:
        pytest.skip("needs --store postgres")
    cli.configure(None)
    cli.data.mkdir()
    (store := cli.data / "agentloop.db").write_bytes(gzip.decompress((ROOT / "tests/data/stores/8.db.gz").read_bytes()))
    with connected(store) as db:
        add_extras(db)
    await interrupt(cli, "agentloop.storage.moving", "_continue_ids", signal.SIGKILL, "move")
    assert json.loads((await cli("sessions", "list", "--json")).out) == []
    assert "were not moved: messages.label, mine." in (await cli("move")).err
