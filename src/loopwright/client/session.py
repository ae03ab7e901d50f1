"""One home's store and stack, which a client shares with its handles."""

import asyncio
import contextlib
import os
import secrets
import time
from collections.abc import Callable
from pathlib import Path
from typing import Any, TypeVar

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.machine import Host
from loopwright.adapters.llm.credentials import has_credentials
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.store.database import Store
from loopwright.adapters.temporal.client import Temporal
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.payloads import check_size
from loopwright.domain.runs.requests import AnyRequest, RunInput, check_id, id_words
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.routines.schema.firings import Firing
from loopwright.settings import Settings, load_settings

Q = TypeVar("Q", bound=RunInput)

POLL = 0.1
_FIRING_OPENS_WITHIN = 3.0
_VANISHED = Ending(
    status="error", reason="Its workflow failed, was terminated in Temporal, or was lost with its data."
)


def make_request(kind: type[Q], **options: Any) -> Q:
    """Treat options that are not fields of the request as settings, and None as not given."""
    given = {name: value for name, value in options.items() if value is not None}
    for name in given.keys() & kind.path_fields:
        given[name] = str(Path(given[name]).absolute())
    fields = {name: given.pop(name) for name in list(given) if name in kind.model_fields}
    return parse(kind, **{"settings": given} | fields)


def no_run_of_firing(run_id: str) -> LoopwrightError:
    return LoopwrightError(f"The firing {run_id} has started no run. `loopwright status {run_id}` says why.")


class Session:
    def __init__(self, settings: Settings, progress: Callable[[str], None]) -> None:
        self.settings, self.progress = settings, progress
        self.stack = stack_for(settings)
        self.store = Store(settings.home, settings.database_url)
        self.mirrors = Mirrors(settings.home)
        self.temporal = Temporal(settings, self.stack, progress)

    async def start(self, run_id: str | None, request: AnyRequest) -> tuple[str, str]:
        """Return the run's id and key, once the worker has recorded it."""
        words = request.kind if self.settings.payload_codec else id_words(request.goal)
        run_id = check_id(f"{words}-{secrets.token_hex(3)}" if run_id is None else run_id)
        if not (self.stack.is_embedded or self.stack.find()):
            raise LoopwrightError(self.stack.absence)
        spec = await asyncio.to_thread(Host(self.settings).prepare, request, self.progress)
        if await self.store.is_outdated() and self.stack.is_embedded and self.stack.find():
            # This replaces an older worker, and the new one migrates the store.
            await asyncio.to_thread(self.stack.up, self.progress)
        if await self.find(run_id):
            raise LoopwrightError(f"The id {run_id!r} is in use. Choose another, or leave it out.")
        # The worker lives in another shell, so it is given this one's settings and toolchain.
        request.repo, request.toolchain = spec.site.origin, spec.site.toolchain
        request.settings = spec.options.model_dump(mode="json")
        check_size(request)
        if request.needs_a_model:
            self._require_key()
        with await self.admit() if request.needs_a_model else contextlib.nullcontext():
            execution = await self.temporal.start(request.workflow, run_id, request, one_line(request.goal))
            while not await self.find(run_id):
                if await self.temporal.is_open(run_id, execution) is False and not await self.find(run_id):
                    raise LoopwrightError((await self.temporal.result(run_id)).reason)
                await self.keep_alive()
                await asyncio.sleep(POLL / 2)
        return run_id, run_key(execution)

    async def admit(self) -> contextlib.AbstractContextManager[object]:
        """Have a worker with this process's key and endpoint, or raise. Start the work inside the block."""
        self._reload_credentials()
        return await asyncio.to_thread(self.stack.admit, self.progress)

    async def find(self, run_id: str) -> str | None:
        return await self.store.find_run(run_id) if await self.store.exists() else None

    async def newest(self, run_id: str) -> str:
        """Return the newest run's key. One started elsewhere has no record at first, so wait for it."""
        run_id = run_id.encode(errors="backslashreplace").decode()  # A shell can pass any bytes.
        if await self.firing_without_a_run(run_id):
            raise no_run_of_firing(run_id)
        while True:
            key = await self.find(run_id)
            if key and not (await self.status(key)).ended:
                return key
            if not await self.temporal.is_open(run_id) or (key and await self._is_open(run_id, key)):
                break
            await asyncio.sleep(POLL)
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
        status = await self.store.status(key)
        if self.stack.is_embedded and (server := self.stack.server.ready()):
            status.ui = server.page_of(status.id)
        if status.ended:
            return status
        if not self.stack.find():
            status.reason = f"{status.reason} {self.stack.absence}".strip()
        elif probe and await self._is_open(status.id, key) is False:
            await self.store.force_ending(key, _VANISHED)
            return await self.status(key)
        return status

    async def keep_alive(self) -> None:
        """Restart a dead server or worker for a waiting client, unless the user stopped it."""
        if not self.stack.find():
            await asyncio.to_thread(self.stack.revive, self.progress)

    async def _is_open(self, run_id: str, key: str) -> bool | None:
        execution = await self.store.execution(key)
        return await self.temporal.is_open(run_id, execution)

    def _reload_credentials(self) -> None:
        """A client may outlive an edit of the settings, and must not bring the old credentials back."""
        now = load_settings(home=self.settings.home)
        self.settings.provider, self.settings.api_key_command = now.provider, now.api_key_command

    def _require_key(self) -> None:
        self._reload_credentials()
        running = self.stack.find()
        if not (has_credentials(self.settings, os.environ) or (running and running.has_key)):
            raise LoopwrightError(
                "There is no API key. Set ANTHROPIC_API_KEY, or try `loopwright demo`, which needs none."
            )
