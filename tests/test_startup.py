"""A process loads only what it uses."""

import subprocess
import sys

import pytest

import agentloop

pytestmark = pytest.mark.sqlite_only


def loaded_by(code, *arguments):
    script = f"import atexit, sys; atexit.register(lambda: print(*sys.modules)); {code}"
    return set(subprocess.check_output([sys.executable, "-c", script, *arguments], text=True).splitlines()[-1].split())


def test_the_package_loads_its_parts_on_first_use():
    loaded = loaded_by("import agentloop; agentloop.errors.ConfigError; assert not hasattr(agentloop, 'nothing')")
    assert "agentloop.errors" in loaded
    assert loaded & {"agentloop.runtime", "pydantic"} == set()


def test_the_public_names_can_be_listed_and_an_unknown_one_is_refused():
    assert {"Runtime", *agentloop.__all__} <= set(dir(agentloop))
    with pytest.raises(AttributeError, match="'agentloop' has no attribute 'Runtim'"):
        agentloop.Runtim  # noqa: B018


def test_a_command_on_the_store_loads_no_runtime_and_no_other_command(tmp_path):
    (config := tmp_path / "config.yaml").write_text(f"data_dir: {tmp_path / 'data'}")
    loaded = loaded_by("from agentloop.cli import main; main()", "sessions", "list", "-c", config)
    assert "agentloop.cli.sessions" in loaded
    assert loaded & {"agentloop.wiring", "agentloop.cli.doctor", "agentloop.admin.admin", "aiohttp"} == set()
