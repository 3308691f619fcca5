"""Notices a model that goes round in circles."""

from collections.abc import Sequence

from agentloop.sessions.transcript import INTERRUPTED, Message

_ROUNDS = 3
_LONGEST_CYCLE = 3


def is_repeating(turn: Sequence[Message]) -> bool:
    """Whether the same calls, or the same short cycle of them, got the same results three times running.

    Polling that sees a change is not repeating. Nor is trying again after a crash, or after the user has said more.
    """
    steps: list[list[tuple[str, ...]]] = []
    for message in turn:
        if message.role == "user" or message.content == INTERRUPTED:
            steps = []
        elif message.role == "assistant":
            steps.append([(call.name, "".join(call.arguments.split())) for call in message.tool_calls])
        elif steps:
            steps[-1] = sorted([*steps[-1], (message.content,)])
    return any(
        len(steps) >= cycle * _ROUNDS and steps[-cycle * _ROUNDS :] == steps[-cycle:] * _ROUNDS
        for cycle in range(1, _LONGEST_CYCLE + 1)
    )
