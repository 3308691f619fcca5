"""The agents of one runtime, and which of them answers a turn."""

from collections.abc import Mapping
from dataclasses import dataclass

from agentloop.config import Config, Role
from agentloop.providers.chain import ModelChain
from agentloop.providers.pool import ModelPool
from agentloop.sessions.session import Session
from agentloop.tools.registry import ToolRegistry


@dataclass(frozen=True, slots=True)
class Profile:
    name: str | None
    """None for the top level of the configuration."""
    config: Config
    tools: ToolRegistry
    model: ModelChain


@dataclass(frozen=True, slots=True)
class Profiles:
    default: Profile
    named: Mapping[str, Profile]
    models: ModelPool

    def name_for(self, session: Session, role: Role, requested: str | None = None) -> str | None:
        """The request's choice wins, then the chat's own if its sender may have that, then the route."""
        chosen = self.default.config.profiles.get(session.profile or "")
        is_barred = chosen is not None and not chosen.members and role != "owner"
        return requested or (None if is_barred else session.profile) or session.route

    def of(self, session: Session, role: Role, requested: str | None = None) -> Profile:
        """No turn runs under a profile that this program lacks, so the default stands in only for reports."""
        return self.named.get(self.name_for(session, role, requested) or "", self.default)

    def model_of(self, profile: Profile, session: Session) -> ModelChain:
        return self.models.for_session(session.model) if session.model else profile.model
