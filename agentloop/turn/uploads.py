"""Fetches the files of a turn's messages. The messages are stored first, so a slow download holds up only its turn."""

from dataclasses import replace

import anyio

from agentloop.admin.parts import Parts
from agentloop.bus import outbox
from agentloop.bus.messages import OutboundMessage
from agentloop.errors import ModelError
from agentloop.logs import log_failure
from agentloop.platform.channel import RefusedError, cause
from agentloop.providers.model import ModelRequest
from agentloop.sessions import attachments, transcript
from agentloop.sessions.attachments import Attachment
from agentloop.sessions.transcript import Message
from agentloop.storage.database import Tx
from agentloop.turn.journal import Journal

_ALBUM_QUIET_SECONDS = 1
_RETRY_WAITS_SECONDS = (1, 2, 4, 8)
_DOWNLOAD_SECONDS = 120
_NO_VISION = "this model cannot see images"


class Uploads:
    def __init__(self, parts: Parts, journal: Journal, *, has_vision: bool) -> None:
        self._parts = parts
        self._journal = journal
        self._has_vision = has_vision

    @property
    def left_nothing_to_answer(self) -> bool:
        return not any(
            message.content.strip() or message.automatic or any(not each.problem for each in message.attachments)
            for message in self._journal.own_messages
        )

    async def gather_album(self) -> None:
        """An album has no end marker, so it is whole once nothing more has come for a moment."""
        while self._journal.entry.album:
            await self._journal.admit_album()
            await anyio.sleep(_ALBUM_QUIET_SECONDS)
            if not await self._journal.admit_album():
                return

    async def fetch(self) -> None:
        """The chat is told of each file that cannot be used."""
        for message in self._journal.own_messages:
            for index, attachment in enumerate(message.attachments):
                if attachment.state == "waiting":
                    message = await self._settle(message, index, attachment.problem or await self._download(attachment))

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

        return await self._journal.read(load) if request.images else request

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
        parts, problem = self._parts, "its channel is not running"
        for wait in (0, *_RETRY_WAITS_SECONDS):
            await parts.clock.sleep(wait)
            # A turn that resumes at the start runs before its channel does.
            if channel := parts.bus.messenger(self._journal.receipt.address.channel):
                problem = "the download failed"
                try:
                    with parts.clock.move_on_after(_DOWNLOAD_SECONDS):
                        return await channel.fetch(attachment)
                    return "the download took too long"
                except RefusedError as error:
                    return cause(error)
                except Exception as error:
                    log_failure("A download failed", error)
        return problem

    async def _settle(self, original: Message, index: int, outcome: bytes | str) -> Message:
        journal, now = self._journal, self._parts.clock.now()

        def store(tx: Tx) -> Message:
            # Its sender may have edited or deleted it during the download.
            message = transcript.find(tx, journal.window.session.id, original.id) or replace(original, attachments=())
            if not message.attachments:
                return message
            if isinstance(outcome, str):
                settled = replace(message.attachments[index], state="refused", problem=outcome, source="")
            else:
                settled = attachments.keep(tx, message.id, message.attachments[index], outcome)
            if settled.state == "image" and not self._has_vision:
                settled = replace(settled, problem=_NO_VISION)
            if settled.problem:
                notice = f"I cannot read the attachment `{settled.name}`: {settled.problem}."
                outbox.add(tx, OutboundMessage.to(journal.receipt.address, notice), now, journal.person)
            described = (*message.attachments[:index], settled, *message.attachments[index + 1 :])
            attachments.describe(tx, message.id, described)
            return replace(message, attachments=described)

        journal.amend(amended := await journal.commit(store))
        self._parts.bus.deliver(journal.entry.session)
        return amended
