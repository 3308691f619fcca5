"""The `channels.slack` section."""

from pydantic import SecretStr, field_validator

from agentloop.platform import AccessSettings, Token, WebAddress


class SlackSettings(AccessSettings):
    bot_token: Token
    app_token: Token
    api_base: WebAddress = "https://slack.com/api/"

    @field_validator("bot_token")
    @classmethod
    def _not_swapped(cls, token: SecretStr) -> SecretStr:
        if token.get_secret_value().startswith("xapp-"):
            raise ValueError("this is the app-level token, which goes in `app_token`. The bot's starts with xoxb-")
        return token

    @field_validator("allow_from", "owners")
    @classmethod
    def _member_ids(cls, ids: tuple[str, ...]) -> tuple[str, ...]:
        if wrong := [each for each in ids if "@" in each]:
            raise ValueError(f"{wrong[0]!r} is not a member id, such as U012AB3CD. A profile's menu has Copy member ID")
        return tuple(each.removeprefix("slack:") for each in ids)
