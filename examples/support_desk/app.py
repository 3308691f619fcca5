"""The HTTP service: routes for customers, and routes for staff."""

import os
import secrets
import uuid
from collections.abc import AsyncIterator
from contextlib import asynccontextmanager
from pathlib import Path
from typing import Annotated

from fastapi import APIRouter, Body, Depends, FastAPI, Form, Header, HTTPException, Request, UploadFile
from fastapi.responses import JSONResponse
from fastapi.sse import EventSourceResponse, ServerSentEvent

from agentloop import ApprovalRequest, ApprovalRequested, File, Reply, Runtime, TextDelta, TextReset
from agentloop.errors import AgentLoopError, MessageRefusedError, NotFoundError, RateLimitError, SessionError

from .agent import Triage, build_agent
from .shop import Shop


async def running_agent(request: Request) -> Runtime:
    agent: Runtime = request.app.state.agent
    return agent


async def require_staff(request: Request, authorization: Annotated[str, Header()] = "") -> None:
    if not secrets.compare_digest(authorization.encode(), f"Bearer {request.app.state.staff_token}".encode()):
        raise HTTPException(401, "This needs the staff's token.")


Agent = Annotated[Runtime, Depends(running_agent)]
Customer = Annotated[str, Header(alias="X-Customer", pattern=r"^\w{1,64}$")]  # Your own sign-in goes here.
Text = Annotated[str, Body(embed=True)]

customers = APIRouter()
staff = APIRouter(prefix="/staff", dependencies=[Depends(require_staff)])


@customers.post("/chat", response_class=EventSourceResponse)
async def chat(
    agent: Agent, customer: Customer, text: Text, idempotency_key: Annotated[str | None, Header()] = None
) -> AsyncIterator[ServerSentEvent]:
    events = agent.stream(
        text, session=customer, profile="support", metadata={"customer": customer}, message_id=idempotency_key
    )
    try:
        async for event in events:
            match event:
                case TextDelta():
                    yield ServerSentEvent(event="text", data=event.text)
                case TextReset():
                    yield ServerSentEvent(event="reset", data="")
                case ApprovalRequested():
                    yield ServerSentEvent(event="waiting", data="A colleague is checking this.")
                case Reply():
                    yield ServerSentEvent(event="done", data={"text": event.text, "outcome": event.outcome})
    except AgentLoopError as error:
        yield ServerSentEvent(event="error", data=explain(error)[1])


@customers.get("/chat")
async def history(agent: Agent, customer: Customer) -> list[tuple[str, str]]:
    """What the customer, the agent and the staff have said."""
    chat = await agent.sessions.read(customer)
    messages = [*chat.messages, *chat.waiting]
    return [(each.role, each.content) for each in messages if each.role != "tool" and each.content]


@customers.post("/tickets")
async def open_ticket(
    agent: Agent, customer: Customer, text: Annotated[str, Form()], screenshot: UploadFile | None = None
) -> Triage:
    reply = await agent.ask(
        f"A new ticket:\n{text}",
        session=f"ticket-{uuid.uuid4()}",
        person=customer,
        profile="triage",
        attachments=[File(screenshot.filename or "screenshot", await screenshot.read())] if screenshot else [],
        output=Triage,
    )
    return reply.output


@staff.get("/approvals")
async def approvals(agent: Agent) -> list[ApprovalRequest]:
    return await agent.approvals.pending()


@staff.post("/approvals/{number}/approve")
async def approve(agent: Agent, number: int) -> None:
    await agent.approvals.approve(number)


@staff.post("/approvals/{number}/deny")
async def deny(agent: Agent, number: int, reason: Text) -> None:
    await agent.approvals.deny(number, reason)


@staff.get("/chats")
async def waiting_chats(agent: Agent) -> dict[str, list[str]]:
    """The customers who wait for a person, with their unanswered messages."""
    return {each.key.removeprefix("app:"): each.unanswered for each in await agent.sessions.paused()}


@staff.post("/chats/{customer}/pause")
async def take_over(agent: Agent, customer: str) -> None:
    await agent.sessions.pause(customer)


@staff.post("/chats/{customer}/say")
async def say(agent: Agent, customer: str, text: Text) -> None:
    await agent.sessions.say(customer, text)


@staff.post("/chats/{customer}/resume")
async def hand_back(agent: Agent, customer: str) -> None:
    await agent.sessions.resume(customer)


def explain(error: Exception) -> tuple[int, str]:
    """The status and the words for a client. A provider's own words are not for customers."""
    match error:
        case NotFoundError():
            return 404, str(error)
        case RateLimitError():
            return 429, str(error)
        case MessageRefusedError() | SessionError():
            return 400, str(error)
    return 503, "We cannot answer just now. Please try again."


async def error_response(request: Request, error: Exception) -> JSONResponse:
    status, detail = explain(error)
    return JSONResponse({"detail": detail}, status)


def create_app(agent: Runtime, staff_token: str) -> FastAPI:
    @asynccontextmanager
    async def lifespan(app: FastAPI) -> AsyncIterator[None]:
        async with agent:
            yield

    app = FastAPI(title="Support desk", lifespan=lifespan, exception_handlers={AgentLoopError: error_response})
    app.state.agent, app.state.staff_token = agent, staff_token
    app.include_router(customers)
    app.include_router(staff)
    return app


def from_environment() -> FastAPI:
    agent = build_agent(os.environ["MODEL"], Shop(), Path(os.environ["DATA_DIR"]))
    return create_app(agent, os.environ["STAFF_TOKEN"])
