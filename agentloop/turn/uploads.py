"""Fetches the files of a turn's messages. The messages are stored first, so a slow download holds up only its turn."""

from collections.abc import Awaitable, Callable
from dataclasses import replace

from agentloop.bus import outbox
from agentloop.bus.messages import OutboundMessage
from agentloop.errors import ModelError
from agentloop.logs import log_failure
from agentloop.providers.model import ModelRequest
from agentloop.sessions import attachments, transcript
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx
from agentloop.turn.journal import Journal

_RETRY_WAITS_SECONDS = (1, 2, 4, 8)
_DOWNLOAD_SECONDS = 120
_NO_VISION = "this model cannot see images"


class Uploads:
    def __init__(self, journal: Journal, screen: Callable[[Attachment], Awaitable[Attachment]]) -> None:
        self._journal = journal
        self._screen = screen

    async def fetch(self) -> None:
        """The chat is told of each file that cannot be used."""
        for message in self._journal.own_messages:
            for index, attachment in enumerate(message.attachments):
                if attachment.state == "waiting":
                    message = await self._settle(message, index, await self._obtain(attachment))

    async def with_images(self, request: ModelRequest) -> ModelRequest:
        def load(tx: Tx) -> ModelRequest:
            def data(file_id: int) -> bytes:
                file = attachments.read(tx, self._journal.entry.session, file_id)
                return file.data if file else b""

            messages = [
                replace(message, images=tuple(replace(each, data=data(each.file_id)) for each in message.images))
                for message in request.messages
            ]
            return replace(request, messages=messages)

        return await self._journal.read(load)

    async def withdraw_images(self, error: ModelError) -> bool:
        """Left in the window, an image that the provider refuses would spoil every later turn. The newest go first."""
        journal = self._journal
        about_images = "image" in str(error).lower() or "vision" in str(error).lower()
        if not (about_images and error.status):
            return False
        for messages in (journal.own_messages, journal.window.messages):
            found = [
                (message.id, index)
                for message in messages
                for index, each in enumerate(message.attachments)
                if each.state == "image"
            ]
            for message_id, index in found:
                message = next(each for each in journal.window.messages if each.id == message_id)
                await self._settle(message, index, "the model's provider refused this image")
            if found:
                return True
        return False

    async def _download(self, attachment: Attachment) -> bytes | str:
        """The file, or why there is none."""
        journal, problem = self._journal, "its channel is not running"
        for wait in (0, *_RETRY_WAITS_SECONDS):
            await journal.clock.sleep(wait)
            # A turn that resumes at the start runs before its channel does.
            if outlet := journal.delivery.outlets.get(journal.receipt.address.channel):
                problem = "the download failed"
                try:
                    with journal.clock.move_on_after(_DOWNLOAD_SECONDS):
                        return await outlet.fetch(attachment)
                    return "the download took too long"
                except Exception as error:
                    log_failure("A download failed", error)
        return problem

    async def _obtain(self, attachment: Attachment) -> bytes | str:
        """One that came with its message has been screened already."""
        if attachment.file_id:
            return await self._journal.read(lambda tx: attachments.data_of(tx, attachment.file_id))
        if isinstance(data := attachment.problem or await self._download(attachment), str):
            return data
        screened = await self._screen(replace(attachment, data=data))
        return screened.problem or screened.data or b""

    async def _settle(self, original: Message, index: int, outcome: bytes | str) -> Message:
        journal, now, notices = self._journal, self._journal.clock.now(), list[str]()
        has_caller = await journal.has_caller()

        def store(tx: Tx) -> Message:
            # Its sender may have edited or deleted it during the download.
            message = transcript.find(tx, journal.window.session.id, original.id) or replace(original, attachments=())
            if not message.attachments:
                return message
            if isinstance(outcome, str):
                settled = replace(message.attachments[index], state="refused", problem=outcome, source="")
            else:
                settled = attachments.keep(tx, message.id, message.attachments[index], outcome)
            if settled.state == "image" and not journal.model.first.has_vision:
                settled = replace(settled, problem=_NO_VISION)
            if settled.problem:
                notices[:] = [f"I cannot read the attachment `{settled.name}`: {settled.problem}."]
                if not has_caller:
                    outbox.add(tx, OutboundMessage.to(journal.receipt.address, notices[0]), now, journal.person)
            described = (*message.attachments[:index], settled, *message.attachments[index + 1 :])
            attachments.describe(tx, message.id, described)
            return replace(message, attachments=described)

        journal.amend(amended := await journal.commit(store))
        for notice in notices if has_caller else ():
            await journal.notify(notice)
        journal.delivery.wake(journal.entry.session)
        return amended
