"""The light path: an OpenAI-compatible endpoint, over aiohttp."""

import json
import urllib.request
from collections.abc import AsyncIterator
from typing import Any
from urllib.parse import urlsplit

import aiohttp
from pydantic import SecretStr

from agentloop.config import ModelSettings
from agentloop.errors import ModelError
from agentloop.providers.assembly import Assembly
from agentloop.providers.endpoints import Endpoint
from agentloop.providers.failures import failure
from agentloop.providers.hosted import HostedModel
from agentloop.providers.litellm_client import UNUSED_KEY, ResponsesBridge
from agentloop.providers.model import LLMResponse, Model, ModelRequest, TextSink
from agentloop.providers.wire import is_claude, request_body

_CONNECT_SECONDS = 15


class OpenAICompatibleModel(HostedModel):
    def __init__(self, settings: ModelSettings, endpoint: Endpoint) -> None:
        super().__init__(settings)
        self._endpoint = endpoint
        base = urlsplit(endpoint.base)
        self._url = base._replace(path=f"{base.path.rstrip('/')}/chat/completions").geturl()
        self._host = base.netloc.rpartition("@")[2]
        # Looked up once: aiohttp's own `trust_env` reads files on every request.
        direct = base.hostname in ("localhost", "127.0.0.1", "::1") or urllib.request.proxy_bypass(self._host)
        self._proxy = None if direct else urllib.request.getproxies().get(base.scheme)
        self._client: aiohttp.ClientSession | None = None

    async def _chat(self, request: ModelRequest, on_text: TextSink) -> LLMResponse:
        assembly = Assembly(self.name, on_text)
        try:
            async with self._session().post(self._url, json=self._body(request), proxy=self._proxy) as response:
                if response.status != 200:
                    raise self._failure(response.status, await response.text(errors="replace"), response)
                if response.content_type == "text/event-stream":
                    await self._read_stream(response, assembly)
                else:
                    self._take(await response.read(), assembly)
        except (aiohttp.ClientError, OSError) as error:
            cause = getattr(error, "strerror", None) or type(error).__name__
            raise self._broken(f"the connection to {self._host} failed: {cause}") from None
        return assembly.response()

    async def aclose(self) -> None:
        if self._client:
            client, self._client = self._client, None
            await client.close()

    def _through_responses(self) -> Model:
        address = {"api_base": self._endpoint.base, "api_key": SecretStr(self._endpoint.key or UNUSED_KEY)}
        return ResponsesBridge(self.settings.model_copy(update=address))

    def _session(self) -> aiohttp.ClientSession:
        if self._client is None:
            self._client = aiohttp.ClientSession(
                headers={"Authorization": f"Bearer {self._endpoint.key}"} if self._endpoint.key else None,
                connector=aiohttp.TCPConnector(limit=0),
                timeout=aiohttp.ClientTimeout(total=None, sock_connect=_CONNECT_SECONDS),
                cookie_jar=aiohttp.DummyCookieJar(),
            )
        return self._client

    def _body(self, request: ModelRequest) -> dict[str, Any]:
        mark_cache = self.settings.provider == "openrouter" and is_claude(self.name)
        body = {**self.settings.params, "model": self._endpoint.model}
        if self.settings.stream:
            body |= {"stream": True, "stream_options": {"include_usage": True}}
        return body | request_body(request, self.name, mark_cache=mark_cache)

    async def _read_stream(self, response: aiohttp.ClientResponse, assembly: Assembly) -> None:
        done = False
        async for events in _event_data(response.content):
            for data in events:
                if data == b"[DONE]":
                    done = True
                else:
                    self._take(data, assembly)
        if not done and not assembly.finish_reason:
            raise self._broken("the reply was cut off")

    def _take(self, data: bytes, assembly: Assembly) -> None:
        text = data.decode(errors="replace")
        try:
            chunk = json.loads(text)
            if not (error := chunk.get("error")):
                assembly.add(chunk)
                return
        except (ValueError, TypeError, AttributeError):
            raise self._broken(f"{self._host} did not answer in OpenAI's chat format") from None
        codes = [error.get("status_code"), error.get("code")] if isinstance(error, dict) else []
        raise self._failure(next((code for code in codes if isinstance(code, int)), None), text)

    def _broken(self, cause: str) -> ModelError:
        return ModelError(f"{self.name}: {cause}", retryable=True, logged=cause)

    def _failure(self, status: int | None, body: str, response: aiohttp.ClientResponse | None = None) -> ModelError:
        return failure(self.name, status, body, response.headers if response else {}, [self._endpoint.key])


async def _event_data(stream: aiohttp.StreamReader) -> AsyncIterator[list[bytes]]:
    """The data of server-sent events, in the batches in which they arrive."""
    rest = b""
    data: list[bytes] = []
    async for received in stream.iter_any():
        *lines, rest = (rest + received).split(b"\n")
        events = []
        for line in lines:
            if line.startswith(b"data:"):
                data.append(line[5:].strip())
            elif not line.strip() and data:
                events.append(b"\n".join(data))
                data = []
        yield [event for event in events if event]
    # The last event may lack its blank line.
    if last := b"\n".join(data) or (b"[DONE]" if rest.strip() == b"data: [DONE]" else b""):
        yield [last]
