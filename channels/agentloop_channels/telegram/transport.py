"""The SDK's requests, over aiohttp. Its own client logs every URL, and each one holds the token."""

from typing import Any

import aiohttp
from telegram.error import NetworkError
from telegram.request import BaseRequest, RequestData

from agentloop.platform import http_session

_TIMEOUT_SECONDS = 120


class BotTransport(BaseRequest):
    def __init__(self) -> None:
        self.session = http_session(_TIMEOUT_SECONDS)

    @property
    def read_timeout(self) -> float:
        return _TIMEOUT_SECONDS

    async def initialize(self) -> None:
        pass

    async def shutdown(self) -> None:
        await self.session.close()

    async def do_request(
        self, url: str, method: str, request_data: RequestData | None = None, *timeouts: Any, **named: Any
    ) -> tuple[int, bytes]:
        form = aiohttp.FormData(request_data.json_parameters if request_data else {}, quote_fields=False)
        for field, (name, data, media_type) in (request_data.multipart_data if request_data else {}).items():
            form.add_field(field, data, filename=name, content_type=media_type)
        try:
            async with self.session.request(method, url, data=form, allow_redirects=False) as response:
                body = await response.read()
        except (aiohttp.ClientError, TimeoutError) as error:
            raise NetworkError(f"no connection ({type(error).__name__})") from None
        if not body.lstrip().startswith(b"{"):
            raise NetworkError(f"HTTP {response.status}, and not from the Bot API")
        return response.status, body
