"""Adds, applies and fires routines, and issues their tokens."""

import asyncio
import contextlib
import hashlib
import secrets
import time
from collections.abc import Callable
from datetime import UTC, datetime
from pathlib import Path
from typing import TYPE_CHECKING, Any

from loopwright.adapters.git.checkout import find_root, inspect_checkout
from loopwright.adapters.stack.service import why_unattended
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.locks import routine_lock
from loopwright.client.handle import RunHandle
from loopwright.client.session import POLL, Session, no_run_of_firing
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import refuse_url
from loopwright.domain.runs.status import RunStatus
from loopwright.features.routines.io import files
from loopwright.features.routines.logic.firings import RoutineOverview, firing_id, overview
from loopwright.features.routines.logic.queue import REMOVED, admit, refuse_over_the_rate, turns
from loopwright.features.routines.schema.definitions import FOLDER, AppliedRoutine, Routine, Trigger
from loopwright.features.routines.schema.firings import Firing, Tally

if TYPE_CHECKING:
    from loopwright.features.routines.io.dispatch import Dispatcher
    from loopwright.features.routines.io.schedules import Schedules

_DAY = 86_400


class Routines:
    """Get this from a `Client`. A routine's name is unique within a loopwright home."""

    def __init__(self, session: Session) -> None:
        self._session, self._store = session, session.store

    @staticmethod
    def templates() -> dict[str, str]:
        return {name: values["description"] for name, values in files.templates().items()}

    async def add(
        self,
        name: str,
        values: dict[str, Any],
        *,
        template: str | None = None,
        github: str | None = None,
        repo: str | Path = ".",
    ) -> RoutineOverview:
        """Write and apply a routine's file. The caller gave `values`, so their powers are granted."""
        checkout = await asyncio.to_thread(inspect_checkout, str(repo))
        root = Path(checkout.root)
        path = files.path_of(root, name)
        if path.exists():
            raise LoopwrightError(f"{path} exists. Edit it, then run `loopwright routine apply {name}`.")
        values = await asyncio.to_thread(files.compose, root, values, template, github)
        if checkout.folder:
            values["run"] = {"folder": checkout.folder} | values["run"]
        applied = await self._pin(root, name, parse(Routine, **values), grant=True)
        with await self._session.admit():  # A refusal must leave no file.
            files.write_routine(path, values)
            return await self._install(applied)

    async def apply(self, *names: str, repo: str | Path = ".", grant: bool = False) -> list[RoutineOverview]:
        """Apply the named files, or else all. If one is invalid, none is applied."""
        root = await asyncio.to_thread(find_root, Path(refuse_url(str(repo))).absolute())
        if not (found := files.names_in(root)):
            raise LoopwrightError(f"{root / FOLDER} holds no routine. Try `loopwright routine add`.")
        if unknown := [name for name in names if name not in found]:
            raise LoopwrightError(f"{root / FOLDER} has no {unknown[0]!r:.60}. It has: {', '.join(found)}.")
        pinned = [
            await self._pin(root, name, files.read_routine(files.path_of(root, name)), grant)
            for name in names or found
        ]
        return [await self._install(applied) for applied in pinned]

    async def applied(self) -> list[AppliedRoutine]:
        return await self._store.routines() if await self._store.exists() else []

    async def show(self, name: str) -> RoutineOverview:
        applied = await self._get(name)
        shown = overview(applied, await self._store.last_due(name), datetime.now(UTC))
        since = time.time() - _DAY
        shown.firings = (await self._store.read(lambda tx: tx.routines.tallies(since))).get(name, Tally())
        if await asyncio.to_thread(files.has_changed, applied):
            shown.warnings.append(
                f"Its file has changed, to no effect until `loopwright routine apply {name}`."
            )
        return shown

    async def pause(self, name: str) -> RoutineOverview:
        return await self._change(name, paused=True)

    async def resume(self, name: str) -> RoutineOverview:
        return await self._change(name, paused=False, failures=0, active_since=datetime.now(UTC))

    async def remove(self, name: str) -> list[str]:
        """Keep the routine's file, history and live runs. Skip its queued firings, and return their ids."""

        def remove(tx: Tx) -> list[Firing]:
            queued = tx.routines.firings(list(tx.routines.queue(name, datetime.now(UTC)).waiting))
            for firing in queued:
                firing.skip(REMOVED)
                tx.routines.save(firing)
            tx.routines.remove(name)
            return queued

        await self._get(name)
        await self._store.revoke_token(name)  # Otherwise it would open a later routine of this name.
        schedules = await self._schedules()
        await schedules.remove(name)
        skipped = await self._store.write(remove)
        with contextlib.suppress(Unavailable):  # Each also ends when it next looks.
            for firing in skipped:
                await schedules.wake(firing)
        return [firing.id for firing in skipped]

    async def fire(self, name: str, trigger: Trigger) -> str:
        """Do as `submit` does, and return the id of the firing, which is also that of its run."""
        return (await self.submit(name, trigger)).id

    async def submit(self, name: str, trigger: Trigger, per_hour: int | None = None) -> Firing:
        """Return the firing once it is durable. A `trigger.key` that was taken before starts nothing.

        A new firing is refused once `per_hour` have been taken from its source in an hour. Each source is
        counted alone, so that a flood from GitHub cannot shut out an alert.
        """
        await self._get(name)
        run_id = firing_id(name, secrets.token_hex() if trigger.key is None else trigger.key)

        def receive(tx: Tx) -> Firing:
            firing, now = tx.routines.firing(run_id), datetime.now(UTC)
            if not firing or firing.refusal:
                firing = Firing(id=run_id, routine=name, trigger=trigger, at=now)
                if per_hour:
                    taken = tx.routines.taken_in_the_last_hour(name, trigger.source, now)
                    refuse_over_the_rate(firing, per_hour, taken)
                if not firing.refusal:
                    admit(tx.routines.get(name), firing, tx.routines.queue(name, now), now)
                tx.routines.save(firing)
            return _with_its_turn(tx, firing)

        # An event uses the credentials that the routine was applied with, whatever the gateway has.
        with await self._session.admit() if trigger.source == "manual" else contextlib.nullcontext():
            schedules = await self._schedules()
            with contextlib.suppress(Unavailable):  # The firing's workflow does this again.
                await (await self._dispatcher()).repair(name)
            firing = await self._store.write_under(routine_lock(name), receive)
            if firing.is_live and not firing.execution:
                await schedules.fire(firing)  # Temporal refuses a repeated id.
        return firing

    async def firing(self, name: str, run_id: str) -> RunStatus | None:
        """Return None if it never fired this id. A skipped firing is `cancelled`, at the step `skipped`."""
        found = await self.look_up(name, run_id)
        return found[1] if found else None

    async def look_up(self, name: str, run_id: str) -> tuple[Firing, RunStatus] | None:
        found = await self._store.firing(run_id) if await self._store.exists() else None
        return await self._with_status(found) if found and found.routine == name else None

    async def cancel(self, run_id: str) -> None:
        """Cancel a firing. One that is queued is skipped at once, whether or not a worker is there."""

        def withdraw(tx: Tx) -> Firing:
            firing = tx.routines.firing(run_id)
            assert firing
            if firing.state == "queued":
                firing.skip("A person cancelled the firing.")
                tx.routines.save(firing)
            return firing

        firing = await self._store.write(withdraw)
        if firing.state == "admitted":
            await self._session.temporal.cancel(firing.workflow_id)
        elif self._session.stack.find():
            with contextlib.suppress(LoopwrightError):  # Its workflow also ends when it next looks.
                await (await self._schedules()).wake(firing)
                await (await self._dispatcher()).move_on(firing.routine)

    async def outcome(
        self, name: str, run_id: str, show: Callable[[RunStatus], None] = lambda _: None
    ) -> RunStatus:
        """Wait until the firing has ended, or needs a person."""
        while (status := await self.firing(name, run_id)) and status.status == "running":
            show(status)
            await self._session.keep_alive()
            await asyncio.sleep(2 * POLL)
        if not status:
            raise LoopwrightError(f"{name} has not fired {run_id!r}.")
        show(status)
        return status

    async def history(self, name: str, limit: int = 20) -> list[tuple[Firing, RunStatus]]:
        """Return the firings, newest first."""
        firings = await self._store.firings(name, limit) if await self._store.exists() else []
        if not firings:  # A removed routine's firings can still be read.
            await self._get(name)
        return [await self._with_status(firing) for firing in firings]

    async def refresh(self) -> None:
        """End the firings whose workflows are gone, so that a count does not take them for live."""
        for firing in await self._store.read(lambda tx: tx.routines.live()):
            await self._with_status(firing)

    async def _with_status(self, firing: Firing) -> tuple[Firing, RunStatus]:
        run = await self._run_of(firing)
        if firing.is_live and (not run or run.ended):
            if is_up := self._session.stack.find():
                with contextlib.suppress(LoopwrightError):  # The record is the best that is known then.
                    await (await self._dispatcher()).check(firing)
            firing = await self._store.read(lambda tx: _with_its_turn(tx, *tx.routines.firings([firing.id])))
            run = await self._run_of(firing)
            if firing.is_live and not is_up:
                firing.note = f"{firing.note} {self._session.stack.absence}".strip()
        status = firing.status(run)
        if not run and (applied := await self._store.routine(firing.routine)):
            status.limits = applied.options.limits
        return firing, status

    async def _run_of(self, firing: Firing) -> RunStatus | None:
        key = await self._session.find(firing.id) if firing.admitted_at else None
        return await self._session.status(key) if key else None

    async def _find(self, name: str) -> AppliedRoutine | None:
        return await self._store.routine(name) if await self._store.exists() else None

    async def _get(self, name: str) -> AppliedRoutine:
        if applied := await self._find(name):
            return applied
        raise LoopwrightError(f"No routine {name!r:.60} is applied. `loopwright routine list` shows them.")

    async def _pin(self, root: Path, name: str, routine: Routine, grant: bool) -> AppliedRoutine:
        earlier = await self._find(name)
        if earlier and earlier.repo != str(root):
            raise LoopwrightError(
                f"{name} is a routine of {earlier.repo}. Choose another name, or remove it."
            )
        try:
            applied = await asyncio.to_thread(files.pin, self._session.settings, root, name, routine, earlier)
        except LoopwrightError as error:
            raise LoopwrightError(f"In the routine {name}: {error}") from None
        new = [power for power in applied.granted if not (earlier and power in earlier.granted)]
        if new and not grant:
            raise LoopwrightError(
                f"{name} asks for what a repository may not decide for you: {'; '.join(new)}. "
                f"To allow that, run `loopwright routine apply {name} --grant`."
            )
        if earlier:
            applied.paused, applied.why_paused = earlier.paused, earlier.why_paused
        return applied

    async def _install(self, applied: AppliedRoutine) -> RoutineOverview:
        with contextlib.nullcontext() if applied.paused else await self._session.admit():
            stack = await self._session.temporal.up()
            await (await self._schedules()).put(applied)  # This can refuse, so it goes first.
            await self._store.put_routine(applied)
            with contextlib.suppress(Unavailable):  # The first in the queue also looks by itself.
                await (await self._dispatcher()).move_on(applied.name)
        shown = await self.show(applied.name)
        if not stack.has_key:
            shown.warnings.append("The worker has no API key. Set ANTHROPIC_API_KEY, and `loopwright up`.")
        if not applied.paused:
            shown.warnings += filter(None, [await asyncio.to_thread(why_unattended, self._session.settings)])
        return shown

    async def _change(self, name: str, **fields: Any) -> RoutineOverview:
        return await self._install((await self._get(name)).model_copy(update=fields | {"why_paused": ""}))

    async def _schedules(self) -> "Schedules":
        from loopwright.features.routines.io.schedules import Schedules  # The SDK is slow to load.

        return Schedules(*await self._session.temporal.connection())

    async def _dispatcher(self) -> "Dispatcher":
        from loopwright.features.routines.io.dispatch import Dispatcher

        return Dispatcher(self._store, await self._schedules())


