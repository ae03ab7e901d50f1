"""Simulate a flaky check through the rules for reruns: how often one goal catches it. Nothing is run.

A goal checks its base and one result. Every way of running them meets the same luck, run by run.
Exits 1 if a way catches less than running in turn, or if a sound check is called flaky.

When the machine is short of cores, every rerun that shares it is slowed. A failure may then be loopwright's
own doing, so a check that is caught may get a doubt without being called flaky.
"""

import argparse
import random
import sys
from collections.abc import Callable
from dataclasses import dataclass

from benchmarks.rig import at_least
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.reruns import combine_reruns, counted, reruns_due, was_crowded_out

RERUNS = 2
Fails = Callable[[int, bool], bool]
"""Says whether the run with this number fails, given whether the machine is short of cores."""


@dataclass(frozen=True)
class Way:
    at_once: int
    is_crowded: bool = False
    """Each rerun is short of cores, unless it is made to run alone."""


IN_TURN, CROWDED = Way(1), Way(8, is_crowded=True)
WAYS = {"In turn, as in 0.1.0": IN_TURN, "Side by side": Way(8), "The same, short of cores": CROWDED}


def series(fails: Fails, seconds: float, way: Way, was_flaky: bool) -> CheckResult:
    def run(number: int, is_crowded: bool) -> CheckResult:
        facts = {"exit_code": int(fails(number, is_crowded)), "cpu_wait": float(is_crowded)}
        facts["cpu_seconds"] = seconds / 2 if is_crowded else seconds
        return CheckResult(command="", timed_out=False, seconds=seconds, excerpt="", output="", **facts)

    first = run(0, False)
    rounds = [{"check": first}]
    while due := reruns_due(rounds, RERUNS, was_flaky):
        alone = len(counted(rounds)) < len(rounds)
        for _ in range(min(due, 1 if alone else way.at_once)):
            rerun = run(len(rounds), way.is_crowded and not alone)
            rerun.crowded_out = int(was_crowded_out(rerun, first))
            rounds.append({"check": rerun})
    return combine_reruns(rounds)["check"]


def goal(base: Fails, result: Fails, seconds: float, way: Way) -> list[CheckResult]:
    at_base = series(base, seconds, way, was_flaky=False)
    return [at_base, series(result, seconds, way, at_base.flaky)]


def shares(chance: float, seconds: float, way: Way, goals: int) -> tuple[float, float]:
    """Return the per cent of goals in which the check is caught, and in which it is called flaky."""
    luck, caught, flaky = random.Random(1), 0, 0

    def by_luck() -> Fails:
        draws = [luck.random() < chance for _ in range(20)]
        return lambda number, _: draws[number]

    for _ in range(goals):
        checks = goal(by_luck(), by_luck(), seconds, way)
        caught += any(check.is_unsteady for check in checks)
        flaky += any(check.flaky for check in checks)
    return 100 * caught / goals, 100 * flaky / goals


def main() -> int:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--goals", type=at_least(1), default=5000, help="goals in each cell (5000)")
    goals, is_weaker = parser.parse_args().goals, False
    print("Per cent of goals that catch the check; in brackets, that call it flaky, where that differs.\n")
    print("| Runs that fail | Seconds |", " | ".join(WAYS), "|\n" + "|---" * (len(WAYS) + 2) + "|")
    for chance in (0.02, 0.1, 0.5):
        for seconds in (10, 60, 600):
            found = {way: shares(chance, seconds, way, goals) for way in WAYS.values()}
            cells = (f"{a:.1f}" + (f" ({b:.1f})" if a != b else "") for a, b in found.values())
            print(f"| {chance:.0%} | {seconds} |", " | ".join(cells), "|")
            is_weaker |= any(caught < found[IN_TURN][0] for caught, _ in found.values())

    def when_crowded(_: int, is_crowded: bool) -> bool:
        return is_crowded

    sound = goal(when_crowded, when_crowded, 10, CROWDED)
    is_blamed = any(check.flaky for check in sound)
    print(
        f"\nA check that fails only when it is short of cores is {'' if is_blamed else 'not '}called flaky."
    )
    return int(is_weaker or is_blamed)


if __name__ == "__main__":
    sys.exit(main())
