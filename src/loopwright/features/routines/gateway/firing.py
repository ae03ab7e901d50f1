"""What the routes share: starting runs, and response bodies."""

import logging
from typing import Annotated

from fastapi import Depends, HTTPException, Request
from pydantic import Field

from loopwright.client.home import Home
from loopwright.domain.common.base import Record
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.features.routines.schema.firings import Fate
from loopwright.settings import Settings
from loopwright.telemetry.logs import about

logger = logging.getLogger(__name__)

_RETRY_A_FULL_QUEUE = 60


class FiringBody(Record):
    id: str
    routine: str
    url: Annotated[str, Field(description="Where the routine's token reads the run's status.")]
    state: Annotated[Fate, Field(description="Only a repeat can find its firing `skipped`.")] = "started"
    reason: Annotated[str, Field(description="Why it is queued, or was skipped.")] = ""


class RunStarter:
    def __init__(self, settings: Settings) -> None:
        home = Home(settings.home)
        self.routines, self.tokens = home.routines(), home.tokens()
        self.followed = home.followed()
        self.webhook_secret = settings.webhook_secret
        self.github = GitHub(lambda: settings.github_api)
        self._fires_per_hour = settings.fires_per_hour

    async def fire(self, name: str, trigger: Trigger) -> FiringBody:
        """Return once the firing is durable, or raise. A repeat of an accepted firing is never refused."""
        assert trigger.key
        firing = await self.routines.submit(name, trigger, self._fires_per_hour)
        reason = "" if firing.fate == "started" else firing.note.removeprefix("Skipped. ")
        if firing.refusal == "paused":
            raise HTTPException(409, reason)
        if firing.refusal:
            raise HTTPException(429, reason, {"Retry-After": str(firing.retry_after or _RETRY_A_FULL_QUEUE)})
        logger.info("Fired %s", name, extra=about(firing.id, source=trigger.source))
        url = f"/routines/{name}/runs/{firing.id}"
        return FiringBody(id=firing.id, routine=name, url=url, state=firing.fate, reason=reason)


async def _starter(request: Request) -> RunStarter:
    starter: RunStarter = request.app.state.starter
    return starter


StarterDep = Annotated[RunStarter, Depends(_starter)]


class DeliveredBody(Record):
    started: list[FiringBody] = []
    queued: list[FiringBody] = []
    skipped: Annotated[dict[str, str], Field(description="By routine, why it was not fired.")] = {}
    woken: Annotated[list[str], Field(description="The followed pull requests that it concerns.")] = []


class RefusalBody(Record):
    detail: str
