"""Takes out of a conversation everything that must not reach the extractor."""

from collections.abc import Iterator, Sequence
from dataclasses import replace

from agentloop.credentials import asks_for_credential, credentials_in, refused_as_credential
from agentloop.extensions.memory.gate.notices import without_file_lists, without_progress
from agentloop.extensions.memory.gate.pastes import without_pastes
from agentloop.extensions.memory.gate.recitals import asks_for_memories, asks_to_forget, recites, without_memory_blocks
from agentloop.sessions.transcript import Message

_RECALLED = "recalled memory"
_CREDENTIAL = "credential"
_FILTERS = (
    (without_memory_blocks, _RECALLED),
    (without_pastes, "pasted content"),
    (without_file_lists, "list of files"),
    (without_progress, "progress notice"),
)
_MOST_SECRETS = 32
_SEARCHED_AT_EACH_END = 16_000
_WORDS_OF_A_BARE_ANSWER = 4
_SHORTEST_COPIED_LINE = 24


def screened(messages: Sequence[Message]) -> list[Message]:
    """What an extractor may see of any number of turns."""
    secrets = _Secrets()
    return [message for turn in _turns(messages) for message in screen_turn(turn, secrets)[0]]


class _Secrets:
    """Follows a conversation, since a secret that is repeated or asked for has no label beside it."""

    def __init__(self) -> None:
        self._seen: list[str] = []
        self._last_reply = ""

    def are_in(self, message: Message) -> bool:
        text = message.content
        if len(text) > 2 * _SEARCHED_AT_EACH_END:  # The middle of so long a message goes as a paste in any case.
            text = f"{text[:_SEARCHED_AT_EACH_END]}\n{text[-_SEARCHED_AT_EACH_END:]}"
        found = credentials_in(text, _MOST_SECRETS)
        if message.role == "assistant":
            self._last_reply = text
        elif asks_for_credential(self._last_reply):
            words = text.split(maxsplit=_WORDS_OF_A_BARE_ANSWER)
            found += [max(words, key=len)] if 0 < len(words) <= _WORDS_OF_A_BARE_ANSWER else []
            self._last_reply = ""
        self._seen = [*self._seen, *found][-_MOST_SECRETS:]
        return any(secret in text for secret in self._seen)


def _turns(messages: Sequence[Message]) -> Iterator[list[Message]]:
    turn: list[Message] = []
    for message in messages:
        if turn and _starts_turn(message, turn[-1]):
            yield turn
            turn = []
        turn.append(message)
    yield turn


def _starts_turn(message: Message, previous: Message) -> bool:
    if message.turn and previous.turn:
        return message.turn != previous.turn
    return message.role == "user" and previous.role == "assistant" and not previous.tool_calls


def screen_turn(turn: Sequence[Message], secrets: _Secrets | None = None) -> tuple[list[Message], str | None]:
    """What an extractor may see of one turn, and the first reason for which anything was taken out."""
    secrets = secrets or _Secrets()
    outputs = [message.content for message in turn if message.role == "tool"]
    kept: list[Message] = []
    reasons: list[str] = []
    # A reply works from what it was given, in words of its own, so it goes whenever any of that does.
    replies_go = any(call.name == "recall" for message in turn for call in message.tool_calls)
    if replies_go:
        reasons.append(_RECALLED)
    for message in turn:
        if message.role == "tool":
            continue
        text, reason = _allowed(message, secrets)
        if message.role == "assistant":
            text = "" if replies_go else _without_copies(text, outputs)
        elif reason or asks_for_memories(text):
            replies_go, reason = True, reason or _RECALLED
        if reason:
            reasons.append(reason)
        if text.strip():
            kept.append(replace(message, content=text, tool_calls=(), state=None))
    if len(kept) > 1 and kept[-1].role == "assistant" and refused_as_credential(kept[0].content, kept[-1].content):
        return [], _CREDENTIAL
    if outputs and not any(message.role == "user" for message in kept):
        reasons.append("tool output")
    return kept, next(iter(reasons), None)


def _allowed(message: Message, secrets: _Secrets) -> tuple[str, str | None]:
    if message.automatic or message.role == "system":
        return "", "automatic message"
    if secrets.are_in(message):
        return "", _CREDENTIAL
    if message.set_aside:
        return "", "turn set aside"
    if message.role == "user" and asks_to_forget(message.content):
        return "", "asked not to be remembered"
    text, first_reason = message.content, None
    for without, reason in _FILTERS:
        if (rest := without(text)) != text:
            text, first_reason = rest.strip(), first_reason or reason
    # Taking a block out can bring the unsearched middle of a long message to its edge.
    if first_reason == _RECALLED and credentials_in(text, 1):
        return "", _CREDENTIAL
    if message.role == "assistant":
        if first_reason == _RECALLED or recites(text):
            return "", _RECALLED
        # Code or headings in an answer do not make the turn one of pasted content.
        return text, None if first_reason == "pasted content" else first_reason
    return text, first_reason


def _without_copies(reply: str, outputs: Sequence[str]) -> str:
    def is_copied(line: str) -> bool:
        core = line.rpartition(": ")[2].strip(" -*`.")
        return len(core) >= _SHORTEST_COPIED_LINE and any(core in output for output in outputs)

    if not outputs:
        return reply
    return "\n".join(line for line in reply.split("\n") if not is_copied(line) and line.strip() not in outputs)
