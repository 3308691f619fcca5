"""What the operator's views read from."""

from dataclasses import dataclass

from agentloop.clock import Clock
from agentloop.config import Config
from agentloop.dispatch.router import CommandRouter
from agentloop.dispatch.status import StatusReporter
from agentloop.providers.pool import ModelPool
from agentloop.storage.database import Database
from agentloop.storage.workers import Worker
from agentloop.tools.registry import ToolRegistry
from agentloop.turn.prompts import Prompts


@dataclass(frozen=True, slots=True)
class Parts:
    config: Config
    clock: Clock
    db: Database
    worker: Worker
    models: ModelPool
    tools: ToolRegistry
    prompts: Prompts
    status: StatusReporter
    router: CommandRouter
