"""The agent: its tools, its guard and its two profiles. It knows nothing of HTTP."""

import re
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Literal

from pydantic import BaseModel

from agentloop import Context, Extension, Model, Runtime, ToolCall
from agentloop.errors import ToolError

from .shop import Order, Shop


class Triage(BaseModel):
    team: Literal["billing", "shipping", "technical"]
    urgent: bool
    summary: str


async def look_up_order(ctx: Context, number: int) -> Order:
    """Find one of this customer's orders.

    Args:
        number: The number on the order's confirmation.
    """
    # The customer comes from the request, so the model cannot ask for someone else's order.
    if order := ctx.deps.find(ctx.metadata["customer"], number):
        return order
    raise ToolError(f"this customer has no order {number}.")


async def refund(ctx: Context, number: int, reason: str) -> str:
    """Refund an order in full. A member of staff checks the request first.

    Args:
        number: The number on the order's confirmation.
        reason: Why the customer wants it, for the staff.
    """
    order = await look_up_order(ctx, number)
    if order.status == "refunded":
        raise ToolError(f"order {number} has been refunded already.")
    order.status = "refunded"
    return f"Refunded {order.euros} euros."


async def call_staff(ctx: Context, reason: str) -> str:
    """Pass this chat to a person, when the customer asks for one or you cannot help."""
    await ctx.ask_for_person(reason)
    return "A person will answer from now on. Tell the customer."


class HideCards(Extension):
    """Keeps anything like a card number from the model and the store. See ../card_guard.py for a stricter guard."""

    async def on_message(self, ctx: Context, text: str) -> str:
        return re.sub(r"\d(?:[ -]?\d){12,}", "[card]", text)

    async def wrap_tool_call(self, ctx: Context, call: ToolCall, proceed: Callable[[ToolCall], Awaitable[str]]) -> str:
        return await self.on_message(ctx, await proceed(call))


def build_agent(model: str | Model, shop: Shop, data_dir: Path) -> Runtime:
    return Runtime(
        model,
        data_dir=data_dir,
        deps=shop,
        extensions=[HideCards()],
        profiles={
            "support": {
                "system_prompt": "You are the support desk of a kitchen shop. Be kind and brief.",
                "tools": [look_up_order, refund, call_staff],
            },
            "triage": {"system_prompt": "You sort a kitchen shop's support tickets.", "tools": []},
        },
        policy={"member": {"refund": "ask"}},
        agent={"approval_unattended": "wait", "approval_minutes": 60},
        member_commands=["stop"],
    )
