"""What the Bot API accepts: the shapes in its published description, and the limits that it enforces."""

import gzip
import json
import re
from contextlib import suppress
from functools import cache
from itertools import accumulate
from pathlib import Path
from urllib.parse import urlsplit

from tests.stand_ins.loopback import Upload

SPEC_PATH = Path(__file__).parent.parent.parent.parent / "shared" / "data" / "telegram-bot-api.json.gz"
PRIMITIVES = {"String": (str,), "Integer": (int,), "Float": (int, float), "Boolean": (bool,), "InputFile": (Upload,)}
# Named here, rather than looked up, so that forms are read the same way when the description is absent.
TEXT_FIELDS = {"text", "caption", "callback_query_id", "file_id", "url", "language_code", "message_effect_id"}


class Refused(Exception):
    """An error answer that a correct client can also get."""

    def __init__(self, status, description, **parameters):
        self.status = status
        self.description = description
        self.parameters = {name: value for name, value in parameters.items() if value is not None}


class Violation(Refused):
    """An error answer that is the client's fault."""

    def __init__(self, reason):
        super().__init__(400, f"Bad Request: {reason}")


@cache
def load_spec():
    return json.loads(gzip.decompress(SPEC_PATH.read_bytes())) if SPEC_PATH.exists() else None


def utf16_length(text):
    return len(text.encode("utf-16-le", "surrogatepass")) // 2


def decode(params):
    """A form carries everything but strings as JSON."""
    decoded = dict(params)
    for name, value in params.items():
        if isinstance(value, str) and name not in TEXT_FIELDS:
            if value.startswith("attach://") and (part := value.removeprefix("attach://")) in decoded:
                decoded[name] = decoded.pop(part)
            else:
                with suppress(ValueError):
                    decoded[name] = json.loads(value)
    return decoded


def check_shape(method, params):
    methods = load_spec()["methods"]
    if method not in methods:
        raise Violation(f"there is no method {method}")
    if problem := _fields_problem(params, methods[method].get("fields", []), method):
        raise Violation(problem)


def _fields_problem(value, fields, where):
    known = {field["name"]: field for field in fields}
    if unknown := sorted(value.keys() - known.keys()):
        return f"{where} has no field {unknown[0]}"
    for name, field in known.items():
        if name in value:
            if problem := _choice_problem(value[name], field["types"], f"{where}.{name}"):
                return problem
            if name == "type" and (allowed := _named_values(field)) and value[name] not in allowed:
                return f"{where}.type cannot be {value[name]!r}"
        elif field["required"]:
            return f"{where}.{name} is required"
    return None


def _named_values(field):
    return re.findall(r'"(\w+)"', field["description"]) or re.findall(r"must be (\w+)$", field["description"])


def _choice_problem(value, kinds, where):
    problems = [_type_problem(value, kind, where) for kind in kinds]
    return problems[0] if all(problems) else None


def _type_problem(value, kind, where):
    mismatch = f"{where} must be {kind}"
    if kind in PRIMITIVES:
        return None if type(value) in PRIMITIVES[kind] else mismatch
    if kind.startswith("Array of "):
        if not isinstance(value, list):
            return mismatch
        return next(filter(None, (_type_problem(item, kind.removeprefix("Array of "), where) for item in value)), None)
    described = load_spec()["types"][kind]
    if "subtypes" in described:
        return _choice_problem(value, described["subtypes"], where)
    return _fields_problem(value, described.get("fields", []), where) if isinstance(value, dict) else mismatch


def check_text(text, entities):
    if not text.strip():
        raise Violation("message text is empty")
    if utf16_length(text) > 4096:
        raise Violation("message is too long")
    _check_entities(text, entities)


def check_caption(caption, entities):
    if utf16_length(caption) > 1024:
        raise Violation("message caption is too long")
    _check_entities(caption, entities)


def _check_entities(text, entities):
    if re.search("[\ud800-\udfff]", text):
        raise Violation("strings must be encoded in UTF-8")
    boundaries = {0, *accumulate(map(utf16_length, text))}
    for entity in entities:
        start, end = entity["offset"], entity["offset"] + entity["length"]
        if not 0 <= start < end <= utf16_length(text):
            raise Violation(f"can't parse entities: {entity} is empty or outside the text")
        if not {start, end} <= boundaries:
            raise Violation(f"can't parse entities: {entity} splits a UTF-16 symbol")
        if entity["type"] == "text_link" and not _is_link(entity.get("url", "")):
            raise Violation(f"entity URL '{entity.get('url', '')}' is invalid")


def _is_link(url):
    with suppress(ValueError):
        parts = urlsplit(url)
        return bool(parts.hostname) if parts.scheme in ("http", "https") else parts.scheme in ("tg", "mailto")
    return False


def checked_buttons(params):
    buttons = [button for row in params.get("reply_markup", {}).get("inline_keyboard", []) for button in row]
    for button in buttons:
        if button.keys() == {"text"}:
            raise Violation("text buttons are unallowed in the inline keyboard")
        if "callback_data" in button and not 1 <= len(button["callback_data"].encode()) <= 64:
            raise Violation("BUTTON_DATA_INVALID")
    return buttons


def check_upload(upload, megabytes):
    if not isinstance(upload, Upload):
        raise Violation("wrong file identifier/HTTP URL specified")
    if not upload.data:
        raise Violation("file must be non-empty")
    if len(upload.data) > megabytes * 2**20:
        raise Violation("file is too big")


def check_commands(commands):
    if len(commands) > 100:
        raise Violation("BOT_COMMANDS_TOO_MUCH")
    for command in commands:
        if not re.fullmatch("[a-z0-9_]{1,32}", command["command"]):
            raise Violation("BOT_COMMAND_INVALID")
        if not 1 <= len(command["description"].strip()) <= 256:
            raise Violation("BOT_COMMAND_DESCRIPTION_INVALID")
