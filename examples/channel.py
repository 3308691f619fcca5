"""A channel of your own: lines in from standard input, replies out. Try: echo hello | python examples/channel.py"""

import asyncio
import sys

from agentloop import Channel, InboundMessage, MessageBus, OutboundMessage, Runtime
from agentloop.testing import ScriptedModel


class Lines(Channel):
    name = "lines"

    async def run(self, bus: MessageBus) -> None:
        while line := await asyncio.to_thread(sys.stdin.readline):
            if line.strip():
                # Once this returns the message is on disk. A real channel acknowledges it here, and passes the
                # service's own id as `message_id`, so that a redelivery is recognised.
                await bus.publish_inbound(InboundMessage(self.name, "me", "chat", line.strip()))

    async def send(self, message: OutboundMessage) -> None:
        print(message.content)


model = ScriptedModel(default=lambda request: f"You wrote: {request.messages[-1].content}")
asyncio.run(Runtime(model).serve(Lines()))
