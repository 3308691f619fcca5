"""Leaves the cause of a refusal out of a session's later prompts, and tells the chat. The transcript keeps it."""

from dataclasses import replace

from agentloop.sessions import found_limits, summaries, transcript
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.summaries import Summary
from agentloop.sessions.transcript import Message
from agentloop.sessions.window import Window, load_window
from agentloop.storage.database import Tx
from agentloop.text import counted
from agentloop.turn.journal import Journal
from agentloop.turn.refusals import Cause, Part

_MOST_NAMED = 5


async def leave_out(journal: Journal, cause: Cause) -> None:
    session, found = journal.window.session, journal.found_limits
    limits = replace(found, tokens=cause.most_tokens or found.tokens, files=cause.most_files or found.files)

    def store(tx: Tx) -> Window:
        if limits != found:
            found_limits.store(tx, session.id, replace(limits, until=journal.clock.now() + found_limits.LASTS_SECONDS))
        if cause.reasoning:
            transcript.drop_reasoning(tx, [each for each in journal.window.messages if each.state])
        transcript.withhold(tx, [each for each in cause.parts if isinstance(each, Message)])
        summaries.withhold(tx, [each for each in cause.parts if isinstance(each, Summary)])
        return load_window(tx, session.key)

    journal.window = await journal.commit(store)
    if notice := _notice(cause, journal.turn):
        await journal.notify(f"The model's provider refused {notice}.")


def _notice(cause: Cause, turn: int) -> str:
    if cause.most_tokens:
        return "this conversation for its size, so I left out its older part, and a shorter account stands in for that"
    if cause.most_files:
        return f"so many images and files, so I left out all but the newest {cause.most_files}"
    if cause.reasoning:
        return "the model's earlier reasoning, so I left that out. All messages are kept"
    # Each file gets a notice of its own.
    names = list(dict.fromkeys(_name(each, turn) for each in cause.parts if not isinstance(each, Attachment)))
    more = [counted(len(names) - _MOST_NAMED, "other part")] * (len(names) > _MOST_NAMED)
    return f"{' and '.join(names[:_MOST_NAMED] + more)}, so I left that out" if names else ""


def _name(part: Part, turn: int) -> str:
    """It quotes nothing: a notice outlives a message that is deleted."""
    if isinstance(part, Summary):
        return "a summary of earlier messages"
    if not isinstance(part, Message):
        return f"what {part.name} added to this turn's prompt"
    what = {"tool": f"a result of {part.name or 'a tool'}", "assistant": "my reply"}.get(part.role, "the message")
    return f"{what} in this turn" if part.turn == turn else f"{what} from {counted(turn - part.turn, 'turn')} ago"
