"""Telegram on loopback: what its users do, and what they see."""

import re
import time

from tests.stand_ins.loopback import Call, Failure
from tests.stand_ins.telegram_api import BotApi, Sent, chat_object
from tests.stand_ins.telegram_spec import utf16_length

__all__ = ["Call", "Sent", "TelegramServer"]

MARKED = re.compile(
    r"(?<![\w/<>])(?P<bot_command>/[A-Za-z0-9_]{1,64}(?:@[A-Za-z0-9_]{3,32})?)(?![\w/<>])"
    r"|(?<!\w)(?P<mention>@[A-Za-z0-9_]{4,32})(?!\w)"
)


class TelegramServer(BotApi):
    """Privacy mode is off: the bot gets every message of a group."""

    def __init__(self, token="123456:secret-token", username="agent_bot"):
        super().__init__(token, username)
        self.next_update_id = 1000
        self._history = []

    def say(self, text=None, *, user=1, chat=None, name=None, **fields):
        message = self._new_message(user if chat is None else chat, _user(user, name))
        message |= _marked("text", text) | _marked("caption", fields.get("caption"))
        message |= {key: value for key, value in fields.items() if value is not None}
        self._received[message["chat"]["id"], message["message_id"]] = message
        self.push(message=message)
        return message

    def push(self, **update):
        update = {"update_id": self.next_update_id, **update}
        self.next_update_id += 1
        self._history.append(update)
        self.pending.append(update)
        self._poll.set()
        return update["update_id"]

    def redeliver(self, message):
        """As if its confirmation had been lost: the update is handed out once more, whatever the offset."""
        update = next(update for update in reversed(self._history) if message in update.values())
        self._owed_again.add(update["update_id"])
        if update not in self.pending:
            self.pending.insert(0, update)
            self.pending.sort(key=lambda each: each["update_id"])
        self._poll.set()

    def edit(self, message, text):
        edited = {key: value for key, value in message.items() if key not in ("entities", "caption_entities")}
        edited |= _marked("text" if "text" in message else "caption", text) | {"edit_date": int(time.time())}
        self.push(edited_message=edited)
        return edited

    def press(self, sent, label, *, user=1):
        (button,) = (button for button in sent.buttons if button["text"] == label)
        query = {
            "id": str(7_000_000 + len(self._history)),
            "from": _user(user),
            "message": sent.as_message,
            "chat_instance": str(sent.chat),
            "data": button["callback_data"],
        }
        self._open_queries.add(query["id"])
        self.push(callback_query=query)
        return query

    def photo(self, data, *, delay=0):
        thumbnail = {**self._store(b"thumbnail", delay, size=len(data) // 10), "width": 90, "height": 67}
        return [thumbnail, {**self._store(data, delay), "width": 1280, "height": 960}]

    def document(self, name, data, mime=None, *, delay=0, size=None):
        described = {"file_name": name, "mime_type": mime}
        return self._store(data, delay, size) | {key: value for key, value in described.items() if value is not None}

    def block(self, chat):
        self._blocked.add(chat)
        change = {
            "chat": chat_object(chat),
            "from": _user(max(chat, 1)),
            "date": int(time.time()),
            "old_chat_member": {"status": "member", "user": self.bot},
            "new_chat_member": {"status": "kicked", "user": self.bot, "until_date": 0},
        }
        self.push(my_chat_member=change)

    def migrate(self, old, new):
        self._migrated[old] = new
        self.say(chat=old, migrate_to_chat_id=new)["chat"]["type"] = "group"
        self.say(chat=new, migrate_from_chat_id=old)

    @property
    def everything_sent(self):
        return list(self._sent.values())

    def chat(self, chat_id):
        return [sent for sent in self._sent.values() if sent.chat == int(chat_id)]

    def texts(self, chat_id):
        return [sent.text for sent in self.chat(chat_id)]

    def fail(self, method, status, description="", *, times=1, when=lambda params: True, retry_after=None):
        self._failures.append(Failure(method, status, description, retry_after, times, when))


def _user(user, name=None):
    return {"id": user, "is_bot": False, "first_name": name or f"User {user}"}


def _marked(key, text):
    if text is None:
        return {}
    entities = [
        {"type": match.lastgroup, "offset": utf16_length(text[: match.start()]), "length": len(match[0])}
        for match in MARKED.finditer(text)
    ]
    return {key: text} | ({"entities" if key == "text" else "caption_entities": entities} if entities else {})
