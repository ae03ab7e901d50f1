"""Follow and control one run."""

import asyncio
import contextlib
import itertools
import re
import secrets
import time
from collections.abc import AsyncIterator, Mapping
from typing import Any, Literal

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.fates import chain_of
from loopwright.client.session import POLL, Session, make_request, no_run_of_firing
from loopwright.domain.commits.records import Iteration
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import clip
from loopwright.domain.runs.control import Extension, SignalName, check_steering
from loopwright.domain.runs.receipts import Receipt
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.domain.runs.revisions import FIXED, inherited_fields
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus, how_to_continue

_PROBE_SECONDS = 2.0
_FASTEST_POLL, _SLOWEST_POLL = 0.02, 0.5
_ENDS_WITHIN = 120.0
_STORE_BACK_WITHIN = 120.0
_LONGEST_DIFF = 20_000


class RunHandle:
    """One run. Get a handle from a `Client`.

    `pause`, `resume`, `steer`, `extend`, `approve` and `reject` return the run's status once it has
    acted. They raise `LoopwrightError` if the run has ended, is part of a larger run, refuses the
    control, or does not answer within 30 seconds.
    """

    def __init__(self, session: Session, id: str, key: str) -> None:
        self.id = id
        self._session, self._key = session, key
        self._diffs: dict[str, str] = {}
        self._away_since = 0.0

    async def status(self) -> RunStatus:
        """Return the current status."""
        return await self._status(probe=True)

    async def watch(self) -> AsyncIterator[RunStatus]:
        """Yield the status now and after each change, until the run ends."""
        async for status in self._watch(every_change=True):
            yield status

    async def _watch(self, every_change: bool) -> AsyncIterator[RunStatus]:
        status = await self.status()
        if not status.ended:
            await self._session.temporal.up()
            status = await self.status()
        yield status
        probed = first_read = time.monotonic()
        reading, pause = 0.0, POLL
        while not status.ended:
            # A large tree of runs is slow to read.
            await self._rest(max(pause, 4 * reading), watched=time.monotonic() - first_read)
            if probe := time.monotonic() - probed > _PROBE_SECONDS:
                await self._session.keep_alive()
                probed = time.monotonic()
            elif not every_change and await self._is_surely_live():
                continue
            probe |= not every_change  # This is likely the last status, which must be complete.
            began = time.monotonic()
            previous, status = status, await self._status_through_an_outage(status, probe)
            reading = 0 if probe else time.monotonic() - began
            pause = min(1.25 * pause, _SLOWEST_POLL)  # A client may watch a quiet run all night.
            if status != previous:
                # A running command changes every second, which is no sign that the run is about to.
                pause = pause if status.commands and status.events == previous.events else POLL
                yield status

    async def result(self) -> RunStatus:
        """Wait through any pause or question, and return the final status, even of a failed run."""
        async for status in self._watch(every_change=False):
            last = status
        return last

    async def diff(self, *, iteration: int | None = None) -> str:
        """Return a readable diff from the base to the work so far, or of what one `iteration` changed."""
        status = await self.status()
        if iteration is not None:
            return await self._session.mirrors.diff(status.repo, *await self._ends_of(iteration))
        return await self._diff(status, status.commit)

    async def patch(self, *, memory: bool = False, iteration: int | None = None) -> bytes:
        """Return the diff for `git apply`, or with `memory` the edits to memory, which no branch holds."""
        if memory and iteration is not None:
            raise LoopwrightError("Edits to memory are kept for the whole run. Leave out the iteration.")
        if memory:
            return (await self._session.store.memory_patch(self._key)).encode()
        run = await self.status()
        if iteration is not None:
            return await self._session.mirrors.patch(run.repo, *await self._ends_of(iteration))
        if not (run.base and run.commit):
            return b""
        return await self._session.mirrors.patch(run.repo, run.base, run.commit)

    async def edits(self) -> bytes:
        """Return the owner's changes to a result whose fate is `edited`, as a patch, or else nothing."""
        from loopwright.client.results import edits

        return await edits(self._session, self._key)

    async def pause(self) -> RunStatus:
        """Stop model calls, and the deadline's clock, until `resume`."""
        return await self._control("pause")

    async def resume(self) -> RunStatus:
        """Go on after a pause, or once the key or the account is fixed.

        On an ended run whose pull request is no longer followed, follow it again.
        """
        status = await self.status()
        if status.ended and status.following and await self._session.followed.resume(self._key):
            return await self.status()
        return await self._control("resume")

    async def steer(self, message: str) -> RunStatus:
        """Send the maker a message of 1 to 20,000 characters, for its next turn."""
        return await self._control("steer", check_steering(message))

    async def extend(
        self,
        *,
        iterations: int | None = None,
        budget: float | None = None,
        timeout: float | str | None = None,
        daily_budget: float | None = None,
    ) -> RunStatus:
        """Add to the limits. With no argument, add the first iterations, budget and timeout again.

        Args:
            iterations: More tries, or experiments.
            budget: More dollars.
            timeout: More working time, in seconds or like "8h".
            daily_budget: More dollars a day, for this run only.
        """
        more = parse(
            Extension, iterations=iterations, budget=budget, timeout=timeout, daily_budget=daily_budget
        )
        return await self._control("extend", more)

    async def approve(self, request: str | None = None, *, reason: str = "") -> RunStatus:
        """Grant a pending request. Give its id as `request` if there are several."""
        return await self._control("approve", {"request": request, "reason": reason[:1000]})

    async def reject(self, request: str | None = None, *, reason: str = "") -> RunStatus:
        """Refuse a pending request, named as for `approve`."""
        return await self._control("reject", {"request": request, "reason": reason[:1000]})

    async def add_task(self, task: str | Mapping[str, Any]) -> RunStatus:
        """Add a task to a live backlog, as `Client.backlog` takes one. None is added twice."""
        from loopwright.features.backlog.schema.workflow import read_task

        if (status := await self.status()).kind != "backlog":
            raise LoopwrightError(f"{self.id} is not a backlog, so it takes no tasks. Start a goal.")
        if status.ended:
            raise LoopwrightError(f"{self.id} has ended. Give the task to a new backlog, or start a goal.")
        added = read_task(task if not isinstance(task, Mapping) else dict(task))
        return await self._control("add_task", added.model_dump(exclude_defaults=True))

    async def cancel(self) -> RunStatus:
        """Stop the run if it is live, and return its final status once its work is saved.

        On an ended run, stop following its pull request.

        Raises:
            LoopwrightError: It has not ended within two minutes. The cancel still holds.
        """
        if not (status := await self.status()).ended:
            try:
                await self._session.temporal.cancel(self.id)
            except LoopwrightError:
                if not (await self.status()).ended:
                    raise
        elif status.following:
            await self._session.followed.stop(self._key)
        with contextlib.suppress(TimeoutError):
            return await asyncio.wait_for(self.result(), _ENDS_WITHIN)
        why = (await self.status()).reason or "See `loopwright doctor`."
        raise LoopwrightError(f"Temporal holds the cancel, but {self.id} has not ended yet. {why}")

    async def continue_(
        self, feedback: str | None = None, *, rebase: bool = False, id: str | None = None, **options: Any
    ) -> "RunHandle":
        """Start and return a run that goes on from this one's newest revision, on the same branch.

        Asked only to `follow` a result that is in its pull request, it starts no run, and returns that one.
        A backlog takes no feedback. Its list is run again, to start what failed or was held up.

        Args:
            feedback: What to change, or the answer to the maker's question. It becomes a criterion.
            rebase: Bring the work up to date with the branch that it is for, or with the option `base`.

        Raises:
            LoopwrightError: The run is live, or `options` name a goal, checks, rubric or repo.
        """
        if fixed := sorted(options.keys() & {*FIXED, "repo", *([] if rebase else ["base"])}):
            raise LoopwrightError(
                f"A run continues with its own `{fixed[0]}`. To change it, start a new goal."
            )
        if (await self._session.store.spec(self._key)).request.kind == "backlog":
            if feedback or rebase:
                raise LoopwrightError(
                    f"{self.id} is a backlog. To answer or revise a task, give that task's id, from "
                    "`loopwright status`. With no feedback, `continue` runs the list again."
                )
            return await self._list_again(id, options)
        newest, follows = await self.newest(), dict(options.get("publish") or {}).get("follow")
        if follows and not (feedback or rebase):
            run = await newest.status()
            if (
                run.kind == "goal"
                and run.succeeded
                and run.fate == "open"
                and any(post.branch for post in run.published)
            ):
                await self._session.temporal.up()
                await self._session.followed.begin(newest._key)
                return newest
        asked = {"continues": newest.id, "feedback": feedback, "rebase": rebase}
        revision = await newest._start_again(
            GoalRequest, await newest._next_id() if id is None else id, **asked, **options
        )
        if follows:
            await self._session.followed.resume(newest._key)
        return revision

    async def newest(self) -> "RunHandle":
        """Return the newest revision of this run, or the run itself if there is none."""
        chain = await self._session.store.read(chain_of, self._key)
        if chain[-1].id == self.id:
            return self
        return RunHandle(self._session, chain[-1].id, await self._session.store.newest_revision(self._key))

    async def recheck(self, *, id: str | None = None, timeout: float | str | None = None) -> "RunHandle":
        """Start and return a run of this ended one's checks and guard. It needs no model or key."""
        return await self._start_again(VerifyRequest, id, rerun=self.id, timeout=timeout, publish={})

    async def discard(self, reason: str = "") -> RunStatus:
        """Remove the result's branch, add `reason` to memory as a lesson, and return the new status.

        A failed run that left no result is only dismissed, which needs no reason.

        Raises:
            LoopwrightError: It is live or merged, its result needs a reason, or its branch must stay.
        """
        from loopwright.client.results import discard

        return await discard(self._session, self._key, reason)

    async def receipt(self) -> Receipt:
        """Return the status, with each command's whole output and its result at the base."""
        await self._session.status(self._key)  # This brings its fate up to date.
        return await self._session.store.receipt(self._key)

    async def screenshots(self) -> dict[str, bytes]:
        """Return the last verification's images, by file name."""
        from loopwright.adapters.browser.images import screenshot_files

        criteria = (await self.status()).criteria
        return await self._session.store.read(screenshot_files, criteria)

    async def _list_again(self, id: str | None, options: dict[str, Any]) -> "RunHandle":
        kind = run_kind((await self._ended_spec()).request.kind)
        kept = await self._session.store.read(kind.asked_again, self._key)
        given = {name: value for name, value in options.items() if value is not None}
        request = make_request(kind.request_type, **kept | given)
        id = await self._next_id() if id is None else id
        return RunHandle(self._session, *await self._session.start(id, request))

    async def _ended_spec(self) -> Spec:
        if not (await self.status()).ended:
            await self._session.temporal.up()  # Without a worker, a terminated run still looks live.
        if not (status := await self.status()).ended:
            raise LoopwrightError(f"{self.id} is still {status.status}. Wait for it, or cancel it first.")
        if not status.has_begun:
            raise LoopwrightError(
                f"{self.id} never began, so there is nothing to go on from. Start it again."
            )
        return await self._session.store.later_spec(self._key)

    async def _start_again(
        self, kind: type[GoalRequest] | type[VerifyRequest], id: str | None, **options: Any
    ) -> "RunHandle":
        spec = await self._ended_spec()
        given = {name: value for name, value in options.items() if value is not None}
        request: Any = make_request(kind, **inherited_fields(spec) | given)
        if id is None and not spec.goal_is_trusted:  # The usual id quotes the goal, and enters memory.
            id = f"{request.kind}-{secrets.token_hex(3)}"
        return RunHandle(self._session, *await self._session.start(id, request))

    async def _next_id(self) -> str:
        """Name a revision after its chain, as in `weeks-rev2`."""
        store = self._session.store
        chain = await store.read(chain_of, self._key)
        first = chain[0].id
        if "/" in first and (await store.spec(self._key)).untrusted:  # A model may have named a run's part.
            first = first.partition("/")[0]
        stem = re.sub(r"(?<=.)-rev\d+$", "", first.replace("/", "-")).encode()[:190].decode(errors="ignore")
        ids = (f"{stem}-rev{number}" for number in itertools.count(len(chain) + 1))
        return await store.read(lambda tx: next(each for each in ids if not tx.records.find_begun(each)))

    async def _status(self, probe: bool) -> RunStatus:
        status = await self._session.status(self._key, probe)
        for request in status.requests:
            if request.id not in self._diffs:
                self._diffs[request.id] = clip(await self._diff(status, request.commit), _LONGEST_DIFF)
            request.diff = self._diffs[request.id]
        return status

    async def _rest(self, seconds: float, watched: float) -> None:
        """Sleep, but wake at the run's ending. Seeing that adds about a fiftieth to the time `watched`."""
        step, until = max(watched / 50, _FASTEST_POLL), time.monotonic() + seconds
        while time.monotonic() + step < until:
            await asyncio.sleep(step)
            with contextlib.suppress(LoopwrightError):  # The store is away, or a firing has no run yet.
                if await self._session.store.has_ended(self._key):
                    return
        await asyncio.sleep(until - time.monotonic())

    async def _is_surely_live(self) -> bool:
        """This reads one column, where a status takes dozens of queries."""
        with contextlib.suppress(LoopwrightError):  # The store is away, or a firing has no run yet.
            return not await self._session.store.has_ended(self._key)
        return False

    async def _status_through_an_outage(self, last: RunStatus, probe: bool) -> RunStatus:
        """While the store is away, repeat the last status with that as its reason, for a limited time."""
        try:
            status = await self._status(probe)
        except Unavailable as error:
            self._away_since = self._away_since or time.monotonic()
            if time.monotonic() - self._away_since > _STORE_BACK_WITHIN:
                raise
            return last.model_copy(update={"reason": str(error), "commands": []})
        self._away_since = 0.0
        return status

    async def _ends_of(self, iteration: int) -> tuple[str, str]:
        kept = await self._session.store.read(lambda tx: tx.results.all(self._key, Iteration))
        if found := next((each for each in kept if each.number == iteration), None):
            return found.parent, found.commit
        has = f"It has 1 to {kept[-1].number}." if kept else "Only a goal has them, or each of its attempts."
        raise LoopwrightError(f"{self.id} has no iteration {iteration}. {has}")

    async def _diff(self, status: RunStatus, commit: str | None) -> str:
        if not (status.base and commit):
            return ""
        return await self._session.mirrors.diff(status.repo, status.base, commit)

    async def _control(self, name: SignalName | Literal["add_task"], *payload: Any) -> RunStatus:
        if not (await self._live()).has_begun and not await self._session.find(self.id):
            raise no_run_of_firing(self.id)
        try:
            await self._session.temporal.update(self.id, name, *payload)
        except LoopwrightError:
            await self._live()  # If the run has just ended, that is the better message.
            raise
        return await self.status()

    async def _live(self) -> RunStatus:
        if (status := await self.status()).ended:
            newest = await (await self.newest()).status()
            advice = how_to_continue(self.id) if newest.ended else f"Tell {newest.id}, which continues it."
            raise LoopwrightError(f"{self.id} has ended as {status.status}. {advice}")
        return status
