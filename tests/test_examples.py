import re
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tool", r"Order 7: shipped on Monday\n"),
        ("command", r"[\d,]+ tokens are free in app:default.\nUnknown command /rom. Did you mean /room\?\n"),
        ("channel", r"You wrote: .* hello\n"),
    ],
)
async def test_an_example_runs(cli, name, expected):
    process = await cli.spawn(sys.executable, ROOT / f"examples/{name}.py")
    out, err = await process.communicate(b"hello\n")
    assert (process.returncode, err) == (0, b"")
    assert re.fullmatch(expected, out.decode())


@pytest.mark.parametrize("page", ["README.md", "docs/python.md"])
async def test_the_tests_in_the_docs_pass(page, tmp_path):
    names = {}
    for block in re.findall(r"```python\n(.*?)```", (ROOT / page).read_text(encoding="utf-8"), re.DOTALL):
        exec(block, names)
    tests = {name: test for name, test in names.items() if name.startswith("test_")}
    assert tests
    for name, test in tests.items():
        await test(tmp_path / name)
