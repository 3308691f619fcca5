"""Text as terms: the numbers that stand for its words in the index. Stored keys depend on all that is done here."""

import unicodedata
from collections.abc import Iterator
from functools import lru_cache
from hashlib import blake2b
from typing import Literal, NamedTuple

import regex
from Stemmer import Stemmer

from agentloop.extensions.memory.search.english import BASE_FORMS, STOP_WORDS

_FAMILY_LETTERS = 5
_MEMBER_BITS = 23
_LONGEST_STEMMED = 40
_PLAIN_LETTERS = str.maketrans(
    {"ø": "o", "ł": "l", "đ": "d", "æ": "ae", "œ": "oe", "\u0131": "i", "\u2019": "'", "\u200b": " "}
)
# Accents, Hebrew and Arabic vowel points, and invisible characters. Other scripts' marks are part of the spelling.
_IGNORED = regex.compile(r"[\u0300-\u036f\u0591-\u05bd\u05c1\u05c2\u064b-\u065f\p{Cf}\p{Variation_Selector}]")
# Normalising a pile of marks takes quadratic time.
_PILED_MARKS = regex.compile(r"[\p{M}\p{Cf}\uff9e\uff9f]{30,}")
_CONTRACTION = regex.compile(r"(?<=\w)'(?:s|m|re|ve|ll|d)\b|\b[a-z]{2,6}n't\b")
_UNSPACED = r"[\p{Han}\p{Hiragana}\p{Katakana}ー\p{Hangul}\p{Thai}\p{Lao}\p{Khmer}\p{Myanmar}]"
_LETTER = rf"[[\p{{L}}\p{{N}}\p{{M}}]--{_UNSPACED}]"
_CHUNK = regex.compile(
    rf"({_UNSPACED}++)|({_LETTER}++(?:(?:[-_.@+]|(?<=\d)[:/,](?=\d)){_LETTER}++)*+(?:\+\+|#(?!\w))?|\p{{So}})", regex.V1
)
_PART = regex.compile(r"[^-_.@+:/,#]+")
_GROUPED_DIGITS = regex.compile(r"\d{1,3}(?:,\d{3})+(?:\.\d+)?")
_WORD_ALONE = regex.compile(r"[\p{Han}\p{Hangul}]")
_GRAMMAR = regex.compile(r"[\p{Hiragana}的了是在我你他她它们們吗嗎呢吧啊这這那什么麼和有不也都就个個一私何]+")

Role = Literal["word", "piece", "stop"]


class Token(NamedTuple):
    term: int
    role: Role
    """A piece is one character of a longer run in a script that has no spaces."""
    advances: bool
    """The next token is one place further on."""


def fold(text: str) -> str:
    """Without case, accents and differences of width."""
    if text.isascii():
        return text.lower()
    decomposed = unicodedata.normalize("NFKD", _PILED_MARKS.sub("", text))
    return unicodedata.normalize("NFC", _IGNORED.sub("", decomposed.casefold().translate(_PLAIN_LETTERS)))


def tokens(folded: str) -> Iterator[Token]:
    for unspaced, spaced in _CHUNK.findall(_CONTRACTION.sub(" ", folded) if "'" in folded else folded):
        if unspaced:
            yield from _characters_and_pairs(unspaced)
        elif spaced.isalnum() or len(spaced) == 1:
            yield _word(spaced)
        elif _GROUPED_DIGITS.fullmatch(spaced):
            yield _word(spaced.replace(",", ""))
        else:
            parts = _PART.findall(spaced)
            if parts != [spaced]:
                yield Token(_term(spaced), "word", advances=False)
            yield from map(_word, parts)


def name_terms(folded: str) -> list[int]:
    """Terms that stand for "said by", one for each word that could be a name."""
    words = (
        word
        for unspaced, spaced in _CHUNK.findall(folded)
        for word in (_PART.findall(spaced) or [unspaced[at : at + 2] for at in range(max(1, len(unspaced) - 1))])
    )
    return [_term(f"by {word}") for word in words]


def family(term: int) -> tuple[int, int]:
    """The range of terms whose words start with the same letters, which catches endings that the stemmer misses."""
    first = term >> _MEMBER_BITS << _MEMBER_BITS
    return first, first + (1 << _MEMBER_BITS) - 1


def digest(text: str) -> int:
    """63 bits, to fit a signed column."""
    return int.from_bytes(blake2b(text.encode("utf-8", "surrogatepass"), digest_size=8).digest()) >> 1


def _characters_and_pairs(run: str) -> Iterator[Token]:
    for at, character in enumerate(run):
        if len(run) == 1 or _WORD_ALONE.match(character):
            role: Role = "stop" if _GRAMMAR.match(character) else "piece" if len(run) > 1 else "word"
            yield Token(_term(character), role, advances=False)
        if len(pair := run[at : at + 2]) == 2:
            yield Token(_term(pair), "stop" if _GRAMMAR.fullmatch(pair) else "word", advances=True)


def _word(word: str) -> Token:
    return _short_word(word) if len(word) <= _LONGEST_STEMMED else Token(_term(word), "word", advances=True)


@lru_cache(maxsize=20_000)
def _short_word(word: str) -> Token:
    if word in STOP_WORDS:
        return Token(_term(word), "stop", advances=False)
    # A stemmer is cheap to make, and cannot be shared between threads.
    stem = Stemmer("english", 0).stemWord(BASE_FORMS.get(word, word)) if word.isalpha() else word
    return Token(_term(stem), "word", advances=True)


def _term(text: str) -> int:
    whole = digest(text)
    if len(text) <= _FAMILY_LETTERS or not text.isalpha():
        return whole
    return family(digest(text[:_FAMILY_LETTERS]))[0] + whole % (1 << _MEMBER_BITS)
