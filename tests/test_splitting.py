import pytest
from hypothesis import given, seed, settings
from hypothesis import strategies as st

from agentloop.platform.splitting import split
from agentloop_channels.slack import SlackChannel, SlackSettings
from agentloop_channels.slack import markup as slack
from agentloop_channels.telegram import TelegramChannel, TelegramSettings
from agentloop_channels.telegram import markup as telegram

TELEGRAM = TelegramChannel(TelegramSettings(token="1:a"))
FAMILY = "👩\u200d👩\u200d👧"
PIECES = [
    "word ",
    "a" * 70,
    "\n",
    "\n\n",
    "```\n",
    "\n```py\n",
    "~~~~\n",
    FAMILY,
    "🇳🇴",
    "e\u0301",
    "<&",
    "中文。",
    "> ",
    "**",
]
texts = st.lists(st.sampled_from(PIECES), max_size=120).map("".join)


def parts_of(text, first_part):
    parts = []
    while text:
        part, text = first_part(text)
        parts.append(part)
        assert len(parts) < 2000
    return parts


def within(limit):
    return lambda text: split(text, limit, lambda part: len(part.encode()))


@seed(4)
@settings(max_examples=300, deadline=None, database=None)
@given(texts, st.integers(60, 200))
def test_parts_fit_and_lose_nothing_and_break_no_character(text, limit):
    parts = parts_of(text, within(limit))
    assert all(len(part.encode()) <= limit for part in parts)
    for piece in ("word", FAMILY, "🇳🇴", "e\u0301", "<", "中"):
        whole = sum(part.count(piece) for part in parts)
        assert whole == text.count(piece) or (piece == "word" and "".join(parts).count("w") == text.count("w"))


@seed(5)
@settings(max_examples=40, deadline=None, database=None)
@given(texts)
def test_converted_parts_are_within_each_platforms_limit(text):
    for part in parts_of(text * 12, SlackChannel(SlackSettings(bot_token="xoxb-a", app_token="xapp-a")).split):
        assert len(slack.mrkdwn(part).encode()) <= 3000
    for part in parts_of(text * 12, TELEGRAM.split):
        assert len(telegram.formatted(part).text.encode("utf-16-le")) <= 2 * 4096


@pytest.mark.parametrize(
    ("text", "first"),
    [
        ("One is a sentence here.\n\nTwo. Three is long", "One is a sentence here."),
        ("The first sentence ends. The second goes on", "The first sentence ends."),
        ("Intro\n```py\nx = 1\n\ny = 2\n\nz = 3\nw = 4\n```", "Intro"),
    ],
)
def test_the_cut_is_at_the_strongest_break(text, first):
    assert within(38)(text)[0] == first


def test_a_long_code_block_is_closed_and_reopened_between_lines():
    lines = [f"    line{number} = 1" for number in range(40)]
    parts = parts_of("\n".join(["```python", *lines, "```"]), within(120))
    assert all(part.startswith("```python\n") and part.endswith("\n```") for part in parts)
    assert [line for part in parts for line in part.split("\n")[1:-1]] == lines


@pytest.mark.parametrize("text", [">" * 500 + " deep", "*" * 1400 + "deep" + "*" * 1400, "- " * 300 + "deep"])
def test_deep_nesting_loses_no_text(text):
    assert "deep" in slack.mrkdwn(text) and "deep" in telegram.formatted(text).text


def test_a_code_block_in_a_list_is_still_closed_after_a_cut():
    code = "".join(f"    line{number}()\n" for number in range(30))
    *_, last = parts_of(f"1.  Run:\n    ```py\n{code}    ```\n\nProse.", within(200))
    assert slack.mrkdwn(last).endswith("line29()\n```\n\nProse.")


@pytest.mark.parametrize(
    ("text", "kept"),
    [
        ("Sources:\n\n[1]: https://a.test/source", "https://a.test/source"),
        ("See [the file](src/a.py)", "src/a.py"),
        ("| a |\n|---|\n| [b](https://a.test/cell) |", "https://a.test/cell"),
        ("- a\n  ```py\n  x=1\n  ```", "\nx=1"),
        ("A note[^1]\n\n[^1]: small print", "small print"),
    ],
)
def test_conversion_loses_nothing(text, kept):
    assert kept in slack.mrkdwn(text) and kept in telegram.formatted(text).text


def test_no_link_is_lost_to_telegrams_limit_on_entities():
    parts = parts_of(" ".join(f"**[a](https://a.test/{number})**" for number in range(70)), TELEGRAM.split)
    entities = [telegram.formatted(part).entities for part in parts]
    assert max(map(len, entities)) <= 100 and sum(bool(each.url) for part in entities for each in part) == 70
