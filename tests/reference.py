"""Writes docs/reference.md from the source of what is promised. Run it as `python -m tests.reference`."""

import ast
import functools
import inspect
import itertools
import re
import sys

import agentloop
from agentloop import admin, errors, platform, testing
from tests.support import ROOT
from tests.test_promises import INTERNAL, promised

PAGE = ROOT / "docs/reference.md"
MODULES = (agentloop, errors, platform, admin, testing)
REACHED_AS = {
    "Archive": "Runtime.sessions",
    "Memory": "Runtime.memory",
    "Approvals": "Runtime.approvals",
    "SessionStatus": "Runtime.status()",
    "StoredSession": "Runtime.sessions.read()",
    "Exchange": "MessageBus.request()",
    "ChatMessage": "ModelRequest.messages[]",
    "ToolSpec": "ModelRequest.tools[]",
}
"""The promised list names these classes by the way in which a program gets one."""
INTRODUCTION = """# Python reference

This page lists the public API. Names and members that are not here may change. Start with the
[tutorial](tutorial.md) or the [overview](python.md). A class with no members listed is exported so that you can name
its type. A dataclass takes its fields as keywords, and one that only the runtime builds may have more than are listed.

`python -m tests.reference` generates this page from the source, so change the docstrings and not the page.
"""


@functools.cache
def promised_paths():
    """Such as `Runtime.ask` and `Runtime.ask.text`."""
    lines = (line.removeprefix("agentloop.admin.") for line in promised())
    return {re.sub(r"\((\w+).*| .*", lambda it: f".{it[1]}" if it[1] else "", line) for line in lines}


def labels(owner):
    return [owner, REACHED_AS.get(owner, owner)]


def described(body):
    """Each function, class or assignment, by name, with its docstring."""
    for node, following in itertools.pairwise([*body, None]):
        if isinstance(node, ast.FunctionDef | ast.AsyncFunctionDef | ast.ClassDef):
            yield node.name, (node, ast.get_docstring(node) or "")
        elif isinstance(node, ast.Assign | ast.AnnAssign):
            is_text = isinstance(following, ast.Expr) and isinstance(following.value, ast.Constant)
            for target in node.targets if isinstance(node, ast.Assign) else [node.target]:
                for each in getattr(target, "elts", [target]):
                    yield ast.unparse(each), (node, inspect.cleandoc(following.value.value) if is_text else "")


@functools.cache
def definitions(module):
    return dict(described(ast.parse(inspect.getsource(sys.modules[module])).body))


def definition(name, value):
    if inspect.isclass(value) or inspect.isfunction(value):
        return definitions(value.__module__)[value.__name__]
    ours = sorted(each for each in sys.modules if each.startswith("agentloop."))
    return next(
        definitions(each)[name]
        for each in ours
        if vars(sys.modules[each]).get(name) is value and name in definitions(each)
    )


def members(kind):
    """Its own in their order, and then those that it inherits."""
    found = {}
    for base in (each for each in kind.__mro__ if each.__module__.startswith("agentloop")):
        own = dict(described(definitions(base.__module__)[base.__name__][0].body))
        set_at_start = described(own["__init__"][0].body) if "__init__" in own else ()
        own |= {name[5:]: it for name, it in set_at_start if name.startswith("self.") and name[5:] not in own}
        found |= {name: it for name, it in own.items() if name not in found}
    return found


def default(value):
    if not (isinstance(value, ast.Call) and ast.unparse(value.func) == "field"):
        return ast.unparse(value) if value else ""
    given = {each.arg: ast.unparse(each.value) for each in value.keywords}
    return f"{given['default_factory']}()" if "default_factory" in given else given.get("default", "")


def signature(name, node, hidden=()):
    if isinstance(node, ast.Assign | ast.AnnAssign):
        text = name + (f": {ast.unparse(node.annotation)}" if isinstance(node, ast.AnnAssign) else "")
        value = "" if ast.unparse(node).startswith("self.") else default(node.value)
        return f"{text} = {value}" if value else text
    parts = [ast.unparse(each) for each in node.decorator_list]
    returns = ast.unparse(node.returns) if node.returns else "None"
    if any(each.endswith("property") for each in parts):
        return f"{name}: {returns}"
    arguments = re.sub(r"^(self|cls)(, |$)", "", ast.unparse(node.args)).replace("=", " = ")
    for each in hidden:
        arguments = re.sub(rf"(, )?\b{each}: [^,]*", "", arguments).removesuffix("*").rstrip(", ")
    prefix = "classmethod " * ("classmethod" in parts) + "async " * isinstance(node, ast.AsyncFunctionDef)
    return f"{prefix}{name}({arguments})" + f" -> {returns}" * (node.name != "__init__")


def class_lines(name, kind):
    if kind in (agentloop.Config, agentloop.ModelSettings):
        yield "Its fields are keys of the [configuration](configuration.md)."
        return
    is_error = issubclass(kind, Exception) and kind.__module__ == errors.__name__
    is_whole = is_error or issubclass(kind, agentloop.Section)
    for member, (node, text) in members(kind).items():
        paths = {f"{label}.{member}" for label in labels(name)}
        is_open = isinstance(node, ast.Assign | ast.AnnAssign) and member[0] != "_" and member != "model_config"
        if paths & promised_paths() or (is_whole and is_open) or (is_error and member == "__init__"):
            hidden = [word for path in paths for word in INTERNAL.get(path, "").split()]
            code = signature(name if member == "__init__" else member, node, hidden)
            yield f"- `{code}`" + (f"<br>{' '.join(text.split())}" if text else "")


def entry(name, value):
    node, text = definition(name, value)
    if not isinstance(node, ast.ClassDef):
        return [f"### {name}", f"`{signature(name, node)}`", text]
    bases = ", ".join(each for each in map(ast.unparse, node.bases) if each != "ABC")
    is_data = any("dataclass" in ast.unparse(each) for each in node.decorator_list)
    heading = f"`{'dataclass' if is_data else 'class'} {name}{f'({bases})' * bool(bases)}`"
    return [f"### {name}", heading, text, "\n".join(class_lines(name, value))]


def public_names(module):
    return sorted(getattr(module, "__all__", None) or (name for name in vars(module) if name[0].isupper()))


def generate():
    contents = ", ".join(f"[{each.__name__}](#{each.__name__.replace('.', '')})" for each in MODULES)
    parts = [INTRODUCTION.strip(), f"The modules are {contents}."]
    for module in MODULES:
        parts += [f"## {module.__name__}", inspect.getdoc(module)]
        for name in public_names(module):
            parts += entry(name, getattr(module, name))
    return "\n\n".join(filter(None, parts)) + "\n"


if __name__ == "__main__":
    PAGE.write_text(generate(), encoding="utf-8")
