"""What the routes share: starting runs, the rate cap, and response bodies."""

import logging
import math
import time
from collections import defaultdict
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

HOUR = 3600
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
        self.webhook_secret = settings.webhook_secret
        self.github = GitHub(lambda: settings.github_api)
        self._cap = RateCap(settings.fires_per_hour)

    async def fire(self, name: str, trigger: Trigger) -> FiringBody:
        """Return once the firing is durable, or raise. A repeat of an accepted firing is never refused."""
        assert trigger.key
        # Each source has its own cap, so that a flood from GitHub cannot use up an alert's.
        wait = self._cap.admit(f"{trigger.source}:{name}", trigger.key, time.monotonic())
        over_the_rate = (
            f"The routine {name} has been fired {self._cap.per_hour} times in an hour. "
            f"Try again in {wait} seconds, or raise `fires_per_hour`."
        )
        firing = await self.routines.submit(name, trigger, over_the_rate if wait else "")
        reason = "" if firing.fate == "started" else firing.note.removeprefix("Skipped. ")
        if firing.refusal == "paused":
            raise HTTPException(409, reason)
        if firing.refusal:
            raise HTTPException(429, reason, {"Retry-After": str(wait or _RETRY_A_FULL_QUEUE)})
        logger.info("Fired %s", name, extra=about(firing.id, source=trigger.source))
        url = f"/routines/{name}/runs/{firing.id}"
        return FiringBody(id=firing.id, routine=name, url=url, state=firing.fate, reason=reason)


async def _starter(request: Request) -> RunStarter:
    starter: RunStarter = request.app.state.starter
    return starter


StarterDep = Annotated[RunStarter, Depends(_starter)]


class RateCap:
    """Counts distinct keys, so that a retry is never refused for the run that it has already started."""

    def __init__(self, per_hour: int) -> None:
        self.per_hour = per_hour
        self._admitted: defaultdict[str, dict[str, float]] = defaultdict(dict)

    def admit(self, caller: str, key: str, now: float) -> int:
        """Return 0 if the key is admitted, or else the seconds until there is room."""
        recent = self._admitted[caller]
        while recent and now - recent[oldest := next(iter(recent))] >= HOUR:
            del recent[oldest]
        if key not in recent and len(recent) >= self.per_hour:
            return math.ceil(HOUR - (now - next(iter(recent.values()))))
        recent.setdefault(key, now)
        return 0


class DeliveredBody(Record):
    started: list[FiringBody] = []
    queued: list[FiringBody] = []
    skipped: Annotated[dict[str, str], Field(description="By routine, why it was not fired.")] = {}


class RefusalBody(Record):
    detail: str
