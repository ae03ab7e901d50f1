"""The goals, fan-outs and routine events that the faults strike."""

import contextlib
import json
import re
from collections import Counter
from dataclasses import dataclass, field
from datetime import UTC, datetime
from itertools import count, cycle

import httpx2
from tests.support.harness import World

from benchmarks.chaos.model import CHECK, ITERATIONS, LOG, PLANS, Model
from benchmarks.rig import progress
from loopwright import Client, LoopwrightError, RunStatus
from loopwright.client.home import Home
from loopwright.domain.common.errors import DiskFull

ROUTINE = "alert"
SHORT_LIMIT = 15.0
_KINDS = [*(("goal", plan) for plan in PLANS), ("fanout", "verified")]


@dataclass
class Job:
    """One run, and what was done to it."""

    id: str
    name: str
    kind: str
    plan: str
    control: str = ""
    controlled_at: float = 0
    status: RunStatus | None = None
    """This is set once it has ended and its work is saved."""
    work: str = ""
    """Its diff, without the files in which commands count themselves."""
    ran: Counter[str] = field(default_factory=Counter)

    def owns(self, name: str) -> bool:
        return name == self.id or name.partition("-")[0].rstrip("ab") == self.name.partition("-")[0]


class Work:
    """Starts jobs in turn, in the checkout and on its remote, and collects those that have ended."""

    def __init__(self, world: World, url: str) -> None:
        self.jobs: list[Job] = []
        self.refused_events = 0
        self._world, self._numbers = world, count()
        self._turns = zip(cycle(_KINDS), cycle([str(world.repo), url]))
        self._token = self._gateway = ""
        self._home = Home()

    @property
    def live(self) -> list[Job]:
        return [job for job in self.jobs if not job.status]

    async def add_routine(self, gateway: str) -> None:
        run = {"goal": "Do what the alert says", "checks": [CHECK], "max_iterations": ITERATIONS}
        await self._home.routines().add(ROUTINE, {"run": run, "max_per_hour": 1000}, repo=self._world.repo)
        self._gateway, self._token = gateway, await self._home.tokens().issue(ROUTINE)

    async def start_one(self) -> None:
        (kind, plan), repo = next(self._turns)
        number = next(self._numbers)
        name = f"{number}-{plan}"
        options = {"id": name, "repo": repo, "checks": [CHECK], "max_iterations": ITERATIONS}
        if kind == "goal":
            await self._home.goal(
                f"Follow {name}.", timeout=SHORT_LIMIT if plan == "timed_out" else None, **options
            )
        else:
            pieces = [{"id": x, "goal": f"Follow {number}{x}-{plan}.", "checks": [CHECK]} for x in "ab"]
            await self._home.fanout(f"Fan out {name}.", plan_text=json.dumps(pieces), **options)
        self.jobs.append(Job(name, name, kind, plan))

    async def start_each_kind(self) -> None:
        for _ in _KINDS:
            await self.start_one()
        await self.send_event()

    async def fill(self, wanted: int) -> None:
        await self.collect()
        with contextlib.suppress(DiskFull):  # A start is refused while a maker has the disk full.
            while sum(job.kind != "event" for job in self.live) < wanted:
                await self.start_one()
            if (await self._home.routines().applied())[0].paused:  # It pauses itself after failures in a row.
                await self._home.routines().resume(ROUTINE)

    async def send_event(self) -> None:
        """Only an event that the gateway acknowledges becomes a job."""
        name = f"{next(self._numbers)}-verified"
        headers = {"Authorization": f"Bearer {self._token}", "Idempotency-Key": name}
        async with httpx2.AsyncClient(base_url=self._gateway, trust_env=False, timeout=120) as http:
            sent = await http.post(
                f"/routines/{ROUTINE}/fire", headers=headers, json={"text": f"Alert {name}."}
            )
        if sent.status_code == 202:
            self.jobs.append(Job(sent.json()["id"], name, "event", "verified"))
        else:
            self.refused_events += 1

    async def marks(self, model: Model) -> dict[str, object]:
        """For each live goal and fan-out, return something that changes whenever it gets further."""
        await self.collect()
        marks: dict[str, object] = {}
        for job in (job for job in self.live if job.kind != "event"):
            calls = sum(len(tally.asked_at) for name, tally in list(model.tallies.items()) if job.owns(name))
            status = await self._stored_status(job)
            marks[job.id] = (calls, status and (status.step, *(child.status for child in status.children)))
        return marks

    async def collect(self) -> None:
        for job in self.live:
            status = await self._stored_status(job)
            if (
                status
                and status.ended
                and not status.unsaved
                and all(each.status != "running" for each in status.children)
            ):
                with contextlib.suppress(LoopwrightError):  # The remote may still be away.
                    if status.has_begun:
                        await _read_work(self._home, job, status)
                    job.status = status.model_copy(update={"ended_at": status.ended_at or datetime.now(UTC)})
                    progress(f"{job.kind} {job.name} ended as {status.status}: {status.reason}")

    async def charged_later(self) -> int:
        """Count the runs whose cost has changed since they ended. This covers calls that name no goal."""
        ended = [(job.status, await self._stored_status(job)) for job in self.jobs if job.status]
        return sum(then.cost_usd != now.cost_usd for then, now in ended if now)

    async def _stored_status(self, job: Job) -> RunStatus | None:
        """Read only the store, since a client that asks Temporal would itself settle a terminated run."""
        session = self._home._session
        with contextlib.suppress(LoopwrightError):
            if key := await session.find(job.id):
                return await session.store.status(key)
            if (firing := await session.store.firing(job.id)) and not firing.is_live:
                return await self._home.routines().firing(ROUTINE, job.id)
        return None


async def _read_work(client: Client, job: Job, status: RunStatus) -> None:
    """A fan-out's pieces keep their own commits, which the root has merged only if they passed."""
    pieces = [child.id for child in status.children if child.phase == "pieces"]
    diffs = {name: await (await client.get(name)).diff() for name in (job.id, *pieces)}
    files = {name: re.split(r"(?m)^diff --git ", diff) for name, diff in diffs.items()}
    job.work = "".join(each for each in files[job.id] if not each.startswith(f"a/{LOG}"))
    logs = (each for name in pieces or [job.id] for each in files[name] if each.startswith(f"a/{LOG}"))
    job.ran = Counter(serial for log in logs for serial in re.findall(r"(?m)^\+(\d+)$", log))
