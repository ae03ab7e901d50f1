"""Measure loopwright against its peers, with a scripted model. Exits with 1 if a target is missed.

The peers are pydantic-ai with its Temporal integration, mini-swe-agent as a floor that is not durable, and
loopwright's last release, which is installed from this repository's history. Rivals run by turns, since a
machine's speed drifts. Each part's method opens its module in benchmarks/peers: `turns` also holds the part
`cache`, `commands` holds `cli` and `stored`, and `crowd` also holds `release`. That of `inbox` is in
benchmarks/inbox.py.
"""

import argparse
import asyncio
import os
import signal
import sys
import time
from importlib.metadata import version

from benchmarks import inbox
from benchmarks.peers import checks, commands, crowd, fleet, short, tools, turns
from benchmarks.peers.contenders import MINI, PYDANTIC_AI
from benchmarks.peers.install import PINS, RELEASE, install
from benchmarks.peers.processes import stand_in
from benchmarks.peers.results import Results
from benchmarks.rig import at_least, conditions, progress
from loopwright.adapters.stack.tools import TEMPORAL
from loopwright.domain.common.errors import LoopwrightError

PARTS = {
    "turns": turns.turns,
    "cache": turns.cache,
    "short": short.short,
    "checks": checks.checks,
    "cli": commands.cli,
    "tools": tools.tools,
    "stored": commands.stored,
    "inbox": inbox.inbox,
    "fleet": fleet.fleet,
    "release": crowd.beside_the_release,
    "crowd": crowd.crowd,  # last, since the disk is busy for a while afterwards
}
PEERS = {
    "turns": (PYDANTIC_AI, MINI),
    "short": (PYDANTIC_AI, RELEASE),
    "checks": (RELEASE,),
    "crowd": (PYDANTIC_AI,),
    "release": (RELEASE,),
}
SIZES = {  # the least, the default, and what it counts
    "turns": (turns.WINDOW, 100, "turns: turns in the task"),
    "repeats": (1, 5, "turns: runs of each harness"),
    "cache_turns": (turns.WINDOW, 50, "cache: turns in the goal"),
    "short_repeats": (1, 9, "short: goals of each harness"),
    "check_seconds": (2, 6, "checks: seconds that one run of the check takes"),
    "check_repeats": (1, 1, "checks: runs of each goal"),
    "command_repeats": (1, 9, "cli, stored, inbox: runs of each command"),
    "stored": (commands.FEW + 1, 10_000, "stored, inbox: runs in the larger store"),
    "digested": (commands.FEW + 1, 3_000, "inbox: runs in the larger store, for the digest"),
    "fleet_runs": (8, 64, "fleet: the most goals at once, of 1, 8 and 64"),
    "fleet_turns": (3, 30, "fleet: turns in each goal"),
    "release_turns": (crowd.WARM_UP_TURNS, 50, "release: turns in each goal"),
    "release_repeats": (1, 2, "release: crowds of each version"),
    "goals": (1, 50, "crowd, release: tasks at once"),
    "crowd_turns": (crowd.WARM_UP_TURNS, 100, "crowd: turns in each task"),
    "crowd_repeats": (1, 1, "crowd: runs of each harness"),
}


def parse() -> argparse.Namespace:
    parser = argparse.ArgumentParser(prog="infra/bench", description=__doc__)
    parser.add_argument("--json", action="store_true", help="print JSON in place of tables")
    parser.add_argument("--only", nargs="+", action="extend", choices=PARTS, help="the parts to run")
    for name, (least, default, counts) in SIZES.items():
        flag = f"--{name.replace('_', '-')}"
        parser.add_argument(
            flag, type=at_least(least), default=default, metavar="N", help=f"{counts} ({default})"
        )
    parser.add_argument("--sandbox", choices=["bubblewrap", "none"], default="bubblewrap")
    return parser.parse_args()


def versions() -> dict[str, str]:
    shared = ("temporalio", "anthropic", "pydantic")
    return {name: version(name) for name in ("loopwright", *shared)} | {
        "temporal-cli": TEMPORAL.version,
        **{name: PINS[name] for name in ("pydantic-ai-slim", "mini-swe-agent", "litellm")},
        **{f"the peers' {name}": PINS[name] for name in shared if PINS[name] != version(name)},
    }


async def measure(parts: list[str], arguments: argparse.Namespace) -> Results:
    for stop in (signal.SIGTERM, signal.SIGHUP):  # unwind as for Ctrl-C, so that nothing is left running
        signal.signal(stop, lambda *_: signal.raise_signal(signal.SIGINT))
    held = {
        "machine": conditions().rstrip("."),
        "load_before": round(os.getloadavg()[0], 1),
        "sandbox": arguments.sandbox,
    }
    held |= {name: getattr(arguments, name) for name in SIZES}
    results, began = Results({"conditions": held, "versions": versions()}), time.monotonic()
    with stand_in() as model:
        for part in parts:
            progress(f"== {part}")
            await PARTS[part](model, arguments, results)
    held["seconds"] = round(time.monotonic() - began)
    return results


def main() -> int:
    arguments = parse()
    parts = [part for part in PARTS if part in (arguments.only or PARTS)]
    os.environ.pop("PYTHONDONTWRITEBYTECODE", None)  # an installed program does not compile at each start
    try:
        for peer in sorted({peer for part in parts for peer in PEERS.get(part, ())}):
            install(peer)
        results = asyncio.run(measure(parts, arguments))
    except LoopwrightError as error:
        progress(str(error))
        return 2
    except KeyboardInterrupt:
        return 130
    results.print_json() if arguments.json else results.print_tables({MINI: f"{MINI} (floor)"})
    return any(figure.missed for figure in results.figures.values())


if __name__ == "__main__":
    sys.exit(main())
