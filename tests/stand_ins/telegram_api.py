"""The side of Telegram that a bot talks to."""

import asyncio
import time
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass, field

from aiohttp import web

from tests.stand_ins import telegram_spec as spec
from tests.stand_ins.loopback import Loopback, hang_up, hold, read_params, retry_header
from tests.stand_ins.telegram_spec import Refused, Violation

OPT_IN_UPDATES = {"chat_member", "message_reaction", "message_reaction_count"}


@dataclass
class Sent:
    id: int
    chat: int
    thread: int | None
    text: str
    entities: list
    buttons: list
    file_name: str | None = None
    file_data: bytes | None = None
    versions: list = field(default_factory=list)
    reply_to: int | None = None
    other_fields: dict = field(default_factory=dict, repr=False)

    @property
    def as_message(self):
        text, entities = ("caption", "caption_entities") if self.file_data else ("text", "entities")
        optional = {
            text: self.text,
            entities: self.entities,
            "reply_markup": self.buttons and {"inline_keyboard": [self.buttons]},
            "message_thread_id": self.thread,
            "is_topic_message": bool(self.thread),
        }
        return {"message_id": self.id, **self.other_fields, **{key: value for key, value in optional.items() if value}}


@dataclass
class StoredFile:
    data: bytes
    size: int
    delay: float | asyncio.Event


