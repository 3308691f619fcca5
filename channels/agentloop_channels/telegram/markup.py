"""Markdown as Telegram's plain text and entities, which need no escaping and so cannot fail to parse."""

from dataclasses import dataclass

import telegramify_markdown
from telegram import MessageEntity

from agentloop_channels.messaging.splitting import split

_LONGEST_TEXT = 4096
_MOST_ENTITIES = 100
# The converter drops what looks like HTML or a footnote, and hides `a || b || c` as a spoiler.
_SHIELDS = {"<": "\ufdd0", "||": "\ufdd1\ufdd1", "[^": "\ufdd2\ufdd2"}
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
        if each.length and each.type != "custom_emoji" and _is_harmless(each.url)
    )
    return Formatted(_restored(text), entities[:_MOST_ENTITIES])


def first_part(markdown: str) -> tuple[str, str]:
    """The part must fit as it is too, in case Telegram refuses its entities."""
    return split(
        markdown, _LONGEST_TEXT, lambda part: max(map(telegramify_markdown.utf16_len, (part, formatted(part).text)))
    )


def _is_harmless(url: str | None) -> bool:
    """A `tg://user` link would ping that user."""
    return url is None or url.lower().startswith(("http://", "https://", "mailto:"))


def _shielded(text: str) -> str:
    for plain, shield in _SHIELDS.items():
        text = text.replace(plain, shield)
    return text


def _restored(text: str) -> str:
    for plain, shield in _SHIELDS.items():
        text = text.replace(shield, plain)
    return text
