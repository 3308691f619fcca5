"""What is indexed, and its analysis, which needs no database."""

from dataclasses import dataclass
from enum import IntEnum
from typing import Literal

import regex

from agentloop.extensions.memory.search.english import MONTHS, WEEKDAYS
from agentloop.extensions.memory.search.terms import fold, name_terms, tokens

Kind = Literal["message", "fact", "summary"]
_MOST_CHARACTERS = 1_100_000
_MOST_TERMS = 20_000
_LONGEST_NAME = 100
_SENTENCE_GAP = regex.compile(r"(?<=[.!?؟])\s+|(?<=。)|\n")
_QUESTION_MARKS = ("?", "؟")
_TIME = regex.compile(
    r"\b(?:yesterday|today|tonight|tomorrow|ago|last|next|recently|weekends?|weeks?|months?|years?|(?:19|20)\d\d|"
    + "|".join(word for word in (*MONTHS, *WEEKDAYS) if word != "may")
    + r")\b"
)
# Two words come first, which leaves out the name in a greeting.
_PROPER_NOUN = regex.compile(r"\w \p{Ll}++ [\"“']?\p{Lu}\p{L}")


class Trait(IntEnum):
    """Bits of a document's `traits`."""

    ENDS_ASKING = 1
    TELLS_TIME = 2
    NAMES_SOMETHING = 4


@dataclass(frozen=True, slots=True)
class Document:
    kind: Kind
    id: int
    space: str
    """Whose data it is. A search sees only the spaces that it names."""
    session_id: int | None
    text: str
    speaker: str | None = None
    timestamp: float | None = None


@dataclass(slots=True)
class WordUse:
    uses: int
    place: int
    asked: bool


@dataclass(frozen=True, slots=True)
class Analysed:
    document: Document
    terms: dict[int, WordUse]
    length: int
    traits: int


def analyse(document: Document) -> Analysed:
    text = _both_ends(document.text)
    folded = _both_ends(fold(text))
    terms: dict[int, WordUse] = {}
    place = 0
    for sentence in _SENTENCE_GAP.split(folded):
        asked = sentence.endswith(_QUESTION_MARKS)
        for term, _, advances in tokens(sentence):
            if usage := terms.get(term):
                usage.uses += 1
                usage.asked &= asked
            else:
                terms[term] = WordUse(1, place, asked)
            place += advances
    if len(terms) > _MOST_TERMS:
        in_order = list(terms.items())
        terms = dict(in_order[: _MOST_TERMS // 2] + in_order[-_MOST_TERMS // 2 :])
    for term in name_terms(fold((document.speaker or "")[:_LONGEST_NAME])):
        terms[term] = WordUse(1, 0, asked=False)
    return Analysed(document, terms, place, _traits(text, folded))


def _both_ends(text: str) -> str:
    half = _MOST_CHARACTERS // 2
    return text if len(text) <= _MOST_CHARACTERS else f"{text[:half]}\n{text[-half:]}"


def _traits(text: str, folded: str) -> int:
    found = {
        Trait.ENDS_ASKING: folded.rstrip().endswith(_QUESTION_MARKS),
        Trait.TELLS_TIME: _TIME.search(folded),
        Trait.NAMES_SOMETHING: _PROPER_NOUN.search(text),
    }
    return sum(trait for trait, present in found.items() if present)
