"""Whether a case or a pattern is about the same work as a request. It goes by shared words, and by nothing else."""

import math
import struct

from agentloop.extensions.memory.search.terms import fold, tokens

_TERM = struct.Struct("<q")
_READ_AT_EACH_END = 1000
_LEAST_SHARE = 0.3


def terms_of(text: str) -> frozenset[int]:
    if len(text) > 2 * _READ_AT_EACH_END:
        text = f"{text[:_READ_AT_EACH_END]}\n{text[-_READ_AT_EACH_END:]}"
    return frozenset(each.term for each in tokens(fold(text)) if each.role == "word")


def packed(*texts: str) -> bytes:
    return b"".join(map(_TERM.pack, sorted(terms_of("\n".join(texts)))))


def score(request: frozenset[int], stored: bytes) -> float:
    """0 for what is unrelated. One word in common is chance, unless it is all that one of them says."""
    terms = {term for (term,) in _TERM.iter_unpack(stored)}
    shared, fewest = len(request & terms), min(len(request), len(terms))
    if not shared or shared < max(min(2, fewest), _LEAST_SHARE * fewest):
        return 0
    return shared / math.sqrt(len(request) * len(terms))
