"""What the page may ask, checked."""

import json
from typing import Annotated, TypeVar

from aiohttp import web
from pydantic import AfterValidator, BaseModel, BeforeValidator, ConfigDict, Field, StrictBool, ValidationError

from agentloop.admin.directory import Position
from agentloop.config import Role
from agentloop.sessions.transcript import END
from agentloop.text import clean, clean_id
from agentloop_channels.console.guard import Refusal


def _position(cursor: str) -> dict[str, str]:
    last_active, _, session_id = cursor.partition("_")
    return {"last_active": last_active, "id": session_id}


def _storable(position: Position) -> Position:
    if not 0 <= position.id <= END:
        raise ValueError("this is not a cursor")
    return position


Id = Annotated[int, Field(ge=0, le=END)]
Name = Annotated[str, Field(min_length=1), AfterValidator(clean_id)]
Words = Annotated[str, Field(max_length=300), AfterValidator(lambda text: clean(text).strip())]


class Asked(BaseModel):
    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)


class Paged(Asked):
    cursor: Id = END


class Searched(Paged):
    query: Words = ""


class Skipped(Asked):
    cursor: Annotated[int, Field(ge=0, le=10**9)] = 0


class Period(Skipped):
    days: Annotated[int, Field(ge=1, le=366)] = 30


class SessionSearch(Asked):
    query: Words = ""
    cursor: Annotated[Position, BeforeValidator(_position), AfterValidator(_storable)] | None = None


class InSession(Paged):
    key: Name


class Place(Asked):
    key: Name
    before: Id = END
    after: Id | None = None
    around: Id | None = None


class OneMessage(Asked):
    key: Name
    id: Id


class NextMessage(Asked):
    key: Name
    text: str = ""
    role: Role | None = None


class Seen(Asked):
    version: Id | None = None
    note: Id = 0


class Said(Asked):
    text: str


class Numbered(Asked):
    id: Id


class Correction(Numbered):
    text: str


class SeenCase(Numbered):
    generation: Id | None = None


class CaseCorrection(SeenCase):
    text: str


class Verdict(Numbered):
    approved: StrictBool


class Coded(Asked):
    code: Name


class Admission(Coded):
    role: Role = "member"


class Someone(Asked):
    person: Name
    role: Role | None = None


A = TypeVar("A", bound=Asked)


async def read(request: web.Request, shape: type[A]) -> A:
    """From the query of a GET, or else from a JSON body."""
    try:
        return shape.model_validate(json.loads(await request.read()) if request.method == "POST" else {**request.query})
    except ValidationError as error:
        fault = error.errors()[0]
        raise Refusal(400, f"{'.'.join(map(str, fault['loc'])) or 'The body'}: {fault['msg']}.") from None
    except (ValueError, RecursionError, web.RequestPayloadError):
        raise Refusal(400, "The body must be JSON.") from None
