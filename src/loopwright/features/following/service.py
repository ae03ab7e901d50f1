"""Stops, resumes and wakes the following of pull requests."""

import asyncio
import time
from datetime import UTC, datetime
from typing import TYPE_CHECKING

from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.temporal.client import Temporal
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.following.logic.limits import renew
from loopwright.features.following.schema.follower import Follower, Following

if TYPE_CHECKING:
    from loopwright.features.following.io.followers import Followers

_POLL, _STOPS_WITHIN = 0.1, 120.0
_STARTS_WITHIN = 30.0


class FollowedPullRequests:
    def __init__(self, store: Store, temporal: Temporal) -> None:
        self._store, self._temporal = store, temporal

    async def checked(self, key: str, absence: str = "") -> list[Following]:
        """Ask Temporal too, which alone knows of a terminate. `absence` says that no worker runs."""
        for follower in await self._of(key, "following"):
            found = await self._temporal.describe(follower.status.workflow_id)
            is_new = (datetime.now(UTC) - follower.quiet_since).total_seconds() < _STARTS_WITHIN
            if found and found.ending and (found.first or not is_new):
                await self._store.write(_stop, follower, found.ending.reason)
        found_now = [each.status for each in await self._store.followers_of(key)]
        for status in (each for each in found_now if each.is_live):
            status.problem = absence or status.problem
        return found_now

    async def begin(self, key: str) -> None:
        """Follow the pull requests that an ended run has published."""
        spec, run = await self._store.spec(key), await self._store.status(key)
        if not await self.resume(key):
            for post in (each for each in run.published if each.branch):
                await (await self._followers()).follow(key, spec, run, post)

    async def stop(self, key: str) -> None:
        """Stop following the run's pull requests, and return once any round has ended."""
        for follower in await self._of(key, "following", "closed"):
            await (await self._followers()).cancel(follower.status.workflow_id)
        deadline = time.monotonic() + _STOPS_WITHIN
        while await self._of(key, "following"):
            if time.monotonic() > deadline:
                raise LoopwrightError(
                    "Temporal holds the cancel, but following has not stopped yet. See `loopwright doctor`."
                )
            await asyncio.sleep(_POLL)
            await self.checked(key)

    async def resume(self, key: str) -> bool:
        """Follow again, with a new allowance. Tell whether there was anything to resume."""
        found = await self._of(key, "stopped", "closed")
        for follower in found:
            followers = await self._followers()
            if follower.is_watching(datetime.now(UTC)):  # It waits to see whether a close is undone.
                await followers.cancel(follower.status.workflow_id)
            deadline = time.monotonic() + _STARTS_WITHIN
            while time.monotonic() < deadline and await self._is_open(follower):
                await asyncio.sleep(_POLL)  # Its last workflow is still ending, and would swallow the start.
            renew(follower, (await self._store.spec(follower.root)).options, datetime.now(UTC))
            await self._store.put_result(follower.key, follower)
            await followers.start(follower)
        return bool(found)

    async def wake(self, payload: bytes) -> list[str]:
        """Wake the followers that a webhook's payload concerns, and return their pull requests."""
        from loopwright.features.following.logic.webhooks import read_delivery

        delivery = read_delivery(payload)
        known = await self._store.followers() if await self._store.exists() else []
        now = datetime.now(UTC)
        concerned = [each for each in known if each.is_watching(now) and delivery.concerns(each)]
        for follower in concerned:
            await (await self._followers()).wake(follower)
        return [each.status.pull_request for each in concerned]

    async def _is_open(self, follower: Follower) -> bool:
        found = await self._temporal.describe(follower.status.workflow_id)
        return bool(found and not found.ending)

    async def _of(self, key: str, *states: str) -> list[Follower]:
        return [each for each in await self._store.followers_of(key) if each.status.state in states]

    async def _followers(self) -> "Followers":
        from loopwright.features.following.io.followers import Followers  # The SDK is slow to load.

        return Followers(self._store, *await self._temporal.connection())


def _stop(tx: Tx, seen: Follower, reason: str) -> None:
    """Its workflow may have ended in the usual way since it was read, and then has said why."""
    if (follower := tx.results.one(seen.key, Follower)) == seen:
        follower.status.state, follower.status.reason = "stopped", reason
        tx.results.put(follower.key, follower)
