"""The `spawn` tool and `/tasks`."""

from collections.abc import Callable, Mapping

from agentloop.bus.inbox import Entry
from agentloop.clock import Clock
from agentloop.dispatch.commands import Command, CommandContext
from agentloop.errors import ToolError
from agentloop.extension import Extension
from agentloop.extensions.subagents import subagents
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker
from agentloop.text import clean, clip
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.tool import in_group


class SubagentExtension(Extension):
    name = "subagents"

    def __init__(
        self,
        db: Database,
        worker: Worker,
        clock: Clock,
        start: Callable[[Entry], None],
        carry: Callable[[], Mapping[str, str]],
    ) -> None:
        self._db = db
        self._worker = worker
        self._clock = clock
        self._start = start
        self._carry = carry

    def tools(self) -> list[Callable[..., object]]:
        return [self.spawn]

    def commands(self) -> list[Command]:
        return [Command("tasks", "List this chat's subagents", self._list)]

    @in_group(ToolGroup.BACKGROUND)
    async def spawn(self, ctx: Context, task: str) -> str:
        """Hand a task to a background subagent. It sees nothing of this chat, so say all that it needs."""
        if not task.strip():
            raise ToolError("the task is empty.")
        number, entry = await self._db.write(
            subagents.start, ctx, clean(task), self._carry(), self._worker, self._clock.now()
        )
        if entry.worker:
            self._start(entry)
        return f"Task {number} has started. Its result will come as a later message; do not wait for it."

    async def _list(self, ctx: CommandContext) -> str:
        lines = [
            f"{each.id}: {each.outcome or 'running'}: {clip(' '.join(each.task.split()), 40)}"
            for each in await self._db.read(subagents.recent, ctx.session)
        ]
        return "\n".join(lines) or "This chat has no tasks."
