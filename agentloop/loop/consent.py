"""Asks an owner about one call, and waits for the answer."""

import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager

import anyio
from loguru import logger

from agentloop.bus import outbox
from agentloop.bus.messages import Notice, OutboundMessage
from agentloop.context.digest import duration
from agentloop.loop.journal import Journal
from agentloop.loop.parts import Parts
from agentloop.providers.model import ToolCall
from agentloop.sessions import approvals
from agentloop.sessions import session as sessions
from agentloop.sessions.approvals import Approval, CallKey
from agentloop.sessions.session import Address
from agentloop.storage.database import Tx

_POLL_SECONDS = 0.1


class Consent:
    def __init__(
        self, parts: Parts, journal: Journal, waiting: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        self._parts = parts
        self._journal = journal
        self._waiting = waiting
        self._in_owners_chats = journal.entry.role != "owner" or journal.window.session.is_temporary

    async def refusal(self, message_id: int, call: ToolCall) -> str | None:
        """Why the call may not run, or None once an owner has approved it."""
        parts, journal = self._parts, self._journal
        key = CallKey(journal.entry.id, message_id, call.id)
        tell_caller = parts.bus.has_caller(journal.entry.id) and not self._in_owners_chats
        pushing = parts.bus.pushing_channels
        approval, asked_in = await journal.commit(lambda tx: self._ask(tx, key, call, pushing, tell_caller))
        if approval is None:
            setting = f"tools.{journal.entry.role}.{call.name}"
            logger.warning("{} was denied, as no owner could be asked. `{}: allow` permits it.", call.name, setting)
            return (
                f"denied: it needs an owner's approval, and none can answer here. Set `{setting}: allow` to permit it."
            )
        if tell_caller:
            parts.bus.emit(journal.receipt, Notice(self._request(approval)))
        for address in asked_in:
            parts.bus.deliver(address.key)
        async with self._waiting():
            # The answer may be given in another process.
            while parts.clock.now() < approval.expires_at and not await parts.db.read(_is_answered, key):
                await anyio.sleep(_POLL_SECONDS)
        approved = await journal.commit(lambda tx: approvals.take(tx, approval))
        if approved is None:
            return "denied: the request for approval timed out."
        return None if approved else "denied by an owner."

    def _ask(
        self, tx: Tx, key: CallKey, call: ToolCall, pushing: list[str], tell_caller: bool
    ) -> tuple[Approval | None, list[Address]]:
        if asked_before := approvals.find(tx, key):
            return asked_before, []
        parts, chat = self._parts, sessions.require(tx, self._journal.window.session.chat)
        if self._in_owners_chats:
            places = sessions.owners_chats(tx, pushing)
        else:
            places = [] if parts.hosting.unattended else [chat.address]
        if not places:
            return None, []
        now, question = parts.clock.now(), _question(self._journal.entry.person, chat.key, call)
        expires_at = now + parts.config.agent.approval_minutes * 60
        approval = approvals.add(tx, key, chat.key, question, expires_at, in_owners_chats=self._in_owners_chats)
        places = [] if tell_caller else places
        for place in places:
            outbox.add(tx, OutboundMessage.to(place, self._request(approval)), now)
        return approval, places

    def _request(self, approval: Approval) -> str:
        wait = duration(self._parts.config.agent.approval_minutes * 60)
        return f"{approval.question}\nAnswer /approve {approval.id} or /deny {approval.id} within {wait}."


def _is_answered(tx: Tx, key: CallKey) -> bool:
    approval = approvals.find(tx, key)
    return approval is None or approval.approved is not None


def _question(person: str, chat: str, call: ToolCall) -> str:
    """Each part is one line with nothing invisible in it, so no argument can pose as something else."""
    arguments = json.dumps(json.loads(call.arguments.strip() or "{}"), ensure_ascii=False)
    return f"Approval needed:\n```\n{_visible(f'for {person} in {chat}')}\n{_visible(f'{call.name} {arguments}')}\n```"


def _visible(text: str) -> str:
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
