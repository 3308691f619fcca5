"""Leaves the cause of a refusal out of a session's later prompts, and tells the chat. The transcript keeps it."""

from dataclasses import replace

from agentloop.context.additions import PromptAddition
from agentloop.sessions import found_limits, summaries, transcript
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.found_limits import LASTS_SECONDS, Gap, GapKind
from agentloop.sessions.summaries import Summary
from agentloop.sessions.transcript import Message
from agentloop.sessions.window import Window, load_window
from agentloop.storage.database import Tx
from agentloop.text import counted
from agentloop.turn.gaps import checksum
from agentloop.turn.journal import Journal
from agentloop.turn.refusals import Cause, Part

_MOST_NAMED = 5


async def leave_out(journal: Journal, cause: Cause) -> None:
    session, found, now = journal.window.session, journal.found_limits, journal.clock.now()
    limits, seconds = found, float(LASTS_SECONDS)
    gaps = _gaps_for(cause, journal.window)
    if cause.may_pass:
        seconds = found.next_gap_seconds({kind for kind, _ in gaps}, now)
    else:
        gaps = [(kind, value) for kind, value in gaps if kind in ("addition", "exchange")]
        if cause.most_tokens or cause.most_files:
            tokens, files = cause.most_tokens or found.tokens, cause.most_files or found.files
            limits = replace(found, tokens=tokens, files=files, until=now + LASTS_SECONDS)
    limits = limits.with_gaps([Gap(kind, value, now + seconds, seconds) for kind, value in gaps], now)

    def store(tx: Tx) -> Window:
        if limits != found:
            found_limits.store(tx, session.id, limits)
        if not cause.may_pass:
            if cause.reasoning:
                transcript.drop_reasoning(tx, [each for each in journal.window.messages if each.state])
            transcript.withhold(tx, [each for each in cause.parts if isinstance(each, Message)])
            summaries.withhold(tx, [each for each in cause.parts if isinstance(each, Summary)])
        return load_window(tx, session.key)

    journal.window = await journal.commit(store)
    if notice := _notice(cause, journal.turn):
        span = counted(int(seconds // 60), "minute") if seconds < 7200 else counted(int(seconds // 3600), "hour")
        later = f" I will try it again in {span}." if cause.may_pass or cause.exchanges else ""
        await journal.notify(f"The model's provider refused {notice}.{later}")


def _gaps_for(cause: Cause, window: Window) -> list[tuple[GapKind, int]]:
    gaps: list[tuple[GapKind, int]] = [("exchange", each.id) for each in cause.exchanges]
    for part in cause.parts:
        if isinstance(part, PromptAddition):
            gaps.append(("addition", checksum(part)))
        elif isinstance(part, Attachment):
            gaps.append(("file", part.file_id))
        else:
            gaps.append(("message" if isinstance(part, Message) else "summary", part.id))
    if cause.reasoning:
        gaps.append(("reasoning", window.messages[-1].id))
    if cause.most_files:
        gaps.append(("most_files", cause.most_files))
    if cause.most_tokens:
        gaps.append(("most_tokens", cause.most_tokens))
    return gaps


def _notice(cause: Cause, turn: int) -> str:
    if cause.most_tokens:
        account = "" if cause.may_pass else ", and a shorter account stands in for that"
        return f"this conversation for its size, so I left out its older part{account}"
    if cause.exchanges:
        earlier = ", and all before it" * (len(cause.exchanges) > 1)
        return (
            f"this conversation as a whole, so I left out {_name(cause.exchanges[-1], turn)} with its answer{earlier}"
        )
    if cause.most_files:
        return f"so many images and files, so I left out all but the newest {cause.most_files}"
    if cause.reasoning:
        return "the model's earlier reasoning, so I left that out. All messages are kept"
    # A file that is withdrawn for good gets a notice of its own.
    parts = [each for each in cause.parts if cause.may_pass or not isinstance(each, Attachment)]
    names = list(dict.fromkeys(_name(each, turn) for each in parts))
    more = [counted(len(names) - _MOST_NAMED, "other part")] * (len(names) > _MOST_NAMED)
    return f"{' and '.join(names[:_MOST_NAMED] + more)}, so I left that out" if names else ""


def _name(part: Part, turn: int) -> str:
    """It quotes nothing: a notice outlives a message that is deleted."""
    if isinstance(part, Attachment):
        return f"the attachment `{part.name}`"
    if isinstance(part, Summary):
        return "a summary of earlier messages"
    if not isinstance(part, Message):
        return f"what {part.name} added to this turn's prompt"
    what = {"tool": f"a result of {part.name or 'a tool'}", "assistant": "my reply"}.get(part.role, "the message")
    return f"{what} in this turn" if part.turn == turn else f"{what} from {counted(turn - part.turn, 'turn')} ago"
