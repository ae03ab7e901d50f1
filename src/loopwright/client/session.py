"""One home's store and stack, which a client shares with its handles.

Every command imports this, so what only starts a run or reads its commits is imported on demand.

A start checks the request on this machine first, so that bad input fails before any spend. It then starts the
stack if need be, starts the workflow, and waits for a worker to record the run. A status is read from the
store, and so needs no worker. Temporal is asked only for what it alone knows, such as a terminate or a reset.
"""

import asyncio
import contextlib
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime, timedelta
from functools import cached_property
from pathlib import Path
from typing import TYPE_CHECKING, Any, TypeVar

from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.listing import known_repos
from loopwright.adapters.temporal.client import ANSWERS_WITHIN, Temporal
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.outages import SAVING
from loopwright.domain.runs.payloads import check_size
from loopwright.domain.runs.progress import ProgressLog
from loopwright.domain.runs.requests import AnyRequest, RunInput, check_id, id_words, request_from
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.following.service import FollowedPullRequests
from loopwright.features.routines.schema.firings import Firing
from loopwright.settings import Settings, load_settings

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.host.machine import Host

Q = TypeVar("Q", bound=RunInput)

POLL = 0.1
_FIRING_OPENS_WITHIN = 3.0
_USUALLY_BEGINS_WITHIN = 0.5
_NO_ANSWER = "Temporal does not answer, so the run gets no further. Try `loopwright doctor`."
_SAVED_WITHIN = timedelta(seconds=20)


def make_request(kind: type[Q], **options: Any) -> Q:
    """Build a request, with its paths made absolute."""
    paths = {name: str(Path(options[name]).absolute()) for name in kind.path_fields if options.get(name)}
    return request_from(kind, **options | paths)


def no_run_of_firing(run_id: str) -> LoopwrightError:
    return LoopwrightError(f"The firing {run_id} has started no run. `loopwright status {run_id}` says why.")


