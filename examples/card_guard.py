"""A guard that keeps payment card numbers from the model, the tools, the chat and the store."""

import asyncio
import json
import re
from dataclasses import replace

from agentloop import Extension, Runtime, ToolCall
from agentloop.testing import ScriptedModel, call

MASK = "[card number]"
CANDIDATE = re.compile(r"(?<!\d)\d(?:[ \xa0-]?\d){12,18}(?!\d)")


def is_card_number(text: str) -> bool:
    """Whether it has enough digits, and they pass the Luhn check."""
    digits = [int(each) for each in reversed(text) if each.isdecimal()]
    return len(digits) >= 13 and (sum(digits[::2]) + sum(sum(divmod(2 * each, 10)) for each in digits[1::2])) % 10 == 0


def redact(text: str) -> str:
    pieces, copied, position = [], 0, 0
    while found := CANDIDATE.search(text, position):
        position = found.start() + 1
        # Other digits, such as the date of expiry, may follow the number.
        for group in reversed(list(re.finditer(r"\d+", found[0]))):
            if is_card_number(found[0][: group.end()]):
                # Neighbouring digits can pass the check by chance, so all that overlaps is masked as one.
                pieces += [text[copied : found.start()], MASK] if found.start() >= copied else []
                copied = max(copied, found.start() + group.end())
                break
    return "".join(pieces) + text[copied:]


def redact_call(call: ToolCall) -> ToolCall:
    """The arguments stay valid JSON, also where the number was not in quotes."""

    def redact_value(value: re.Match[str]) -> str:
        return value[0] if (safe := redact(value[0])) == value[0] else safe if safe[0] == '"' else json.dumps(safe)

    return replace(call, arguments=re.sub(r'"(?:\\.|[^"\\])*"|-?\d[\d. -]*\d', redact_value, call.arguments))


class CardGuard(Extension):
    holds_streaming = True

    async def on_message(self, ctx, text):
        return redact(text)

    async def wrap_model_call(self, ctx, request, proceed):
        # A call is stored as part of the model's reply, before `wrap_tool_call` sees it.
        response = await proceed(request)
        calls = tuple(map(redact_call, response.tool_calls))
        return replace(response, content=redact(response.content), tool_calls=calls)

    async def wrap_tool_call(self, ctx, call, proceed):
        return redact(await proceed(call))


def look_up(order: int) -> str:
    """Find out how an order was paid."""
    return f"Order {order} was paid with 5555-5555-5555-4444."


async def main() -> None:
    model = ScriptedModel(call("look_up", order=7), "That is not 4111 1111 1111 1111.")
    async with Runtime(model, tools=[look_up], extensions=[CardGuard()]) as agent:
        await agent.ask("Did I pay order 7 with 4111 1111 1111 1111?")
        for message in (await agent.sessions.read("app:default")).messages:
            if message.content:
                print(f"{message.role}: {message.content}")


if __name__ == "__main__":
    asyncio.run(main())
