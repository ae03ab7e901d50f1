"""Simulate the gate: how often it promotes and drops edits of each kind. No model is called.

Each case has its own chance of passing and its own usual cost. A helpful edit makes a random share of the
cases always pass, and a harmful one always fail. Exits 1 if a neutral edit is promoted 5% of the time.

The results are made up, and go through the gate's own code. A trial's cost varies about its case's by some
30%. With heavy tails, one trial in twenty costs five times as much or more, and half of those end in an
error. Wild costs vary by a factor of 4.5. In the rows with several attempts, an inconclusive edit is tried
again as the suite grows.

An edit that gives up fails at a tenth of the cost. One marked -20 makes 40% of the cases always fail, which
costs 20 points where half pass, and 38 where 95% do. The rates are for one edit, so many rounds give luck
more chances. A small suite cannot show that an edit breaks a rare case.
"""

import argparse
import collections
import random
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from loopwright.features.evals.logic.gate import gate_decision
from loopwright.features.evals.schema.results import LEAST_CASES, MARGIN, GateDecision, TrialResult


@dataclass(frozen=True)
class Edit:
    effect: float = 0
    """The true change in pass rate, from -0.5 to 0.5, on a suite that passes half of the time."""
    cost: float = 1
    cost_of_failing: float = 1


@dataclass(frozen=True)
class Suite:
    chances: tuple[float, float] = (0.5, 0.5)
    """Each case's chance of passing comes from the beta distribution with these parameters."""
    spread: float = 0.3
    """A trial's cost is log-normal about its case's, with this sigma."""
    runaways: float = 0
    """This share of trials costs many times as much, and half of those end in an error."""


EDITS = {"Harmful, −20": Edit(-0.2), "Neutral": Edit(), "Helpful, +20": Edit(0.2), "Helpful, +40": Edit(0.4)}
CHEAPER_EDITS = {
    "40% cheaper": Edit(cost=0.6),
    "Gives up where it would fail": Edit(cost_of_failing=0.1),
    "Gives up, −20": Edit(-0.2, cost_of_failing=0.1),
    "40% cheaper, −20": Edit(-0.2, cost=0.6),
}
SUITES = {
    "Half pass": Suite(),
    "Coin tosses": Suite((50, 50)),
    "10% pass": Suite((0.2, 1.8)),
    "95% pass": Suite((1.9, 0.1)),
    "95% pass, heavy tails": Suite((1.9, 0.1), spread=1, runaways=0.05),
    "All pass, wild costs": Suite((1000, 0.001), spread=1.5),
}
DECISIONS: tuple[GateDecision, ...] = ("promoted", "dropped", "inconclusive")
SIZES = (8, 20, 50, 100)
GROWING = tuple(range(8, 28, 2))
MOST_FALSE = 0.05


def trials_of(dice: random.Random, suite: Suite, edit: Edit, cases: int, repeats: int) -> list[TrialResult]:
    def trial(case: str, arm: str, chance: float, usual: float, edit: Edit) -> TrialResult:
        passed, runs_away = dice.random() < chance, dice.random() < suite.runaways
        cost = usual * dice.lognormvariate(0, suite.spread) * edit.cost
        cost *= (1 if passed else edit.cost_of_failing) * (5 * dice.paretovariate(1.2) if runs_away else 1)
        if runs_away and dice.random() < 0.5:
            return TrialResult(case=case, arm=arm, outcome="error", cost_usd=cost)
        return TrialResult(case=case, arm=arm, outcome="passed" if passed else "failed", cost_usd=cost)

    trials, unedited = [], Edit()
    for case in map(str, range(cases)):
        chance, usual = dice.betavariate(*suite.chances), dice.lognormvariate(0, 0.7)
        # The pass rate of a touched case moves by a half, on average.
        edited = float(edit.effect > 0) if dice.random() < 2 * abs(edit.effect) else chance
        for _ in range(repeats):
            trials += (
                trial(case, "before", chance, usual, unedited),
                trial(case, "after", edited, usual, edit),
            )
    return trials


@dataclass(frozen=True)
class Simulation:
    edits: int
    margin: float = MARGIN
    least_cases: int = LEAST_CASES

    def shares(
        self, suite: Suite, edit: Edit, sizes: Sequence[int], repeats: int = 1
    ) -> dict[GateDecision, float]:
        """Try each edit at the first size, and again at the next for as long as it is inconclusive."""
        dice = random.Random(f"{suite} {edit} {sizes} {repeats}")

        def fate() -> GateDecision:
            for attempt, cases in enumerate(sizes, 1):
                trials = trials_of(dice, suite, edit, cases, repeats)
                ruling = gate_decision(trials, "before", "after", self.margin, self.least_cases, attempt)
                if ruling.decision != "inconclusive":
                    break
            return ruling.decision

        counts = collections.Counter(fate() for _ in range(self.edits))
        return {decision: counts[decision] / self.edits for decision in DECISIONS}


def row(*cells: object) -> None:
    print(f"| {' | '.join(map(str, cells))} |", flush=True)


def table(title: str, *headings: str) -> None:
    print(f"\n{title}\n")
    row(*headings)
    print("|---" * len(headings) + "|")


def per_cent(shares: Iterable[float]) -> str:
    return " / ".join(f"{100 * share:.1f}" for share in shares)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=2000, help="simulated edits for each cell")
    parser.add_argument("--margin", type=float, default=MARGIN)
    parser.add_argument("--least-cases", type=int, default=LEAST_CASES)
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    shares = Simulation(options.trials, options.margin, options.least_cases).shares
    legend = f"Per cent {' / '.join(DECISIONS)}."

    table("Per cent of neutral edits that are promoted.", "Held-out cases", *SUITES)
    worst = 0.0
    for sizes in (*((size,) for size in SIZES), (8, 20, 50, 100), GROWING):
        promoted = [shares(suite, Edit(), sizes)["promoted"] for suite in SUITES.values()]
        label = f"{sizes[0]} to {sizes[-1]}, in {len(sizes)} attempts" if sizes[1:] else sizes[0]
        row(label, *(per_cent([share]) for share in promoted))
        worst = max(worst, *promoted)

    table(f"Edits that change the cost. {legend}", "Suite", "Held-out cases", *CHEAPER_EDITS)
    for name in ("Half pass", "95% pass"):
        for size in SIZES[:3]:
            cells = (shares(SUITES[name], edit, [size]) for edit in CHEAPER_EDITS.values())
            row(name, size, *(per_cent(cell.values()) for cell in cells))

    table(f"Edits that change the pass rate. {legend}", "Held-out cases", "Repeats", *EDITS)
    for size, repeats in (*((size, 1) for size in SIZES), (20, 3)):
        found = {name: shares(Suite(), edit, [size], repeats) for name, edit in EDITS.items()}
        row(size, repeats, *(per_cent(cell.values()) for cell in found.values()))
        worst = max(worst, found["Neutral"]["promoted"])
    raise SystemExit(int(worst >= MOST_FALSE))


if __name__ == "__main__":
    main()
