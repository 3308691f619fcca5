"""An OpenAI-compatible model on loopback that answers at once, in 33 pieces. Run as a program: PORT."""

import json
import sys

from aiohttp import web

PIECES = [f"word{number} " for number in range(33)]
REPLY = "".join(PIECES).strip()
_HEAD = {"id": "instant", "created": 0, "model": "gpt-4o-mini"}
_USAGE = {"prompt_tokens": 100, "completion_tokens": 33, "total_tokens": 133}


def _event(**fields: object) -> str:
    return f"data: {json.dumps({**_HEAD, 'object': 'chat.completion.chunk', **fields})}\n\n"


_STREAM = "".join(
    [
        *(_event(choices=[{"index": 0, "delta": {"content": piece}, "finish_reason": None}]) for piece in PIECES),
        _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
        _event(choices=[], usage=_USAGE),
        "data: [DONE]\n\n",
    ]
).encode()
_CHOICE = {"index": 0, "message": {"role": "assistant", "content": REPLY}, "finish_reason": "stop"}
_WHOLE = json.dumps({**_HEAD, "object": "chat.completion", "choices": [_CHOICE], "usage": _USAGE}).encode()


async def _complete(request: web.Request) -> web.Response:
    if (await request.json()).get("stream"):
        return web.Response(body=_STREAM, content_type="text/event-stream")
    return web.Response(body=_WHOLE, content_type="application/json")


async def _health(request: web.Request) -> web.Response:
    return web.Response()


if __name__ == "__main__":
    application = web.Application(client_max_size=100_000_000)
    application.add_routes([web.post("/v1/chat/completions", _complete), web.get("/health", _health)])
    web.run_app(application, host="127.0.0.1", port=int(sys.argv[1]), print=None, access_log=None, backlog=1024)
