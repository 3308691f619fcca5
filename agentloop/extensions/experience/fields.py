"""What a case or a pattern may hold."""

from agentloop.errors import ExperienceError
from agentloop.extensions.memory.gate import has_credential
from agentloop.text import clean

LONGEST = {"objective": 300, "approach": 600, "applies_to": 200, "outcome": 300, "seen": 400, "expected_effect": 300}
MOST_REFERENCES = 12


def text(name: str, value: str, *, optional: bool = False) -> str:
    value = clean(value).strip()
    if not (value or optional):
        raise ExperienceError("field_missing", f"give {name}.")
    if len(value) > LONGEST[name]:
        raise ExperienceError("field_too_large", f"{name} has {len(value):,} characters, and takes {LONGEST[name]}.")
    if has_credential(value):
        raise ExperienceError("credential_found", f"{name} looks as if it holds a credential.")
    return value


def confidence(value: float) -> float:
    if not 0 <= value <= 1:
        raise ExperienceError("bad_confidence", "confidence is from 0 to 1.")
    return value


def check_count(name: str, references: int) -> None:
    if references > MOST_REFERENCES:
        raise ExperienceError("field_too_large", f"{name} takes {MOST_REFERENCES} references.")
