"""Asks an owner about one call, and waits for the answer."""

import json
from collections.abc import Callable
from contextlib import AbstractAsyncContextManager
from dataclasses import replace
from functools import partial

import anyio
from loguru import logger

from agentloop.admin.parts import Parts
from agentloop.bus import inbox, outbox
from agentloop.bus.messages import Button, Notice, OutboundMessage
from agentloop.extensions.approvals import approvals
from agentloop.extensions.approvals.approvals import Approval, CallKey
from agentloop.platform import members
from agentloop.providers.model import ToolCall
from agentloop.sessions import session as sessions
from agentloop.sessions.session import Address, Session
from agentloop.storage.database import Tx
from agentloop.text import duration
from agentloop.turn.journal import Journal

_POLL_SECONDS = 0.1
_MOST_OPEN = 5


class Consent:
    def __init__(
        self, parts: Parts, journal: Journal, waiting: Callable[[], AbstractAsyncContextManager[None]]
    ) -> None:
        self._parts = parts
        self._journal = journal
        self._waiting = waiting

    async def refusal(self, message_id: int, call: ToolCall) -> str | None:
        """Why the call may not run, or None once an owner has approved it."""
        parts, journal = self._parts, self._journal
        key = CallKey(journal.entry.id, message_id, call.id)
        has_caller, pushing = await journal.has_caller(), parts.bus.pushing_channels
        approval = await journal.commit(lambda tx: self._ask(tx, key, call, pushing, has_caller))
        if isinstance(approval, str):
            logger.warning("{} was {}", call.name, approval)
            return approval
        if has_caller and journal.entry.session in approval.shown_in:
            parts.bus.emit(journal.receipt, Notice(self._request(approval, journal.receipt.address)))
        for session in approval.shown_in:
            parts.bus.deliver(session)
        async with self._waiting():
            # The answer may be given in another process.
            while await journal.read(partial(_is_open, key=key, now=parts.clock.now())):
                await anyio.sleep(_POLL_SECONDS)
        return await journal.commit(lambda tx: self._verdict(tx, key))

    def _ask(self, tx: Tx, key: CallKey, call: ToolCall, pushing: list[str], has_caller: bool) -> Approval | str:
        """The open request, or why there is none."""
        parts, entry, now = self._parts, self._journal.entry, self._parts.clock.now()
        chat = sessions.require(tx, self._journal.window.session.chat)
        places = self._places(tx, chat, pushing)
        approval = approvals.find(tx, key)
        if approval and (approval.approved is not None or not parts.hosting.unattended):
            # A terminal that has been reopened no longer shows the request.
            places = [chat.address] if parts.hosting.only_session in approval.shown_in else []
        elif not places:
            approvals.take(tx, key)
            setting = f"tools.{entry.role}.{call.name}: allow"
            return f"denied: it needs an owner's approval, and none can answer here. Set `{setting}` to permit it."
        elif len(approvals.waiting_calls(tx, entry.id)) >= _MOST_OPEN:
            return f"denied: {_MOST_OPEN} calls are waiting for approval already."
        if approval is None:
            shown_in, expires_at = tuple(each.key for each in places), now + parts.config.agent.approval_minutes * 60
            new = Approval(chat.key, _question(entry.person, chat.key, call), shown_in, now, expires_at)
            approval = approvals.add(tx, key, new)
        buttons = (Button("Approve", f"/approve {approval.id}"), Button("Deny", f"/deny {approval.id}"))
        for place in places:
            if approval.approved is None and not (has_caller and place.key == entry.session):
                request = replace(OutboundMessage.to(place, self._request(approval, place)), buttons=buttons)
                outbox.add(tx, request, now, entry.person)
        return approval

    def _places(self, tx: Tx, chat: Session, pushing: list[str]) -> list[Address]:
        entry, hosting = self._journal.entry, self._parts.hosting
        if hosting.unattended:
            return []
        owners = members.owners_chats(tx, pushing)
        served = chat.address.channel in pushing or self._parts.bus.serves(chat.address.channel)
        watched = entry.awaited or hosting.embedded or chat.address in owners or served
        return [chat.address] if entry.role == "owner" and watched and not chat.is_temporary else owners

    def _verdict(self, tx: Tx, key: CallKey) -> str | None:
        approved = approvals.take(tx, key)
        # A stop from another process is in the store before it reaches this turn.
        if inbox.still_held(tx, self._journal.entry).stopped_by:
            return "cancelled."
        if approved is None:
            return "denied: the request for approval timed out."
        return None if approved else "denied by an owner."

    def _request(self, approval: Approval, place: Address) -> str:
        sign = self._parts.bus.command_prefix(place.channel)
        wait = duration(self._parts.config.agent.approval_minutes * 60)
        how = f"Answer {sign}approve {approval.id} or {sign}deny {approval.id} within {wait}."
        return f"Approval needed:\n{approval.question}\n{how}"


def _is_open(tx: Tx, key: CallKey, now: float) -> bool:
    approval = approvals.find(tx, key)
    return approval is not None and approval.approved is None and now < approval.expires_at


def _question(person: str, chat: str, call: ToolCall) -> str:
    """Each part is one line with nothing invisible in it, so no argument can pose as something else."""
    arguments = json.dumps(json.loads(call.arguments.strip() or "{}"), ensure_ascii=False)
    return f"```\n{_visible(f'for {person} in {chat}')}\n{_visible(f'{call.name} {arguments}')}\n```"


def _visible(text: str) -> str:
    return "".join(each if each.isprintable() else json.dumps(each)[1:-1] for each in text)
