"""The one way in: a message from any channel is checked, screened, stored, and then handed to the loop."""

from collections.abc import Awaitable, Callable, Collection, Mapping
from contextvars import Context as Variables
from dataclasses import replace
from typing import TypeVar
from weakref import WeakValueDictionary

import anyio

from agentloop.activity import ActivityLog
from agentloop.bus import admission, validation
from agentloop.bus.admission import Admitted
from agentloop.bus.exchange import Exchange
from agentloop.bus.files import as_attachments
from agentloop.bus.inbox import Entry, Kind
from agentloop.bus.messages import SYSTEM_CHANNEL, InboundMessage, Receipt
from agentloop.bus.replies import Replies
from agentloop.bus.requests import CallerValues, Requests
from agentloop.bus.screening import Screen
from agentloop.clock import Clock
from agentloop.config import Config, Role
from agentloop.errors import MessageRefusedError, NotRunningError, StorageError
from agentloop.events import PAUSED, Reply
from agentloop.storage.batching import UnavailableError
from agentloop.storage.database import Database, Tx
from agentloop.storage.workers import Worker

T = TypeVar("T")
SUSPENDED = "Shutting down. The message is stored, and resumes at the next start."


class Intake:
    def __init__(
        self,
        db: Database,
        worker: Worker,
        config: Config,
        clock: Clock,
        screen: Screen,
        replies: Replies,
        requests: Requests,
        *,
        activity: ActivityLog,
        classify: Callable[[str, Role], tuple[Kind, str]],
        carry: Callable[[], Mapping[str, str]],
        commit: Callable[[Entry, Collection[str], Callable[[Tx], Admitted]], Awaitable[Admitted]],
        on_stored: Callable[[Entry], None],
        rejoin: Callable[[], Awaitable[None]],
        obey_unstored: Callable[[Entry], Awaitable[Reply | None]],
        workspace: str | None = None,
    ) -> None:
        self._db = db
        self._worker = worker
        self.config = config
        self._clock = clock
        self.screen = screen
        self.activity = activity
        self.classify = classify
        self._commit = commit
        self._on_stored = on_stored
        self._rejoin = rejoin
        self._obey_unstored = obey_unstored
        self._replies = replies
        self._requests = requests
        self._carry = carry
        self._workspace = workspace
        self._screening: WeakValueDictionary[str, anyio.Lock] = WeakValueDictionary()
        self.is_open = True
        self.accepting = True
        """False while shutting down, when only priority commands are taken."""

    async def request(self, message: InboundMessage, values: CallerValues | None = None) -> Exchange:
        receipt, taken = await self.admit(message, awaited=True, values=values)
        if not isinstance(taken, Reply):
            if receipt.duplicate:
                await self._requests.take_up(receipt.id, taken.person, values or CallerValues(Variables()))
            return await self._replies.callers.add(receipt, taken)
        exchange = Exchange(receipt, lambda _: None)
        exchange.put(taken)
        return exchange

    async def admit(
        self, message: InboundMessage, *, awaited: bool, values: CallerValues | None = None
    ) -> tuple[Receipt, Entry | Reply]:
        """With its entry, or else with its reply: in a paused session, or to a stop that the store had no room for."""
        with self.activity.noting_refusals(message.channel):
            return await self._admit(message, awaited, values)

    def in_order(self, session: str) -> anyio.Lock:
        """A guard that is slower with one message than with the next, or with its edit, must not change their order."""
        return self._screening.setdefault(session, anyio.Lock())

    async def _admit(
        self, message: InboundMessage, awaited: bool, values: CallerValues | None
    ) -> tuple[Receipt, Entry | Reply]:
        if message.attachments:
            message = replace(message, attachments=await as_attachments(message.attachments))
        if message.caller_tools.specs and not awaited:
            raise MessageRefusedError("A message with `caller_tools` needs a caller that waits for its reply.")
        message = validation.cleaned(message)
        kind: Kind = "message"
        if not (message.channel == SYSTEM_CHANNEL or message.attachments or message.tool_results):
            kind, content = self.classify(message.content, message.role)
            message = message if content == message.content else replace(message, content=content)
        if not self.is_open:
            raise NotRunningError("The runtime is not running.")
        if not self.accepting and kind != "priority":
            raise NotRunningError("Shutting down. The message was not taken; send it again shortly.")
        options, carried = validation.options_of(message, self.config), {**self._carry(), **message.carried}
        if (own_deps := values is not None and values.deps is not None) or self._workspace or carried:
            options = replace(options, own_deps=own_deps, workspace=self._workspace, carried=carried)
        entry = admission.entry_for(message, kind, options, awaited=awaited, now=self._clock.now(), worker=self._worker)
        if values is None:
            return await self._take(message, entry)
        with self._requests.admitting(values) as request:
            return await self._take(message, replace(entry, request=request), values.deps)

    async def _take(self, message: InboundMessage, entry: Entry, deps: object = None) -> tuple[Receipt, Entry | Reply]:
        if reply := self._replies.unsaved_stops.answer_to(entry.receipt):
            return Receipt(0, admission.address_of(message), duplicate=True), reply
        if self.screen.guards and entry.kind != "priority":
            async with self.in_order(entry.session):
                receipt, entry = await self._screen_and_store(message, entry, deps)
        else:
            try:
                receipt = await self._store(message, entry)
            except StorageError:
                if (reply := await self._obey_unstored(entry)) is None:
                    raise
                self._replies.answer_unstored(entry, address := admission.address_of(message), reply)
                return Receipt(0, address), reply
        if entry.awaited and not self.is_open:
            raise NotRunningError(SUSPENDED)
        if self.is_open and entry.worker and not receipt.duplicate:
            self._on_stored(replace(entry, id=receipt.id))
        return receipt, PAUSED if isinstance(receipt, admission.PausedReceipt) else entry

    async def _screen_and_store(self, message: InboundMessage, entry: Entry, deps: object) -> tuple[Receipt, Entry]:
        """No guard is asked about a repeat, or about a message that would be refused anyway."""
        found = _unless_refused(await self._db.read(admission.precheck, message, entry, self.config))
        if isinstance(found, Receipt):
            return found, entry
        session, options = found
        person = entry.on_behalf_of(session) if session else entry.person
        group = message.group or bool(session and session.is_group)
        context = self.screen.context(admission.address_of(message), person, entry.role, group=group)
        context = self.screen.with_options(context if deps is None else replace(context, deps=deps), session, options)
        message = validation.cleaned(await self.screen.message(context, message, is_command=entry.kind == "command"))
        files = [await self.screen.attachment(context, each) for each in entry.attachments]
        entry = replace(entry, content=message.content, attachments=tuple(files))
        entry = replace(entry, options=replace(entry.options, results=message.tool_results))
        return await self._store(message, entry), entry

    async def _store(self, message: InboundMessage, entry: Entry) -> Receipt:
        scope = admission.scope_of(message, entry, self.config)

        def admit(tx: Tx) -> Admitted:
            return admission.admit(tx, message, entry, self.config)

        try:
            return _unless_refused(await self._commit(entry, scope, admit))
        except UnavailableError:
            raise
        except StorageError:
            # A worker that has just woken from a freeze can hold nothing until it has joined again.
            await self._rejoin()
            return _unless_refused(await self._db.write_in(scope, admit))


def _unless_refused(result: T | MessageRefusedError) -> T:
    if isinstance(result, MessageRefusedError):
        raise result
    return result
