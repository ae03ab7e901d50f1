"""Samples, the figures made of them, and how both are shown."""

import json
from collections import defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import replace
from statistics import median
from typing import Any

from rich.console import Console
from rich.table import Table

from benchmarks.rig import Figure, progress

TARGETS = {
    "turn_ratio": Figure("Harness time a turn, against pydantic-ai", 0, at_most=0.3),
    "early_turn_ratio": Figure("The same in the first ten turns", 0, at_most=0.5),
    "maker_start_runs": Figure("The maker starts, in runs of a check that waits", 0, at_most=1.7),
    "known_maker_start_runs": Figure("The same, on a commit checked before", 0, at_most=0.7),
    "goal_end_runs": Figure("A one-turn goal ends, in runs of that check", 0, at_most=4),
    "tested_goal_end_runs": Figure("The same, if it also adds a test", 0, at_most=4),
    "busy_maker_start_runs": Figure("The maker starts, in runs of a check that computes", 0, at_most=1.7),
    "busy_known_maker_start_runs": Figure("The same, on a commit checked before", 0, at_most=0.7),
    "busy_goal_end_runs": Figure("A one-turn goal ends, in runs of that check", 0, at_most=4),
    "busy_tested_goal_end_runs": Figure("The same, if it also adds a test", 0, at_most=4),
    "base_runs": Figure("Runs of the check at the base, for ten goals at once", 0, at_most=3),
    "history_ratio": Figure("History size, against pydantic-ai", 0, at_most=0.01),
    "cache_read_share": Figure("The maker's input read from cache", 0, at_least=0.9),
    "short_goal_ratio": Figure("A three-turn goal, against release 0.1.0", 0, at_most=0.5),
    "short_goal_peer_ratio": Figure("The same, against pydantic-ai's three turns", 0),
    "throughput_ratio": Figure("Turns a second in a crowd, against pydantic-ai", 0, at_least=1.5),
    "memory_ratio": Figure("Worker's peak memory in a crowd, against pydantic-ai", 0, at_most=0.5),
    "throughput_release_ratio": Figure("Turns a second in a crowd, against release 0.1.0", 0, at_least=1),
    "memory_release_ratio": Figure("Worker's peak memory in a crowd, against the same", 0, at_most=1),
    "fleet_turns_per_second_1": Figure("Turns a second on PostgreSQL 5 ms away, with one run", 0),
    "fleet_turns_per_second_8": Figure("The same with 8 runs", 0),
    "fleet_turns_per_second_64": Figure("The same with 64 runs", 0),
    "fleet_scale_ratio": Figure("Turns a second with 8 runs, against one", 0, at_least=4),
    "fleet_store_scale_ratio": Figure("The same for the store's part of a turn alone", 0, at_least=4),
    "help_ratio": Figure("--help, against importing anthropic", 0, at_most=0.25),
    "status_ratio": Figure("status of a live run, against the same", 0, at_most=0.3),
    "tools_mb": Figure("MB of disk for the tools that a first start fetches", 0, at_most=250),
    "list_scale_ratio": Figure("list with many stored runs, against few", 0, at_most=1.5),
    "status_scale_ratio": Figure("status with many stored runs, against few", 0, at_most=1.5),
    "inbox_scale_ratio": Figure("The inbox with many stored runs, against few, at worst", 0, at_most=1.5),
    "digest_scale_ratio": Figure("digest with many stored runs, against few, at worst", 0, at_most=1.5),
}


class Results:
    def __init__(self, about: dict[str, Any]) -> None:
        self.about = about
        self.figures: dict[str, Figure] = {}
        self._samples: defaultdict[str, defaultdict[str, list[float]]] = defaultdict(
            lambda: defaultdict(list)
        )

    def add(self, subject: str, **measures: float) -> None:
        progress(f"{subject}: " + ", ".join(f"{name} {value:.4g}" for name, value in measures.items()))
        for name, value in measures.items():
            self._samples[name][subject].append(value)

    def median(self, measure: str, subject: str) -> float:
        return median(self._samples[measure][subject])

    def conclude(self, key: str, value: float) -> None:
        self.figures[key] = replace(TARGETS[key], value=value)

    def compare(self, key: str, measure: str, subject: str, against: str) -> None:
        self.conclude(key, self.median(measure, subject) / self.median(measure, against))

    def print_json(self) -> None:
        document = {key: figure.value for key, figure in self.figures.items()} | {
            "missed": [key for key, figure in self.figures.items() if figure.missed],
            "targets": {key: _bounds(figure) for key, figure in self.figures.items()},
            "measured": {
                measure: {subject: _summary(samples) for subject, samples in subjects.items()}
                for measure, subjects in self._samples.items()
            },
        }
        print(json.dumps(document | self.about, indent=2))

    def print_tables(self, labels: Mapping[str, str]) -> None:
        measured = Table("Measure", "Of", "Median", "Least to most", "Runs")
        for measure, subjects in self._samples.items():
            for index, (subject, samples) in enumerate(subjects.items()):
                spread = f"{min(samples):.4g} to {max(samples):.4g}" if len(samples) > 1 else ""
                cells = labels.get(subject, subject), f"{median(samples):.4g}", spread, str(len(samples))
                measured.add_row("" if index else measure, *cells)
        targets = Table("Figure", "Measured", "Target", "")
        for figure in self.figures.values():
            targets.add_row(figure.name, f"{figure.value:.3g}", figure.target, "MISSED" * figure.missed)
        console = Console()
        console.print(measured, targets)
        for title, section in self.about.items():
            facts = ", ".join(f"{name}={value}" for name, value in section.items())
            console.print(f"{title}: {facts}", markup=False, highlight=False)


def _bounds(figure: Figure) -> dict[str, float]:
    bounds = {"at_least": figure.at_least, "at_most": figure.at_most}
    return {name: bound for name, bound in bounds.items() if bound is not None}


def _summary(samples: Sequence[float]) -> dict[str, Any]:
    return {"median": median(samples), "least": min(samples), "most": max(samples), "samples": samples}


def rotated(items: Sequence[Any], by: int) -> list[Any]:
    """So that nobody always goes first, or always follows the same rival."""
    by %= len(items)
    return [*items[by:], *items[:by]]
