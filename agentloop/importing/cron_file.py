"""Reads nanobot's cron jobs."""

import os
from typing import Annotated, Any, Literal

from pydantic import Field

from agentloop.importing.session_file import record_of
from agentloop.importing.settings import Record
from agentloop.importing.source import ImportSource, parse_json

_Milliseconds = Annotated[int, Field(ge=0, lt=10**14)]


class When(Record):
    kind: Literal["at", "every", "cron"]
    at_ms: _Milliseconds = 0
    every_ms: _Milliseconds = 0
    expr: str = ""
    tz: str = ""


class CronSlackEvent(Record):
    user: str = ""


class SlackOrigin(Record):
    event: CronSlackEvent = CronSlackEvent()


class Origin(Record):
    user_id: str = ""
    slack: SlackOrigin = SlackOrigin()

    @property
    def sender(self) -> str:
        return self.user_id or self.slack.event.user


class Payload(Record):
    kind: str = "agent_turn"
    message: str = ""
    session_key: str = ""
    origin_channel: str = ""
    origin_chat_id: str = ""
    origin_metadata: Origin = Origin()
    channel: str = ""
    to: str = ""
    channel_meta: Origin = Origin()


class State(Record):
    next_run_at_ms: _Milliseconds = 0


class CronJob(Record):
    id: str
    name: str = ""
    enabled: bool = True
    schedule: When
    payload: Payload = Payload()
    state: State = State()


class _Store(Record):
    jobs: tuple[Any, ...] = ()


class _Action(Record):
    action: str
    params: dict[str, Any]


def read_jobs(source: ImportSource) -> list[CronJob]:
    """Those of `jobs.json`, with the changes in `action.jsonl`, which were made while no gateway ran."""
    folder = source.workspace / "cron"
    # Older releases keep the file outside the workspace.
    stored = (folder if os.path.lexists(folder / "jobs.json") else source.folder / "cron") / "jobs.json"
    jobs: dict[str, CronJob] = {}
    with source.attempt(stored):
        for number, record in enumerate(_Store.model_validate(parse_json(source.text(stored) or "{}")).jobs, 1):
            with source.attempt(f"{source.name(stored)}, job {number}"):
                job = CronJob.model_validate(record)
                jobs[job.id] = job
    for number, line in enumerate(source.text(log := folder / "action.jsonl").split("\n"), 1):
        if not line.strip():
            continue
        with source.attempt(f"{source.name(log)}, line {number}"):
            change = _Action.model_validate(record_of(line))
            if change.action == "del":
                jobs.pop(str(change.params.get("job_id")), None)
            else:
                job = CronJob.model_validate(change.params)
                jobs[job.id] = job
    return list(jobs.values())
