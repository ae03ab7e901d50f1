"""The route that GitHub delivers webhooks to."""

import hashlib
import hmac
from typing import Annotated
from urllib.parse import parse_qs

from fastapi import APIRouter, Header, HTTPException, Request, Response

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.routines.gateway.firing import DeliveredBody, RefusalBody, RunStarter, StarterDep
from loopwright.features.routines.logic.github_events import WebhookEvent, listens, objection, read_event

LARGEST_BODY = 5 * 2**20
router = APIRouter(responses={"4XX": {"model": RefusalBody}})
OptionalHeader = Annotated[str | None, Header()]


@router.post(
    "/github",
    status_code=202,
    max_body_size=LARGEST_BODY,
    responses={200: {"model": DeliveredBody, "description": "No routine was fired"}},
)
async def github(
    starter: StarterDep,
    request: Request,
    response: Response,
    x_hub_signature_256: OptionalHeader = None,
    x_github_event: OptionalHeader = None,
    x_github_delivery: OptionalHeader = None,
) -> DeliveredBody:
    """Fire every routine that a signed delivery matches. A repeat gives the same runs."""
    body = await request.body()
    if not is_signed(starter.webhook_secret, body, x_hub_signature_256):
        raise HTTPException(401, "The signature is wrong. Give GitHub and `webhook_secret` the same secret.")
    if not x_github_event:
        raise HTTPException(400, "Name the event in the header X-GitHub-Event.")
    try:
        event = read_event(x_github_event, _json(body), x_github_delivery or hashlib.sha256(body).hexdigest())
    except LoopwrightError as error:
        raise HTTPException(400, str(error)) from None
    delivered = await _deliver(starter, event)
    response.status_code = 202 if delivered.started else 200
    return delivered


def _json(body: bytes) -> bytes:
    """Return the JSON payload, which GitHub wraps in a form by default."""
    if not body.startswith(b"payload="):
        return body
    return parse_qs(body.decode(errors="replace"), keep_blank_values=True)["payload"][0].encode()


async def _deliver(starter: RunStarter, event: WebhookEvent) -> DeliveredBody:
    delivered = DeliveredBody()
    failures: list[Exception] = []
    for each in await starter.routines.applied():
        objections = [objection(wanted, event) for wanted in each.routine.github if listens(wanted, event)]
        if not objections:
            continue
        if each.paused or all(objections):
            delivered.skipped[each.name] = "It is paused." if each.paused else str(objections[0])
            continue
        try:
            delivered.started.append(await starter.fire(each.name, event.trigger))
        except (HTTPException, LoopwrightError) as failure:
            failures.append(failure)  # The other routines must still fire.
    if failures:
        raise failures[0]  # GitHub shows a failed delivery, and a redelivery starts only what is missing.
    return delivered


def sign(secret: str, body: bytes) -> str:
    return "sha256=" + hmac.new(secret.encode(), body, "sha256").hexdigest()


def is_signed(secret: str | None, body: bytes, signature: str | None) -> bool:
    """Anyone can sign with an empty secret, so without one nothing is signed."""
    if not secret or not signature:
        return False
    return hmac.compare_digest(sign(secret, body).encode(), signature.encode())
