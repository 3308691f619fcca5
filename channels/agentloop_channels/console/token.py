"""The token that stands in for a configured one."""

import secrets
from pathlib import Path

from agentloop.errors import StorageError
from agentloop.storage.files import private_file, private_folder


def kept_token(data_dir: Path) -> str:
    """It is made once, so the sign-in link outlasts a restart."""
    path = data_dir / "console-token"
    try:
        private_folder(data_dir)
        if not (token := private_file(path).read_text(encoding="ascii").strip()):
            path.write_text(token := secrets.token_urlsafe(32), encoding="ascii")
    except (OSError, UnicodeError) as error:
        raise StorageError(f"The token in {path} cannot be read or written: {error}") from None
    return token
