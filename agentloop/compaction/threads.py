"""The open thread comes with a summary, so that it costs no call of its own."""

import re

from agentloop.compaction.structured import as_text, json_in
from agentloop.sessions.open_threads import OpenThread

REQUEST = 'If a task is under way or has just ended, end with three short lines: "Goal:", "State:" and "Next step:".'
_LINE = re.compile(r"[-*# ]*(goal|state|next[ _]step)\**:\**(.*)", re.IGNORECASE)
_BLANK = re.compile(r"\W*(?:none|nothing|n/a)?\W*", re.IGNORECASE)


def split_off(answer: str) -> tuple[str, OpenThread | None]:
    """The summary, and the thread if it says anything."""
    if isinstance(fields := json_in(answer, "summary"), dict) and "summary" in fields:
        nested = fields.get("open_thread")
        parts = nested if isinstance(nested, dict) else fields
        return as_text(fields["summary"]), _thread(
            *(as_text(parts.get(each)) for each in ("goal", "state", "next_step"))
        )
    lines, found = answer.splitlines(), dict[str, str]()
    while lines and (not lines[-1].strip() or _LINE.fullmatch(lines[-1])):
        if match := _LINE.fullmatch(lines.pop()):
            found[match[1].lower()[:4]] = match[2].strip()
    if "goal" not in found:
        return answer, None
    return "\n".join(lines).strip() or answer, _thread(*(found.get(each, "") for each in ("goal", "stat", "next")))


def _thread(*parts: str) -> OpenThread | None:
    thread = OpenThread(*("" if _BLANK.fullmatch(each) else each for each in parts))
    return thread if thread.text else None
