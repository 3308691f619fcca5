"""The parts of Telegram's updates that the bot reads."""

from typing import Any

from pydantic import BaseModel, ConfigDict, Field

_GENERAL_TOPIC = 1


class User(BaseModel):
    id: int
    is_bot: bool = False
    first_name: str = ""
    last_name: str = ""
    username: str = ""
    can_read_all_group_messages: bool = False

    @property
    def name(self) -> str:
        return f"{self.first_name} {self.last_name}".strip() or self.username


class TelegramChat(BaseModel):
    id: int
    type: str = "private"
    title: str = ""


class TelegramFile(BaseModel):
    file_id: str
    file_name: str = ""
    file_size: int = 0


class Entity(BaseModel):
    type: str
    user: User | None = None
    url: str = ""


class TextQuote(BaseModel):
    text: str


class Location(BaseModel):
    latitude: float
    longitude: float


class TelegramMessage(BaseModel):
    model_config = ConfigDict(extra="allow")

    message_id: int
    chat: TelegramChat
    sender: User | None = Field(None, alias="from")
    sender_chat: TelegramChat | None = None
    message_thread_id: int | None = None
    is_topic_message: bool = False
    text: str = ""
    caption: str = ""
    entities: list[Entity] = []
    caption_entities: list[Entity] = []
    reply_to_message: "TelegramMessage | None" = None
    quote: TextQuote | None = None
    forward_origin: Any = None
    media_group_id: str | None = None
    photo: list[TelegramFile] = []
    document: TelegramFile | None = None
    location: Location | None = None
    forum_topic_created: Any = None
    migrate_to_chat_id: int | None = None
    migrate_from_chat_id: int | None = None

    @property
    def topic(self) -> str | None:
        """A chain of replies has a thread id too, but only a topic is a conversation of its own."""
        in_topic = self.is_topic_message and self.message_thread_id not in (None, _GENERAL_TOPIC)
        return str(self.message_thread_id) if in_topic else None

    @property
    def in_group(self) -> bool:
        return self.chat.type != "private"

    @property
    def author(self) -> str:
        return self.sender_chat.title if self.sender_chat else self.sender.name if self.sender else ""

    @property
    def replied_to(self) -> "TelegramMessage | None":
        """Every message in a topic counts as a reply to the topic's opening, which is no reply."""
        earlier = self.reply_to_message
        return None if earlier is None or earlier.forum_topic_created is not None else earlier


class CallbackQuery(BaseModel):
    id: str
    sender: User = Field(alias="from")
    message: TelegramMessage | None = None
    data: str = ""


class Standing(BaseModel):
    status: str


class Membership(BaseModel):
    chat: TelegramChat
    new_chat_member: Standing


class Update(BaseModel):
    message: TelegramMessage | None = None
    edited_message: TelegramMessage | None = None
    callback_query: CallbackQuery | None = None
    my_chat_member: Membership | None = None
