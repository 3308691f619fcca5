"""Text: decoding it, making it storable, measuring it, shortening it, and wording numbers and times."""

import codecs
import math
import re
from collections.abc import Sequence
from datetime import UTC, datetime

BYTES_PER_TOKEN = 3.5
WINDOWS = "cp1252"
_UNICODE = ("utf_8", "utf_16", "utf_32")
_UNSTORABLE = re.compile("[\x00\ud800-\udfff]")
_TERMINAL_CONTROLS = re.compile("[\x00-\x08\x0b-\x1f\x7f-\x9f\ud800-\udfff]")
_BINARY = re.compile("[\x00-\x06\x0e-\x19]")
_UNITS = (("day", 86_400), ("hour", 3600), ("minute", 60))
_GAP = " […] "
_SHORTEST_USEFUL_LINE = 40


def clean(text: str) -> str:
    """Replace NULs and lone surrogates, which databases and JSON peers refuse, with U+FFFD."""
    if not _UNSTORABLE.search(text):
        return text
    paired = text.encode("utf-16", "surrogatepass").decode("utf-16", "replace")
    return paired.replace("\x00", "\ufffd")


def clean_id(text: str) -> str:
    """Like `clean`, but ids that differ stay different."""
    return _UNSTORABLE.sub(lambda bad: f"\ufffd{ord(bad[0]):04x}", text)


def printable(text: str) -> str:
    """Text that cannot drive a terminal."""
    return _TERMINAL_CONTROLS.sub("\ufffd", text.replace("\r\n", "\n"))


def encoding_of(data: bytes, candidates: Sequence[str] = (*_UNICODE, WINDOWS)) -> str:
    """The codec of a file, byte order included. UTF-8 where none fits."""
    from charset_normalizer import from_bytes

    # Offered for every file, UTF-16 with no byte order mark would be chosen for `café` and `€5`.
    if b"\0\0" in (data[0:3:2], data[1:4:2]) and data[:2] != b"\0\0":
        candidates = ["utf_16_le" if data[0] else "utf_16_be"]
    # With no sample to score, the first encoding that fits wins. Scores take odd but valid UTF-8 for Windows-1252.
    match = from_bytes(data, cp_isolation=[*candidates], steps=1, chunk_size=0, preemptive_behaviour=False).best()
    name = match.encoding if match else "utf_8"
    return name + ("_le" if data[0] == 0xFF else "_be") if name in ("utf_16", "utf_32") else name


def decode(data: bytes, errors: str = "strict") -> str:
    """For what must be Unicode."""
    return data.decode(encoding_of(data, _UNICODE), errors).removeprefix("\ufeff")


def decode_any(data: bytes) -> str:
    """Unicode or Windows-1252. Bytes that fit neither become U+FFFD."""
    return data.decode(encoding_of(data), "replace").removeprefix("\ufeff")


def decode_file(data: bytes) -> str:
    """`decode`, with plain line ends. Raises ValueError, naming the line, for bytes that are not Unicode."""
    try:
        return re.sub("\r\n?", "\n", decode(data))
    except UnicodeDecodeError as error:
        line = error.object.count(b"\n", 0, error.start) + 1
        raise ValueError(f"line {line}: this is not UTF-8 or UTF-16 text; save the file as UTF-8") from None


def text_of_file(data: bytes) -> str | None:
    """`decode_any`, with plain line ends, or None if it is not text."""
    text = decode_any(data)
    return None if data.startswith(b"%PDF-") or _BINARY.search(text) else re.sub("\r\n?", "\n", text)


def byte_length(text: str) -> int:
    return len(text) if text.isascii() else len(text.encode("utf-8", "surrogatepass"))


def estimate_tokens(text: str) -> int:
    """A count that needs no tokenizer: a little high for prose, a little low for dense code."""
    return math.ceil(byte_length(text) / BYTES_PER_TOKEN)


def clip(text: str, tokens: int, gap: str = _GAP) -> str:
    """The start and the end of `text`, within `tokens`."""
    if estimate_tokens(text) <= tokens:
        return text
    data = clean(text).encode()
    room = max(0, int(tokens * BYTES_PER_TOKEN) - byte_length(gap))
    tail = room // 3
    return data[: room - tail].decode(errors="ignore") + gap + data[len(data) - tail :].decode(errors="ignore")


def split(text: str, tokens: int) -> list[str]:
    """All of `text`, in parts of about `tokens` each."""
    data, size = clean(text).encode(), max(4, int(tokens * BYTES_PER_TOKEN))
    decoder = codecs.getincrementaldecoder("utf-8")()
    return [decoder.decode(data[start : start + size]) for start in range(0, len(data), size)]


def fair_share(sizes: Sequence[int], total: int) -> int:
    """The largest cap under which `sizes` add up to at most `total`."""
    for index, size in enumerate(sorted(sizes)):
        share = total // (len(sizes) - index)
        if size > share:
            return max(0, share)
        total -= size
    return max(sizes, default=0)


def condense(lines: Sequence[str], tokens: int) -> str:
    """Join lines within `tokens`. Long lines are clipped first; after that, lines from the middle are left out."""
    if sum(estimate_tokens(line) + 1 for line in lines) <= tokens:
        return "\n".join(lines)
    head: list[str] = []
    tail: list[str] = []
    room = tokens - estimate_tokens(_GAP) - 1
    for taken in range(len(lines)):
        side, line = (head, lines[len(head)]) if taken % 3 == 1 else (tail, lines[-1 - len(tail)])
        room -= min(estimate_tokens(line), _SHORTEST_USEFUL_LINE) + 1
        if room < 0 and taken:
            head.append(_GAP.strip())
            break
        side.append(line)
    kept = [*head, *reversed(tail)]
    cap = fair_share([estimate_tokens(line) for line in kept], tokens - len(kept))
    return "\n".join(clip(line, cap) for line in kept)


def counted(number: int, noun: str, plural: str | None = None) -> str:
    return f"{number:,} {noun if number == 1 else plural or noun + 's'}"


def duration(seconds: float) -> str:
    for unit, length in _UNITS:
        if seconds >= length * (1 if unit == "minute" else 2):
            return counted(int(seconds // length), unit)
    return counted(max(0, int(seconds)), "second")


def iso(timestamp: float) -> str:
    return datetime.fromtimestamp(timestamp, UTC).isoformat()
