"""A durable chat-agent runtime. These names, `agentloop.errors` and `agentloop.testing` are the public API."""

from agentloop.startup import without_collecting

with without_collecting():
    from agentloop.bus.bus import MessageBus
    from agentloop.bus.channel import Channel
    from agentloop.bus.messages import InboundMessage, OutboundMessage, Receipt
    from agentloop.compaction.auto import AutoCompact
    from agentloop.compaction.consolidator import Consolidator
    from agentloop.config import Section
    from agentloop.context.additions import PromptAddition
    from agentloop.dispatch.agent_loop import AgentLoop
    from agentloop.dispatch.commands import Command, CommandContext
    from agentloop.events import Notice, Outcome, Reply, TextDelta, TextReset, ToolFinished, ToolStarted, TurnEvent
    from agentloop.extension import Extension
    from agentloop.providers.model import LLMResponse, Model, ModelRequest, ToolCall, Usage
    from agentloop.runtime import Runtime
    from agentloop.sessions.session import Session
    from agentloop.tools.context import Context

__all__ = [
    "AgentLoop",
    "AutoCompact",
    "Channel",
    "Command",
    "CommandContext",
    "Consolidator",
    "Context",
    "Extension",
    "InboundMessage",
    "LLMResponse",
    "MessageBus",
    "Model",
    "ModelRequest",
    "Notice",
    "OutboundMessage",
    "Outcome",
    "PromptAddition",
    "Receipt",
    "Reply",
    "Runtime",
    "Section",
    "Session",
    "TextDelta",
    "TextReset",
    "ToolCall",
    "ToolFinished",
    "ToolStarted",
    "TurnEvent",
    "Usage",
]
