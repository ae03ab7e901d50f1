"""Starting runs, for every route that does."""

import logging
import time
from typing import Annotated

from fastapi import Depends, HTTPException, Request

from loopwright.client.home import Home
from loopwright.domain.routines.firings import firing_id
from loopwright.domain.routines.triggers import Trigger
from loopwright.gateway.bodies import Started
from loopwright.gateway.rate import RateCap
from loopwright.telemetry.logs import about

logger = logging.getLogger(__name__)


class Gate:
    def __init__(self, home: Home, webhook_secret: str | None, fires_per_hour: int) -> None:
        self.routines, self.tokens = home.routines(), home.tokens()
        self.webhook_secret = webhook_secret
        self._cap = RateCap(fires_per_hour)

    async def fire(self, name: str, trigger: Trigger, paused: bool = False) -> Started:
        """Returns once the run is durable. What was acknowledged before is never refused."""
        assert trigger.key
        refusal = _paused(name) if paused else self._over_the_cap(name, trigger.source, trigger.key)
        if refusal and not await self.routines.firing(name, firing_id(name, trigger.key)):
            raise refusal
        run = await self.routines.fire(name, trigger)
        logger.info("Fired %s", name, extra=about(run, source=trigger.source))
        return Started(id=run, routine=name, url=f"/routines/{name}/runs/{run}")

    def _over_the_cap(self, name: str, source: str, key: str) -> HTTPException | None:
        # A cap for each source, so that a flood from GitHub cannot keep an alert out.
        if not (wait := self._cap.admit(f"{source}:{name}", key, time.monotonic())):
            return None
        return HTTPException(
            429,
            f"The routine {name} has been fired {self._cap.per_hour} times in an hour. "
            f"Try again in {wait} seconds, or raise `fires_per_hour`.",
            {"Retry-After": str(wait)},
        )


def _paused(name: str) -> HTTPException:
    return HTTPException(409, f"The routine is paused. Run `loopwright routine resume {name}`.")


async def _gate(request: Request) -> Gate:
    gate: Gate = request.app.state.gate
    return gate


TheGate = Annotated[Gate, Depends(_gate)]
