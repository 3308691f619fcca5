"""The `channels.telegram` section."""

import re

from pydantic import SecretStr, field_validator

from agentloop.platform import AccessSettings, Token, WebAddress

LONGEST_TEXT = 4096


class TelegramSettings(AccessSettings):
    token: Token
    api_base: WebAddress = "https://api.telegram.org"

    @field_validator("token")
    @classmethod
    def _fits_in_a_url(cls, token: SecretStr) -> SecretStr:
        if not re.fullmatch(r"[\w:-]+", token.get_secret_value()):
            raise ValueError("this needs the token that @BotFather gave, which looks like 123456:ABC-def")
        return token

    @field_validator("allow_from", "owners")
    @classmethod
    def _numeric(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        ids = tuple(each.removeprefix("telegram:") for each in ids)
        if wrong := [each for each in ids if not re.fullmatch(r"-?[0-9]+|\*", each)]:
            raise ValueError(
                f"{wrong[0]!r} is not a numeric id. Usernames can change hands; the bot tells each new sender their id"
            )
        return ids
