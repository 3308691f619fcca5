"""Recognises a window that was seen before."""

import hashlib
import unicodedata
from collections.abc import Sequence

from agentloop.sessions.transcript import Message
from agentloop.text import Verbose

_MEANINGFUL = Verbose(
    r"""
      (?P<number> (?: (?<!\w) - )? (?: (?<![\w.]) \. )? \d+ (?: [.,:/]\d+ )* )
    | (?<=\w) (?: \+\+ | \# ) | [%$€£¥<>]
    | [^\W\d_]+ | (?P<other> [^\w\s\x00-\x7f] )
    """
)


def fingerprint(window: Sequence[Message]) -> str:
    """A hash of the person's words that ignores case, spacing and punctuation, except within a number."""
    said = " ".join(message.content for message in window if message.role == "user")
    parts = []
    for match in _MEANINGFUL.re.finditer(unicodedata.normalize("NFKC", said).casefold().replace("\u2212", "-")):
        if match["number"]:
            parts.append(f"({match[0]})")
        elif not match["other"] or unicodedata.category(match[0]).startswith("M"):  # Vowel signs are marks.
            parts.append(match[0])
    return hashlib.sha256("".join(parts).encode()).hexdigest()
