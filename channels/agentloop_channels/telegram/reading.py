"""A Telegram message as one for the bus, if it is meant for the bot."""

import re
from collections.abc import Collection

from agentloop import Attachment
from agentloop.platform import PlatformMessage, quoted
from agentloop_channels.telegram.updates import TelegramFile, TelegramMessage, User

_COMMAND = re.compile(r"/(\w+)(?:@(\w+))?(?=\s|$)")
_UNSUPPORTED = {
    "animation": "animation",
    "audio": "audio",
    "checklist": "checklist",
    "contact": "contact",
    "dice": "dice",
    "game": "game",
    "paid_media": "paid media",
    "poll": "poll",
    "rich_message": "rich message",
    "sticker": "sticker",
    "story": "story",
    "video": "video",
    "video_note": "video message",
    "voice": "voice message",
}
_ONLY = "only text, images and documents are supported"


def is_for_bot(message: TelegramMessage, me: User, commands: Collection[str]) -> bool:
    if message.sender_chat is None and (message.sender is None or message.sender.is_bot):
        return False
    if command := _COMMAND.match(message.text):
        if command[2]:
            return command[2].lower() == me.username.lower()
        if command[1].lower() in commands:
            return True
    answered = message.replied_to.sender if message.replied_to else None
    named = [each.user for each in (*message.entities, *message.caption_entities)]
    return (
        not message.in_group
        or bool(_mention(me).search(message.text or message.caption))
        or any(user and user.id == me.id for user in (answered, *named))
    )


def read(message: TelegramMessage, me: User) -> PlatformMessage | None:
    """None for a service message, which says nothing."""
    content = _content(message, me)
    attachments = _attachments(message, content)
    # An anonymous admin's `from` is one stand-in user that all groups share.
    sender = message.sender_chat or message.sender
    if sender is None or not (content or attachments):
        return None
    return PlatformMessage(
        str(sender.id),
        str(message.chat.id),
        content,
        thread_id=message.topic,
        # Ids start again with another bot, and when a group becomes a supergroup.
        message_id=f"{me.id}:{message.chat.id}:{message.message_id}",
        sender_name=message.author,
        group=message.in_group,
        attachments=attachments,
        album=message.media_group_id,
    )


def _mention(me: User) -> re.Pattern[str]:
    return re.compile(rf"(?<!\w)@{re.escape(me.username)}(?!\w)", re.IGNORECASE | re.ASCII)


def _content(message: TelegramMessage, me: User) -> str:
    text = message.text or message.caption
    if (mention := _mention(me).match(text)) and (rest := text[mention.end() :].lstrip(" ,:\n")):
        text = rest
    if message.forward_origin is not None:
        # Its words are someone else's, so it is never a command.
        return quoted("Someone, forwarded by the sender,", text) if text else ""
    if command := _COMMAND.match(text):
        return "/help" if command[1].lower() == "start" else f"/{command[1]}{text[command.end() :]}"
    lines = [text, *(f"[Link: {each.url}]" for each in (*message.entities, *message.caption_entities) if each.url)]
    if place := message.location:
        lines.append(f"[Location: {place.latitude}, {place.longitude}]")
    text = "\n".join(filter(None, lines))
    earlier = message.replied_to
    words = message.quote.text if message.quote else earlier and (earlier.text or earlier.caption)
    if not (words and text):
        return text
    is_own = earlier and earlier.sender and earlier.sender.id == me.id
    return f"{quoted('You' if is_own else (earlier and earlier.author) or 'Someone', words)}\n\n{text}"


def _attachments(message: TelegramMessage, content: str) -> list[Attachment]:
    others = message.model_extra or {}
    if kind := next((name for field, name in _UNSUPPORTED.items() if field in others), None):
        return [Attachment(kind, problem=_ONLY)]
    # "What is this?" in reply to a photo is about that photo.
    asks_about = message.replied_to if content and not _COMMAND.match(content) else None
    for each in filter(None, (message, asks_about)):
        if each.photo:
            return [_attachment(each.photo[-1], "photo.jpg")]
        if each.document:
            return [_attachment(each.document, "document")]
    return []


def _attachment(file: TelegramFile, unnamed: str) -> Attachment:
    return Attachment(file.file_name or unnamed, file.file_id, size=file.file_size)
