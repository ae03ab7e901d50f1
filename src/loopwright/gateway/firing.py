"""Starting runs, for every route that does."""

import time
from typing import Annotated
from urllib.parse import quote

from fastapi import Depends, HTTPException, Request

from loopwright.client import Client
from loopwright.domain.routines.triggers import Trigger
from loopwright.gateway.bodies import Started
from loopwright.gateway.rate import RateCap


class Gate:
    def __init__(self, client: Client, webhook_secret: str | None, fires_per_hour: int) -> None:
        self.routines, self.tokens = client.routines(), client.tokens()
        self.webhook_secret = webhook_secret
        self._cap = RateCap(fires_per_hour)

    async def fire(self, name: str, trigger: Trigger) -> Started:
        """Returns once the run is durable."""
        assert trigger.key
        # A cap for each source, so that a flood from GitHub cannot keep an alert out.
        if wait := self._cap.admit(f"{trigger.source}:{name}", trigger.key, time.monotonic()):
            raise HTTPException(
                429,
                f"The routine {name!r} has been fired {self._cap.per_hour} times in an hour. "
                f"Try again in {wait} seconds, or raise `fires_per_hour`.",
                {"Retry-After": str(wait)},
            )
        run = await self.routines.fire(name, trigger)
        return Started(id=run, routine=name, url=f"/routines/{quote(name)}/runs/{quote(run)}")


async def _gate(request: Request) -> Gate:
    gate: Gate = request.app.state.gate
    return gate


TheGate = Annotated[Gate, Depends(_gate)]
