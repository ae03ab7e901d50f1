"""Independent runs against PostgreSQL, over a network that adds 5 ms to each round trip.

Whole goals soon use up a small machine's cores, so the store's part of a turn is also measured alone.

Goals run on one worker with the daily cap on, and PostgreSQL syncs its commits. All processes share the
machine's cores, and each size runs once. One process's connections bound the store's part.

The manual's sizing on paper multiplies the costs of a turn among eight goals. It assumes a turn every 10
seconds, goals of 30 turns, and a database 0.5 ms away. Each turn commits twice to the day's account, and
holds that row for a flush of perhaps 1 ms. Giving each worker a part of the day's room would lift that bound.
A worker asks Temporal about fewer than 20 live runs a second, which bounds how soon it notices a terminate.
"""

import argparse
import asyncio
import contextlib
import os
import secrets
import subprocess
import sys
import time
from collections import Counter
from collections.abc import Awaitable, Iterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import psutil
from sqlalchemy import make_url
from temporalio.client import Client as Temporal
from tests.support.fleet import postgres_programs, postgres_server
from tests.support.harness import World

from benchmarks.peers.contenders import Loopwright, new_repo
from benchmarks.peers.processes import Child, Model, child
from benchmarks.peers.results import Results
from benchmarks.peers.task import Task, page
from benchmarks.rig import ROOT, running_world
from loopwright.activities.agent.admission import obey, reserve
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.agent.schema import Conversation, Turn
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.transcripts import Preamble, text_block
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.control import Control
from loopwright.domain.runs.spec import Spec
from loopwright.settings import load_settings

DELAY_SECONDS = 0.005
RUNS = (1, 8, 64)
_STORE_TURNS = 10


@dataclass
class _Meter:
    relay: Child
    processes: dict[str, psutil.Process]

    async def measure(self, work: Awaitable[object], runs: int, turns: int) -> dict[str, float]:
        """Everything but the rate and the cores' share is for one turn, with its part of the goal's steps."""
        before, counted = self._cpu(), Counter(self.relay.ask(""))
        psutil.cpu_percent()
        began = time.perf_counter()
        await work
        wall, busy, turns = time.perf_counter() - began, psutil.cpu_percent() / 100, runs * turns
        counts = Counter(self.relay.ask("")) - counted
        return {
            "fleet_turns_a_second": turns / wall,
            "fleet_cores_busy": busy,
            **{f"fleet_{name}_cpu_ms": (s - before[name]) * 1000 / turns for name, s in self._cpu().items()},
            **{f"fleet_{n}": counts[n] / turns for n in ("round_trips", "writes", "statements", "bytes")},
            "fleet_lone_writes_a_run": counts["lone_writes"] / runs,
        }

    def _cpu(self) -> dict[str, float]:
        return {name: _family_cpu(process) for name, process in self.processes.items()}


