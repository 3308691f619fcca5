"""Patterns for sentences, which compile on first use.

Phrases are written one to a line, which an indented line continues. They are matched against whole words, as
`sentences.spelled_out` gives them:

    (a|b c)   one of these        _     any word             ^   the start of a clause, past any filler
    [a|b c]   optional            ...   up to eight words    $   the end of a clause
    !(a|b)    not these next      #     a number             ~a  not after this word
    deploy*   any ending          *ed   any beginning        <name>   one of a list in `vocabulary`
    &(a|b)    these next, left unread
"""

import re
from collections import defaultdict
from functools import cached_property
from textwrap import dedent

from agentloop.extensions.memory.gate.vocabulary import VOCABULARY

_SIGNS = {
    "(": "(?:",
    ")": ")",
    "[": "(?:",
    "]": ")?",
    "!(": "(?!",
    "&(": "(?=",
    "|": "|",
    "_": r"\w\S*+ ",
    "...": r"(?:\S++ ){0,8}?",
    "#": r"\d\S*+ ",
    "$": "(?=[.,:] )",
}
_TOKEN = r"[!&]\(|\.\.\.|<\w+>|[~*]?\w+\*?|\S"


class Phrases:
    def __init__(self, lines: str) -> None:
        self._lines = lines

    @cached_property
    def re(self) -> re.Pattern[str]:
        # Phrases that begin alike share their first step, and the leading space lets the search skip to each word.
        endings: defaultdict[str, list[str]] = defaultdict(list)
        for line in re.split(r"\n(?=\S)", dedent(self._lines).strip()):
            first, *rest = re.findall(_TOKEN, line)
            if first in ("(", "[", "!(", "&("):
                first, rest = "", [first, *rest]
            endings[_step(first)].append("".join(map(_step, rest)))
        return re.compile(" (?:{})".format("|".join(f"{first}(?:{'|'.join(rest)})" for first, rest in endings.items())))

    def found_in(self, sentence: str) -> bool:
        return self.re.search(sentence) is not None


def _step(token: str) -> str:
    if not token or token in _SIGNS:
        return _SIGNS.get(token, "")
    if token == "^":
        return f"[.,:] {_step('<filler>')}{{0,4}}"
    if token.startswith("<"):
        entries = (re.findall(_TOKEN, entry) for entry in VOCABULARY[token[1:-1]].split(","))
        return "(?:{})".format("|".join("".join(map(_step, entry)) for entry in entries))
    if token.startswith("~"):
        return f"(?<! {token[1:]} )"
    return re.escape(token).replace(r"\*", "[a-z]{0,20}") + " "
