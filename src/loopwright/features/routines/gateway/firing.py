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
from loopwright.features.routines.logic.firings import firing_id
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.telemetry.logs import about

logger = logging.getLogger(__name__)

HOUR = 3600


class StartedBody(Record):
    id: str
    routine: str
    url: Annotated[str, Field(description="Where the routine's token reads the run's status.")]


class RunStarter:
    def __init__(self, home: Home, webhook_secret: str | None, fires_per_hour: int) -> None:
        self.routines, self.tokens = home.routines(), home.tokens()
        self.webhook_secret = webhook_secret
        self._cap = RateCap(fires_per_hour)

    async def fire(self, name: str, trigger: Trigger, paused: bool = False) -> StartedBody:
        """Return once the run is durable. A repeat of an accepted firing is never refused."""
        assert trigger.key
        refusal: HTTPException | None
        if paused:
            refusal = HTTPException(409, f"The routine is paused. Run `loopwright routine resume {name}`.")
        else:
            refusal = self._over_the_cap(name, trigger.source, trigger.key)
        if refusal and not await self.routines.firing(name, firing_id(name, trigger.key)):
            raise refusal
        run = await self.routines.fire(name, trigger)
        logger.info("Fired %s", name, extra=about(run, source=trigger.source))
        return StartedBody(id=run, routine=name, url=f"/routines/{name}/runs/{run}")

    def _over_the_cap(self, name: str, source: str, key: str) -> HTTPException | None:
        # Each source has its own cap, so that a flood from GitHub cannot block an alert.
        if not (wait := self._cap.admit(f"{source}:{name}", key, time.monotonic())):
            return None
        return HTTPException(
            429,
            f"The routine {name} has been fired {self._cap.per_hour} times in an hour. "
            f"Try again in {wait} seconds, or raise `fires_per_hour`.",
            {"Retry-After": str(wait)},
        )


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
    started: list[StartedBody] = []
    skipped: Annotated[dict[str, str], Field(description="By routine, why it was not fired.")] = {}


class RefusalBody(Record):
    detail: str
