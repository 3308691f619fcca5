"""The reasons to think that a document answers a query. Its score is their weighted sum."""

import math
from collections.abc import Mapping, Sequence
from operator import mul
from typing import NamedTuple

from agentloop.extensions.memory.search.bm25 import WordScores
from agentloop.extensions.memory.search.dates import DateRange
from agentloop.extensions.memory.search.documents import Trait
from agentloop.extensions.memory.search.entries import IndexEntry
from agentloop.extensions.memory.search.postings import Holders, Postings
from agentloop.extensions.memory.search.query import Query

_TOLD_WITHIN_SECONDS = 7 * 24 * 3600
_PLENTY_OF_NEWS = 20


class Signals(NamedTuple):
    """Each is about 0 to 1."""

    words: float
    """BM25, where a term that the document lacks counts for less if a close neighbour has it."""
    related_words: float
    phrase: float
    answer: float
    """The message before it asks about the query's terms."""
    passage: float
    """BM25 of it and its neighbours, as one text."""
    sitting: float
    speaker: float
    date: float
    tells_when: float
    """The query asks when, and the document speaks of a time."""
    news: float
    """It brought words that its space had not seen."""
    names_something: float
    opens_sitting: float
    ends_asking: float
    meaning: float
    nearby_meaning: float
    sitting_meaning: float

    def score(self, weights: "Signals") -> float:
        return float(sum(map(mul, self, weights)))


def weigh(
    query: Query,
    postings: Postings,
    entries: Sequence[IndexEntry],
    words: WordScores,
    similarities: Mapping[int, float],
) -> list[Signals]:
    meaning = _with_guesses(entries, words.own, similarities)
    sitting_meaning: dict[int, float] = {}
    for entry, value in zip(entries, meaning, strict=True):
        sitting_meaning[entry.sitting] = max(value, sitting_meaning.get(entry.sitting, value))
    return [
        Signals(
            words=words.with_loans[place],
            related_words=words.related[place],
            phrase=place in words.phrases,
            answer=words.asked[place - 1] if place > entry.stretch.start else 0,
            passage=words.passage[place],
            sitting=words.sitting[entry.sitting],
            speaker=_speaker(entry, postings.speakers),
            date=_date(entry, query.periods) if query.periods else 0,
            tells_when=query.asks_when and bool(entry.traits & Trait.TELLS_TIME),
            news=math.log(1 + min(entry.new_terms, _PLENTY_OF_NEWS), 1 + _PLENTY_OF_NEWS),
            names_something=bool(entry.traits & Trait.NAMES_SOMETHING),
            opens_sitting=entry.opens_sitting or (place > entry.stretch.start and entries[place - 1].opens_sitting),
            ends_asking=bool(entry.traits & Trait.ENDS_ASKING),
            meaning=meaning[place],
            nearby_meaning=max(meaning[max(entry.stretch.start, place - 2) : min(entry.stretch.stop, place + 3)]),
            sitting_meaning=sitting_meaning[entry.sitting],
        )
        for place, entry in enumerate(entries)
    ]


def _with_guesses(
    entries: Sequence[IndexEntry], matches: Sequence[float], similarities: Mapping[int, float]
) -> list[float]:
    """A document that has no vector yet is taken to be as close in meaning as it is in words."""
    known = [similarities[entry.key] for entry in entries if entry.key in similarities] or [0]
    usual, best = sum(known) / len(known), max(known)
    return [
        similarities.get(entry.key, usual + (best - usual) * match)
        for entry, match in zip(entries, matches, strict=True)
    ]


def _speaker(entry: IndexEntry, speakers: Sequence[Holders]) -> float:
    """Of two people in a query, the first is more often its subject. Facts and summaries speak for everyone."""
    for order, speaker in enumerate(speakers):
        if entry.key in speaker.found or entry.kind != "message":
            return 0.5 if order else 1
    return 0


def _date(entry: IndexEntry, periods: Sequence[DateRange]) -> float:
    """What happened on a day is often told in the days after it."""
    late = entry.written_at - max((p.end for p in periods if p.start <= entry.written_at), default=-math.inf)
    return 1 if late < 0 else 0.5 * (late < _TOLD_WITHIN_SECONDS)
