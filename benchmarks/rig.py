"""What the benchmarks share: a stack of their own, the command line, and the report."""

import argparse
import asyncio
import contextlib
import json
import os
import platform
import sys
import tempfile
from collections.abc import Callable, Coroutine, Iterator
from dataclasses import asdict, dataclass
from pathlib import Path
from typing import Any, NoReturn, Protocol

import psutil
from rich.console import Console
from rich.table import Table
from tests.support.harness import World

from loopwright.adapters.stack.launcher import Stack
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings
from loopwright.testing import StandIn

ROOT = Path(__file__).resolve().parent.parent
TOOL_CACHE = ROOT / ".tool_cache"
_SCRUBBED = ("ANTHROPIC_", "CLAUDE_", "LOOPWRIGHT_", "XDG_", "OTEL_", "TEMPORAL_")


@dataclass(frozen=True)
class Figure:
    name: str
    value: float
    at_least: float | None = None
    at_most: float | None = None

    @property
    def missed(self) -> bool:
        too_low = self.at_least is not None and self.value < self.at_least
        return too_low or (self.at_most is not None and self.value > self.at_most)

    @property
    def target(self) -> str:
        bounds = {"≥": self.at_least, "≤": self.at_most}
        return ", ".join(f"{sign} {bound:g}" for sign, bound in bounds.items() if bound is not None)


class Endpoint(Protocol):
    url: str
    api_key: str


Benchmark = Callable[[World, argparse.Namespace], Coroutine[Any, Any, list[Figure]]]


def main(benchmark: Benchmark, parser: argparse.ArgumentParser, shipped_defaults: bool = False) -> NoReturn:
    """Run a benchmark and print its figures. Exits with 1 if one misses its target."""
    parser.add_argument("--json", action="store_true", help="print JSON in place of a table")
    parser.add_argument("--sandbox", choices=["bubblewrap", "none"], default="bubblewrap")
    arguments = parser.parse_args()
    try:
        with (
            StandIn("unscripted", keep_requests=False) as model,
            running_world(model, arguments.sandbox, shipped_defaults) as world,
        ):
            figures = asyncio.run(benchmark(world, arguments))
            figures.append(
                Figure("Requests that the stand-in rejected", len(world.model.rejections), at_most=0)
            )
    except LoopwrightError as error:
        sys.exit(str(error))
    (print_json if arguments.json else print_table)(figures)
    sys.exit(any(figure.missed for figure in figures))


def at_least(least: int) -> Callable[[str], int]:
    """An argument type."""

    def count(text: str) -> int:
        if int(text) < least:
            raise argparse.ArgumentTypeError(f"must be at least {least}")
        return int(text)

    return count


def progress(text: str) -> None:
    print(text, file=sys.stderr, flush=True)


@contextlib.contextmanager
def running_world(model: Endpoint, sandbox: str, shipped_defaults: bool = False) -> Iterator[World]:
    """A running stack in a temporary folder, which sees none of the user's keys or settings."""
    with tempfile.TemporaryDirectory(prefix="loopwright-benchmark-") as folder:
        for name in [name for name in os.environ if name.startswith(_SCRUBBED)]:
            del os.environ[name]
        os.environ.update(HOME=folder, LOOPWRIGHT_CACHE=str(TOOL_CACHE))
        world = World(Path(folder) / "home", model, sandbox)
        if shipped_defaults:
            for name in ("BACKOFF", "DAILY_BUDGET", "DESCRIBE_COMMITS"):
                del world.environ[f"LOOPWRIGHT_{name}"]
            settings = Settings(home=world.home, cache=TOOL_CACHE, sandbox=sandbox)
            world.stack = Stack(settings, os.environ | world.environ)
        else:
            world.environ["LOOPWRIGHT_LEARN"] = "false"
        os.environ.update(world.environ)
        try:
            world.stack.up(progress)
            yield world
        finally:
            world.stack.down()


def conditions() -> str:
    memory = psutil.virtual_memory().total / 2**30
    return (
        f"Scripted model. {platform.system()} {platform.machine()}, {os.cpu_count()} cores, "
        f"{memory:.0f} GiB, Python {platform.python_version()}."
    )


def print_json(figures: list[Figure]) -> None:
    rows = [asdict(figure) | {"missed": figure.missed} for figure in figures]
    print(json.dumps({"conditions": conditions(), "figures": rows}, indent=2))


def print_table(figures: list[Figure]) -> None:
    table = Table("Figure", "Measured", "Target", "", caption=conditions())
    for figure in figures:
        table.add_row(figure.name, f"{round(figure.value, 2):g}", figure.target, "MISSED" * figure.missed)
    Console().print(table)
