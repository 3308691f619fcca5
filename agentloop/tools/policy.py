"""Who may use which tool."""

import fnmatch
from enum import Enum, auto

from agentloop.config import Role
from agentloop.config.schema import PolicySettings, Verdict


class Kit(Enum):
    """The family that gives a tool its defaults."""

    COMMON = auto()
    LATER = auto()
    """Tools whose work comes back in a later turn."""
    MEMORY = auto()
    """Tools that change what is remembered."""
    SKILLS = auto()
    WEB = auto()
    FILES = auto()
    TRANSFERS = auto()
    """Offered only in chats that can take files."""
    SHELL = auto()
    MCP = auto()


_DEFAULTS: dict[Role, dict[Kit, Verdict]] = {
    "owner": {Kit.SHELL: "ask"},
    "member": {Kit.FILES: "deny", Kit.TRANSFERS: "deny", Kit.SHELL: "deny", Kit.MCP: "deny"},
}
_OPT_IN_WHEN_EMBEDDED = (Kit.WEB, Kit.FILES, Kit.TRANSFERS, Kit.SHELL)
_STRICTNESS = ("allow", "ask", "deny")


class Policy:
    def __init__(self, settings: PolicySettings, *, embedded: bool) -> None:
        self._rules = {"owner": settings.owner, "member": settings.member}
        self._embedded = embedded

    def verdict(self, role: Role, name: str, kit: Kit) -> Verdict:
        """The exact name wins, then the longest glob, then the stricter rule."""
        rules = self._rules[role]
        if matching := [glob for glob in rules if fnmatch.fnmatchcase(name, glob)]:
            return rules[max(matching, key=lambda glob: (glob == name, len(glob), _STRICTNESS.index(rules[glob])))]
        if self._embedded and kit in _OPT_IN_WHEN_EMBEDDED:
            return "deny"
        return _DEFAULTS[role].get(kit, "allow")
