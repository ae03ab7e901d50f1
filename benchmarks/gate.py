"""Simulate the gate: how often it promotes and drops harmful, neutral and helpful edits.

No model is called. Each case has its own chance of passing, drawn from Beta(0.5, 0.5), so most cases are
easy or hard. A helpful edit makes a random share of the cases always pass, and a harmful one always fail.
"""

import argparse
import collections
import random

from loopwright.features.evals.logic.gain import decide, paired_gain
from loopwright.features.evals.schema.results import LEAST_CASES, MARGIN, Gain, GateDecision

SIZES = (8, 12, 20, 30, 50, 100)
EDITS = {"Harmful, −20": -0.2, "Neutral": 0.0, "Helpful, +20": 0.2, "Helpful, +40": 0.4}
DECISIONS: tuple[GateDecision, ...] = ("promoted", "dropped", "inconclusive")


def simulate(dice: random.Random, cases: int, repeats: int, effect: float) -> Gain:
    """`effect` is the true change in pass rate, from -0.5 to 0.5."""

    def pass_rate(chance: float) -> float:
        return sum(dice.random() < chance for _ in range(repeats)) / repeats

    before, after = {}, {}
    for case in map(str, range(cases)):
        chance = dice.betavariate(0.5, 0.5)
        touched = dice.random() < 2 * abs(effect)  # a touched case moves by a half, on average
        before[case] = pass_rate(chance)
        after[case] = pass_rate(float(effect > 0) if touched else chance)
    return paired_gain(before, after)


def cell(cases: int, repeats: int, effect: float, options: argparse.Namespace) -> str:
    dice = random.Random(f"{cases} {repeats} {effect}")
    gains = (simulate(dice, cases, repeats, effect) for _ in range(options.trials))
    counts = collections.Counter(decide(gain, options.margin, options.least_cases) for gain in gains)
    return " / ".join(f"{100 * counts[decision] / options.trials:.1f}" for decision in DECISIONS)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--trials", type=int, default=4000, help="comparisons for each cell")
    parser.add_argument("--margin", type=float, default=MARGIN)
    parser.add_argument("--least-cases", type=int, default=LEAST_CASES)
    options = parser.parse_args()
    if options.trials < 1:
        parser.error("--trials must be at least 1")
    print(f"Per cent {' / '.join(DECISIONS)}, of {options.trials:,} simulated edits a cell.\n")
    print(f"| Held-out cases | Repeats | {' | '.join(EDITS)} |")
    print("|---" * (2 + len(EDITS)) + "|")
    for repeats in (1, 3):
        for cases in SIZES:
            cells = (cell(cases, repeats, effect, options) for effect in EDITS.values())
            print(f"| {cases} | {repeats} | {' | '.join(cells)} |")


if __name__ == "__main__":
    main()
