"""The route that GitHub delivers webhooks to."""

import asyncio
import hashlib
import hmac
import logging
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Header, HTTPException, Request, Response
from fastapi.responses import JSONResponse

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.io.remote import has_github_token
from loopwright.features.routines.gateway.firing import DeliveredBody, RefusalBody, RunStarter, StarterDep
from loopwright.features.routines.logic.github_events import (
    WebhookEvent,
    depends_on_permission,
    listens,
    objection,
    read_event,
)

logger = logging.getLogger(__name__)

LARGEST_BODY = 5 * 2**20
_ASKING_SECONDS = 6  # GitHub gives up on a delivery after ten.
router = APIRouter(responses={"4XX": {"model": RefusalBody}})
OptionalHeader = Annotated[str | None, Header()]


@router.post(
    "/github",
    status_code=202,
    max_body_size=LARGEST_BODY,
    response_model=DeliveredBody,
    responses={200: {"model": DeliveredBody, "description": "No routine was fired"}},
)
async def github(
    starter: StarterDep,
    request: Request,
    x_hub_signature_256: OptionalHeader = None,
    x_github_event: OptionalHeader = None,
    x_github_delivery: OptionalHeader = None,
) -> Response:
    """Fire every routine that a signed delivery matches, and wake followers. A repeat gives the same runs.

    If any routine refuses it, the delivery fails: with 409 if its owner has paused that routine, and with 429
    if it has no room. A body may have 5 MiB.
    """
    body = await request.body()
    if not is_signed(starter.webhook_secret, body, x_hub_signature_256):
        raise HTTPException(401, "The signature is wrong. Give GitHub and `webhook_secret` the same secret.")
    if not x_github_event:
        raise HTTPException(400, "Name the event in the header X-GitHub-Event.")
    try:
        event = read_event(x_github_event, _json(body), x_github_delivery or hashlib.sha256(body).hexdigest())
    except LoopwrightError as error:
        raise HTTPException(400, str(error)) from None
    (delivered, refusals), woken = await asyncio.gather(_deliver(starter, event), _wake(starter, body))
    delivered.woken = woken
    if not refusals:
        return JSONResponse(delivered.model_dump(), 202 if delivered.started or delivered.queued else 200)
    # GitHub shows a failed delivery, and a redelivery starts only what is missing.
    first = refusals[0]
    logger.warning("Refused POST /github with %d", first.status_code)
    return JSONResponse({"detail": first.detail} | delivered.model_dump(), first.status_code, first.headers)


def _json(body: bytes) -> bytes:
    """Return the JSON payload, which GitHub wraps in a form by default."""
    if not body.startswith(b"payload="):
        return body
    return parse_qs(body.decode(errors="replace"), keep_blank_values=True)["payload"][0].encode()


async def _deliver(starter: RunStarter, event: WebhookEvent) -> tuple[DeliveredBody, list[HTTPException]]:
    """Return what became of the event in each routine, and the refusals that call for a redelivery."""
    delivered, refusals = DeliveredBody(), list[HTTPException]()
    routines = await starter.routines.applied()
    triggers = (wanted for each in routines for wanted in each.routine.github)
    if has_github_token() and any(depends_on_permission(wanted, event) for wanted in triggers):
        event.may_write = await _may_write(starter.github, event)
    for each in routines:
        prefix = each.options.branch_prefix
        objections = [
            objection(wanted, event, prefix) for wanted in each.routine.github if listens(wanted, event)
        ]
        if not objections:
            continue
        if all(objections):
            delivered.skipped[each.name] = str(objections[0])
            continue
        try:
            fired = await starter.fire(each.name, event.trigger)
        except HTTPException as refusal:  # The other routines must still fire.
            delivered.skipped[each.name] = refusal.detail
            refusals.append(refusal)
        except LoopwrightError as error:
            logger.error("Could not fire %s: %s", each.name, error)
            refusals.append(HTTPException(503, str(error), {"Retry-After": "5"}))
        else:
            if fired.state == "skipped":
                delivered.skipped[each.name] = fired.reason
            else:
                (delivered.queued if fired.state == "queued" else delivered.started).append(fired)
    return delivered, refusals


async def _wake(starter: RunStarter, body: bytes) -> list[str]:
    """A follower polls too, so a wake that fails only delays it, and calls for no redelivery."""
    try:
        return await asyncio.wait_for(starter.followed.wake(_json(body)), _ASKING_SECONDS)
    except (LoopwrightError, TimeoutError) as error:
        logger.warning("Could not wake the follower of a pull request: %s", error)
        return []


async def _may_write(api: GitHub, event: WebhookEvent) -> bool:
    """Without an answer the delivery fails, since a guess could let a reader in or drop a writer's event."""
    try:
        asked = api.may_write(event.trigger.repository or "", event.author)
        return await asyncio.wait_for(asked, _ASKING_SECONDS)
    except (LoopwrightError, TimeoutError) as error:
        raise LoopwrightError(
            "The gateway could not ask, with its own GITHUB_TOKEN, whether the author may write. "
            f"{str(error) or 'GitHub did not answer.'} Redeliver the event."
        ) from None


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def is_signed(secret: str | None, body: bytes, signature: str | None) -> bool:
    """Anyone can sign with an empty secret, so without one nothing is signed."""
    if not secret or not signature:
        return False
    return hmac.compare_digest(sign(secret, body).encode(), signature.encode())
