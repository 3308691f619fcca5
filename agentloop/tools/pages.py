"""Downloads one page, within limits, as readable text."""

import re
import sys
from pathlib import Path

import aiohttp
import anyio
from yarl import URL

from agentloop.config.schema import WebFetchSettings
from agentloop.errors import ToolError
from agentloop.tools.addresses import Guard
from agentloop.tools.secrets import without_credentials

_MOST_REDIRECTS = 5
_TEXT_TYPES = re.compile(r"text/.*|application/(.*\+)?(json|xml|javascript|yaml)")


async def fetch(url: str, settings: WebFetchSettings, conversions: anyio.CapacityLimiter) -> str:
    guard = Guard(settings.allow)
    connector = aiohttp.TCPConnector(resolver=guard, use_dns_cache=False)
    try:
        with anyio.fail_after(settings.timeout_seconds):
            async with aiohttp.ClientSession(connector=connector, headers={"User-Agent": "agentloop"}) as client:
                return await _follow(client, guard, URL(url.strip()), settings.max_bytes, conversions)
    except TimeoutError:
        raise ToolError(f"the page timed out after {settings.timeout_seconds:g} s.") from None
    except (aiohttp.ClientError, ValueError) as error:
        raise ToolError(f"the page could not be fetched: {without_credentials(str(error))}") from None


async def _follow(
    client: aiohttp.ClientSession, guard: Guard, url: URL, max_bytes: int, conversions: anyio.CapacityLimiter
) -> str:
    for _ in range(_MOST_REDIRECTS + 1):
        if url.scheme not in ("http", "https") or not url.raw_host:
            raise ToolError("only http:// and https:// addresses can be fetched.")
        guard.check_literal(url.raw_host)
        async with client.get(url, allow_redirects=False) as response:
            if 300 <= response.status < 400 and "Location" in response.headers:
                url = url.join(URL(response.headers["Location"]))
            else:
                return await _read(response, max_bytes, conversions)
    raise ToolError(f"the page redirected more than {_MOST_REDIRECTS} times.")


async def _read(response: aiohttp.ClientResponse, max_bytes: int, conversions: anyio.CapacityLimiter) -> str:
    if response.status >= 400:
        raise ToolError(f"the server answered {response.status} {response.reason}.")
    if "Content-Type" in response.headers and not _TEXT_TYPES.fullmatch(response.content_type):
        raise ToolError(f"the page is {response.content_type}, not text.")
    body = bytearray()
    while len(body) <= max_bytes and (piece := await response.content.read(65_536)):
        body += piece
    data = bytes(body[:max_bytes])
    if "html" in response.content_type:
        async with conversions:
            text = await _readable(data, response.charset)
    else:
        text = _decoded(data, response.charset)
    return text + f"\n[The page was cut at {max_bytes:,} bytes.]" * (len(body) > max_bytes)


def _decoded(data: bytes, charset: str | None) -> str:
    try:
        return data.decode(charset or "utf-8-sig", errors="replace")
    except LookupError:
        return data.decode(errors="replace")


async def _readable(data: bytes, charset: str | None) -> str:
    program = [sys.executable, "-P", str(Path(__file__).with_name("readable.py")), charset or ""]
    done = await anyio.run_process(program, input=data or b" ", check=False)
    if done.returncode:
        raise ToolError("the page's HTML could not be read.")
    return done.stdout.decode()
