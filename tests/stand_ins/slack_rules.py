"""What Slack accepts in a message, and what it makes of one."""

import re

PING = re.compile(r"<(?:!(?:channel|here|everyone|subteam\^\w+)|@[UW]\w+)(?:\|[^>]*)?>")
RICH_PINGS = {"broadcast": "<!{range}>", "user": "<@{user_id}>", "usergroup": "<!subteam^{usergroup_id}>"}


class Refused(Exception):
    """An error answer that a correct client can also get."""

    def __init__(self, error, detail=""):
        self.error = error
        self.detail = detail


class Violation(Refused):
    """An error answer that is the client's fault."""


def check_content(params):
    text, markdown, blocks = (params.get(name) for name in ("text", "markdown_text", "blocks"))
    if markdown and (text or blocks):
        raise Violation("markdown_text_conflict")
    if not (blocks or (text or markdown or "").strip()):
        raise Violation("no_text")
    if len(markdown or "") > 12_000:
        raise Violation("msg_too_long", "markdown_text is over 12000 characters")
    if blocks and (problem := _blocks_problem(blocks)):
        raise Violation("invalid_blocks", problem)


def has_long_text(params):
    return len((params.get("text") or "").encode()) > 4000


def _blocks_problem(blocks):
    if not isinstance(blocks, list) or not all(isinstance(block, dict) and "type" in block for block in blocks):
        return "blocks must be a list of objects with a type"
    if len(blocks) > 50:
        return "there are over 50 blocks"
    if sum(len(_block_text(block)) for block in blocks if block["type"] == "markdown") > 12_000:
        return "markdown blocks are over 12000 characters together"
    for block in blocks:
        if block["type"] == "section" and "fields" not in block and not _holds(block.get("text"), 3000):
            return "a section needs a text object of 1 to 3000 characters"
        if block["type"] == "actions" and not 1 <= len(block.get("elements", [])) <= 25:
            return "an actions block needs 1 to 25 elements"
        actions = [button["action_id"] for button in buttons_in(block) if "action_id" in button]
        if len(actions) != len(set(actions)):
            return "an action_id repeats within a block"
    for button in buttons_in(blocks):
        if not _holds(button.get("text"), 75) or button["text"]["type"] != "plain_text":
            return "a button needs plain_text of 1 to 75 characters"
        if len(button.get("value", "")) > 2000 or len(button.get("action_id", "")) > 255:
            return "a button's value or action_id is too long"
    return None


def _holds(text, limit):
    is_text_object = isinstance(text, dict) and text.get("type") in ("plain_text", "mrkdwn")
    return is_text_object and 1 <= len(text.get("text", "")) <= limit


def _block_text(block):
    if block["type"] == "context":
        return " ".join(filter(None, map(_block_text, block.get("elements", []))))
    text = block.get("text", "")
    return text.get("text", "") if isinstance(text, dict) else text


def _nodes(value):
    yield value
    if isinstance(value, dict | list):
        for child in value.values() if isinstance(value, dict) else value:
            yield from _nodes(child)


def buttons_in(blocks):
    return [node for node in _nodes(blocks) if isinstance(node, dict) and node.get("type") == "button"]


def shown_text(params):
    """Beside blocks, `text` is only for notifications."""
    in_blocks = "\n".join(filter(None, map(_block_text, params.get("blocks") or [])))
    return params.get("markdown_text") or in_blocks or params.get("text") or ""


def pings_in(params):
    pings = []
    for node in _nodes([params.get(name) for name in ("text", "markdown_text", "blocks", "attachments")]):
        if isinstance(node, str):
            pings += PING.findall(node)
        elif isinstance(node, dict) and node.get("type") in RICH_PINGS:
            pings.append(RICH_PINGS[node["type"]].format_map(node))
    return pings
