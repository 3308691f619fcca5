"""What every command prints with, and the options that they share. Only results go to standard output."""

import json
import sys
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer
from loguru import logger

from agentloop.text import printable

if TYPE_CHECKING:
    from loguru import Message

_WIDEST_COLUMN = 48
ConfigOption = Annotated[
    Path | None, typer.Option("--config", "-c", help="The configuration file.", show_default=False)
]
JsonOption = Annotated[bool, typer.Option("--json", help="Print JSON.")]


def log_to_stderr(level: str) -> None:
    log_to(sys.stderr.write, level, "{time:YYYY-MM-DD HH:mm:ss} {level: <7} {message}")


def log_json_to_stderr(level: str) -> None:
    def write(message: "Message") -> None:
        record = message.record
        about = {name: record["extra"].get(name) for name in ("session", "turn")}
        line = {"time": record["time"].isoformat(), "level": record["level"].name.lower(), "message": record["message"]}
        print(json.dumps(line | about), file=sys.stderr)

    logger.remove()
    logger.add(write, level=level.upper(), diagnose=False)


def log_to(sink: Callable[[str], object], level: str, layout: str) -> None:
    logger.remove()
    logger.add(lambda line: sink(printable(line)), level=level.upper(), format=layout, diagnose=False)  # type: ignore[arg-type]


def say(text: str) -> None:
    print(printable(text) if sys.stdout.isatty() else text, flush=True)


def warn(text: str) -> None:
    print(printable(text), file=sys.stderr, flush=True)


def say_json(value: object) -> None:
    say_json_line(json.dumps(value, indent=2, ensure_ascii=False))


def say_json_line(text: str) -> None:
    """As UTF-8, whatever the locale. Some readers split lines at what is escaped here, and some terminals obey it."""
    escaped = text.translate({code: f"\\u{code:04x}" for code in (*range(0x7F, 0xA0), 0x2028, 0x2029)})
    sys.stdout.buffer.write(f"{escaped}\n".encode(errors="backslashreplace"))
    sys.stdout.buffer.flush()


def say_table(heading: Sequence[str], rows: Sequence[Sequence[object]]) -> None:
    def cell(value: object) -> str:
        return f"{value:,}" if isinstance(value, int) else printable(str(value)).replace("\n", "\\n")

    lines = [list(heading), *([cell(value) for value in row] for row in rows)]
    widths = [min(_WIDEST_COLUMN, max(len(line[column]) for line in lines)) for column in range(len(heading))]
    aligns = [">" if rows and isinstance(value, int) else "<" for value in (rows[0] if rows else heading)]
    for line in lines:
        say(
            "  ".join(
                f"{text:{align}{width}}" for text, align, width in zip(line, aligns, widths, strict=True)
            ).rstrip()
        )
