"""HTML on standard input, as Markdown on standard output. The one argument is its character set, or empty.

It is a program of its own because some pages take hours to convert, and only a process can be stopped.
"""

import re
import sys

from bs4 import BeautifulSoup
from markdownify import MarkdownConverter

_NOT_CONTENT = ("script", "style", "noscript", "template", "svg", "iframe", "nav", "img")


def readable(data: bytes, charset: str | None) -> str:
    page = BeautifulSoup(data, "html.parser", from_encoding=charset)
    for element in page(_NOT_CONTENT):
        element.extract()
    converter = MarkdownConverter(heading_style="ATX", escape_underscores=False, escape_asterisks=False)
    try:
        text = converter.convert_soup(page)
    except RecursionError:
        text = page.get_text(" ")
    return re.sub(r"\n\s*\n", "\n\n", text).strip()


if __name__ == "__main__":
    sys.stdout.buffer.write(readable(sys.stdin.buffer.read(), sys.argv[1] or None).encode(errors="replace"))
