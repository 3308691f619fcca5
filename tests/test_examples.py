import re
import sys

import pytest

from tests.support import ROOT


@pytest.mark.parametrize(
    ("name", "expected"),
    [
        ("tool", r"Order 7: shipped on Monday\n"),
        ("command", r"[\d,]+ tokens are free in app:default.\nUnknown command /rom. Did you mean /room\?\n"),
        ("card_guard", r"user: Did I pay order 7 with \[card number]\?\ntool: Order 7 \D+\nassistant: \D+\n"),
        ("channel", r"You wrote: .* hello\n"),
    ],
)
async def test_an_example_runs(cli, name, expected):
    process = await cli.spawn(sys.executable, ROOT / f"examples/{name}.py")
    out, err = await process.communicate(b"hello\n")
    assert (process.returncode, err) == (0, b"")
    assert re.fullmatch(expected, out.decode())
