"""A function as a tool: its signature is the schema, and its docstring the description."""

import dataclasses
import functools
import inspect
import json
import re
from collections.abc import Callable, Container, Iterable, Mapping
from dataclasses import dataclass, is_dataclass
from typing import Any, TypeVar

import anyio
from pydantic import BaseModel, PydanticUserError, ValidationError
from pydantic_core import to_json

from agentloop.errors import ConfigError, MessageRefusedError, ToolError
from agentloop.providers.model import ToolSpec
from agentloop.sessions.attachments import LARGEST_ATTACHMENT_BYTES, TOO_LARGE, File, text_in
from agentloop.sessions.derived import Quote
from agentloop.sessions.transcript import CallEnding
from agentloop.text import clean
from agentloop.tools.context import Context
from agentloop.tools.policy import ToolGroup
from agentloop.tools.signature import read_docstring, read_signature
from agentloop.values import internal_value

TOOL_NAME = re.compile(r"[A-Za-z0-9_-]{1,64}")
LOAD_MCP_TOOLS = "load_mcp_tools"
INSTRUCTION_TOOLS = ("load_skill", LOAD_MCP_TOOLS)
"""Their results are instructions, which are of no use with the middle left out."""
LONGEST_INSTRUCTIONS_TOKENS = 32_768

Function = TypeVar("Function", bound=Callable[..., Any])


class BadArgumentsError(Exception):
    pass


class CallEndedError(ToolError):
    """A failure that is recorded as more than that, such as a denial."""

    def __init__(self, problem: str, ending: CallEnding) -> None:
        super().__init__(problem)
        self.ending = ending


def ending_of(error: BaseException) -> CallEnding:
    if isinstance(error, CallEndedError):
        return error.ending
    if isinstance(error, MessageRefusedError):
        return "denied"
    return "timed_out" if isinstance(error, TimeoutError) else "failed"


@internal_value
class Recalled:
    """A result that repeats stored rows, and is withdrawn if one of them is."""

    text: str
    quotes: tuple[Quote, ...]


@dataclass(frozen=True, slots=True)
class ConvertedFile(File):
    """A document whose text is in the result."""

    framed_text: str


class ErrorText(str):
    """What `proceed` gives `wrap_tool_call` for a call that failed or was denied."""


@internal_value
class ToolResult:
    text: str
    failed: bool = False
    quotes: tuple[Quote, ...] = ()
    files: tuple[File, ...] = ()
    failure: CallEnding = "failed"
    """Of which kind, if it failed."""
    approval_ms: int | None = None

    @classmethod
    def error(cls, problem: str, failure: CallEnding = "failed") -> "ToolResult":
        return cls(clean(f"Error: {problem}"), failed=True, failure=failure)


def json_object(arguments: str) -> dict[str, object]:
    try:
        values = json.loads(arguments.strip() or "{}")
    except ValueError as error:
        raise BadArgumentsError(f"Invalid JSON: {error}") from None
    if not isinstance(values, dict):
        raise BadArgumentsError("The arguments must be a JSON object.")
    return values


def in_group(group: ToolGroup) -> Callable[[Function], Function]:
    """Give a function a group's defaults, for when it becomes a tool."""

    def mark(function: Function) -> Function:
        vars(function)["tool_group"] = group
        return function

    return mark


