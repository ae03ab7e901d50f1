"""The Python API. The command line drives runs through this and nothing else."""

import asyncio
import os
import secrets
import time
from collections.abc import AsyncIterator, Callable, Sequence
from pathlib import Path
from typing import Any

from loopwright.adapters.host import Host
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.store.database import Store
from loopwright.adapters.temporal import Temporal
from loopwright.domain.base import parse
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.runs import GoalRequest, check_id, run_key
from loopwright.domain.status import Ending, RunStatus
from loopwright.domain.text import one_line, slug
from loopwright.domain.transcripts import Entry
from loopwright.settings import load_settings

__all__ = ["Client", "LoopwrightError", "RunHandle", "RunStatus"]

_POLL = 0.1
_PROBE = 2.0
_VANISHED = Ending(
    status="error", reason="Its workflow was terminated in Temporal, or lost with the server's data."
)


class Client:
    """Starts and finds runs, and starts the stack when it needs one. `progress` hears about that."""

    def __init__(self, home: str | Path | None = None, progress: Callable[[str], None] | None = None) -> None:
        self._settings = load_settings(home=home) if home else load_settings()
        self._progress = progress or (lambda _: None)
        self._stack = Stack(self._settings)
        self._store = Store(self._settings.home)
        self._temporal = Temporal(self._stack, self._progress)

    async def goal(
        self,
        goal: str,
        *,
        repo: str | Path = ".",
        checks: Sequence[str] = (),
        id: str | None = None,
        **options: Any,
    ) -> "RunHandle":
        """Start a goal. `options` are `base`, `include_uncommitted`, and any setting of a run."""
        given = {name: value for name, value in options.items() if value is not None}
        fields = {name: given.pop(name) for name in list(given) if name in GoalRequest.model_fields}
        request = parse(GoalRequest, goal=goal, repo=str(repo), checks=checks, **{"settings": given} | fields)
        return await self._start("Goal", id, request)

    async def get(self, id: str) -> "RunHandle":
        """The newest run with this id."""
        while True:
            # A workflow started from elsewhere has no record until a worker has opened it.
            key = await self._find(id)
            if key and not (await self._status(key)).ended:
                return RunHandle(self, id, key)
            if not await self._temporal.is_open(id) or (key and await self._is_open(id, key)):
                break
            await asyncio.sleep(_POLL)
        if key := await self._find(id):
            return RunHandle(self, id, key)
        raise LoopwrightError(
            f"There is no run {id!r} in {self._settings.home}. `loopwright list` shows them."
        )

    async def runs(self, limit: int = 20) -> list[RunStatus]:
        """Those that wait for a person first, then the newest."""
        if not await self._store.exists():
            return []
        return [
            await self._status(key) for key in await self._store.read(lambda tx: tx.records.latest(limit))
        ]

    async def _start(self, kind: str, run_id: str | None, request: GoalRequest) -> "RunHandle":
        run_id = (
            f"{slug(request.goal.lower(), 32)}-{secrets.token_hex(3)}" if run_id is None else check_id(run_id)
        )
        start = await asyncio.to_thread(Host(self._settings).prepare, request, self._progress)
        if await self._find(run_id):
            raise LoopwrightError(f"The id {run_id!r} is in use. Choose another, or leave it out.")
        self._require_key()
        # The worker lives in another shell, so it is given this one's settings and toolchain.
        request.repo, request.toolchain = start.checkout.root, start.toolchain
        request.settings = start.settings.options.model_dump(mode="json")
        execution = await self._temporal.start(kind, run_id, request, one_line(request.goal))
        key = run_key(execution)
        while not await self._store.read(lambda tx: tx.records.exists(key)):
            if await self._temporal.is_open(run_id, execution) is False and not await self._find(run_id):
                raise LoopwrightError((await self._temporal.result(run_id)).reason)
            await asyncio.sleep(_POLL / 2)
        return RunHandle(self, run_id, key)

    def _require_key(self) -> None:
        running = self._stack.find()
        if not (os.environ.get("ANTHROPIC_API_KEY", "").strip() or (running and running.has_key)):
            raise LoopwrightError(
                "There is no API key. Set ANTHROPIC_API_KEY, or try `loopwright demo`, which needs none."
            )

    async def _find(self, run_id: str) -> str | None:
        return (
            await self._store.read(lambda tx: tx.records.find(run_id)) if await self._store.exists() else None
        )

    async def _is_open(self, run_id: str, key: str) -> bool | None:
        return await self._temporal.is_open(
            run_id, await self._store.read(lambda tx: tx.records.execution(key))
        )

    async def _status(self, key: str, probe: bool = True) -> RunStatus:
        """The record, checked against Temporal if it claims to be live."""
        status = await self._store.read(lambda tx: tx.records.status(key))
        if status.ended:
            return status
        if not self._stack.find():
            status.reason = f"{status.reason} The stack is not running; `loopwright up` starts it.".strip()
        elif probe and await self._is_open(status.id, key) is False:
            await self._store.write(lambda tx: tx.records.force_ending(key, _VANISHED))
            return await self._status(key)
        return status


class RunHandle:
    """One run. Get it from `Client.goal` or `Client.get`."""

    def __init__(self, client: Client, id: str, key: str) -> None:
        self.id = id
        self._client, self._key = client, key
        self._store, self._temporal = client._store, client._temporal

    async def status(self) -> RunStatus:
        return await self._client._status(self._key)

    async def watch(self) -> AsyncIterator[RunStatus]:
        """The status now and after each change, up to the ending."""
        status = await self.status()
        if not status.ended:
            await self._temporal.up()
            status = await self.status()
        yield status
        probed = time.monotonic()
        while not status.ended:
            await asyncio.sleep(_POLL)
            if probe := time.monotonic() - probed > _PROBE:
                probed = time.monotonic()
            previous, status = status, await self._client._status(self._key, probe)
            if status != previous:
                yield status

    async def result(self) -> RunStatus:
        """Wait for the ending, through any pause or question. A failure is a status, not an exception."""
        async for _ in self.watch():
            pass
        return await self.status()

    async def diff(self) -> str:
        """From the base to the work so far."""
        from loopwright.adapters.git.mirror import Mirrors

        status = await self.status()
        if not (status.base and status.commit):
            return ""
        return await Mirrors(self._client._settings.home).diff(status.repo, status.base, status.commit)

    async def cancel(self) -> RunStatus:
        """Stop the run and wait until its work is on the branch."""
        if not (await self.status()).ended:
            await self._temporal.cancel(self.id)
        return await self.result()

    async def _transcript(self, follow: bool) -> AsyncIterator[Entry]:
        position, last_round = 0, not follow
        while True:
            entries = await self._store.read(lambda tx, at=position: tx.transcripts.since(self._key, at))  # type: ignore[misc]
            for entry in entries:
                yield entry
            if entries:
                position = entries[-1].position
            elif last_round:
                return
            else:
                await asyncio.sleep(_POLL * 3)
                last_round = (await self.status()).ended