async def fleet(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    sizes, turns = [runs for runs in RUNS if runs <= arguments.fleet_runs], arguments.fleet_turns
    with contextlib.ExitStack() as exits:
        world = exits.enter_context(running_world(model, arguments.sandbox, shipped_defaults=True))
        postgres = exits.enter_context(postgres_server(postgres_programs(), syncs=True))
        near = make_url(postgres.new_database())
        socket = f"{near.query['host']}/.s.PGSQL.5432"
        relay = exits.enter_context(
            child(Path(sys.executable), "relay", socket, str(DELAY_SECONDS), cwd=ROOT, env={})
        )
        far = str(near.set(host="127.0.0.1", port=relay.greeting["port"], query={"sslmode": "disable"}))
        goals = _Goals(world, await world.temporal(), new_repo(world, turns), exits, str(near), far)
        common = {"postgres": psutil.Process(postgres.pid()), "relay": psutil.Process(relay.pid)}
        server = psutil.Process(world.stack.server.alive().pid)
        meter = _Meter(relay, common | {"worker": psutil.Process(goals.pid), "temporal": server})
        await goals.do([warm_up := Task(3)])
        for runs in sizes:
            tasks = [Task(turns) for _ in range(runs)]
            measured = await meter.measure(goals.do(tasks), runs, turns)
            memory = psutil.Process(goals.pid).memory_info().rss / 1e6
            results.add(f"{runs} goals", **measured, fleet_worker_mb=memory)
            results.conclude(f"fleet_turns_per_second_{runs}", measured["fleet_turns_a_second"])
        goals.stop()

        store = exits.enter_context(contextlib.closing(Store(world.home, far)))
        spec = await store.spec(await store.find_run(warm_up.name) or "")
        meter = _Meter(relay, common | {"worker": _Alone()})
        for runs in RUNS:
            agents = await asyncio.gather(*(store.write(_new_agent, spec) for _ in range(runs)))
            await asyncio.gather(*(store.has_run(each.run) for each in agents))  # This opens connections.
            work = asyncio.gather(*(_take_turns(store, spec, each) for each in agents))
            results.add(f"{runs} in the store", **await meter.measure(work, runs, _STORE_TURNS))
    results.compare("fleet_scale_ratio", "fleet_turns_a_second", "8 goals", "1 goals")
    results.compare("fleet_store_scale_ratio", "fleet_turns_a_second", "8 in the store", "1 in the store")


class _Goals(Loopwright):
    """One worker of a fleet. The embedded server stands for its cluster, and the client is near the store."""

    def __init__(
        self, world: World, temporal: Temporal, repo: Path, exits: contextlib.ExitStack, near: str, far: str
    ) -> None:
        home, address = world.home.with_name("fleet"), world.stack.find().address
        cluster = {"TEMPORAL_ADDRESS": address, "LOOPWRIGHT_DATABASE_URL": near, "LOOPWRIGHT_HOME": str(home)}
        exits.enter_context(mock.patch.dict(os.environ, cluster))
        super().__init__(world, temporal, repo)
        world.stack.worker.stop()
        self._output = world.home.with_name("fleet.log")
        self._worker = exits.enter_context(_worker(far, self._output))
        self.pid = self._worker.pid
        slot = stack_for(load_settings()).worker
        while not slot.ready():
            self._require_alive()
            time.sleep(0.1)

    def stop(self) -> None:
        self._worker.kill()

    def _log(self) -> str:
        return self._output.read_text(errors="replace")

    def _require_alive(self) -> None:
        if self._worker.poll() is not None:
            raise LoopwrightError(f"{self._log()[-3000:]}\nThe fleet's worker stopped, as above.")


@contextlib.contextmanager
def _worker(url: str, output: Path) -> Iterator[subprocess.Popen[bytes]]:
    command, env = (
        [sys.executable, "-m", "loopwright", "worker"],
        os.environ | {"LOOPWRIGHT_DATABASE_URL": url},
    )
    with output.open("w") as log, subprocess.Popen(command, env=env, stdout=log, stderr=log) as process:
        try:
            yield process
        finally:
            process.kill()


class _Alone(psutil.Process):
    """This process, without the servers that it has started."""

    def children(self, recursive: bool = False) -> list[psutil.Process]:
        return []


def _family_cpu(process: psutil.Process) -> float:
    """With that of its children, ended or not."""
    seconds = 0.0
    for each in (process, *process.children(recursive=True)):
        with contextlib.suppress(psutil.Error):
            seconds += sum(each.cpu_times()[:4])
    return seconds


def _new_agent(tx: Tx, spec: Spec) -> Turn:
    key = secrets.token_hex(8)
    run = Run(key=key, id=key, root_key=key, root_id=key, queue="", base=spec.base, history_events=0)
    tx.records.create(run, key, spec, "")
    tx.controls.put(key, Control(paused=False, budget=1000, daily_budget=100_000, more_iterations=0), [])
    conversation = Conversation(key=f"{key}/make", role="maker", model=spec.lineup.first_maker)
    tx.transcripts.begin(conversation.key, run, "maker", Preamble(system="Read on.", tools=[]))
    return Turn(key="", run=key, root=key, scope=key, conversation=conversation)


async def _take_turns(store: Store, spec: Spec, turn: Turn) -> None:
    """Make the writes of a model call and of its tool's, under the same admission as a real one."""
    key, model = turn.conversation.key, spec.lineup.models[turn.conversation.model]
    usage = Usage(input=1000, output=100)

    def admit(tx: Tx, after: int) -> None:
        control, head = tx.controls.get(turn.root), tx.transcripts.head(key)
        tx.transcripts.entries(key, after)
        quote = Quote(model, head.known_tokens, head.new_bytes, usual=8000, least=1000)
        assert not obey(tx, control) and reserve(tx, spec, turn, control, quote) == quote.usual

    def answer(tx: Tx) -> int:
        tx.ledger.settle(turn.key, usage, model.cost(usage))
        tx.transcripts.amend(key, known_tokens=usage.prompt, new_bytes=0)
        tx.effects.finish(turn.key, "{}")
        return tx.transcripts.append(key, turn.key, "assistant", [text_block("The next page, please.")])

    def show(tx: Tx, number: int) -> None:
        tx.transcripts.append(key, f"{turn.key}/tool", "user", [text_block(page(number))])
        tx.effects.finish(f"{turn.key}/tool", "{}")

    position = 0
    for number in range(_STORE_TURNS):
        turn.key = f"{key}/{number}"
        await store.look_up_effect(turn.key)
        await store.write_in(turn.root, admit, position)
        position = await store.write_in(turn.root, answer)
        await store.claim_effect(f"{turn.key}/tool")
        await store.write_in(turn.root, show, number)
