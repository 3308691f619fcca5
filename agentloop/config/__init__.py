"""Settings: their shape, their file, and what is said when they are wrong."""

from agentloop.config.loader import default_config_path, find_config, load_config, with_settings
from agentloop.config.schema import Config, ModelSettings, Role
from agentloop.config.section import Section

__all__ = [
    "Config",
    "ModelSettings",
    "Role",
    "Section",
    "default_config_path",
    "find_config",
    "load_config",
    "with_settings",
]
