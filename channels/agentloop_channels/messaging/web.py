"""The HTTP client that a channel's calls and downloads share."""

import aiohttp

from agentloop.errors import RefusedError
from agentloop.sessions.attachments import LARGEST_ATTACHMENT_BYTES, TOO_LARGE


def new_session(timeout_seconds: float) -> aiohttp.ClientSession:
    # With a bound on connections, hung calls for some chats would hold up the others.
    connector = aiohttp.TCPConnector(limit=0)
    return aiohttp.ClientSession(connector=connector, timeout=aiohttp.ClientTimeout(timeout_seconds), trust_env=True)


async def read_file(response: aiohttp.ClientResponse) -> bytes:
    data = bytearray()
    async for piece in response.content.iter_any():
        data += piece
        if len(data) > LARGEST_ATTACHMENT_BYTES:
            raise RefusedError(TOO_LARGE)
    return bytes(data)
