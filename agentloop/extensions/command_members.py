"""What the built-in extensions add to `CommandContext`, so that a program's own commands can reach them."""

from collections.abc import Callable
from functools import partial

from agentloop.dispatch.commands import CommandContext
from agentloop.extensions.approvals import approvals
from agentloop.extensions.experience.case_store import CaseStore
from agentloop.extensions.memory.service import MemoryService
from agentloop.extensions.schedules import schedules
from agentloop.extensions.subagents import subagents


def command_members(memory: MemoryService) -> dict[str, Callable[[CommandContext], object]]:
    db, clock = memory.db, memory.clock
    return {
        "memory": lambda it: memory.chat_facts(it.session, it.person, it.role),
        "experience": lambda it: CaseStore(db, memory.config, clock, it.person, it.session),
        "tasks": lambda it: partial(db.read, subagents.recent, it.session),
        "schedules": lambda it: partial(db.read, schedules.listing, it.session),
        "cancel_schedule": lambda it: lambda number: db.write(schedules.cancel, it.session, number, it.person, it.role),
        "approvals": lambda it: lambda: db.read(approvals.open_to, it, clock.now()),
        "has_seen": lambda it: partial(approvals.was_seen, it),
        "answer_approval": lambda it: (
            lambda approval, approved: db.write(approvals.answer, approval.id, approved, clock.now())
        ),
    }
