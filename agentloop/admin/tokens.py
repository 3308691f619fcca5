"""The token with which the operator signs in to a front end."""

import secrets
from pathlib import Path

from agentloop.errors import StorageError
from agentloop.storage.files import private_file, private_folder
from agentloop.tools.secrets import Secrets


class AccessTokens:
    def __init__(self, data_dir: Path, masked: Secrets) -> None:
        self._data_dir = data_dir
        self._masked = masked

    def get(self, channel: str, configured: str | None = None) -> str:
        """The configured one, or else a random one that outlasts a restart. It is masked in the results of tools."""
        self._masked.add(token := configured or _kept(self._data_dir / f"{channel}-token"))
        return token


def _kept(path: Path) -> str:
    try:
        private_folder(path.parent)
        if not (token := private_file(path).read_text(encoding="ascii").strip()):
            path.write_text(token := secrets.token_urlsafe(32), encoding="ascii")
    except (OSError, UnicodeError) as error:
        raise StorageError(f"The token in {path} cannot be read or written: {error}") from None
    return token
