"""Telegram and Slack behind one face, for what must hold on both. Person N is the user N, or UN."""

from agentloop_channels.slack import SlackChannel, SlackSettings
from agentloop_channels.telegram import TelegramChannel, TelegramSettings
from tests.stand_ins.slack import SlackServer
from tests.stand_ins.telegram import TelegramServer

PNG = b"\x89PNG\r\n\x1a\n" + bytes(range(256))


class Telegram:
    name = "telegram"
    sending = "sendMessage"
    editing = "editMessageText"
    prefix = "/"
    token_key = "token"

    def __init__(self):
        self.server = TelegramServer()
        self._earlier_calls = 0

    def id(self, user):
        return user

    def key(self, user):
        return f"telegram:{user}"

    def settings(self, **settings):
        return {"token": self.server.token, "api_base": self.server.url, **settings}

    def channel(self, settings):
        self._earlier_calls = len(self.server.calls)
        return TelegramChannel(TelegramSettings(**settings))

    async def say(self, text, user=1):
        return self.server.say(text, user=user)

    async def say_in_group(self, text, user=1, name=None, addressed=True):
        return self.server.say("@agent_bot " * addressed + text, user=user, chat=-100, name=name)

    async def send_file(self, name, data, mime, text=None, user=1):
        return self.server.say(user=user, caption=text, document=self.server.document(name, data, mime))

    async def send_voice(self, data):
        return self.server.say(voice=self.server.document(None, data) | {"duration": 2})

    async def edit(self, message, text):
        self.server.edit(message, text)

    async def press(self, sent, label, user):
        self.server.press(sent, label, user=user)

    def chat(self, user=1):
        return self.server.chat(user)

    def texts(self, user=1):
        return self.server.texts(user)

    def group_texts(self):
        return self.server.texts(-100)

    def calls_to(self, user):
        return [each for each in self.server.calls if str(each.params.get("chat_id")) == str(user)]

    def limit_rate(self, seconds, when):
        self.server.fail(self.sending, 429, "Too Many Requests", retry_after=seconds, when=when)

    def refuse_once(self):
        self.server.fail(self.sending, 400, "Bad Request: can't parse entities")

    def block(self, user):
        def is_theirs(params):
            return str(params["chat_id"]) == str(user)

        self.server.fail(self.sending, 403, "Forbidden: bot was blocked by the user", when=is_theirs)

    @property
    def is_connected(self):
        """Only a poll that waits counts. What the earlier ones fetch is backlog, to which no rate limit applies."""
        calls = self.server.calls[self._earlier_calls :]
        return any(each.method == "getUpdates" and each.params.get("timeout") for each in calls)

    @property
    def all_confirmed(self):
        return not self.server.pending


class Slack:
    name = "slack"
    sending = "chat.postMessage"
    editing = "chat.update"
    prefix = "!"
    token_key = "bot_token"

    def __init__(self):
        self.server = SlackServer()
        self._thread = None

    def id(self, user):
        return f"U{user}"

    def key(self, user):
        return f"slack:D{user}"

    def settings(self, **settings):
        server = self.server
        return {"bot_token": server.bot_token, "app_token": server.app_token, "api_base": server.url, **settings}

    def channel(self, settings):
        return SlackChannel(SlackSettings(**settings))

    async def say(self, text, user=1, **fields):
        return await self.server.say(text, user=f"U{user}", channel=f"D{user}", **fields)

    async def say_in_group(self, text, user=1, name=None, addressed=True):
        """All that is addressed to the app goes in one thread."""
        self.server.names |= {f"U{user}": name} if name else {}
        if not addressed:
            return await self.server.say(text, user=f"U{user}", channel="C1")
        event = await self.server.say(f"<@UBOT> {text}", user=f"U{user}", channel="C1", thread=self._thread)
        self._thread = self._thread or event["ts"]
        return event

    async def send_file(self, name, data, mime, text="", user=1):
        return await self.say(text, user, files=[self.server.file(name, data, mime)])

    async def send_voice(self, data):
        clip = self.server.file("audio_message.mp4", data, "video/mp4") | {"subtype": "slack_audio"}
        return await self.say("", files=[clip])

    async def edit(self, message, text):
        await self.server.edit(message, text)

    async def press(self, sent, label, user):
        await self.server.press(sent, label, user=f"U{user}")

    def chat(self, user=1):
        return self.server.chat(f"D{user}")

    def texts(self, user=1):
        return self.server.texts(f"D{user}")

    def group_texts(self):
        return self.server.texts("C1")

    def calls_to(self, user):
        return [each for each in self.server.calls if each.params.get("channel") == f"D{user}"]

    def limit_rate(self, seconds, when):
        self.server.fail(self.sending, status=429, retry_after=seconds, when=when)

    def refuse_once(self):
        self.server.fail(self.sending, "invalid_arguments")

    def block(self, user):
        self.server.fail(self.sending, "channel_not_found", when=lambda params: params["channel"] == f"D{user}")

    @property
    def is_connected(self):
        return bool(self.server.sockets)

    @property
    def all_confirmed(self):
        return not self.server.unacknowledged
