"""The parts of a running agent, built together and taken down together."""

from collections.abc import AsyncIterator
from contextlib import aclosing, asynccontextmanager, suppress
from dataclasses import dataclass
from typing import Any

import anyio

from agentloop.admin.parts import Parts
from agentloop.background import Background
from agentloop.bus.inner import InnerBus
from agentloop.clock import Clock
from agentloop.compaction.auto import AutoCompact
from agentloop.compaction.consolidator import Consolidator
from agentloop.config import Config
from agentloop.context.additions import Feature
from agentloop.dispatch.agent_loop import AgentLoop
from agentloop.dispatch.recovery import registered_worker
from agentloop.dispatch.router import CommandRouter
from agentloop.errors import StorageError
from agentloop.extensions.experience.extension import ExperienceExtension
from agentloop.extensions.memory.extension import MemoryExtension
from agentloop.extensions.memory.service import MemoryService
from agentloop.metrics import Metrics
from agentloop.mode import ProcessMode
from agentloop.providers.pool import ModelPool
from agentloop.sessions.erasures import resume_rewrites
from agentloop.storage.store import open_store
from agentloop.storage.workers import Worker
from agentloop.tools.built_in import build_registry
from agentloop.tools.tool import Tool


@dataclass(frozen=True, slots=True)
class Blueprint:
    config: Config
    clock: Clock
    metrics: Metrics
    models: ModelPool
    tools: list[Tool]
    router: CommandRouter
    deps: Any
    hosting: ProcessMode


@dataclass(frozen=True, slots=True)
class Engine:
    parts: Parts
    loop: AgentLoop
    work: Background
    sending: Background
    housekeeping: Background


@asynccontextmanager
async def running_engine(plan: Blueprint) -> AsyncIterator[Engine]:
    """Leaving it cancels what is running. Those turns stay in the inbox, and resume at the next start."""
    config, clock, models, hosting = plan.config, plan.clock, plan.models, plan.hosting
    worker = Worker(
        only_session=hosting.only_session,
        attended_session=None if hosting.embedded or hosting.unattended else hosting.only_session,
        shares_work=config.database_url is not None and hosting.only_session is None,
        keeps_requests=hosting.embedded,
    )
    async with (
        open_store(config.data_dir, config.database_url) as db,
        registered_worker(db, worker),
        aclosing(models),
        anyio.create_task_group() as tasks,
    ):
        work, sending, housekeeping = Background(tasks), Background(tasks), Background(tasks)
        bus = InnerBus(db, worker, clock, config, sending, plan.metrics)
        consolidator = Consolidator(db, worker, models, config, clock, plan.metrics)
        # A single message ends the idle time itself, so a compaction started now would only be thrown away.
        auto = AutoCompact(db, worker, consolidator, config, clock, housekeeping, when_idle=not hosting.unattended)
        memory = MemoryService(db, worker, config, clock, lambda: models)
        features: list[Feature] = [MemoryExtension(memory, housekeeping)]
        if config.experience.enabled:
            features.append(ExperienceExtension(db, clock))
        offered = [*(tool for each in features for tool in each.tools()), *plan.tools]
        tools = build_registry(config, db, worker, bus, clock, offered, embedded=hosting.embedded)
        parts = Parts(
            config, clock, db, worker, bus, models, tools, consolidator, auto, memory, features, hosting, plan.deps
        )
        loop = AgentLoop(parts, plan.router, work)
        for server in tools.servers:
            tasks.start_soon(server.run)
        tasks.start_soon(tools.warn_of_unmatched_rules)
        try:
            await resume_rewrites(db)
            await bus.reception.start()
            await loop.tick()
            tasks.start_soon(loop.run)
            if worker.shares_work:
                tasks.start_soon(loop.sharing.run)
            bus.open(loop)
            yield Engine(parts, loop, work, sending, housekeeping)
        finally:
            bus.close()
            db.stop_waiting()
            tasks.cancel_scope.cancel()
            # The next start may be in another project.
            with anyio.CancelScope(shield=True), suppress(StorageError):
                await memory.intake.note_some()
