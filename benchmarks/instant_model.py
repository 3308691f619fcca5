"""An OpenAI-compatible model on loopback that answers at once, a word to a piece. Run as a program: PORT [WORDS]."""

import json
import sys

from aiohttp import web

FEW_WORDS, REAL_WORDS = 33, 200
_HEAD = {"id": "instant", "created": 0, "model": "gpt-4o-mini"}


def reply_of(words: int) -> str:
    return " ".join(f"word{number}" for number in range(words))


def _event(**fields: object) -> str:
    return f"data: {json.dumps({**_HEAD, 'object': 'chat.completion.chunk', **fields})}\n\n"


def _application(words: int) -> web.Application:
    reply, usage = reply_of(words), {"prompt_tokens": 100, "completion_tokens": words, "total_tokens": 100 + words}
    deltas = [{"content": f"{word} "} for word in reply.split()]
    stream = "".join(
        [
            *(_event(choices=[{"index": 0, "delta": delta, "finish_reason": None}]) for delta in deltas),
            _event(choices=[{"index": 0, "delta": {}, "finish_reason": "stop"}]),
            _event(choices=[], usage=usage),
            "data: [DONE]\n\n",
        ]
    ).encode()
    choice = {"index": 0, "message": {"role": "assistant", "content": reply}, "finish_reason": "stop"}
    whole = json.dumps({**_HEAD, "object": "chat.completion", "choices": [choice], "usage": usage}).encode()

    async def complete(request: web.Request) -> web.Response:
        if (await request.json()).get("stream"):
            return web.Response(body=stream, content_type="text/event-stream")
        return web.Response(body=whole, content_type="application/json")

    async def health(request: web.Request) -> web.Response:
        return web.Response()

    application = web.Application(client_max_size=100_000_000)
    application.add_routes([web.post("/v1/chat/completions", complete), web.get("/health", health)])
    return application


if __name__ == "__main__":
    port, words = map(int, [*sys.argv[1:], FEW_WORDS][:2])
    web.run_app(_application(words), host="127.0.0.1", port=port, print=None, access_log=None, backlog=1024)
