"""The public surface only grows. `python -m tests.test_promises` adds what is new to the list."""

import dataclasses
import inspect

import typer

import agentloop
from agentloop import errors, testing
from agentloop.cli import app
from agentloop.inspection.archive import Archive
from agentloop.memory.memory import Memory
from tests.support import ROOT, configuration_keys

PROMISED = ROOT / "tests/data/promised.txt"
MEMBERS = {
    agentloop.Runtime: "__init__ from_config ask stream serve shutdown status settle prepare sessions memory bus"
    " consolidator",
    agentloop.MessageBus: "publish_inbound request publish_outbound collect",
    agentloop.Channel: "run send show Settings",
    agentloop.Consolidator: "compact",
    agentloop.Context: "person session role deps send send_file",
    agentloop.CommandContext: "status stop_turn compact start_over retry choose_model",
    agentloop.Model: "complete name context_window",
    agentloop.Outcome: " ".join(agentloop.Outcome.__members__),
    agentloop.Session: "key person",
    Archive: "overviews read delete delete_message edit_message",
    Memory: "search facts forget flush index link export erase receipts",
    testing.ScriptedModel: "__init__",
    testing.Hold: "__init__ release",
    testing.ModelServer: "__init__ settings",
    testing.MovableClock: "advance",
}
"""What docs/python.md gives of each class. Of any other dataclass, it is the fields."""
INTERNAL = {
    "InboundMessage": "attachments album history",
    "OutboundMessage": "buttons file",
    "LLMResponse": "state",
    "ToolCall": "extra",
    "Runtime.settle": "turns",
    "Memory.flush": "failed_too",
    "Consolidator.compact": "payer",
}
"""Parameters that only the product itself passes."""


def parameters(name, function):
    for place, each in enumerate(inspect.signature(function).parameters.values()):
        position = f" at {place}" if each.kind == each.POSITIONAL_OR_KEYWORD else ""
        if each.name not in ("self", *INTERNAL.get(name, "").split()):
            yield f"{name}({each.name}{position}{', optional' * (each.default is not each.empty)})"


def python_names():
    public = [getattr(module, name) for module in (agentloop, testing) for name in module.__all__]
    yield from (f"{module.__name__}.{name}" for module in (agentloop, testing) for name in module.__all__)
    for name, error in vars(errors).items():
        if isinstance(error, type):
            yield from (f"{name} is a {base.__name__}" for base in error.__mro__[1:-2])
    for kind in public:
        if dataclasses.is_dataclass(kind) and kind not in MEMBERS:
            yield from parameters(kind.__name__, kind)
    for kind, names in MEMBERS.items():
        for name in names.split():
            member = getattr(kind, name)
            yield f"{kind.__name__}.{name}"
            if inspect.isroutine(member):
                yield from parameters(f"{kind.__name__}.{name}", member)


def command_lines(words, command):
    yield from (f"{words} {flag}" for each in command.params for flag in each.opts if flag.startswith("-"))
    yield words
    for name, inner in getattr(command, "commands", {}).items():
        yield from command_lines(f"{words} {name}", inner)


def surface():
    keys = (f"configuration {key}" for key in configuration_keys())
    return {*python_names(), *command_lines("agentloop", typer.main.get_command(app)), *keys}


def promised():
    return set(PROMISED.read_text(encoding="utf-8").splitlines())


def test_nothing_that_was_promised_has_gone():
    assert promised() - surface() == set()


def test_what_is_new_has_been_promised_on_purpose():
    assert surface() - promised() == set()


if __name__ == "__main__":
    PROMISED.write_text("".join(f"{line}\n" for line in sorted(promised() | surface())), encoding="utf-8")
