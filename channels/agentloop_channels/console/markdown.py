"""Markdown as a flat list of pieces, from which the page builds elements. No HTML is ever sent or parsed."""

import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from typing import Literal

from markdown_it import MarkdownIt
from markdown_it.token import Token

_PARSER = MarkdownIt("commonmark", {"html": False}).enable(["table", "strikethrough"])
_LONGEST_PARSED = 100_000
_FOLLOWABLE = re.compile(r"(https?://|mailto:)", re.IGNORECASE)


@dataclass(frozen=True, slots=True)
class Piece:
    kind: Literal["open", "text", "close"]
    value: str = ""
    """The tag or the text."""
    detail: str = ""
    """A link's address, a list's first number or a cell's alignment."""


_CLOSE = Piece("close")


def pieces(text: str) -> list[Piece]:
    if len(text) > _LONGEST_PARSED:
        return list(_element("pre", text))
    return list(_pieces(_PARSER.parse(text)))


def plain(text: str) -> list[Piece]:
    lines = [piece for line in text.split("\n") for piece in (*_element("br", ""), Piece("text", line))]
    return [Piece("open", "p"), *lines[3:], _CLOSE]


def _pieces(tokens: Sequence[Token]) -> Iterator[Piece]:
    for token in tokens:
        if token.hidden:
            continue
        if token.type == "inline":
            yield from _pieces(token.children or ())
        elif token.type == "link_open":
            yield _link(str(token.attrs["href"]))
        elif token.type == "image":
            # Loading it would tell its host whatever a model was talked into putting in the address.
            label = Piece("text", f"[image: {token.content or 'untitled'}]")
            yield from (_link(str(token.attrs["src"])), label, _CLOSE)
        elif token.nesting == 1:
            detail = token.attrs.get("start", str(token.attrs.get("style", "")).removeprefix("text-align:"))
            yield Piece("open", token.tag, str(detail))
        elif token.nesting == -1:
            yield _CLOSE
        elif token.type in ("fence", "code_block"):
            yield from (Piece("open", "pre"), *_element("code", token.content), _CLOSE)
        elif token.tag:
            yield from _element(token.tag, token.content)
        else:
            yield Piece("text", token.content)


def _link(address: str) -> Piece:
    return Piece("open", "a", address) if _FOLLOWABLE.match(address) else Piece("open", "span")


def _element(tag: str, text: str) -> Iterator[Piece]:
    yield from (Piece("open", tag), Piece("text", text), _CLOSE)