class BotApi(Loopback):
    def __init__(self, token="123456:secret-token", username="agent_bot"):
        super().__init__()
        self.token = token
        self.username = username
        self.checks_spec = spec.load_spec() is not None
        self.webhook = ""
        self.allowed_updates = []
        self.pending = []
        self.commands = []
        self.callback_answers = []
        self._sent = {}
        self._received = {}
        self._last_message_ids = Counter()
        self._files = {}
        self._blocked = set()
        self._migrated = {}
        self._open_queries = set()
        self._owed_again = set()
        self._poll = asyncio.Event()

    @property
    def url(self):
        return self._origin

    @property
    def bot(self):
        return {"id": int(self.token.split(":")[0]), "is_bot": True, "first_name": "Agent", "username": self.username}

    def _routes(self):
        return [web.route("*", "/bot{token}/{method}", self._call), web.get("/file/bot{token}/{path:.+}", self._file)]

    async def _call(self, http):
        method, params = http.match_info["method"], await read_params(http)
        if http.content_type != "application/json":
            params = spec.decode(params)
        self._record(method, params)
        try:
            if http.match_info["token"] != self.token:
                raise Refused(401, "Unauthorized")
            if self.checks_spec:
                spec.check_shape(method, params)
            if failure := self._take_failure(method, params):
                if failure.status is None:
                    return hang_up(http)
                raise Refused(failure.status, failure.reason, retry_after=failure.retry_after)
            result = await self._get_updates(params) if method == "getUpdates" else self._answer(method, params)
        except Refused as refused:
            if isinstance(refused, Violation):
                self.violations.append(f"{method}: {refused.description}")
            return _error(refused)
        return web.json_response({"ok": True, "result": result})

    async def _file(self, http):
        file = self._files.get(http.match_info["path"].removeprefix("files/"))
        if http.match_info["token"] != self.token or not file:
            return _error(Refused(404, "Not Found"))
        await hold(file.delay)
        return web.Response(body=file.data)

    async def _get_updates(self, params):
        if self.webhook:
            raise Refused(409, "Conflict: can't use getUpdates method while webhook is active")
        self.allowed_updates = params.get("allowed_updates", self.allowed_updates)
        self._confirm(params.get("offset", 0))
        self._poll.set()
        poll = self._poll = asyncio.Event()
        with suppress(TimeoutError):
            async with asyncio.timeout(min(params.get("timeout", 0), 50)):
                while not self._drop_unwanted():
                    await poll.wait()
                    poll.clear()
                    if poll is not self._poll:
                        raise Refused(409, "Conflict: terminated by other getUpdates request")
        updates = self.pending[: max(1, min(params.get("limit", 100), 100))]
        self._owed_again -= {update["update_id"] for update in updates}
        return updates

    def _confirm(self, offset):
        if offset < 0:
            del self.pending[:offset]
        self.pending[:] = [
            each for each in self.pending if each["update_id"] >= offset or each["update_id"] in self._owed_again
        ]

    def _drop_unwanted(self):
        def is_wanted(update):
            kinds = update.keys() - {"update_id"}
            return kinds <= set(self.allowed_updates) if self.allowed_updates else not kinds & OPT_IN_UPDATES

        self.pending[:] = filter(is_wanted, self.pending)
        return self.pending

    def _answer(self, method, params):
        if params.get("parse_mode", "none").lower() != "none":
            raise Violation("this stand-in cannot judge markup, so it takes entities and no parse_mode")
        match method:
            case "getMe":
                return {**self.bot, "can_join_groups": True, "can_read_all_group_messages": True}
            case "getWebhookInfo":
                return {"url": self.webhook, "has_custom_certificate": False, "pending_update_count": len(self.pending)}
            case "deleteWebhook":
                self.webhook = ""
                if params.get("drop_pending_updates"):
                    self.pending.clear()
            case "setMyCommands":
                spec.check_commands(params["commands"])
                self.commands = params["commands"]
            case "sendMessage":
                spec.check_text(params["text"], params.get("entities", []))
                return self._send(params, params["text"], params.get("entities", [])).as_message
            case "sendDocument" | "sendPhoto":
                return self._send_file(params).as_message
            case "editMessageText":
                spec.check_text(params.get("text", ""), params.get("entities", []))
                return self._edit(params).as_message
            case "editMessageReplyMarkup":
                return self._edit(params).as_message
            case "deleteMessage":
                key = self._reachable_chat(params), params["message_id"]
                if not (self._sent.pop(key, None) or self._received.pop(key, None)):
                    raise Violation("message to delete not found")
            case "sendChatAction":
                self._reachable_chat(params)
            case "getFile":
                return self._get_file(params["file_id"])
            case "answerCallbackQuery":
                self._answer_query(params)
            case _:
                raise Violation(f"this stand-in does not have {method}")
        return True

    def _reachable_chat(self, params):
        if not str(params.get("chat_id")).removeprefix("-").isdecimal():
            raise Violation("chat not found")
        chat = int(params["chat_id"])
        if chat in self._blocked:
            reason = "bot was blocked by the user" if chat > 0 else "bot was kicked from the supergroup chat"
            raise Refused(403, f"Forbidden: {reason}")
        if new := self._migrated.get(chat):
            raise Refused(400, "Bad Request: group chat was upgraded to a supergroup chat", migrate_to_chat_id=new)
        if params.get("message_thread_id") == 1:
            raise Violation("message thread not found")
        return chat

    def _send(self, params, text, entities):
        chat, buttons = self._reachable_chat(params), spec.checked_buttons(params)
        reply = params.get("reply_parameters", {})
        reply_to = reply.get("message_id")
        if reply and (chat, reply_to) not in self._sent and (chat, reply_to) not in self._received:
            if not reply.get("allow_sending_without_reply"):
                raise Violation("message to be replied not found")
            reply_to = None
        message = self._new_message(chat, self.bot)
        sent = Sent(message["message_id"], chat, params.get("message_thread_id"), text, entities, buttons)
        sent.versions, sent.reply_to, sent.other_fields = [text], reply_to, message
        self._sent[chat, sent.id] = sent
        return sent

    def _send_file(self, params):
        is_photo = "photo" in params
        upload = params.get("photo" if is_photo else "document")
        caption, entities = params.get("caption", ""), params.get("caption_entities", [])
        spec.check_upload(upload, 10 if is_photo else 50)
        spec.check_caption(caption, entities)
        sent = self._send(params, caption, entities)
        sent.file_name, sent.file_data = upload.name, upload.data
        file = self._store(upload.data)
        if is_photo:
            sent.other_fields["photo"] = [{**file, "width": 1280, "height": 960}]
        else:
            sent.other_fields["document"] = {**file, "file_name": upload.name}
        return sent

    def _edit(self, params):
        sent = self._sent.get((self._reachable_chat(params), params.get("message_id")))
        if not sent:
            raise Violation("message to edit not found")
        if "text" in params and sent.file_data:
            raise Violation("there is no text in the message to edit")
        text, buttons = params.get("text", sent.text), spec.checked_buttons(params)
        entities = params.get("entities", []) if "text" in params else sent.entities
        # Telegram trims a text before it compares.
        if (text.strip(), entities, buttons) == (sent.text.strip(), sent.entities, sent.buttons):
            raise Refused(400, "Bad Request: message is not modified")
        sent.text, sent.entities, sent.buttons = text, entities, buttons
        if "text" in params:
            sent.versions.append(text)
        return sent

    def _get_file(self, file_id):
        if not (file := self._files.get(file_id)):
            raise Violation("invalid file_id")
        if file.size > 20 * 2**20:
            raise Violation("file is too big")
        return {**self._describe(file_id), "file_path": f"files/{file_id}"}

    def _answer_query(self, params):
        if params["callback_query_id"] not in self._open_queries:
            raise Violation("query is too old and response timeout expired or query ID is invalid")
        if len(params.get("text", "")) > 200:
            raise Violation("MESSAGE_TOO_LONG")
        self._open_queries.remove(params["callback_query_id"])
        self.callback_answers.append(params)

    def _new_message(self, chat, sender):
        self._last_message_ids[chat] += 1
        message_id = self._last_message_ids[chat]
        return {"message_id": message_id, "date": int(time.time()), "chat": chat_object(chat), "from": sender}

    def _store(self, data, delay=0, size=None):
        file_id = f"file-{len(self._files) + 1}"
        self._files[file_id] = StoredFile(data, len(data) if size is None else size, delay)
        return self._describe(file_id)

    def _describe(self, file_id):
        return {"file_id": file_id, "file_unique_id": f"unique-{file_id}", "file_size": self._files[file_id].size}


def chat_object(chat):
    return {"id": chat, "type": "private"} if chat > 0 else {"id": chat, "type": "supergroup", "title": "Group"}


def _error(refused):
    body = {"ok": False, "error_code": refused.status, "description": refused.description}
    if refused.parameters:
        body["parameters"] = refused.parameters
    return web.json_response(body, status=refused.status, headers=retry_header(refused.parameters.get("retry_after")))
