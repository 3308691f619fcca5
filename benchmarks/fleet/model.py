"""A model on loopback that fails now and then, and the page that its tool fetches."""

import asyncio
import itertools
import json
import random
import re
from collections import Counter
from typing import Self

from aiohttp import web

MARKER = re.compile(r"m\d+x")
HANG = "HANG"
_SYLLABLES = [consonant + vowel for consonant in "bdklmnprt" for vowel in "aio"]
_WORDS = random.Random(0).sample(["".join(each) for each in itertools.product(_SYLLABLES, repeat=3)], 5000)
_FREQUENCIES = list(itertools.accumulate(1 / rank for rank in range(1, len(_WORDS) + 1)))
"""By Zipf's law, so that a reply has about as many different words as prose does."""


class FaultyModel:
    def __init__(self, failure_share: float = 0, reply_words: int = 0) -> None:
        self._reply_words = reply_words
        self.tool_runs: Counter[str] = Counter()
        self.failures: Counter[str] = Counter()
        self.hanging: asyncio.Queue[str] = asyncio.Queue()
        """The key of each call that hangs."""
        self.summaries = 0
        self._failure_share, self._chance = failure_share, random.Random(0)
        application = web.Application()
        application.add_routes(
            [web.post("/v1/chat/completions", self._complete), web.get("/tool/{marker}", self._tool)]
        )
        self._runner = web.AppRunner(application, access_log=None, handler_cancellation=True, shutdown_timeout=0.1)

    async def __aenter__(self) -> Self:
        await self._runner.setup()
        await web.TCPSite(self._runner, "127.0.0.1", 0, backlog=1024).start()
        self.url = f"http://127.0.0.1:{self._runner.addresses[0][1]}"
        return self

    async def __aexit__(self, *exception: object) -> None:
        await self._runner.cleanup()

    async def _tool(self, request: web.Request) -> web.Response:
        self.tool_runs[request.match_info["marker"]] += 1
        return web.Response(text="Fetched.")

    async def _complete(self, request: web.Request) -> web.Response:
        body = await request.json()
        last = body["messages"][-1]
        if self._chance.random() < self._failure_share:
            self.failures[failure := self._chance.choice(["429", "500", "cut"])] += 1
            if failure == "cut":
                return _stream({"content": "Half of"}, finish=None)
            return web.json_response({"error": {"message": "Try again."}}, status=int(failure))
        if "tools" not in body:
            self.summaries += 1
            return _stream({"content": "A summary."})
        if last["content"].endswith(HANG):
            self.hanging.put_nowait(request.headers["Authorization"].removeprefix("Bearer "))
            await asyncio.Event().wait()
        marker = (MARKER.findall(last["content"]) or [""])[-1]
        if last["role"] == "user" and marker.endswith("7x"):
            function = {"name": "web_fetch", "arguments": json.dumps({"url": f"{self.url}/tool/{marker}"})}
            return _stream({"tool_calls": [{"index": 0, "id": f"call_{marker}", "function": function}]}, "tool_calls")
        unanswered = itertools.takewhile(
            lambda each: each["role"] != "assistant" or each.get("tool_calls"), body["messages"][::-1]
        )
        asked = " ".join(each["content"] for each in unanswered if each["role"] == "user")
        words = self._chance.choices(_WORDS, cum_weights=_FREQUENCIES, k=self._reply_words)
        return _stream({"content": " ".join(["Got", *MARKER.findall(asked), *words])})


def _stream(delta: dict, finish: str | None = "stop") -> web.Response:
    choices = [{"delta": delta}, *[{"delta": {}, "finish_reason": finish}] * bool(finish)]
    events = [json.dumps({"choices": [{"index": 0, **each}]}) for each in choices] + ["[DONE]"] * bool(finish)
    return web.Response(text="".join(f"data: {each}\n\n" for each in events), content_type="text/event-stream")
