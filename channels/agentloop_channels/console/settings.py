"""The `channels.console` section."""

from typing import Annotated

from pydantic import Field, SecretStr, field_validator

from agentloop import Section
from agentloop.platform import Key

_SHORTEST_TOKEN = 16


class ConsoleSettings(Section):
    host: str = "127.0.0.1"
    port: Annotated[int, Field(ge=0, le=65535)] = 8766
    token: Key = None

    @field_validator("token")
    @classmethod
    def _hard_to_guess(cls, token: SecretStr | None) -> SecretStr | None:
        if token and len(token.get_secret_value()) < _SHORTEST_TOKEN:
            raise ValueError(f"it needs at least {_SHORTEST_TOKEN} characters. Leave it out to get a random one")
        return token
