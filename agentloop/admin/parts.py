"""What turns and commands work with."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from agentloop.bus.inbox import Entry
from agentloop.bus.inner import InnerBus
from agentloop.clock import Clock
from agentloop.compaction.auto import AutoCompact
from agentloop.compaction.consolidator import Consolidator
from agentloop.config import Config, Role
from agentloop.context.additions import Feature, PromptAddition
from agentloop.context.prompt import PromptBuilder
from agentloop.extensions.memory.service import MemoryService
from agentloop.mode import ProcessMode
from agentloop.providers.pool import ModelPool
from agentloop.sessions.session import Session
from agentloop.sessions.window import Window
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker
from agentloop.tools.registry import ToolRegistry


@dataclass(frozen=True, slots=True)
class Parts:
    config: Config
    clock: Clock
    db: Database
    worker: Worker
    bus: InnerBus
    models: ModelPool
    tools: ToolRegistry
    consolidator: Consolidator
    auto_compact: AutoCompact
    memory: MemoryService
    features: Sequence[Feature]
    hosting: ProcessMode
    deps: Any

    def prompts(self, role: Role, session: Session) -> PromptBuilder:
        offer = self.tools.offer(role, session)
        return PromptBuilder(self.config, offer.specs, offer.persona, offer.skills)

    async def additions(self, window: Window, entry: Entry | None, budget: int) -> list[PromptAddition]:
        return [added for each in self.features if (added := await each.add_to_prompt(window, entry, budget))]
