import pytest

from agentloop.testing import ScriptedModel, call
from agentloop.text import text_of_file
from tests.support import use

TEXTS = [
    "hi",
    "€5",
    "café\nTODO",
    "“a” \u2013 b",
    "\x1b[31mé",
    "# coding: cp1252\nü",
    "ok 👍🏽",
    "ok 你好",
    "a \u200bÃ©",
]
MARKED = ["utf-8", "utf-16-le", "utf-16-be", "utf-32-le", "utf-32-be"]


@pytest.fixture
async def on(start, tmp_path):
    """`await on(data, tool)` gives the result of a call on a file that holds `data`, and what it holds afterwards."""
    (folder := tmp_path / "files").mkdir()
    model = ScriptedModel()
    agent = await start(model, policy={"owner": {"*": "allow"}}, workspace=folder)

    async def one_call(data, tool, **arguments):
        (folder / "a").write_bytes(data)
        return (await use(agent, model, call(tool, path="a", **arguments)))[0], (folder / "a").read_bytes()

    return one_call


@pytest.mark.parametrize(
    ("encoding", "mark", "texts"),
    [
        *((each, "\ufeff", TEXTS[::4]) for each in MARKED),
        ("utf-8", "", [*TEXTS, "\u200b\ue0b0", "你好", "\x01é"]),
        ("utf-16-le", "", ["hi", "ok 你好"]),
        ("utf-16-be", "", ["hi", "ok 你好"]),
        ("cp1252", "", [*TEXTS[:6], "café"]),
    ],
)
async def test_a_file_reads_as_it_was_written(on, encoding, mark, texts):
    assert [(await on((mark + text).encode(encoding), "read_file"))[0] for text in texts] == texts


@pytest.mark.parametrize("encoding", MARKED)
async def test_an_edit_of_unicode_keeps_its_mark_and_byte_order(on, encoding):
    _, after = await on("\ufeffcafé\nTODO".encode(encoding), "edit_file", old_text="TODO", new_text="crème 😀")
    assert after == "\ufeffcafé\ncrème 😀".encode(encoding)


@pytest.mark.parametrize("before", ["café\nTODO".encode("cp1252"), "中文TODO".encode("gbk"), b"\xc3\xa9\x81\nTODO"])
async def test_an_edit_of_what_is_not_unicode_takes_only_ascii(on, before):
    for old, new in [("TODO", "crème"), ("é", "e")]:
        result, after = await on(before, "edit_file", old_text=old, new_text=new)
        assert ("is not Unicode" in result, after) == (True, before)
    assert (await on(before, "edit_file", old_text="TODO", new_text="done"))[1] == before[:-4] + b"done"


@pytest.mark.parametrize(("before", "old"), [("丄 A".encode("gbk"), "A"), ("表 a\\b".encode("cp932"), "\\")])
async def test_an_edit_never_changes_half_of_a_character(on, before, old):
    result, after = await on(before, "edit_file", old_text=old, new_text="/", replace_all=True)
    assert ("half of a character" in result, after) == (True, before)


async def test_a_persona_and_a_skill_may_be_windows_1252(start, tmp_path):
    (skill := tmp_path / "skills/a").mkdir(parents=True)
    (skill / "SKILL.md").write_bytes("---\r\ndescription: Crème\r\n---\r\nBrûlée".encode("cp1252"))
    (tmp_path / "AGENTS.md").write_bytes("You run a café.".encode("cp1252"))
    agent = await start(model := ScriptedModel(), policy={}, workspace=tmp_path)
    assert await use(agent, model, call("load_skill", name="a")) == ["Brûlée"]
    assert "You run a café." in model.requests[0].text


@pytest.mark.parametrize("first", ["```json", "// exported", "# exported"])
async def test_a_transcripts_fence_or_comment_is_named(cli, first):
    cli.configure(None)
    lines = f'{first}\n{{"role": "user", "content": "hi"}}\n'.encode()
    refused = await cli("sessions", "import", "cli:a", "-", stdin=lines, code=1)
    assert "line 1: not valid JSON: remove this comment or Markdown fence" in refused.err


async def test_damage_to_unicode_spoils_only_the_bad_bytes(on):
    for data, text in [
        ("Привет мир\n".encode() + b"\xff\n", "Привет мир\n\ufffd\n"),
        ("café 日".encode()[:-1], "café \ufffd"),
        ("café ".encode() + b"\xff\xfe", "café \ufffd\ufffd"),
        (b"\xef\xbb\xbfa \xe9 \xe9", "a \ufffd \ufffd"),
        *(("\ufeffcafé x".encode(each)[:-1], "café \ufffd") for each in MARKED[1:]),
    ]:
        assert (await on(data, "read_file"))[0] == text


async def test_damaged_utf_8_is_searched_and_edited_and_cut_utf_16_is_left_alone(on):
    damaged, cut = "Привет мир\n".encode() + b"\xff\n", "ab".encode("utf-16")[:-1]
    assert "1: Привет мир" in (await on(damaged, "search_files", text="привет"))[0]
    assert (await on(damaged, "edit_file", old_text="Привет", new_text="Пока"))[1] == "Пока мир\n".encode() + b"\xff\n"
    result, after = await on(cut, "edit_file", old_text="a", new_text="xy")
    assert ("damaged UTF-16" in result, after) == (True, cut)


def test_an_attachment_is_windows_1252_unless_it_is_clearly_unicode():
    files = [b"caf\xe9 \x81", "„Fuß“".encode("cp1252"), "Привет".encode() + b"\xff"]
    assert [text_of_file(each) for each in files] == ["café \ufffd", "„Fuß“", "Привет\ufffd"]


async def test_a_file_that_is_not_unicode_is_not_written_back_as_mojibake(on):
    shown, before = await on("你好世界\nTODO".encode("gbk"), "read_file")
    result, after = await on(before, "write_file", content=f"{shown}\nmore")
    assert ("is not Unicode" in result, after) == (True, before)
    assert (await on(before, "write_file", content="plain"))[1] == b"plain"
    assert (await on("é".encode("utf-16"), "write_file", content="è"))[1] == "è".encode()
