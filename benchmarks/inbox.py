"""The inbox's page and `digest`, with few stored runs and with many. It is a part of `infra/bench`.

The stores copy the rows of real runs into SQLite, and each undecided result has a branch in a real
repository. There are four cases: the runs are old or of the last day, and the owner has decided on none or on
all. The stack is down, and rounds are interleaved.

The page is timed as a GET through the whole application, without a socket. A server's first load reads each
item and asks git about each result, so it grows with the repository's branches. Later loads reuse that, as
for an open page, and their mean is taken. `digest` is timed as a whole process.
"""

import argparse
import contextlib
import os
import shutil
import sqlite3
import subprocess
import time
from collections.abc import AsyncIterator
from dataclasses import dataclass
from pathlib import Path
from unittest import mock

import httpx2
from tests.support.harness import CHECK, FIX, World, git, make_repo
from tests.support.stored import query, rewrite

from benchmarks.peers.commands import FEW, LOOPWRIGHT, Command, time_commands
from benchmarks.peers.processes import Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.stored import fill
from benchmarks.rig import progress, running_world
from loopwright.client.home import Home
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.ui.gateway.access import Access
from loopwright.features.ui.gateway.app import make_app
from loopwright.features.ui.gateway.views import _inbox_page
from loopwright.testing import Reply, Request, StandIn, by_turn, call, roles

DAY = 86400
_LOADS = 15  # for each repeat of a command, since a page is much quicker
_CYCLE = [*["answer-right"] * 8, "night-list"]
_QUESTION = "Which database should it use?"
_TASKS = ["Make the answer 42", "Make the answer 42, again", "Pick a database", "Do nothing at all"]


@dataclass(frozen=True)
class Case:
    is_recent: bool
    is_merged: bool

    def __str__(self) -> str:
        return (
            f"{'of the last day' if self.is_recent else 'old'}, {'merged' if self.is_merged else 'undecided'}"
        )


CASES = [Case(is_recent, is_merged) for is_merged in (False, True) for is_recent in (False, True)]


async def inbox(_model: Model, arguments: argparse.Namespace, results: Results) -> None:
    """Eight stored runs in nine are goals. The ninth is a backlog: two results, a question and a failure."""
    pages, digests = [], []
    with StandIn(roles(maker=_maker)) as model, running_world(model, arguments.sandbox) as world:
        world.repo = make_repo(world.home.with_name("repo"))
        await _do_the_runs(world)
        for case in CASES:
            if case.is_merged and not case.is_recent:
                await _decide(world)
            few, some, many = (_store(world, case, n) for n in (FEW, arguments.digested, arguments.stored))
            await _time_pages(case, {FEW: few, arguments.stored: many}, arguments.command_repeats, results)
            for measure in ("first_page_ms", "page_ms"):
                pages.append(_ratio(results, measure, f"inbox, {case}", arguments.stored))
            commands = [
                Command(f"digest, {case}, {runs} runs", [LOOPWRIGHT, "digest"], home, "Verified")
                for runs, home in ((FEW, few), (arguments.digested, some))
            ]
            time_commands(commands, arguments.command_repeats, results)
            digests.append(_ratio(results, "command_ms", f"digest, {case}", arguments.digested))
            for home in (few, some, many):
                shutil.rmtree(home.parent)
    results.conclude("inbox_scale_ratio", max(pages))
    results.conclude("digest_scale_ratio", max(digests))


def _maker(request: Request) -> Reply | str:
    goal = request.text.partition("<goal>")[2][:100]
    if _TASKS[2] in goal:
        return call("report_blocked", reason=_QUESTION)
    return "Done." if _TASKS[3] in goal else by_turn(FIX, "Fixed.")(request)


async def _do_the_runs(world: World) -> None:
    home, options = Home(), {"repo": world.repo, "checks": [CHECK], "max_iterations": 1}
    goal = await (await home.goal("Make the answer right", id="answer-right", **options)).result()
    night = await (await home.backlog(_TASKS, id="night-list", **options)).result()
    endings = [goal.status, *(task.status for task in night.tasks)]
    if endings != ["verified", "verified", "verified", "blocked", "max_iterations"]:
        raise LoopwrightError(f"The runs to copy ended as {', '.join(endings)}. {night.reason}")
    world.stack.down()


async def _decide(world: World) -> None:
    """Empty the inbox, as an owner would."""
    home = Home()
    found = await home.reports().inbox()
    for item in found.ready.items:
        git(world.repo, "merge", "-q", "--no-edit", item.branch)
        git(world.repo, "branch", "-d", item.branch)
    for item in (*found.waiting.items, *found.failed.items):
        await (await home.get(item.id)).discard("Not needed")
    if (await home.reports().inbox()).ready.total:
        raise LoopwrightError("The merges were not noticed.")


def _store(world: World, case: Case, runs: int) -> Path:
    """Make a home with so many runs, and a repository that has a branch for each undecided result."""
    progress(f"Storing {runs} runs: {case}")
    folder = world.home.with_name(f"stored-{runs}")
    repo, source, home = folder / "repo", folder / "source.db", folder / "home"
    shutil.copytree(world.repo, repo)
    with (
        contextlib.closing(sqlite3.connect(world.home / "store.db")) as original,
        contextlib.closing(sqlite3.connect(source)) as copy,
    ):
        original.backup(copy)
    rewrite(source, lambda data: data.replace(bytes(world.repo), bytes(repo)))
    spread = {"apart": 0.9 * DAY / runs} if case.is_recent else {"age": 10 * DAY}
    fill(source, home / "store.db", _CYCLE, runs, **spread)
    tips = "SELECT DISTINCT branch, record ->> 'commit' FROM runs WHERE standing = 'ready'"
    updates = "".join(f"update refs/heads/{name} {tip}\n" for name, tip in query(home / "store.db", tips))
    subprocess.run(["git", "update-ref", "--stdin"], cwd=repo, input=updates, text=True, check=True)
    return home


@contextlib.asynccontextmanager
async def _browser(home: Path) -> AsyncIterator[httpx2.AsyncClient]:
    with mock.patch.dict(os.environ, LOOPWRIGHT_HOME=str(home)):
        app = make_app(Home(), access := Access())
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(app), base_url="http://127.0.0.1") as http:
        await http.get(access.link(""))
        http.base_url = http.base_url.join(access.path)
        yield http


async def _time_pages(case: Case, homes: dict[int, Path], repeats: int, results: Results) -> None:
    shows = "Start a backlog" if case.is_merged else "Ready to merge"
    for repeat in range(repeats):
        for runs, home in rotated(list(homes.items()), repeat):
            _inbox_page.cache_clear()  # Every server in this process shares it.
            async with _browser(home) as http:
                first, *later = [await _load(http, shows) for _ in range(1 + _LOADS)]
            results.add(f"inbox, {case}, {runs} runs", first_page_ms=first, page_ms=sum(later) / _LOADS)


async def _load(http: httpx2.AsyncClient, shows: str) -> float:
    began = time.perf_counter()
    page = await http.get("/")
    seconds = time.perf_counter() - began
    if page.status_code != 200 or shows not in page.text:
        raise LoopwrightError(f"The inbox answered {page.status_code}, without {shows!r}.")
    return seconds * 1000


def _ratio(results: Results, measure: str, subject: str, runs: int) -> float:
    many, few = (results.median(measure, f"{subject}, {each} runs") for each in (runs, FEW))
    return many / few
