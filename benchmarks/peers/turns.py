"""One task at a time: what a turn costs, what the history holds, and what the cache serves.

Each turn is a shell command with 2 KB of output, and all harnesses use the same stand-in and server. A turn
is timed from one reply being ready to the next request arriving. A run gives the median of its first ten
turns and of its last ten, and the runs are interleaved after a warm-up.

The history counts all of a run's workflows. With this instant model many turns share an activity. With a
model that takes over a second, each turn has its own, which about doubles the history.

The cache's share of the maker's input is counted on a goal with two failed verifications and an escalation.
"""

import argparse
import contextlib
from statistics import median

from tests.support.harness import history_bytes

from benchmarks.peers.contenders import MINI, OURS, PYDANTIC_AI, contender, ours
from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.task import Task
from benchmarks.rig import running_world

WINDOW = 10
SETBACKS = 2


async def turns(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    async with contextlib.AsyncExitStack() as stack:
        world = stack.enter_context(running_world(model, arguments.sandbox, shipped_defaults=True))
        contenders = [
            await stack.enter_async_context(contender(name, world, arguments.turns))
            for name in (OURS, PYDANTIC_AI, MINI)
        ]
        for each in contenders:
            await each.do([Task(WINDOW)])
        for repeat in range(arguments.repeats):
            for each in rotated(contenders, repeat):
                task = Task(arguments.turns)
                [notes] = await each.do([task])
                gaps = [seconds * 1000 for seconds in notes["gaps"]]
                measures = {"turn_ms": median(gaps[-WINDOW:]), "early_turn_ms": median(gaps[:WINDOW])}
                if each.name != MINI:
                    histories = await world.histories(task.name)
                    measures["history_mb"] = sum(len(history_bytes(one)) for one in histories) / 1e6
                results.add(each.name, **measures)
    results.compare("turn_ratio", "turn_ms", OURS, PYDANTIC_AI)
    results.compare("early_turn_ratio", "early_turn_ms", OURS, PYDANTIC_AI)
    results.compare("history_ratio", "history_mb", OURS, PYDANTIC_AI)


async def cache(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Once, since tokens are counted and not timed."""
    with running_world(model, arguments.sandbox, shipped_defaults=True) as world:
        loopwright = await ours(world, arguments.cache_turns)
        [notes] = await loopwright.do([Task(arguments.cache_turns, SETBACKS)])
    read, whole = notes["usage"]["cache_read_input_tokens"], sum(notes["usage"].values())
    results.add(
        OURS, maker_input_ktok=whole / 1000, cache_read_ktok=read / 1000, maker_models=len(notes["models"])
    )
    results.conclude("cache_read_share", read / whole)
