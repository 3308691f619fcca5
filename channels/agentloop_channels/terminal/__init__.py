"""The terminal chat."""

from agentloop_channels.terminal.channel import TerminalChannel

__all__ = ["TerminalChannel"]
