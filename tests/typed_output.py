"""What mypy must know of `reply.output`. `make lint` checks this file, and nothing runs it."""

from dataclasses import dataclass
from typing import TypedDict, assert_type

from pydantic import BaseModel

from agentloop import Runtime


class Triage(BaseModel):
    urgent: bool


@dataclass
class Order:
    number: int


class Place(TypedDict):
    city: str


async def outputs(agent: Runtime) -> None:
    assert_type((await agent.ask("", output=Triage)).output, Triage)
    assert_type((await agent.ask("", output=Order)).output, Order)
    assert_type((await agent.ask("", output=Place)).output, Place)
    assert_type((await agent.ask("", output=list[Order])).output, list[Order])
    assert_type((await agent.ask("")).output, None)
