"""Goals whose time goes on the project's own check, timed in runs of that check.

Each goal has one turn and an instant model. Its check is a suite that either waits or computes. The figures
are when the maker starts, on a new commit and on one that was checked before, and when the goal ends, with
and without a new test. Then ten goals start at once, and the runs of the check at their base are counted. The
release does the same.

On two cores, a check that computes cannot end a goal in under four runs: the first of its six is alone, and
the other five go two at a time. Its figures are also the noisiest, since the same work can take much longer
from one run to the next.
"""

import argparse
import asyncio
import subprocess
import tempfile
import time
from pathlib import Path
from statistics import fmean

import psutil
from tests.support.harness import commit, make_repo

from benchmarks.peers.contenders import OURS
from benchmarks.peers.install import RELEASE
from benchmarks.peers.processes import PATH, Model
from benchmarks.peers.results import Results, rotated
from benchmarks.peers.task import Task, pages
from benchmarks.peers.versions import Version, running

GOALS = 10
_CHECK = "python3 -m unittest -q"
_SLOW_TESTS = 6
_SUITE = """\
import time, unittest

class Suite(unittest.TestCase):
    def test_answer(self): self.assertEqual(open("answer.txt").read(), "42\\n")
"""
_NEW_TEST = '    def test_new(self): self.assertIn("42", open("answer.txt").read())\n'


async def checks(model: Model, arguments: argparse.Namespace, results: Results) -> None:
    seconds = arguments.check_seconds / _SLOW_TESTS
    suites = {"": f"time.sleep({seconds})", "busy_": f"sum(range({_additions_in(seconds)}))"}
    with (
        running(OURS, model, arguments.sandbox) as ours,
        running(RELEASE, model, arguments.sandbox) as release,
        tempfile.TemporaryDirectory() as folder,
    ):
        for version in (ours, release):
            warm_up = _new_repo(Path(folder), "pass")
            await asyncio.to_thread(version.run, [Task(1)], warm_up, [_CHECK])
        for repeat in range(arguments.check_repeats):
            for version in rotated([ours, release], repeat):
                for prefix, work in suites.items():
                    found = await asyncio.to_thread(
                        _time_goals, version, model, _new_repo(Path(folder), work)
                    )
                    results.add(version.name, **{prefix + name: value for name, value in found.items()})
        for version in (ours, release):
            results.add(
                version.name, base_runs=await _count_base_runs(version, _new_repo(Path(folder), "pass"))
            )
    timed = ("maker_start_runs", "known_maker_start_runs", "goal_end_runs", "tested_goal_end_runs")
    for name in (*timed, *(f"busy_{each}" for each in timed), "base_runs"):
        results.conclude(name, results.median(name, OURS))


def _time_goals(version: Version, model: Model, repo: Path) -> dict[str, float]:
    """Run a goal, the same goal again, and on a new commit one whose maker also adds a test."""
    plain_runs = [_run_plainly(repo)]

    def goal(task: Task) -> tuple[float, float]:
        """The machine's speed drifts, so the unit is measured before the goal and after it."""
        [timing] = version.run([task], repo, [_CHECK])
        plain_runs.append(_run_plainly(repo))
        one_run = fmean(plain_runs[-2:])
        return (model.notes(task)["began"] - timing.began) / one_run, timing.seconds / one_run

    (start, end), (known_start, _) = goal(Task(1)), goal(Task(1))
    commit(repo, {"new_test.txt": _NEW_TEST})
    return {
        "maker_start_runs": start,
        "known_maker_start_runs": known_start,
        "goal_end_runs": end,
        "tested_goal_end_runs": goal(Task(1, adds_test=True))[1],
    }


def _run_plainly(repo: Path) -> float:
    env, began = {"PATH": PATH, "PYTHONDONTWRITEBYTECODE": "1"}, time.perf_counter()
    subprocess.run(_CHECK.split(), cwd=repo, env=env, capture_output=True)
    return time.perf_counter() - began


async def _count_base_runs(version: Version, repo: Path) -> int:
    """Count from outside, by the worker's processes: at the base, this check runs `sleep 2.41`."""
    check, seen = f'sleep "2.$(cat answer.txt)"; {_CHECK}', set[int]()
    tasks = [Task(1) for _ in range(GOALS)]
    goals = asyncio.get_running_loop().run_in_executor(None, version.run, tasks, repo, [check])
    worker = psutil.Process(version.stack["worker_pid"])
    while not (await asyncio.wait([goals], timeout=0.2))[0]:
        own = {each.pid for each in worker.children(recursive=True)}
        sleeping = (
            each for each in psutil.process_iter(["cmdline"]) if each.info["cmdline"] == ["sleep", "2.41"]
        )
        seen |= own & {each.pid for each in sleeping}
    goals.result()
    return len(seen)


def _new_repo(folder: Path, work: str) -> Path:
    slow = "".join(f"    def test_{number}(self): {work}\n" for number in range(_SLOW_TESTS))
    files = {"answer.txt": "41\n", "pages.txt": pages(1), "test_it.py": _SUITE + slow}
    return make_repo(Path(tempfile.mkdtemp(dir=folder)) / "repo", files)


def _additions_in(seconds: float) -> int:
    """A fixed amount of work takes longer when it has to share a core, as a real suite does."""
    sample, began = 20_000_000, time.process_time()
    sum(range(sample))
    return int(sample * seconds / (time.process_time() - began))
