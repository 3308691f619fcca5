"""What a message refers to, put in front of it for the model."""

from agentloop.text import clip

_QUOTE_TOKENS = 500


def quoted(author: str, text: str) -> str:
    return "\n".join(f"> {line}" for line in f"{author} wrote: {clip(text, _QUOTE_TOKENS)}".splitlines())
