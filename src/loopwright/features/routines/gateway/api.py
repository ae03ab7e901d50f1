"""The routes that a routine's token opens."""

import secrets
from typing import Annotated

from fastapi import APIRouter, Depends, Header, HTTPException, Request, Response
from fastapi.security import HTTPAuthorizationCredentials, HTTPBearer
from pydantic import ValidationError

from loopwright.domain.common.base import explain
from loopwright.features.routines.gateway.firing import (
    FireBody,
    ProgressBody,
    RefusalBody,
    StartedBody,
    TheGate,
)
from loopwright.features.routines.schema.definitions import Trigger

LARGEST_BODY = 2**20
_bearer = HTTPBearer(auto_error=False, description="From `loopwright routine token NAME`.")


async def _require_token(
    name: str, gate: TheGate, given: Annotated[HTTPAuthorizationCredentials | None, Depends(_bearer)]
) -> None:
    """An unknown routine gets the same answer, so that names cannot be found by asking."""
    if not (given and await gate.tokens.opens(name, given.credentials)):
        raise HTTPException(
            401,
            "Send the bearer token of this routine. `loopwright routine token NAME` makes one.",
            {"WWW-Authenticate": "Bearer"},
        )


router = APIRouter(
    prefix="/routines/{name}",
    dependencies=[Depends(_require_token)],
    responses={"4XX": {"model": RefusalBody}},
)


@router.post(
    "/fire",
    status_code=202,
    max_body_size=LARGEST_BODY,
    openapi_extra={
        "requestBody": {"content": {"application/json": {"schema": FireBody.model_json_schema()}}}
    },
)
async def fire(
    name: str,
    gate: TheGate,
    request: Request,
    response: Response,
    idempotency_key: Annotated[str | None, Header(description="The same key gives the same run.")] = None,
) -> StartedBody:
    """Start a run of the routine. It is durable by the time that the answer comes."""
    try:  # not a parameter, which FastAPI would read and judge before the token
        asked = FireBody.model_validate_json(await request.body() or b"{}")
    except ValidationError as error:
        raise HTTPException(422, f'Send JSON like {{"text": "…"}}: {explain(error, FireBody)}') from None
    paused = any(each.paused for each in await gate.routines.applied() if each.name == name)
    key = f"api:{idempotency_key or secrets.token_hex(16)}"
    started = await gate.fire(name, Trigger(source="api", key=key, text=asked.text), paused)
    response.headers["Location"] = started.url
    return started


@router.get("/runs/{id}")
async def status(name: str, id: str, gate: TheGate) -> ProgressBody:
    """How a run of this routine stands."""
    if not (run := await gate.routines.firing(name, id)):
        raise HTTPException(404, "This routine has no such run. Use the `url` that firing it gave.")
    return ProgressBody.model_validate(run, from_attributes=True)
