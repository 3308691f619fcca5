"""Builds the parts of a running agent, connects them, and takes them down together."""

import sys
from collections.abc import AsyncIterator, Iterator, Sequence
from contextlib import aclosing, asynccontextmanager, contextmanager, suppress
from functools import cached_property
from typing import TYPE_CHECKING

import anyio
from anyio.abc import TaskGroup
from loguru import logger

from agentloop import admin
from agentloop.activity import ActivityLog
from agentloop.admin.archive import Archive
from agentloop.admin.connections import OwnConnections
from agentloop.admin.memory import Memory
from agentloop.background import Background, contained
from agentloop.bus.bus import MessageBus
from agentloop.bus.callers import Callers
from agentloop.bus.channel import Channel, ChannelOutlet
from agentloop.bus.delivery import Delivery, Outlet
from agentloop.bus.expiry import Expiry
from agentloop.bus.intake import SUSPENDED, Intake
from agentloop.bus.replies import Replies
from agentloop.bus.requests import Requests
from agentloop.bus.screening import Screen
from agentloop.clock import Clock
from agentloop.compaction.auto import AutoCompact
from agentloop.compaction.consolidator import Consolidator
from agentloop.config import Config
from agentloop.dispatch.agent_loop import AgentLoop
from agentloop.dispatch.clock_watch import ClockWatch
from agentloop.dispatch.command_runner import CommandRunner
from agentloop.dispatch.commands import SessionControls
from agentloop.dispatch.eligibility import Eligibility
from agentloop.dispatch.recovery import registered_worker
from agentloop.dispatch.router import CommandRouter
from agentloop.dispatch.slots import FairLimiter
from agentloop.dispatch.status import StatusReporter
from agentloop.errors import NotRunningError, StorageError
from agentloop.extension import Extension, overriding
from agentloop.extensions.approvals.extension import ApprovalExtension
from agentloop.extensions.approvals.gate import ApprovalGate
from agentloop.extensions.approvals.requests import Approvals
from agentloop.extensions.chain import ExtensionChain
from agentloop.extensions.command_members import command_members
from agentloop.extensions.experience.extension import ExperienceExtension
from agentloop.extensions.handoff import HandoffExtension
from agentloop.extensions.listeners import EventListener
from agentloop.extensions.mcp_calls import McpCallExtension
from agentloop.extensions.memory.extension import MemoryExtension
from agentloop.extensions.memory.service import MemoryService
from agentloop.extensions.no_tools import NoToolsExtension
from agentloop.extensions.schedules.extension import ScheduleExtension
from agentloop.extensions.subagents.extension import SubagentExtension
from agentloop.extensions.takeover.extension import TakeoverExtension
from agentloop.metrics import Metrics
from agentloop.mode import ProcessMode
from agentloop.platform import members
from agentloop.platform.channel import PlatformChannel
from agentloop.platform.outlet import PlatformOutlet
from agentloop.platform.reception import Reception
from agentloop.program import ProfileCode, Program
from agentloop.providers.pool import ModelPool
from agentloop.sessions.erasures import resume_rewrites
from agentloop.storage import workers
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker
from agentloop.store import open_store
from agentloop.tools.built_in import build_registry
from agentloop.tools.mcp import McpServer
from agentloop.tools.policy import Policy
from agentloop.tools.secrets import Secrets
from agentloop.tools.tool import own_tools
from agentloop.turn.journal import Journal
from agentloop.turn.profiles import Profile, Profiles
from agentloop.turn.prompts import Prompts
from agentloop.turn.runner import TurnRunner

if TYPE_CHECKING:
    from agentloop.admin.findings import CheckDepth, Finding
    from agentloop.cluster.worker import ClusterWorker

APP_CHANNEL = "app"
_LAST_DELIVERY_SECONDS = 2
_LAST_EVENTS_SECONDS = 5