class Session:
    def __init__(self, settings: Settings, progress: Callable[[str], None]) -> None:
        self.settings, self.progress = settings, progress
        self.stack = stack_for(settings)
        self.store = Store(settings.home, settings.database_url)
        self.temporal = Temporal(settings, self.stack, progress)
        self.followed = FollowedPullRequests(self.store, self.temporal)

    @cached_property
    def mirrors(self) -> "Mirrors":
        from loopwright.adapters.git.mirror import Mirrors

        return Mirrors(self.settings.home)

    @cached_property
    def _host(self) -> "Host":
        from loopwright.adapters.host.machine import Host

        return Host(self.settings)

    async def start(self, run_id: str | None, request: AnyRequest) -> tuple[str, str]:
        """Return the run's id and key, once the worker has recorded it."""
        words = request.kind if self.settings.payload_codec else id_words(request.goal)
        run_id = check_id(f"{words}-{secrets.token_hex(3)}" if run_id is None else run_id)
        if not (self.stack.is_embedded or self.stack.find()):
            raise LoopwrightError(self.stack.absence)
        spec = await asyncio.to_thread(self._host.prepare, request, self.progress)
        if await self.store.is_outdated() and self.stack.is_embedded and self.stack.find():
            # This replaces an older worker, and the new one migrates the store.
            await asyncio.to_thread(self.stack.up, self.progress)
        if (earlier := await self.find(run_id)) and await self.store.has_begun(earlier):
            raise LoopwrightError(f"The id {run_id!r} is in use. Choose another, or leave it out.")
        # The worker lives in another shell, so it is given this one's settings and toolchain.
        request.repo, request.toolchain = spec.site.origin, spec.site.toolchain
        # The worker finds evident checks for itself, so that the run can say that nobody named them.
        request.settings = spec.options.model_dump(
            mode="json", exclude={"checks"} if spec.checks_notice else None
        )
        check_size(request)
        if request.needs_a_model:
            self._require_keys(spec)
        with await self.admit() if request.needs_a_model else contextlib.nullcontext():
            execution = await self.temporal.start(request.workflow, run_id, request, one_line(request.goal))
            await self._give_it_a_moment(run_key(execution))
            key = await self._recorded(run_id, execution)
            # Stop waiting at an outage too, which the run's status then names.
            deadline, log = time.monotonic() + ANSWERS_WITHIN, ProgressLog(run_id)
            while not (status := await self.status(key)).has_begun:
                for line in log.lines(status.commands, time.monotonic()):
                    self.progress(line)
                if status.reason and (status.reason != _NO_ANSWER or time.monotonic() > deadline):
                    break
                await self.keep_alive()
                await asyncio.sleep(POLL / 2)
        if status.ended and not status.has_begun:
            await self.store.write(lambda tx: tx.records.mark_reported(key))
            raise LoopwrightError(status.reason)
        return run_id, key

    async def admit(self) -> contextlib.AbstractContextManager[object]:
        """Have a worker with this process's key and endpoint, or raise. Start the work inside the block."""
        self._reload_credentials()
        return await asyncio.to_thread(self.stack.admit, self.progress)

    async def find(self, run_id: str) -> str | None:
        return await self.store.find_run(run_id) if await self.store.exists() else None

    async def repos_meant(self, given: str | Path | None) -> list[str] | None:
        """Return the stored repositories that a path, a URL or a short name stands for. None means all."""
        if given is None:
            return None
        from loopwright.adapters.host.repositories import repos_meant

        known = await self.store.read(known_repos) if await self.store.exists() else []
        return await asyncio.to_thread(repos_meant, str(given), known)

    async def newest(self, run_id: str) -> str:
        """Return the newest run's key. One started elsewhere has no record at first, so wait for it."""
        run_id = run_id.encode(errors="backslashreplace").decode()  # A shell can pass any bytes.
        if await self.firing_without_a_run(run_id):
            raise no_run_of_firing(run_id)
        key = await self.find(run_id)
        if key and not await self.store.has_ended(key):
            own = await self.temporal.describe(*await self.store.workflow_of(key))
            if not (own and own.ending):
                return key
        found = await self.temporal.describe(run_id)
        if found and found.first and run_key(found.first) != key and not (key and found.ending):
            return await self._recorded(run_id, found.first)
        if key := await self.find(run_id):
            return key
        raise LoopwrightError(f"There is no run {run_id!r} in this home. `loopwright list` shows them.")

    async def firing_without_a_run(self, run_id: str) -> Firing | None:
        """Return the routine's firing with this id, unless it has a run. One about to start gets a moment."""
        deadline = time.monotonic() + _FIRING_OPENS_WITHIN
        while run_id.isascii() and await self.store.exists() and not await self.find(run_id):
            firing = await self.store.firing(run_id)
            if not firing or firing.state != "admitted" or firing.retrying or time.monotonic() > deadline:
                return firing
            await asyncio.sleep(POLL)
        return None

    async def status(self, key: str, probe: bool = True) -> RunStatus:
        """With `probe`, ask git for the fate, and Temporal, which alone knows of a terminate or a reset."""
        return (await self.statuses([key]))[0] if probe else await self._status(key, probe)

    async def statuses(self, keys: list[str]) -> list[RunStatus]:
        """Probe several runs, with one look at each repository."""
        if keys:
            await refresh_fates(self.store, self.settings.home, keys)
        return [await self.probed_status(key) for key in keys]

    async def probed_status(self, key: str) -> RunStatus:
        """Ask Temporal, for a run whose fate has just been looked for."""
        return await self._status(key, probe=True)

    async def _status(self, key: str, probe: bool) -> RunStatus:
        status = await self.store.status(key)
        if not status.ended and not self.stack.find():
            status.reason, status.commands = f"{status.reason} {self.stack.absence}".strip(), []
        elif not status.ended and probe:
            found = await self.temporal.describe(*await self.store.workflow_of(key))
            if found and found.ending:
                await self.store.force_ending(key, found.ending, found.snapshot)
                status = await self.store.status(key)
            elif found and found.problem:
                status.reason = found.problem
            elif not found:
                status.reason = f"{status.reason} {_NO_ANSWER}".strip()
        if not status.ended and self.stack.is_embedded and (full := disk_guard(self.settings.home).notice()):
            status.reason = status.reason if full in status.reason else f"{status.reason} {full}".strip()
        while self._is_being_saved(status):
            await asyncio.sleep(POLL)
            status = await self.store.status(key)
        if probe and status.ended and any(each.is_live for each in status.following):
            status.following = await self.followed.checked(
                key, "" if self.stack.find() else self.stack.absence
            )
        if self.stack.is_embedded and (server := self.stack.server.ready()):
            status.ui = server.page_of(status.id)
        return status

    async def keep_alive(self) -> None:
        """Restart a dead server or worker for a waiting client, unless the user stopped it."""
        if not self.stack.find():
            await asyncio.to_thread(self.stack.revive, self.progress)

    async def _give_it_a_moment(self, key: str) -> None:
        """Most runs begin at once. Asking Temporal why one has not would only slow it."""
        deadline = time.monotonic() + _USUALLY_BEGINS_WITHIN
        while time.monotonic() < deadline:
            if await self.store.exists() and await self.store.has_begun(key):
                return
            await asyncio.sleep(POLL / 2)

    async def _recorded(self, run_id: str, execution: str) -> str:
        """Wait until a worker has recorded this workflow, and return its key. Raise if none will."""
        key, deadline = run_key(execution), time.monotonic() + ANSWERS_WITHIN
        while True:
            found = await self.temporal.describe(run_id, execution)
            if await self.store.exists() and await self.store.has_run(key):
                return key
            if found and found.ending:
                raise LoopwrightError(f"{run_id!r} has no record in this home. {found.ending.reason}")
            if found and (problem := found.problem or await self._wrong_queue(found.queue)):
                raise LoopwrightError(f"{run_id!r} has not started. {problem}")
            if time.monotonic() > deadline:
                raise LoopwrightError(
                    f"Temporal has the workflow {run_id!r}, but no worker has recorded it. "
                    "It may be a part of a run, which has no status of its own. Else see `loopwright doctor`."
                )
            await self.keep_alive()
            await asyncio.sleep(POLL / 2)

    async def _wrong_queue(self, queue: str) -> str:
        if not self.stack.is_embedded or queue == (ours := (await self.temporal.up()).task_queue):
            return ""  # On a cluster, a plugin may serve any queue.
        return f"It waits on the task queue {queue!r}. Terminate it in Temporal, and start it on {ours!r}."

    def _is_being_saved(self, status: RunStatus) -> bool:
        """Its host takes a moment to put the work of a terminated run on the branch."""
        is_recent = status.ended_at and datetime.now(UTC) - status.ended_at < _SAVED_WITHIN
        return bool(status.unsaved == SAVING and is_recent and self.stack.find())

    def _reload_credentials(self) -> None:
        """A client may outlive an edit of the settings, and must not bring the old credentials back."""
        now = load_settings(home=self.settings.home)
        self.settings.provider, self.settings.api_key_command = now.provider, now.api_key_command

    def _require_keys(self, spec: Spec) -> None:
        from loopwright.adapters.host.models import models_called

        self._reload_credentials()
        self.stack.require_keys(models_called(spec))
