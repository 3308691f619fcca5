import compileall
import gc
import os
import shutil
import sys
from contextlib import AsyncExitStack, asynccontextmanager

import pytest
from loguru import logger

from agentloop import Runtime
from agentloop.testing import ModelServer, MovableClock
from agentloop.turn import recent_windows
from tests.browsers import browser, visit  # noqa: F401
from tests.consoles import Console
from tests.platforms import Slack, Telegram
from tests.postgres import Postgres, find_programs
from tests.support import (
    NO_LIMITS,
    OWN_TOOLS_ONLY,
    ROOT,
    Cli,
    bytes_under,
    create_store,
    is_provider_variable,
    serving,
    until,
)


def pytest_addoption(parser):
    parser.addoption(
        "--store", choices=["sqlite", "postgres"], default="sqlite", help="What the tests keep their data in"
    )
    parser.addoption("--integration", action="store_true", help="Run the tests marked `integration` or `slow`")


@pytest.hookimpl(wrapper=True)
def pytest_runtest_makereport(item):
    report = yield
    if report.skipped and item.get_closest_marker("integration"):
        report.outcome = "failed"
    return report


def is_wanted(item, config):
    if item.get_closest_marker("integration"):
        return config.getoption("integration")
    if not item.get_closest_marker("slow"):
        return not config.getoption("integration")
    # One that needs PostgreSQL in any case runs only once.
    return config.getoption("store") == "postgres" or (
        config.getoption("integration") and "postgres" not in item.fixturenames
    )


def pytest_collection_modifyitems(config, items):
    items[:] = [each for each in items if is_wanted(each, config)]
    if config.getoption("store") == "postgres":
        uses_store = [each for each in items if "database_url" in each.fixturenames]
        first_cases = {each.function: each for each in reversed(uses_store)}
        items[:] = [
            each
            for each in uses_store
            if not each.get_closest_marker("sqlite_only")
            and (each is first_cases[each.function] or not each.get_closest_marker("one_case_on_postgres"))
        ]


def pytest_configure(config):
    gc.set_threshold(5000, 10, 20)  # At the usual ones, looking through the imported SDKs takes a tenth of the run.
    # Where Python is told to write no bytecode, each of the many processes that tests start would compile anew.
    sys.dont_write_bytecode = False
    if not hasattr(config, "workerinput"):
        for package in ("agentloop", "channels", "commands"):
            compileall.compile_dir(ROOT / package, quiet=1)


@pytest.fixture(autouse=True)
def no_keys_or_user_files(monkeypatch, tmp_path):
    for name in filter(is_provider_variable, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))


@pytest.fixture(autouse=True)
def short_windows_are_kept(monkeypatch):
    """So that the tests' short chats take the path of a long one, on which a stale window could leak."""
    monkeypatch.setattr(recent_windows, "_FEWEST_MESSAGES", 4)


@pytest.fixture(scope="module")
def anyio_backend():
    return "asyncio"


@pytest.fixture
def clock():
    return MovableClock()


@pytest.fixture
def logs():
    lines = []
    sink = logger.add(lines.append, level="DEBUG", format="{message}")
    yield lines
    logger.remove(sink)


@pytest.fixture(scope="session")
def postgres(pytestconfig):
    if not find_programs():
        (pytest.fail if pytestconfig.getoption("store") == "postgres" else pytest.skip)("PostgreSQL is not installed")
    with Postgres() as server:
        yield server


@pytest.fixture
def database_url(request):
    """None for SQLite."""
    if request.config.getoption("store") == "sqlite":
        yield None
        return
    server = request.getfixturevalue("postgres")
    yield (url := server.new_database() if request.node.get_closest_marker("blank_database") else server.new_store())
    server.drop_database(url)


@pytest.fixture
def stored_bytes(request, tmp_path, database_url):
    """Reads the files of this test's store, or on PostgreSQL its rows."""

    def read():
        rows = request.getfixturevalue("postgres").dump(database_url) if database_url else b""
        return rows + bytes_under(tmp_path / "data")

    return read


@pytest.fixture
async def stack(database_url):
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture(scope="session")
def empty_sqlite(tmp_path_factory):
    create_store(folder := tmp_path_factory.mktemp("empty") / "data")
    return folder / "agentloop.db"


@pytest.fixture
def make(request, tmp_path, clock, database_url, empty_sqlite):
    """Builds a runtime on this test's store and clock. Without a policy, it offers only the test's own tools."""
    defaults = {"data_dir": tmp_path / "data", "clock": clock, "policy": OWN_TOOLS_ONLY, "limits": NO_LIMITS}
    defaults["database_url"] = database_url

    def build(model, **settings):
        is_usual = not {"data_dir", "database_url"} & settings.keys() and database_url is None
        if is_usual and not defaults["data_dir"].exists() and not request.node.get_closest_marker("blank_database"):
            defaults["data_dir"].mkdir(0o700)
            shutil.copy(empty_sqlite, defaults["data_dir"])  # The migrations would take longer than most tests.
        return Runtime(model, **(defaults | settings))

    return build


@pytest.fixture
def start(make, stack):
    return lambda model, **settings: stack.enter_async_context(make(model, **settings))


@pytest.fixture
def console_on(start, stack):
    async def begin(model, console=None, **settings):
        return await Console.on(await start(model, **settings), stack, **(console or {}))

    return begin


@pytest.fixture
def model_server(stack):
    return lambda *steps, **options: stack.enter_async_context(ModelServer(*steps, **options))


@pytest.fixture
def cli(tmp_path, stack, database_url):
    return Cli(tmp_path, stack, database_url)


@pytest.fixture(params=[Telegram, Slack])
async def platform(request):
    chosen = request.param()
    async with chosen.server:
        yield chosen
    assert chosen.server.violations == []


@pytest.fixture
def bot(platform, make):
    """`async with bot(model)` serves the platform. By default, person 1 is an owner and 2 and 3 are members."""

    @asynccontextmanager
    async def serve(model, access=None, connects=True, **settings):
        known = {"owners": [platform.id(1)], "allow_from": [platform.id(2), platform.id(3)]}
        section = platform.settings(**known if access is None else access)
        async with (
            make(model, channels={platform.name: section}, **settings) as agent,
            serving(agent, platform.channel(section)),
        ):
            await until(lambda: platform.is_connected or not connects)
            yield agent

    return serve
