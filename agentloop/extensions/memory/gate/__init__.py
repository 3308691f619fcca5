"""Decides, without a model, which turns are worth extracting facts from and what an extractor may never see."""

from agentloop.credentials import has_credential
from agentloop.extensions.memory.gate.facts import FactType, Level
from agentloop.extensions.memory.gate.language import is_english
from agentloop.extensions.memory.gate.repeats import fingerprint
from agentloop.extensions.memory.gate.screening import screened
from agentloop.extensions.memory.gate.verdict import GateVerdict, judge

__all__ = ["FactType", "GateVerdict", "Level", "fingerprint", "has_credential", "is_english", "judge", "screened"]