def _with_its_turn(tx: Tx, firing: Firing) -> Firing:
    """Say in a queued firing's note what it waits for. That keeps changing, so it is not stored."""
    if firing.state == "queued" and (applied := tx.routines.get(firing.routine)):
        firing.note = turns(applied, tx.routines.queue(applied.name, datetime.now(UTC)))[firing.id].reason
    return firing


class FiringHandle(RunHandle):
    """The handle of a firing that has no run yet, or never had one. It follows the run once there is one."""

    def __init__(self, session: Session, firing: Firing) -> None:
        super().__init__(session, firing.id, "")
        self._routines, self._routine = Routines(session), firing.routine

    @property
    def _key(self) -> str:
        if not self._found:
            raise no_run_of_firing(self.id)
        return self._found

    @_key.setter
    def _key(self, key: str) -> None:
        self._found = key

    async def cancel(self) -> RunStatus:
        if not (await self.status()).ended and not self._found:
            await self._routines.cancel(self.id)
            return await self.result()
        return await super().cancel()

    async def _status(self, probe: bool) -> RunStatus:
        found = await self._routines.look_up(self._routine, self.id)
        assert found
        self._key = await self._session.find(self.id) or ""
        return found[0].status(await super()._status(probe)) if self._found else found[1]


class Tokens:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def issue(self, routine: str) -> str:
        """Replace the routine's token. Only its hash is stored."""
        token = f"lw_{secrets.token_urlsafe(32)}"

        def put(tx: Tx) -> bool:
            if known := tx.routines.get(routine) is not None:
                tx.tokens.put(routine, _hashed(token))
            return known

        if not (await self._store.exists() and await self._store.write(put)):
            raise LoopwrightError(
                f"No routine {routine!r:.60} is applied. `loopwright routine list` shows them."
            )
        return token

    async def opens(self, routine: str, token: str) -> bool:
        if not await self._store.exists():
            return False
        return await self._store.routine_of_token(_hashed(token)) == routine


def _hashed(token: str) -> str:
    """256 random bits cannot be guessed, so the hash needs no salt and need not be slow."""
    return hashlib.sha256(token.encode(errors="replace")).hexdigest()
