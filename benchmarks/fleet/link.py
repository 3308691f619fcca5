"""A proxy on loopback that puts the database at a distance, and counts the round trips to it."""

import queue
import socket
import threading
import time
from contextlib import suppress
from dataclasses import dataclass
from typing import Self
from urllib.parse import urlsplit


@dataclass
class _Conversation:
    is_answered: bool = True


class SlowLink:
    """It runs on threads, since the event loop's timers are only good to a millisecond."""

    def __init__(self, url: str, round_trip_seconds: float = 0) -> None:
        self.round_trip_seconds = round_trip_seconds
        self._trips: list[None] = []
        self._listener = socket.create_server(("127.0.0.1", 0))
        self._port = urlsplit(url).port
        self.url = url.replace(f":{self._port}/", f":{self._listener.getsockname()[1]}/")

    def __enter__(self) -> Self:
        threading.Thread(target=self._accept, daemon=True).start()
        return self

    def __exit__(self, *exception: object) -> None:
        self._listener.shutdown(socket.SHUT_RDWR)
        self._listener.close()

    @property
    def round_trips(self) -> int:
        """How often a client has spoken after the server, on any connection."""
        return len(self._trips)

    def _accept(self) -> None:
        with suppress(OSError):
            while client := self._listener.accept()[0]:
                threading.Thread(target=self._connect, args=[client], daemon=True).start()

    def _connect(self, client: socket.socket) -> None:
        with client, suppress(OSError), socket.create_connection(("127.0.0.1", self._port)) as server:
            conversation = _Conversation()
            back = threading.Thread(target=self._carry, args=[server, client, conversation, False], daemon=True)
            back.start()
            self._carry(client, server, conversation, True)
            back.join()

    def _carry(self, source: socket.socket, target: socket.socket, conversation: _Conversation, asks: bool) -> None:
        target.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        under_way: queue.SimpleQueue[tuple[float, bytes]] = queue.SimpleQueue()
        (sender := threading.Thread(target=_deliver, args=[under_way, target], daemon=True)).start()
        with suppress(OSError):
            while data := source.recv(1 << 16):
                if asks and conversation.is_answered:
                    self._trips.append(None)
                conversation.is_answered = not asks
                under_way.put((time.monotonic() + self.round_trip_seconds / 2, data))
        under_way.put((0, b""))
        sender.join()


def _deliver(under_way: queue.SimpleQueue[tuple[float, bytes]], target: socket.socket) -> None:
    with suppress(OSError):
        for due_at, data in iter(under_way.get, (0, b"")):
            if (wait := due_at - time.monotonic()) > 0:
                time.sleep(wait)
            target.sendall(data)
    with suppress(OSError):
        target.shutdown(socket.SHUT_RDWR)
