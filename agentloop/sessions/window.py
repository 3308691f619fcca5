"""All that a prompt is made from. Reading it costs the same however long the transcript is."""

from dataclasses import dataclass

from agentloop.sessions import renditions, summaries, transcript
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Session
from agentloop.sessions.summaries import Summary
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx

MOST_LIVE_MESSAGES = 4000


@dataclass(frozen=True, slots=True)
class Window:
    session: Session
    digest: list[Summary]
    messages: list[Message]

    @property
    def overfull(self) -> bool:
        """Older live messages may not have been read, as after a large import, so it must be cleared before use."""
        return len(self.messages) >= MOST_LIVE_MESSAGES


def load_window(tx: Tx, key: str) -> Window:
    return window_of(tx, sessions.require(tx, key))


def window_of(tx: Tx, session: Session) -> Window:
    tx.prefetch(lambda tx: summaries.digest(tx, session))
    messages = transcript.newest(tx, session.id, session.cleared_to, transcript.END, MOST_LIVE_MESSAGES)
    tx.prefetch(lambda tx: [renditions.attach(tx, each) for each in messages])
    return Window(session, summaries.digest(tx, session), [renditions.attach(tx, each) for each in messages])
