"""Markdown as Slack's mrkdwn. Every `<` of the text is escaped, so nothing in it can ping anyone."""

from collections.abc import Iterable
from urllib.parse import quote

from markdown_it import MarkdownIt
from markdown_it.tree import SyntaxTreeNode

_MARKS = {"strong": "*", "em": "_", "s": "~"}
_DEEPEST = 20
_PARSER = MarkdownIt("commonmark", {"html": False, "maxNesting": _DEEPEST}).enable(["table", "strikethrough"])
_PARSER.disable("reference")  # It would drop a list of sources.


def escaped(text: str) -> str:
    return text.replace("&", "&amp;").replace("<", "&lt;").replace(">", "&gt;")


def mrkdwn(markdown: str) -> str:
    tokens = _PARSER.parse(markdown)
    # The parser drops what is nested more deeply than it goes.
    if any(token.level >= _DEEPEST - 1 for token in tokens):
        return escaped(markdown)
    try:
        text = _blocks(SyntaxTreeNode(tokens).children, "\n\n")
    except RecursionError:
        return escaped(markdown)
    return text if text.strip() else escaped(markdown)


def length_of(part: str) -> int:
    """The part must fit as plain text too, in case Slack refuses it."""
    return max(len(text.encode(errors="surrogatepass")) for text in (escaped(part), mrkdwn(part)))


def _blocks(nodes: Iterable[SyntaxTreeNode], gap: str) -> str:
    return gap.join(map(_block, nodes))


def _block(node: SyntaxTreeNode) -> str:
    match node.type:
        case "heading":
            return f"*{_inline(node, frozenset('*'))}*"
        case "fence" | "code_block":
            return _code(node.content.removesuffix("\n"))
        case "blockquote":
            return "\n".join(f"> {line}" for line in _blocks(node.children, "\n\n").split("\n"))
        case "bullet_list":
            return "\n".join(_item("•", item) for item in node.children)
        case "ordered_list":
            return "\n".join(_item(f"{item.info}.", item) for item in node.children)
        case "table":
            return _code(_table(node))
        case "hr":
            return "———"
    return _inline(node, frozenset())


def _item(marker: str, item: SyntaxTreeNode) -> str:
    parts = [(_block(each), each.type.endswith("_list")) for each in item.children]
    lines = ["    " + text.replace("\n", "\n    ") if nested else text for text, nested in parts]
    return f"{marker} " + "\n".join(lines)


def _code(text: str) -> str:
    # Slack has no longer fence, and would end the block at three backticks within it.
    return "```\n" + escaped(text).replace("```", "`\u200b`\u200b`") + "\n```"


def _table(table: SyntaxTreeNode) -> str:
    rows = [[cell.children[0].content for cell in row.children] for part in table.children for row in part.children]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return "\n".join(" | ".join(map(str.ljust, row, widths)).rstrip() for row in rows)


def _inline(node: SyntaxTreeNode, open_marks: frozenset[str]) -> str:
    if node.type == "text":
        return escaped(node.content)
    if node.type == "code_inline":
        return f"`{escaped(node.content)}`"
    if node.type in ("softbreak", "hardbreak"):
        return "\n"
    mark = _MARKS.get(node.type, "")
    inner = "".join(_inline(child, open_marks | {mark}) for child in node.children)
    if node.type in ("link", "image"):
        return _link(str(node.attrs.get("href") or node.attrs.get("src") or ""), inner)
    return inner if mark in open_marks else f"{mark}{inner}{mark}"


def _link(url: str, label: str) -> str:
    if not url.lower().startswith(("http://", "https://", "mailto:")) or "<" in label:
        return f"{label} ({escaped(url)})" if url else label
    target = escaped(quote(url, safe="%/:?#[]@!$&'()*+,;="))
    return f"<{target}|{' '.join(label.split())}>" if label.strip() else f"<{target}>"
