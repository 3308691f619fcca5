"""Markdown as Telegram's plain text and entities, which need no escaping and so cannot fail to parse."""

import re
from dataclasses import dataclass

import telegramify_markdown
from telegram import MessageEntity

from agentloop_channels.telegram.settings import LONGEST_TEXT

_MOST_ENTITIES = 100
# The converter would lose or hide text at each of these, so for its sake a noncharacter stands in.
_SHIELDS = {"<": "\ufdd0", "|": "\ufdd1", "]": "\ufdd2"}
_MISREAD = re.compile(
    r"""<                                   # HTML
    | \|(?=\|) | (?<=\|)\|                  # a spoiler
    | \](?=:)                               # a footnote, or a link's definition
    | \](?=\((?!https?://|mailto:))         # a link that Telegram would refuse, or that pings a user
    | \](?=\([^\n|]{0,2000}\|)              # a link in a table""",
    re.VERBOSE | re.IGNORECASE,
)
_FENCE_UNDER_ITEM = re.compile(r"^( *(?:[-*+]|\d+\.) .*\n)(?= *```\w)", re.MULTILINE)
_STYLE = telegramify_markdown.RenderConfig.isolated()
for _level in range(1, 5):
    setattr(_STYLE.markdown_symbol, f"heading_level_{_level}", "")


@dataclass(frozen=True, slots=True)
class Formatted:
    text: str
    entities: tuple[MessageEntity, ...] = ()


def formatted(markdown: str) -> Formatted:
    text, found = telegramify_markdown.convert(_shielded(markdown), latex_escape=False, config=_STYLE)
    if not text.strip():
        return Formatted(markdown)
    entities = tuple(
        MessageEntity(each.type, each.offset, each.length, each.url and _restored(each.url), language=each.language)
        for each in found
        if each.length and each.type != "custom_emoji"
    )
    return Formatted(_restored(text), entities)


def length_of(part: str) -> int:
    """The part must fit as it is too, in case Telegram refuses its entities."""
    content = formatted(part)
    by_entities = len(content.entities) * LONGEST_TEXT // _MOST_ENTITIES
    return max(by_entities, *map(telegramify_markdown.utf16_len, (part, content.text)))


def _shielded(markdown: str) -> str:
    return _MISREAD.sub(lambda found: _SHIELDS[found[0]], _FENCE_UNDER_ITEM.sub("\\1\n", markdown))


def _restored(text: str) -> str:
    for plain, shield in _SHIELDS.items():
        text = text.replace(shield, plain)
    return text
