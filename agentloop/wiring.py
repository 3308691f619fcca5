"""Builds the parts of a running agent, connects them, and takes them down together."""

from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING, Any

import anyio
from anyio.abc import TaskGroup

from agentloop import admin
from agentloop.background import Background
from agentloop.bus.bus import MessageBus
from agentloop.bus.callers import Callers
from agentloop.bus.channel import Channel, ChannelOutlet
from agentloop.bus.delivery import Delivery, Outlet
from agentloop.bus.expiry import Expiry
from agentloop.bus.intake import SUSPENDED, Intake
from agentloop.bus.replies import Replies
from agentloop.bus.screening import Screen
from agentloop.clock import Clock
from agentloop.compaction.auto import AutoCompact
from agentloop.compaction.consolidator import Consolidator
from agentloop.config import Config
from agentloop.dispatch.agent_loop import AgentLoop
from agentloop.dispatch.clock_watch import ClockWatch
from agentloop.dispatch.command_runner import CommandRunner
from agentloop.dispatch.commands import Command, SessionControls
from agentloop.dispatch.recovery import registered_worker
from agentloop.dispatch.router import CommandRouter
from agentloop.dispatch.slots import FairLimiter
from agentloop.dispatch.status import StatusReporter
from agentloop.errors import NotRunningError, StorageError
from agentloop.extension import Extension, overriding
from agentloop.extensions.approvals.extension import ApprovalExtension
from agentloop.extensions.approvals.gate import ApprovalGate
from agentloop.extensions.chain import ExtensionChain
from agentloop.extensions.command_members import command_members
from agentloop.extensions.experience.extension import ExperienceExtension
from agentloop.extensions.listeners import EventListener
from agentloop.extensions.memory.extension import MemoryExtension
from agentloop.extensions.memory.service import MemoryService
from agentloop.extensions.schedules.extension import ScheduleExtension
from agentloop.extensions.subagents.extension import SubagentExtension
from agentloop.metrics import Metrics
from agentloop.mode import ProcessMode
from agentloop.platform import members
from agentloop.platform.channel import PlatformChannel
from agentloop.platform.outlet import PlatformOutlet
from agentloop.platform.reception import Reception
from agentloop.providers.model import Model
from agentloop.providers.pool import ModelPool
from agentloop.sessions.erasures import resume_rewrites
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker
from agentloop.store import open_store
from agentloop.tools.built_in import build_registry
from agentloop.tools.tool import Tool, own_tools
from agentloop.turn.journal import Journal
from agentloop.turn.prompts import Prompts
from agentloop.turn.runner import TurnRunner

if TYPE_CHECKING:
    from agentloop.cluster.worker import ClusterWorker

_LAST_DELIVERY_SECONDS = 2
_LAST_EVENTS_SECONDS = 5


@asynccontextmanager
async def running_engine(
    config: Config,
    clock: Clock,
    mode: ProcessMode,
    own_models: tuple[Model | None, Model | None],
    extensions: Sequence[Extension],
    tools: Sequence[Tool],
    commands: Sequence[Command],
    deps: Any,
) -> AsyncIterator["Engine"]:
    """Leaving it cancels what is running. Those turns stay in the inbox, and resume at the next start."""
    metrics, worker = Metrics(), mode.worker(shares_store=config.database_url is not None)
    async with (
        aclosing(ModelPool(config, clock, *own_models, metrics)) as models,
        open_store(config.data_dir, config.database_url) as db,
        registered_worker(db, worker),
        anyio.create_task_group() as tasks,
    ):
        engine = Engine(config, clock, mode, db, worker, models, metrics, tasks, extensions, tools, commands, deps)
        try:
            await engine.start(tasks)
            yield engine
        finally:
            await engine.stop(tasks)


