import os
from contextlib import AsyncExitStack

import pytest
from loguru import logger

from agentloop import Runtime
from agentloop.testing import ModelServer, MovableClock
from tests.support import OWN_TOOLS_ONLY, Cli, is_provider_variable


@pytest.fixture(autouse=True)
def no_keys_or_user_files(monkeypatch, tmp_path):
    for name in filter(is_provider_variable, list(os.environ)):
        monkeypatch.delenv(name)
    monkeypatch.setenv("XDG_CONFIG_HOME", str(tmp_path / "xdg-config"))
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path / "xdg-data"))


@pytest.fixture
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


@pytest.fixture
async def stack():
    async with AsyncExitStack() as opened:
        yield opened


@pytest.fixture
def make(tmp_path, clock):
    """Builds a runtime on this test's store and clock. Without a policy, it offers only the test's own tools."""
    defaults = {"data_dir": tmp_path / "data", "clock": clock, "policy": OWN_TOOLS_ONLY}
    return lambda model, **settings: Runtime(model, **(defaults | settings))


@pytest.fixture
def start(make, stack):
    return lambda model, **settings: stack.enter_async_context(make(model, **settings))


@pytest.fixture
def model_server(stack):
    return lambda *steps, **options: stack.enter_async_context(ModelServer(*steps, **options))


@pytest.fixture
def cli(tmp_path, stack):
    return Cli(tmp_path, stack)