@asynccontextmanager
async def running_engine(config: Config, clock: Clock, mode: ProcessMode, program: Program) -> AsyncIterator["Engine"]:
    """Leaving it cancels what is running. Those turns stay in the inbox, and resume at the next start."""
    metrics, worker = (
        Metrics(),
        mode.worker(shares_store=config.database_url is not None, program=program.fingerprint(config)),
    )
    async with (
        aclosing(ModelPool(config, clock, program.model, program.helper_model, metrics)) as models,
        open_store(config.data_dir, config.database_url) as db,
        registered_worker(db, worker),
        anyio.create_task_group() as tasks,
    ):
        engine = Engine(config, clock, mode, db, worker, models, metrics, tasks, program)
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
        program: Program,
    ) -> None:
        self.config, self.clock, self.db, self.worker, self.models = config, clock, db, worker, models
        self._program = program
        self.work, self.sending, self.housekeeping = Background(tasks), Background(tasks), Background(tasks)
        self._delivery = delivery = Delivery(db, worker, clock, self.sending, metrics)
        activity = ActivityLog(metrics, clock, is_wanted=not mode.embedded or "log_level" in config.model_fields_set)
        self.memory = MemoryService(db, worker, config, clock, lambda: models)
        self.consolidator = consolidator = Consolidator(db, worker, models, config, clock, metrics)
        # A single message ends the idle time itself, so a compaction started now would only be thrown away.
        self._auto = AutoCompact(
            db, worker, consolidator, config, clock, self.housekeeping, when_idle=not mode.unattended
        )

        extensions, built_in = program.extensions, self._built_in(mode, metrics)
        self._extensions = [*extensions, *built_in]
        outermost, inside = self._tracing()
        self._chain: ExtensionChain = ExtensionChain([*outermost, *extensions], [*inside, *built_in], clock)
        chain, requests = self._chain, Requests(db, program.deps)
        self.screen = Screen(chain.guards, delivery, config, clock, program.deps)
        self._listeners = [
            EventListener(each, db, worker, clock, self.screen, requests, self.housekeeping) for each in extensions
        ]
        self._with_files: set[str] = set()
        self._profiles = profiles = self._build_profiles(program, built_in, mode)
        self.tools = profiles.default.tools
        self._connections = OwnConnections(db, worker.id, self.tools.servers, self.tools.secrets)
        commands = [*(command for each in built_in for command in each.commands()), *program.commands]
        self.router = CommandRouter(commands, config.member_commands)
        self.prompts = Prompts(profiles, chain.additions, program.deps, mode.workspace)
        self.status = StatusReporter(db, clock, config, models, self.prompts)

        self._replies = replies = self._build_replies()
        turns = TurnRunner(
            config=config,
            prompts=self.prompts,
            consolidator=consolidator,
            auto_compact=self._auto,
            screen=self.screen,
            turn_wrappers=chain.turn_wrappers,
            model_wrappers=chain.model_wrappers,
            tool_wrappers=chain.tool_wrappers,
            max_steps=lambda session: (config.subagents if session.parent else config.agent).max_steps,
            activity=activity,
            requests=requests,
        )
        controls = SessionControls(
            db=db,
            clock=clock,
            config=config,
            consolidator=consolidator,
            models=models,
            status=self.status,
            status_lines=chain.status_lines,
            commands=self.router.usable_by,
            members=command_members(self.memory),
            mode=mode,
            requests=requests,
        )
        ticks = [ClockWatch(db, clock).tick, delivery.tick, replies.callers.tick, Expiry(db, clock).tick]
        ticks += [
            requests.tick,
            self._auto.tick,
            chain.tick_built_in,
            *(each.tick for each in self._listeners if each.kinds),
        ]
        if config.database_url:
            ticks.append(self._connections.publish)
            db.triggers.add(workers.WorkerRejoined, self._connections.publish_again)
        self.loop: AgentLoop = AgentLoop(
            *(db, worker, clock, replies, self.work),
            requests=requests,
            eligibility=Eligibility(requests, profiles),
            turns=turns,
            journal_for=lambda claim: Journal(claim, profiles, db, replies, config, clock),
            commands=CommandRunner(self.router, controls, replies),
            chat_slots=FairLimiter(config.agent.max_concurrent_turns),
            child_slots=FairLimiter(config.subagents.max_concurrent),
            before_each=[each.catch_up for each in self._listeners if set(each.kinds) - {"turn_ended"}],
            ticks=ticks,
        )
        self.intake = Intake(
            *(db, worker, config, clock, self.screen, replies, requests),
            activity=activity,
            carry=chain.carry,
            workspace=mode.workspace,
            classify=self.router.classify,
            commit=self.loop.lanes.store,
            on_stored=self.loop.take,
            rejoin=self.loop.check_workers,
            obey_unstored=self.loop.stop_without_writing,
        )
        self.bus = MessageBus(self.intake, replies, db, clock, metrics, self.prompts.unused)
        self._cluster: ClusterWorker | None = None

    def _built_in(self, mode: ProcessMode, metrics: Metrics) -> list[Extension]:
        config, db, worker, clock = self.config, self.db, self.worker, self.clock
        every = [
            SubagentExtension(db, worker, clock, lambda entry: self.loop.take(entry), lambda: self._chain.carry()),
            ScheduleExtension(
                db, worker, config.limits, clock, lambda: not (mode.unattended or self.loop.is_winding_down)
            ),
            MemoryExtension(self.memory, self.housekeeping, self.work),
            ExperienceExtension(db, config, clock),
            TakeoverExtension(db, clock, lambda: self._delivery.reachable(config.channels)),
            *([HandoffExtension(db, config)] if config.profiles else []),
            NoToolsExtension(self.models),
            ApprovalExtension(ApprovalGate(self._delivery, config, mode, clock, metrics), db, clock),
            *([McpCallExtension()] if config.mcp_servers else []),
        ]
        if days := config.retention_days:
            from agentloop.extensions.retention.extension import RetentionExtension

            every.append(RetentionExtension(days, db, worker, config.data_dir, clock, self.housekeeping))
        return [each for each in every if each.name not in config.disabled_extensions]

    def _tracing(self) -> tuple[list[Extension], list[Extension]]:
        """What goes before a program's own extensions, and what after. Whoever set up an SDK has imported the API."""
        if "opentelemetry.trace" not in sys.modules or "tracing" in self.config.disabled_extensions:
            return [], []
        from agentloop.extensions.tracing import TracedCalls, TracingExtension, has_sdk

        def mask(text: str) -> str:
            return self.tools.secrets.mask(text)

        if not has_sdk():
            return [], []
        content = self.config.tracing.content
        return [TracingExtension(mask, content=content)], [TracedCalls(mask, content=content)]

    def _build_profiles(self, program: Program, built_in: Sequence[Extension], mode: ProcessMode) -> Profiles:
        top = self.config
        shared = [*own_tools(tool for each in built_in for tool in each.tools()), *program.tools]
        servers, secrets = [McpServer(name, settings) for name, settings in top.mcp_servers.items()], Secrets(top)

        def profile(name: str | None, code: ProfileCode) -> Profile:
            config = top.of_profile(name)
            policy = Policy(top, name, embedded=mode.embedded)
            tools = build_registry(config, self.db, [*shared, *code.tools], policy, servers, secrets, self._with_files)
            self.models.for_profile(name, code.model)
            return Profile(name, config, tools, self.models.transcriber)

        named = {name: profile(name, program.profiles.get(name, ProfileCode())) for name in top.profiles}
        return Profiles(profile(None, ProfileCode()), named, self.models)

    @cached_property
    def archive(self) -> Archive:
        return Archive(self.db, self.config.data_dir, self.clock, self.screen, APP_CHANNEL)

    @cached_property
    def memory_view(self) -> Memory:
        return Memory(self.memory, APP_CHANNEL)

    @cached_property
    def admin(self) -> "admin.Admin":
        config, db, clock = self.config, self.db, self.clock
        return admin.Admin(
            sessions=self.archive,
            directory=admin.Directory(db, clock),
            transcripts=admin.Transcripts(db, config.compaction.carry_digest),
            details=admin.SessionReports(db, self.status),
            next_prompt=admin.PromptPreviews(db, clock, self.tools, self.prompts),
            usage=admin.UsageReports(db, clock),
            memory=self.memory_view,
            facts=admin.Facts(db, config.project, clock, self.screen),
            cases=admin.Cases(db, config, clock, self.screen),
            people=admin.People(db),
            pairing=admin.Pairing(db, config, clock),
            schedules=admin.Schedules(db),
            approvals=Approvals(db, clock, config.agent.approval_unattended),
            chat=admin.OperatorChat(db, self.worker, self.router, self.clock),
            tokens=admin.AccessTokens(config.data_dir, self.tools.secrets),
            timelines=admin.Timelines(db, clock),
            takeovers=admin.Takeovers(db),
            health=admin.HealthReports(db, config, clock, self._connections, self.tools.secrets, self._findings),
            disabled_extensions=config.disabled_extensions,
        )

    def _findings(self, depth: "CheckDepth") -> AsyncIterator["Finding"]:
        from agentloop.checks import report, running

        channels = self._connections.channels
        subject = running.RunningAgent(self.db, self.clock, self._program, self._profiles, self.router, channels)
        return report.findings(subject, depth)

    def _build_replies(self) -> Replies:
        if self.config.database_url is None:
            return Replies(Callers(self.db), self._delivery, self.worker, self.clock)
        from agentloop.cluster.replies import ClusterReplies

        return ClusterReplies(self.db, self.sending, self._delivery, self.worker, self.clock)

    async def start(self, tasks: TaskGroup) -> None:
        for server in self.tools.servers:
            tasks.start_soon(server.run)
        of_profiles = [profile.tools for profile in self._profiles.named.values()]
        tasks.start_soon(self.tools.warn_of_unmatched_rules, of_profiles)
        for tools in of_profiles:
            tasks.start_soon(tools.warn_of_unmatched_rules)
        await resume_rewrites(self.db)
        self._delivery.platforms |= await self.db.read(members.guarded_channels)
        self._with_files |= self._delivery.platforms
        for listener in self._listeners:
            await listener.subscribe()
        for extension in self._extensions:
            extension.bus, extension.data_dir = self.bus, self.config.data_dir
        for extension in overriding(self._extensions, "run"):
            Background(tasks).start(f"The extension {extension.name}", contained(extension.run))
        await self.loop.tick()
        if await self.db.read(workers.has_other_program, self.worker):
            logger.warning(
                "A program with other instructions or tools shares this store, and either may take up the other's "
                "turns. Give each a profile, or a store of its own"
            )
        if self.worker.shares_work and self.config.database_url:
            from agentloop.cluster.worker import ClusterWorker

            self._cluster = ClusterWorker(
                self.config.database_url, self.db, self.worker, self.loop.lanes, self._replies
            )
            tasks.start_soon(self._cluster.run)
        tasks.start_soon(self._chain.keep_ticking_own)
        tasks.start_soon(self.loop.run, self._cluster.hand_out_again if self._cluster else None)

    @contextmanager
    def attached(self, channel: Channel) -> Iterator[None]:
        outlet: Outlet = ChannelOutlet(channel)
        summaries = {name: command.summary for name, command in self.router.commands.items()}
        if isinstance(channel, PlatformChannel):
            for_members = self.router.usable_by("member")
            channel.reception = Reception(
                channel.name,
                self.db,
                self.worker,
                self.clock,
                self.intake,
                self._delivery,
                summaries,
                for_members,
                mask=self.tools.secrets.add,
            )
            outlet = PlatformOutlet(channel, self.db, self.clock)
            (self._with_files.add if outlet.carries_files else self._with_files.discard)(channel.name)
        if isinstance(channel, admin.AdminChannel):
            channel.admin = self.admin
        with self._delivery.attached(outlet):
            yield

    async def run_channel(self, channel: Channel) -> None:
        with self._connections.running(channel):
            await channel.run(self.bus)

    async def tick(self) -> None:
        await self._chain.tick_own()
        await self.loop.tick()

    async def drain(self, seconds: float) -> None:
        """Refuse new messages, and give the stored ones so long to be answered."""
        self.intake.accepting, self._auto.paused = False, True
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
        self.intake.is_open = self.intake.accepting = False
        self._replies.callers.abandon_all(NotRunningError(SUSPENDED))
