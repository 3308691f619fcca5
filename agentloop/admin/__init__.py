"""What the operator sees and does, across all people. Looking changes nothing, and long lists come in pages."""

from agentloop.admin.parts import Parts
from agentloop.bus.channel import Channel


class OperatorChannel(Channel):
    """A channel that is trusted with every session. It is not public."""

    parts: Parts
    """Set before `run`, to be passed to the functions of this package."""
