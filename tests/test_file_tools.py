import os

import pytest

from agentloop import Runtime
from agentloop.testing import ScriptedModel, call
from tests.support import use

pytestmark = pytest.mark.one_case_on_postgres

EVERYTHING = {"owner": {"*": "allow"}, "member": {"*": "allow"}}


@pytest.fixture
def workspace(tmp_path):
    (tmp_path / "files").mkdir()
    return tmp_path / "files"


@pytest.fixture
async def do(start, workspace):
    model = ScriptedModel()
    agent = await start(model, policy=EVERYTHING, workspace=workspace)

    async def one_call(tool, *, role="owner", session="default", **arguments):
        return (await use(agent, model, call(tool, **arguments), role=role, session=session))[0]

    one_call.together = lambda *calls: use(agent, model, *calls)
    return one_call


async def test_write_read_list_and_search(do, workspace):
    await do("write_file", path="notes/a.md", content="one\nTwo é\x0c\nthree")
    assert (workspace / "notes/a.md").read_bytes() == "one\nTwo é\x0c\nthree".encode()
    assert await do("read_file", path=str(workspace / "notes/a.md")) == "one\nTwo é\x0c\nthree"
    assert await do("read_file", path="notes/a.md", start_line=2, lines=1) == "[Lines 2 to 2 of 3]\nTwo é\x0c\n"
    assert "only 3 lines" in await do("read_file", path="notes/a.md", start_line=9)
    assert await do("list_files") == "notes/"
    assert await do("list_files", glob="**/*.md") == "notes/a.md"
    assert await do("search_files", text="two É") == "notes/a.md:2: Two é"
    assert await do("search_files", text="t.o") == "Nothing was found."


async def test_an_edit_must_be_exact_and_unique(do, workspace):
    (file := workspace / "run.sh").write_text("a b a")
    file.chmod(0o755)
    assert "2 times" in await do("edit_file", path="run.sh", old_text="a", new_text="x")
    assert "not found" in await do("edit_file", path="run.sh", old_text="B", new_text="x")
    assert "not found" in await do("edit_file", path="run.sh", old_text="", new_text="x", replace_all=True)
    await do("edit_file", path="run.sh", old_text="a", new_text="x", replace_all=True)
    assert (file.read_text(), file.stat().st_mode & 0o777) == ("x b x", 0o755)


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16", "cp1252"])
async def test_an_edit_keeps_a_files_encoding_and_line_ends(do, workspace, encoding):
    (file := workspace / "a.txt").write_bytes("café\r\none\r\ntwo\r\n".encode(encoding))
    await do("edit_file", path="a.txt", old_text="one\ntwo", new_text="1\n2")
    assert file.read_bytes() == "café\r\n1\r\n2\r\n".encode(encoding)


async def test_parallel_edits_of_one_file_all_land(do, workspace):
    (workspace / "a").write_text("abcdefgh")
    await do.together(*(call("edit_file", path="a", old_text=each, new_text=each.upper()) for each in "abcdefgh"))
    assert (workspace / "a").read_text() == "ABCDEFGH"


@pytest.mark.parametrize(
    "path", ["../outside/secret", "{outside}/secret", "link/secret", "file-link", "link/new", "dangling"]
)
async def test_no_path_leaves_the_workspace(do, workspace, tmp_path, path):
    (outside := tmp_path / "outside").mkdir()
    (outside / "secret").write_text("MARKER")
    (workspace / "link").symlink_to(outside)
    (workspace / "file-link").symlink_to(outside / "secret")
    (workspace / "dangling").symlink_to(outside / "new")
    path = path.format(outside=outside)
    for result in await do.together(
        call("read_file", path=path),
        call("write_file", path=path, content="x"),
        call("edit_file", path=path, old_text="MARKER", new_text="x"),
        call("list_files", path=path),
        call("search_files", path=path, text="M"),
    ):
        assert "outside the workspace" in result
    assert await do("search_files", text="MARKER") == "Nothing was found."
    assert [(each.name, each.read_text()) for each in outside.iterdir()] == [("secret", "MARKER")]


async def test_what_is_not_a_text_file_is_named(do, workspace):
    (workspace / "image").write_bytes(b"\x89PNG\0\0\xff")
    os.mkfifo(workspace / "pipe")
    (workspace / "loop").symlink_to("loop")
    cases = {
        "image": "not a text file",
        "pipe": "not a file",
        ".": "not a file",
        "gone": "No such file",
        "a\0": "valid path",
    }
    for path, problem in cases.items():
        assert problem in await do("read_file", path=path)
    assert (await do("read_file", path="loop")).startswith("Error")


async def test_each_member_has_a_folder_of_their_own(do, workspace):
    (workspace / "owners.txt").write_text("MARKER")
    await do("write_file", role="member", session="ann", path="mine.txt", content="x")
    assert await do("list_files", role="member", session="ann") == "mine.txt"
    assert await do("list_files", role="member", session="bob") == "The folder is empty."
    assert "outside" in await do("read_file", role="member", session="ann", path=str(workspace / "owners.txt"))
    assert await do("list_files") == "owners.txt"


async def test_a_workspace_around_the_runtimes_own_files_does_not_reach_them(tmp_path):
    (config := tmp_path / "config.yaml").write_text("workspace: .\ndata_dir: data\ntools: {owner: {'*': allow}}")
    model = ScriptedModel()
    async with Runtime.from_config(config, model=model) as agent:
        reads = [call("read_file", path=path) for path in ("config.yaml", "data/agentloop.db")]
        *refused, listed = await use(agent, model, *reads, call("list_files"))
    assert ["outside the workspace" in each for each in refused] == [True, True]
    assert listed == "The folder is empty."


async def test_an_edit_cannot_blow_a_file_up(do, workspace):
    (workspace / "a").write_text("x" * 100_000)
    assert "20 MB" in await do("edit_file", path="a", old_text="x", new_text="y" * 1000, replace_all=True)
    assert (workspace / "a").stat().st_size == 100_000
