"""The page's API. It is no promise to other programs."""

from collections.abc import Awaitable, Callable
from typing import TypeVar

import anyio
from aiohttp import web
from pydantic_core import to_json

from agentloop.admin import directory, growth, knowledge, pending, preview, reading, spending
from agentloop.admin.parts import Parts
from agentloop_channels.console import requests as asked
from agentloop_channels.console.chat import Chat
from agentloop_channels.console.shown import ShownMessage, ShownStretch, shown_message, shown_stretch

A = TypeVar("A", bound=asked.Asked)


def api_routes(parts: Parts, chat: Chat) -> list[web.RouteDef]:
    async def transcript(place: asked.Place) -> ShownStretch:
        if place.around is None:
            stretch = await reading.stretch(parts, place.key, before=place.before, after=place.after)
        else:
            stretch = await reading.stretch_around(parts, place.key, place.around)
        return await anyio.to_thread.run_sync(shown_stretch, stretch)

    async def message(one: asked.OneMessage) -> ShownMessage:
        return await anyio.to_thread.run_sync(shown_message, await reading.message(parts, one.key, one.id))

    async def commands(_: asked.Asked) -> dict[str, str]:
        return {name: each.summary for name, each in parts.router.commands.items()}

    async def correct_case(seen: asked.CaseCorrection) -> None:
        await knowledge.correct_case(parts, seen.id, seen.text, seen.generation)

    return [
        _route("GET", "chat", asked.Seen, lambda it: chat.state(it.version, it.note)),
        _route("POST", "chat", asked.Said, lambda it: chat.say(it.text)),
        _route("GET", "commands", asked.Asked, commands),
        _route("GET", "attention", asked.Asked, lambda _: pending.attention(parts)),
        _route("POST", "approvals/answer", asked.Verdict, lambda it: pending.answer(parts, it.id, it.approved)),
        _route("GET", "sessions", asked.SessionSearch, lambda it: directory.listing(parts, it.query, it.cursor)),
        _route("GET", "session", asked.InSession, lambda it: growth.glance(parts, it.key)),
        _route("GET", "transcript", asked.Place, transcript),
        _route("GET", "message", asked.OneMessage, message),
        _route("GET", "summaries", asked.InSession, lambda it: reading.covers(parts, it.key, it.cursor)),
        _route("POST", "prompt", asked.NextMessage, lambda it: preview.next_prompt(parts, it.key, it.text, it.role)),
        _route("GET", "usage", asked.Period, lambda it: spending.report(parts, it.days)),
        _route("GET", "usage/people", asked.Period, lambda it: spending.spenders(parts, it.days, it.cursor)),
        _route("GET", "facts", asked.Searched, lambda it: knowledge.current_facts(parts, it.query, it.cursor)),
        _route("POST", "facts/correct", asked.Correction, lambda it: knowledge.correct_fact(parts, it.id, it.text)),
        _route("POST", "facts/forget", asked.Numbered, lambda it: knowledge.forget_fact(parts, it.id)),
        _route("GET", "cases", asked.Searched, lambda it: knowledge.all_cases(parts, it.query, it.cursor)),
        _route("POST", "cases/correct", asked.CaseCorrection, correct_case),
        _route("POST", "cases/forget", asked.SeenCase, lambda it: knowledge.forget_case(parts, it.id, it.generation)),
        _route("GET", "pairing", asked.Asked, lambda _: pending.pairing_requests(parts)),
        _route("POST", "pairing/approve", asked.Admission, lambda it: pending.let_in(parts, it.code, it.role)),
        _route("POST", "pairing/turn-down", asked.Coded, lambda it: pending.turn_down(parts, it.code)),
        _route("POST", "pairing/revoke", asked.Someone, lambda it: pending.shut_out(parts, it.person, it.role)),
        _route("GET", "members", asked.Skipped, lambda it: pending.members(parts, it.cursor)),
        _route("GET", "schedules", asked.Paged, lambda it: pending.scheduled(parts, it.cursor)),
        _route("POST", "schedules/cancel", asked.Numbered, lambda it: pending.cancel_schedule(parts, it.id)),
        _route("GET", "set-aside", asked.Paged, lambda it: pending.set_aside(parts, it.cursor)),
    ]


def _route(method: str, path: str, shape: type[A], answer: Callable[[A], Awaitable[object]]) -> web.RouteDef:
    async def handle(request: web.Request) -> web.Response:
        result = await answer(await asked.read(request, shape))
        return web.Response(body=to_json(result), content_type="application/json")

    return web.route(method, f"/api/{path}", handle)
