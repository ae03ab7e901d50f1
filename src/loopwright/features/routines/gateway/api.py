"""The routes that need a routine's token."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import Field, ValidationError

from loopwright.domain.common.base import Record, UserInput, explain
from loopwright.features.routines.gateway.firing import FiringBody, RefusalBody, StarterDep
from loopwright.features.routines.schema.definitions import LONGEST_TEXT, Trigger
from loopwright.features.routines.schema.firings import Fate

LARGEST_BODY = 2**20
_bearer = HTTPBearer(auto_error=False, description="From `loopwright routine token NAME`.")


class FireBody(UserInput):
    text: Annotated[str, Field(max_length=LONGEST_TEXT, description="Given to agents as untrusted.")] = ""


class ProgressBody(Record):
    """A run's status, without the paths, commands and output that only its owner should see."""

    id: str
    status: str
    reason: str
    iterations: int
    branch: str | None
    commit: str | None
    answer: str | None
    cost_usd: float
    unpublished: list[str] = []
    state: Annotated[Fate, Field(description="A queued firing has the status `running`.")] = "started"


async def _require_token(
    name: str, starter: StarterDep, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> None:
    """An unknown routine gets the same answer, so that names cannot be found by asking."""
    if not (given and await starter.tokens.opens(name, given.credentials)):
        raise HTTPException(
            401,
            "Send the bearer token of this routine. `loopwright routine token NAME` makes one.",
            {"WWW-Authenticate": "Bearer"},
        )


_FIRE_BODY = {"content": {"application/json": {"schema": FireBody.model_json_schema()}}}
router = APIRouter(
    prefix="/routines/{name}",
    dependencies=[Depends(_require_token)],
    responses={"4XX": {"model": RefusalBody}},
)


@router.post("/fire", status_code=202, max_body_size=LARGEST_BODY, openapi_extra={"requestBody": _FIRE_BODY})
async def fire(
    name: str,
    starter: StarterDep,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="The same key gives the same run.")] = None,
) -> FiringBody:
    """Start a run of the routine, or queue one. It is durable by the time that the answer comes.

    A 401 means a wrong token or an unknown routine, a 409 that its owner has paused it, and a 413 a body over
    1 MiB. A 429 means a full queue or too many firings, and has `Retry-After`. After a 503, send it again.
    """
    try:  # FastAPI would read and validate a body parameter before it checks the token.
        asked = FireBody.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        raise HTTPException(422, f'Send JSON like {{"text": "…"}}: {explain(error, FireBody)}') from None
    key = f"api:{idempotency_key or secrets.token_hex(16)}"
    fired = await starter.fire(name, Trigger(source="api", key=key, text=asked.text))
    response.headers["Location"] = fired.url
    return fired


@router.get("/runs/{id}")
async def status(name: str, id: str, starter: StarterDep) -> ProgressBody:
    """How a run of this routine stands."""
    if not (found := await starter.routines.look_up(name, id)):
        raise HTTPException(404, "This routine has no such run. Use the `url` that firing it gave.")
    firing, run = found
    progress = ProgressBody.model_validate(run, from_attributes=True)
    progress.state = firing.fate
    if firing.trigger.fork and firing.fate == "started":  # These can quote what its code printed.
        progress.reason, progress.answer = "", None
    return progress