class Engine:
    def __init__(
        self,
        config: Config,
        clock: Clock,
        mode: ProcessMode,
        db: Database,
        worker: Worker,
        models: ModelPool,
        metrics: Metrics,
        tasks: TaskGroup,
        extensions: Sequence[Extension],
        tools: Sequence[Tool],
        commands: Sequence[Command],
        deps: Any,
    ) -> None:
        self.config, self.clock, self.db, self.worker, self.models = config, clock, db, worker, models
        self.work, self.sending, self.housekeeping = Background(tasks), Background(tasks), Background(tasks)
        self._delivery = delivery = Delivery(db, worker, clock, self.sending)
        self.memory = MemoryService(db, worker, config, clock, lambda: models)
        self.consolidator = consolidator = Consolidator(db, worker, models, config, clock, metrics)
        # A single message ends the idle time itself, so a compaction started now would only be thrown away.
        self._auto = AutoCompact(
            db, worker, consolidator, config, clock, self.housekeeping, when_idle=not mode.unattended
        )

        built_in = self._built_in(mode)
        self._extensions, chain = [*extensions, *built_in], ExtensionChain(extensions, built_in, clock)
        self.screen = Screen(chain.guards, delivery, clock, deps)
        self._listeners = [
            EventListener(each, db, worker, clock, self.screen, self.housekeeping) for each in extensions
        ]
        offered = [*own_tools(tool for each in built_in for tool in each.tools()), *tools]
        self._with_files: set[str] = set()
        self.tools = build_registry(config, db, offered, self._with_files, embedded=mode.embedded)
        self.router = CommandRouter([*(command for each in built_in for command in each.commands()), *commands])
        self.prompts = Prompts(config, self.tools, chain.additions, deps)
        self.status = StatusReporter(db, clock, config, models, self.prompts)

        self._replies = replies = self._build_replies()
        turns = TurnRunner(
            config=config,
            tools=self.tools,
            prompts=self.prompts,
            consolidator=consolidator,
            auto_compact=self._auto,
            screen=self.screen,
            model_wrappers=chain.model_wrappers,
            tool_wrappers=chain.tool_wrappers,
            max_steps=lambda session: (config.subagents if session.parent else config.agent).max_steps,
            metrics=metrics,
            deps=deps,
        )
        controls = SessionControls(
            db=db,
            clock=clock,
            limits=config.limits,
            consolidator=consolidator,
            models=models,
            status=self.status,
            status_lines=chain.status_lines,
            commands=self.router.commands,
            members=command_members(self.memory),
            mode=mode,
            deps=deps,
        )
        ticks = [ClockWatch(db, clock).tick, delivery.tick, replies.callers.tick, Expiry(db, clock).tick]
        ticks += [self._auto.tick, chain.tick, *(each.tick for each in self._listeners if each.kinds)]
        self.loop: AgentLoop = AgentLoop(
            *(db, worker, clock, replies, self.work),
            turns=turns,
            journal_for=lambda claim: Journal(
                claim, models.for_session(claim.window.session.model), db, replies, config, clock
            ),
            commands=CommandRunner(self.router, controls, replies),
            chat_slots=FairLimiter(config.agent.max_concurrent_turns),
            child_slots=FairLimiter(config.subagents.max_concurrent),
            ticks=ticks,
        )
        self._intake = Intake(
            *(db, worker, config, clock, self.screen, replies),
            kind_of=self.router.kind_of,
            on_stored=self.loop.take,
            rejoin=self.loop.check_workers,
            obey_unstored=self.loop.stop_without_writing,
        )
        self.bus = MessageBus(self._intake, replies, db, clock, metrics)
        self._cluster: ClusterWorker | None = None

    def _built_in(self, mode: ProcessMode) -> list[Extension]:
        config, db, worker, clock = self.config, self.db, self.worker, self.clock
        every = [
            SubagentExtension(db, worker, clock, start=lambda entry: self.loop.take(entry)),
            ScheduleExtension(
                db, worker, config.limits, clock, lambda: not (mode.unattended or self.loop.is_winding_down)
            ),
            MemoryExtension(self.memory, self.housekeeping),
            ExperienceExtension(db, config, clock),
            ApprovalExtension(ApprovalGate(self._delivery, config, mode, clock), db, clock),
        ]
        return [each for each in every if each.name not in config.disabled_extensions]

    @cached_property
    def admin(self) -> "admin.Admin":
        config, db, clock = self.config, self.db, self.clock
        return admin.Admin(
            sessions=admin.Archive(db, config.data_dir, clock, self.screen),
            directory=admin.Directory(db, clock),
            transcripts=admin.Transcripts(db, config.compaction.carry_digest),
            details=admin.SessionReports(db, self.status),
            next_prompt=admin.PromptPreviews(db, clock, self.models, self.tools, self.prompts),
            usage=admin.UsageReports(db, clock),
            memory=admin.Memory(self.memory),
            facts=admin.Facts(db, config.project, clock, self.screen),
            cases=admin.Cases(db, config, clock, self.screen),
            people=admin.People(db),
            pairing=admin.Pairing(db, config, clock),
            schedules=admin.Schedules(db),
            approvals=admin.WaitingCalls(db, clock),
            chat=admin.OperatorChat(db, self.worker, self.router),
            tokens=admin.AccessTokens(config.data_dir, self.tools.secrets),
            disabled_extensions=config.disabled_extensions,
        )

    def _build_replies(self) -> Replies:
        if self.config.database_url is None:
            return Replies(Callers(self.db), self._delivery, self.worker, self.clock)
        from agentloop.cluster.replies import ClusterReplies

        return ClusterReplies(self.db, self.sending, self._delivery, self.worker, self.clock)

    async def start(self, tasks: TaskGroup) -> None:
        for server in self.tools.servers:
            tasks.start_soon(server.run)
        tasks.start_soon(self.tools.warn_of_unmatched_rules)
        await resume_rewrites(self.db)
        self._delivery.platforms |= await self.db.read(members.guarded_channels)
        self._with_files |= self._delivery.platforms
        for listener in self._listeners:
            await listener.subscribe()
        for extension in self._extensions:
            extension.bus = self.bus
        for extension in overriding(self._extensions, "run"):
            Background(tasks).start(f"The extension {extension.name}", extension.run)
        await self.loop.tick()
        if self.worker.shares_work and self.config.database_url:
            from agentloop.cluster.worker import ClusterWorker

            self._cluster = ClusterWorker(
                self.config.database_url, self.db, self.worker, self.loop.lanes, self._replies
            )
            tasks.start_soon(self._cluster.run)
        tasks.start_soon(self.loop.run, self._cluster.hand_out_again if self._cluster else None)

    @contextmanager
    def attached(self, channel: Channel) -> Iterator[None]:
        outlet: Outlet = ChannelOutlet(channel)
        summaries = {name: command.summary for name, command in self.router.commands.items()}
        if isinstance(channel, PlatformChannel):
            channel.reception = Reception(
                channel.name, self.db, self.worker, self.clock, self._intake, self._delivery, summaries
            )
            outlet = PlatformOutlet(channel, self.db, self.clock)
            (self._with_files.add if outlet.carries_files else self._with_files.discard)(channel.name)
        if isinstance(channel, admin.AdminChannel):
            channel.admin = self.admin
        with self._delivery.attached(outlet):
            yield

    async def drain(self, seconds: float) -> None:
        """Refuse new messages, and give the stored ones so long to be answered."""
        self._intake.accepting, self._auto.paused = False, True
        if self._cluster:
            self._cluster.stop_taking()
        with anyio.move_on_after(seconds):
            await self.loop.wind_down()
        with anyio.move_on_after(_LAST_DELIVERY_SECONDS):
            await self.sending.idle()
        self._close()

    async def stop(self, tasks: TaskGroup) -> None:
        self._close()
        self.db.stop_waiting()
        with anyio.move_on_after(_LAST_EVENTS_SECONDS), suppress(StorageError):
            for listener in (each for each in self._listeners if each.kinds):
                await listener.deliver()
        tasks.cancel_scope.cancel()
        if "memory" not in self.config.disabled_extensions:
            # The next start may be in another project.
            with anyio.CancelScope(shield=True), suppress(StorageError):
                await self.memory.intake.note_some()

    def _close(self) -> None:
        self._intake.is_open = self._intake.accepting = False
        self._replies.callers.abandon_all(NotRunningError(SUSPENDED))
