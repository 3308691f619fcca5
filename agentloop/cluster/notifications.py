"""Text of any length from one worker to another, through PostgreSQL's NOTIFY."""

import uuid
from collections.abc import Callable
from contextlib import suppress
from typing import Any

import anyio
import psycopg
from psycopg import sql

from agentloop.storage.database import Tx

_PIECE_CHARACTERS = 1900  # A notification holds under 8,000 bytes.
_RECONNECT_SECONDS = 0.25


def tell(tx: Tx, worker: str, text: str) -> None:
    """Each piece has a tag of its own, since the server drops one that repeats another of its transaction."""
    pieces = [text[at : at + _PIECE_CHARACTERS] for at in range(0, len(text), _PIECE_CHARACTERS)]
    for number, piece in enumerate(pieces, 1):
        tx.defer("SELECT pg_notify(?, ?)", _channel(worker), f"{uuid.uuid4().hex} {len(pieces) - number} {piece}")


async def listen(options: dict[str, Any], worker: str, hear: Callable[[str], None]) -> None:
    """Until cancelled, and across restarts of the database."""
    while True:
        with suppress(psycopg.Error):
            connection = await psycopg.AsyncConnection.connect(autocommit=True, **options)
            try:
                await _receive(connection, worker, hear)
            finally:
                await connection.close()
        await anyio.sleep(_RECONNECT_SECONDS)


async def _receive(connection: psycopg.AsyncConnection, worker: str, hear: Callable[[str], None]) -> None:
    await connection.execute(sql.SQL("LISTEN {}").format(sql.Identifier(_channel(worker))))
    pieces = []
    async for notification in connection.notifies():
        _, to_come, piece = notification.payload.split(" ", 2)
        pieces.append(piece)
        if to_come == "0":
            hear("".join(pieces))
            pieces.clear()


def _channel(worker: str) -> str:
    return f"agentloop_{worker}"