class Tool:
    def __init__(
        self, function: Callable[..., Any], group: ToolGroup = ToolGroup.COMMON, *, unmasks: Container[str] = ()
    ) -> None:
        """`unmasks` are the parameters in which the function itself deals with the mask of a secret."""
        self.unmasks = unmasks
        self._function = function
        self.group: ToolGroup = getattr(function, "tool_group", group)
        name = getattr(function, "__name__", "")
        if not TOOL_NAME.fullmatch(name):
            raise ConfigError(f"{function!r} cannot be a tool: its name must be 1 to 64 of A-Z, a-z, 0-9, _ and -.")
        try:
            self._context_parameters, self._arguments, schema = read_signature(name, function)
        except (NameError, PydanticUserError) as error:
            raise ConfigError(f"The tool {name} has a parameter whose type cannot be described: {error}") from None
        description, of_parameters = read_docstring(inspect.getdoc(function) or "")
        for parameter in of_parameters.keys() & schema["properties"].keys():
            schema["properties"][parameter].setdefault("description", of_parameters[parameter])
        self.spec = ToolSpec(name, description, schema)

    def check(self, arguments: str) -> dict[str, object]:
        try:
            parsed = self._arguments.model_validate_json(arguments.strip() or "{}")
        except ValidationError as error:
            faults = [f"{'.'.join(map(str, each['loc'])) or 'arguments'}: {each['msg']}" for each in error.errors()]
            raise BadArgumentsError("; ".join(faults)) from None
        return {str(info.alias): getattr(parsed, name) for name, info in self._arguments.model_fields.items()}

    async def run(self, arguments: str, context: Context) -> str | Recalled | ToolResult:
        """A plain function runs in a thread, which a stop abandons."""
        call = functools.partial(
            self._function, **self.check(arguments), **dict.fromkeys(self._context_parameters, context)
        )
        if inspect.iscoroutinefunction(self._function):
            result = call()
        else:
            # A limiter of its own, or slow tools would use up the threads that every other chat shares.
            result = await anyio.to_thread.run_sync(call, abandon_on_cancel=True, limiter=anyio.CapacityLimiter(1))
        if inspect.isawaitable(result):
            result = await result
        parts = result if isinstance(result, list | tuple) else [result]
        if any(isinstance(each, File | bytes | bytearray) for each in parts):
            return await anyio.to_thread.run_sync(result_of, parts)
        return result if isinstance(result, Recalled) else _as_text(result)


def _holds_file(value: object) -> bool:
    if isinstance(value, File):
        return True
    if isinstance(value, BaseModel):
        value = dict(value)
    elif is_dataclass(value):
        value = [getattr(value, each.name, None) for each in dataclasses.fields(value)]
    inner = value.values() if isinstance(value, Mapping) else value if isinstance(value, list | tuple | set) else ()
    return any(map(_holds_file, inner))


def _as_text(value: object) -> str:
    if _holds_file(value):
        raise ToolError(
            "the tool ran, but its result has a File inside another value. "
            "It must return the File itself, or a flat list such as [text, File(name, data)]."
        )
    return value if isinstance(value, str) else to_json(value, fallback=str).decode()


def text_frame(name: str) -> tuple[str, str]:
    """What stands before and after a document's text in a result."""
    return f"[Text of {name}]\n", f"\n[End of {name}]"


def file_mark(file: File) -> str:
    """It stands for a file in a result's text. A wrapper or a mask that changes it drops the file."""
    mark = f"[File {file.name}, attached]"
    return f"{mark}\n{file.framed_text}" if isinstance(file, ConvertedFile) else mark


def result_of(parts: Iterable[object]) -> ToolResult:
    """A text file becomes part of the result's text, so that masks and wrappers reach it."""
    texts, files = [], []
    for number, given in enumerate(parts, 1):
        part = File(f"file-{number}", bytes(given)) if isinstance(given, bytes | bytearray) else given
        if not isinstance(part, File):
            texts.append(_as_text(part))
        elif len(part.data) > LARGEST_ATTACHMENT_BYTES:
            raise ToolError(f"the tool's file {part.name} was left out: {TOO_LARGE}.")
        elif (text := text_in(part.data)) is not None:
            texts.append(f"[File {part.name}]\n{text}\n[End of {part.name}]")
        else:
            files.append(File(clean(part.name), bytes(part.data)))
            texts.append(file_mark(files[-1]))
    return ToolResult(clean("\n".join(texts)), files=tuple(files))


def own_tools(functions: Iterable[Callable[..., Any]]) -> list[Tool]:
    tools: dict[str, Tool] = {}
    for tool in map(Tool, functions):
        if tools.setdefault(tool.spec.name, tool) is not tool:
            raise ConfigError(f"Two tools are named {tool.spec.name}.")
    return list(tools.values())
