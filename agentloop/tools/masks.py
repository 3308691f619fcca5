"""Keeps the mask that stands for a secret from travelling back out through a tool."""

import json
import re
from collections.abc import Callable, Container

from agentloop.errors import ToolError

MASK = "[secret]"
_LITERAL = "[literal-secret]"
# Also as a shell command or a URL would spell the brackets.
_MASK = re.compile(r"(\[|%5[Bb])secret(\\*\]|%5[Dd])")
_ESCAPED = re.compile(r"(\[|%5[Bb])literal-(secret(?:\\*\]|%5[Dd]))")


def refusal(where: str, way_out: str = f"write {_LITERAL}, and the tool gets them") -> ToolError:
    return ToolError(
        f"nothing was done, because {where} holds {MASK}, which stands in results for a secret that you cannot see. "
        "Leave the secret where it is, for instance by editing only the text around it. "
        f"If you mean those very characters, {way_out}."
    )


def count(text: str) -> int:
    return len(_MASK.findall(text))


def unescaped(text: str) -> str:
    return _ESCAPED.sub(r"\1\2", text)


def added(old: str, new: str) -> bool:
    """Whether `new` has a line with a mask that `old` lacks."""
    return any(map(count, set(new.splitlines()) - set(old.splitlines())))


def check_command(arguments: str) -> None:
    """Nobody can tell which file a command will change, so it takes the mask in no spelling."""
    if count(unescaped(arguments)):
        raise refusal("the command", "put them in a file with write_file, and let the command use that file")


def outgoing(arguments: str, *, saw_mask: bool, exempt: Container[str]) -> str:
    """A call's arguments as its tool gets them. A model that was shown no mask can only mean the characters."""
    try:
        values = json.loads(arguments)
    except (ValueError, RecursionError):
        return arguments  # The tool says what is wrong with them.
    if not isinstance(values, dict):
        return arguments
    checked = {name: json.dumps(value) for name, value in values.items() if name not in exempt}
    if saw_mask and (masked := [name for name, text in checked.items() if count(name + text)]):
        raise refusal(f"`{masked[0]}`")
    changed = {name: json.loads(unescaped(text)) for name, text in checked.items() if _ESCAPED.search(text)}
    return json.dumps(values | changed) if changed else arguments


def restored(content: str, old: str, mask: Callable[[str], str], *, saw_mask: bool) -> str:
    """`content`, with each masked line as the `old` text of its file has it."""
    originals: dict[str, set[str]] = {}
    for line in old.splitlines():
        if count(shown := mask(line)):
            originals.setdefault(shown, set()).add(line)

    def restore(number: int, line: str) -> str:
        shown = line.splitlines()[0]
        if len(candidates := originals.get(shown, ())) == 1:
            return next(iter(candidates)) + line[len(shown) :]
        if count(line) and (saw_mask or candidates):
            raise refusal(f"line {number} of `content`")
        return unescaped(line)

    return "".join(restore(number, line) for number, line in enumerate(content.splitlines(keepends=True), 1))
