"""Decide whether a run is worth a distiller, and on which tier. A smooth run seldom teaches anything."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopwright.domain.common.text import plural
from loopwright.domain.llm.transcripts import TranscriptEntry, readable
from loopwright.domain.runs.options import Options, Tier
from loopwright.domain.runs.status import RunStatus

_MANY_FAILED_CALLS, _MANY_TURNS = 5, 40
_FAILED_COMMAND = re.compile(r"^\[(?:exit status \d+|stopped at the time limit .*)\]$", re.M)
_GAVE_UP = ("stalled", "max_iterations", "out_of_budget", "timed_out")
_ONLY_JUDGE = ("verifier", "router", "describer")
_RUNS_FOR_A_REVIEW = Options().dream_every


@dataclass
class Effort:
    """The makers' turns and failed calls, by conversation."""

    turns: Counter[str] = field(default_factory=Counter)
    failed_calls: Counter[str] = field(default_factory=Counter)

    def count(self, entries: Iterable[TranscriptEntry]) -> None:
        for entry in entries:
            self.turns[entry.conversation] += entry.role == "assistant"
            results = (block for block in entry.content if block["type"] == "tool_result")
            self.failed_calls[entry.conversation] += sum(
                bool(block.get("is_error") or _FAILED_COMMAND.search(readable(block))) for block in results
            )


def began_work(run: RunStatus) -> bool:
    worked = any(cost.usage.output and cost.role not in _ONLY_JUDGE for cost in run.costs)
    return worked or bool(run.failures)


def signals(run: RunStatus, gaps: int, effort: Effort) -> list[str]:
    """Say what went wrong. An outage or a refusal says nothing about the repository."""
    failed_calls, turns = (max(each.values(), default=0) for each in (effort.failed_calls, effort.turns))
    found = {
        f"it ended as {run.status}": run.status in (*_GAVE_UP, "blocked", "rejected"),
        f"{plural(gaps, 'iteration')} did not pass": gaps > 0,
        f"a maker had {failed_calls} calls fail": failed_calls >= _MANY_FAILED_CALLS,
        f"a maker took {turns} turns": turns >= _MANY_TURNS,
        "CI failed": bool(run.failures),
    }
    return [signal for signal, holds in found.items() if holds]


def distiller_tier(run: RunStatus, gaps: int) -> Tier:
    """The top tier is for a hard failure: a goal that was tried more than once, and not met."""
    return "orchestrator" if run.status in _GAVE_UP and gaps > 1 else "worker"


def review_is_worth_it(runs_that_taught: int, dream_every: int, is_oversized: bool) -> bool:
    """Tell whether an automatic upkeep buys the model's review. An owner who wants it sooner gets it."""
    return is_oversized or dream_every < _RUNS_FOR_A_REVIEW or runs_that_taught >= _RUNS_FOR_A_REVIEW
