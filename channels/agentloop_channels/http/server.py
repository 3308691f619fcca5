"""The routes, and the server's life."""

import re
from functools import partial

import anyio
from aiohttp import web
from aiohttp.typedefs import Handler
from loguru import logger

from agentloop import MessageBus
from agentloop.errors import AgentLoopError, StorageError
from agentloop.platform import log_failure, message_to_json
from agentloop_channels.http import responses
from agentloop_channels.http.access import check_access
from agentloop_channels.http.pacing import LARGE_BODY_BYTES, LargeBodyPacing, RefusalPacing
from agentloop_channels.http.refusals import RefusedRequest, bad_request, too_busy
from agentloop_channels.http.requests import CHANNEL, ChatRequest, read_id, read_request
from agentloop_channels.http.settings import HttpSettings
from agentloop_channels.listening.connections import Connections, raise_file_limit
from agentloop_channels.listening.hosts import origin
from agentloop_channels.listening.site import listening

MAX_BODY_BYTES = 25_000_000
_PAGE = 1000
_TOO_LARGE = "The request's body is too large: the limit is 25 MB."


async def serve(settings: HttpSettings, bus: MessageBus) -> None:
    connections = Connections(raise_file_limit())
    application = _Api(settings, bus, connections).application()
    async with listening(application, settings.host, settings.port, "http", connections) as port:
        logger.info("Listening on {}/v1", origin(settings.host, port))
        await anyio.sleep_forever()


class _Api:
    def __init__(self, settings: HttpSettings, bus: MessageBus, connections: Connections) -> None:
        self._settings = settings
        self._bus = bus
        self._connections = connections
        self._pacing = RefusalPacing()
        self._large_bodies = LargeBodyPacing()
        self._waiting = 0

    def application(self) -> web.Application:
        application = web.Application(client_max_size=MAX_BODY_BYTES, middlewares=[self._guard])
        application.router.add_get("/health", self._health)
        application.router.add_get("/metrics", self._metrics)
        application.router.add_get("/v1/models", self._models)
        application.router.add_post("/v1/chat/completions", self._chat)
        application.router.add_post("/v1/outbox/collect", self._collect)
        application.router.add_get("/v1/messages", self._messages)
        application.router.add_delete("/v1/messages/{id:[0-9]{1,18}}", self._delete_message)
        application.on_response_prepare.append(self._count)
        return application

    async def _count(self, request: web.Request, response: web.StreamResponse) -> None:
        resource = request.match_info.route.resource
        self._bus.count_request(resource.canonical if resource else "(unknown)", response.status)

    @web.middleware
    async def _guard(self, request: web.Request, handler: Handler) -> web.StreamResponse:
        try:
            check_access(request, self._settings)
            if (request.content_length or 0) > MAX_BODY_BYTES:
                raise RefusedRequest(413, "body_too_large", _TOO_LARGE)
            return await handler(request)
        except RefusedRequest as refusal:
            return await self._refuse(refusal)
        except AgentLoopError as error:
            return await self._refuse(RefusedRequest.of_error(error))
        except web.HTTPRequestEntityTooLarge:
            return await self._refuse(RefusedRequest(413, "body_too_large", _TOO_LARGE))
        except web.HTTPException as error:
            cause = f"{error.reason}: {request.method} {request.path}"
            return await self._refuse(RefusedRequest(error.status, "no_such_route", cause))
        except web.RequestPayloadError:
            return await self._refuse(bad_request("The request's body could not be read."))
        except ConnectionError:
            raise
        except Exception as error:
            log_failure("An HTTP request failed", error)
            return RefusedRequest(500, "failed", "The request failed. The log says where.", may_retry=False).response()

    async def _refuse(self, refusal: RefusedRequest) -> web.Response:
        pause = self._pacing.pause_before(refusal.code, anyio.current_time())
        if pause and not self._connections.are_scarce:
            await anyio.sleep(pause)
        return refusal.response()

    async def _health(self, request: web.Request) -> web.Response:
        if not self._bus.accepting:
            raise RefusedRequest(503, "shutting_down", "Shutting down.")
        try:
            await self._bus.check_health()
        except StorageError as error:
            raise RefusedRequest(503, "storage_failed", str(error)) from None
        return web.json_response({"status": "ok"})

    async def _metrics(self, request: web.Request) -> web.Response:
        body = await self._bus.metrics()
        return web.Response(body=body, headers={"Content-Type": "text/plain; version=0.0.4; charset=utf-8"})

    async def _models(self, request: web.Request) -> web.Response:
        names = dict.fromkeys([responses.MODEL, *self._bus.profiles(self._settings.role)])
        models = [{"id": name, "object": "model", "created": 0, "owned_by": "agentloop"} for name in names]
        return web.json_response({"object": "list", "data": models})

    async def _chat(self, request: web.Request) -> web.StreamResponse:
        data = await request.read()
        read = partial(read_request, data, request.headers, self._settings.role, self._bus.profiles)
        chat = read() if len(data) <= LARGE_BODY_BYTES else None
        is_command = chat and chat.message.content.startswith("/")  # It may be the /stop that makes room.
        if self._waiting >= self._connections.most_waiting and not is_command:
            raise too_busy(self._waiting)
        self._waiting += 1
        try:
            if chat is None:
                await self._large_bodies.wait(len(data))
                chat = await anyio.to_thread.run_sync(read)
            return await self._answer(request, chat)
        finally:
            self._waiting -= 1

    async def _answer(self, request: web.Request, chat: ChatRequest) -> web.StreamResponse:
        model = chat.message.profile or responses.MODEL
        with await self._bus.request(chat.message) as exchange:
            if chat.stream:
                return await responses.streamed(request, exchange, model, chat.include_usage)
            return await responses.whole(exchange, model, may_retry=chat.message.message_id is not None)

    async def _collect(self, request: web.Request) -> web.Response:
        session, person = _named_in(request)
        waiting = await self._bus.collect(session, person=person)
        return web.json_response({"object": "list", "data": [{"content": each.content} for each in waiting]})

    async def _messages(self, request: web.Request) -> web.Response:
        session, person = _named_in(request)
        if not re.fullmatch("[0-9]{1,18}", after := request.query.get("after", "0")):
            raise bad_request("`after` must be a message's id.")
        page = await self._bus.messages(session, person=person, after=int(after), limit=_PAGE + 1)
        records = [message_to_json(each) for each in page[:_PAGE]]
        return web.json_response({"object": "list", "data": records, "has_more": len(page) > _PAGE})

    async def _delete_message(self, request: web.Request) -> web.Response:
        session, person = _named_in(request)
        message_id = int(request.match_info["id"])
        count = await self._bus.delete_message(session, message_id, person=person)
        return web.json_response({"id": message_id, "deleted": True, "messages": count})


def _named_in(request: web.Request) -> tuple[str, str]:
    """The session and the person."""
    session = read_id("`session_id`", request.query.get("session_id", ""))
    user = read_id("`user`", request.query.get("user")) or session
    return f"{CHANNEL}:{session}", f"{CHANNEL}:{user}"
