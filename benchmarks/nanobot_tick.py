"""Prints the seconds of nanobot's idle check with nothing due. Run in nanobot's environment: FOLDER SESSIONS."""

import statistics
import sys
import time
from pathlib import Path

from nanobot.agent.autocompact import AutoCompact
from nanobot.session.manager import SessionManager


def nothing_is_due(_: object) -> None:
    raise RuntimeError("A session was due.")


folder, count = Path(sys.argv[1]), int(sys.argv[2])
(folder / "workspace").mkdir(parents=True)
manager = SessionManager(folder / "workspace", sessions_root=folder / "sessions")
for number in range(count):
    session = manager.get_or_create(f"api:{number}")
    session.add_message("user", "Hello")
    session.add_message("assistant", "Hello to you")
    manager.save(session)
if len(manager.list_sessions()) != count:
    raise RuntimeError("Sessions are missing.")

checker = AutoCompact(manager, None, session_ttl_minutes=600)
times = []
for _ in range(7):
    start = time.perf_counter()
    checker.check_expired(nothing_is_due, nothing_is_due)
    times.append(time.perf_counter() - start)
print(statistics.median(times))
