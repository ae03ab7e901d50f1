"""Fire a routine many times, half of them repeats, and kill the gateway midway.

Eight callers send each idempotency key twice. After half of the answers the gateway gets SIGKILL, and a new
one takes the rest, including the fires that were cut off. Starts are counted in Temporal's own list. To keep
it short, a few firings run their goal, and the others stay queued.
"""

import argparse
import asyncio
import collections
import os
import random
import statistics
import time
from dataclasses import dataclass, field

import httpx2
from tests.support.harness import FIXER, World, make_repo, until
from tests.support.webhooks import gateway

from benchmarks import rig
from benchmarks.rig import Figure
from loopwright.client.home import Home

NAME = "alert"
CALLERS = 8


@dataclass
class Tally:
    unsent: collections.deque[str]
    acknowledged: list[tuple[str, str]] = field(default_factory=list)
    """Each key with the id that it was given."""
    seconds: list[float] = field(default_factory=list)
    cut_off: int = 0
    refused: int = 0


async def serve_and_fire(tally: Tally, token: str, kill_after: int | None) -> None:
    """Until every key has an answer, or the gateway is dead. A key that has none goes back in the queue."""

    async def call() -> None:
        while tally.unsent:
            key, began = tally.unsent.popleft(), time.monotonic()
            headers = {"Authorization": f"Bearer {token}", "Idempotency-Key": key}
            try:
                answer = await http.post(f"/routines/{NAME}/fire", headers=headers, json={"text": key})
            except httpx2.TransportError:
                tally.unsent.append(key)
                tally.cut_off += 1
                return
            if answer.status_code != 202:
                tally.refused += 1
                continue
            tally.acknowledged.append((key, answer.json()["id"]))
            tally.seconds.append(time.monotonic() - began)
            if len(tally.acknowledged) == kill_after:
                process.kill()

    with gateway() as (process, url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=120) as http:
            await asyncio.gather(*(call() for _ in range(CALLERS)))


async def executions(world: World) -> collections.Counter[str]:
    """How often Temporal started a firing, by its id, once they have all ended."""
    temporal = await world.temporal()

    async def settled() -> bool:
        await asyncio.sleep(2)  # Temporal's listing lags
        return not (await temporal.count_workflows("ExecutionStatus = 'Running'")).count

    await until(settled, seconds=3600)
    found = temporal.list_workflows("WorkflowType = 'Routine'")
    return collections.Counter([each.id.removeprefix("routine/") async for each in found])


async def benchmark(world: World, arguments: argparse.Namespace) -> list[Figure]:
    keys = [f"key-{number}" for number in range(arguments.fires // 2)] * 2
    random.Random(arguments.seed).shuffle(keys)
    os.environ["LOOPWRIGHT_FIRES_PER_HOUR"] = str(len(keys))
    world.script(maker=FIXER)
    routines = Home().routines()
    routine = {
        "run": {"goal": "Look into the alert", "checks": ["true"]},
        "overlap": True,
        "max_per_hour": arguments.runs,
        "max_queued": len(keys) // 2,
        "digest": False,
    }
    await routines.add(NAME, routine, repo=make_repo(world.home.parent / "repo"))
    token, tally = await Home().tokens().issue(NAME), Tally(collections.deque(keys))

    await serve_and_fire(tally, token, kill_after=len(keys) // 2)
    rig.progress(f"Killed the gateway after {len(tally.acknowledged)} answers")
    await serve_and_fire(tally, token, kill_after=None)
    rig.progress("Waiting for the first runs to end")

    async def have_ended() -> bool:
        await asyncio.sleep(2)
        return sum(run.ended for run in await Home().runs(arguments.runs)) == min(
            arguments.runs, len(keys) // 2
        )

    await until(have_ended, seconds=3600)
    queued = await routines.remove(NAME)  # The rest would wait an hour.
    started = await executions(world)

    pairs = set(tally.acknowledged)
    ids = {run for _, run in pairs}
    history = await routines.history(NAME, limit=len(keys))
    recorded = {(firing.trigger.text, firing.id) for firing, _ in history}
    ran = [status for firing, status in history if firing.state != "skipped"]
    return [
        Figure("Fires acknowledged", len(tally.acknowledged), at_least=len(keys)),
        Figure("Fires refused", tally.refused, at_most=0),
        Figure("Fires cut off by the kill, and sent again", tally.cut_off, at_least=1),
        Figure("Distinct ids", len(ids), at_least=len(keys) // 2, at_most=len(keys) // 2),
        Figure("Ids without the text of their key", len(pairs - recorded), at_most=0),
        Figure("Acknowledged, and never started", len(ids - started.keys()), at_most=0),
        Figure("Started more than once", sum(count > 1 for count in started.values()), at_most=0),
        Figure("Started, and never acknowledged", len(started.keys() - ids), at_most=0),
        Figure("Neither run nor queued", len(ids) - len(ran) - len(queued), at_most=0),
        Figure("Goals run", len(ran), at_least=min(arguments.runs, len(ids))),
        Figure("Goals that did not succeed", sum(not status.succeeded for status in ran), at_most=0),
        Figure("Median time to acknowledge, ms", 1000 * statistics.median(tally.seconds)),
        Figure("99th percentile, ms", 1000 * statistics.quantiles(tally.seconds, n=100)[-1]),
    ]


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--fires", type=rig.at_least(40), default=1000)
    parser.add_argument("--runs", type=rig.at_least(1), default=10, help="firings past this many stay queued")
    parser.add_argument("--seed", type=int, default=1)
    rig.main(benchmark, parser)
