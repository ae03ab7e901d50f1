"""Decide whether a run is worth a distiller, and on which tier. A smooth run seldom teaches anything."""

import re
from collections import Counter
from collections.abc import Iterable
from dataclasses import dataclass, field

from loopwright.domain.common.text import plural
from loopwright.domain.llm.models import Usage, to_dollars
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.llm.transcripts import TranscriptEntry, readable
from loopwright.domain.runs.options import Options, Tier
from loopwright.domain.runs.status import RunStatus

_MANY_FAILED_CALLS, _MANY_TURNS = 5, 40
_FAILED_COMMAND = re.compile(r"^\[(?:exit status \d+|stopped at the time limit .*)\]$", re.M)
_GAVE_UP = ("stalled", "max_iterations", "out_of_budget", "timed_out")
_ONLY_JUDGE = ("verifier", "router", "describer")
_A_DISTILLATION = Usage(input=15_000, output=2000)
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


def distiller_tier(run: RunStatus, gaps: int, lineup: Lineup) -> Tier:
    """The top tier is for a hard failure: a goal that was tried more than once, and not met."""
    return "orchestrator" if run.status in _GAVE_UP and gaps > 1 else tier_for(run.cost_usd, lineup)


def tier_for(work_usd: float, lineup: Lineup) -> Tier:
    """A lesson can save no more than such work costs, so cheap work gets the cheapest distiller."""
    return "worker" if work_usd >= 2 * _usual_cost("worker", lineup) else "grader"


def review_is_due(runs_that_taught: int, work_usd: float, dream_every: int, lineup: Lineup) -> bool:
    """Both figures count from the last review. An owner who asks for reviews more often gets them."""
    has_paid_for_it = work_usd >= 10 * _usual_cost("orchestrator", lineup)
    return dream_every < _RUNS_FOR_A_REVIEW or (runs_that_taught >= _RUNS_FOR_A_REVIEW and has_paid_for_it)


def _usual_cost(tier: Tier, lineup: Lineup) -> float:
    return to_dollars(lineup.models[lineup.tiers[tier]].cost(_A_DISTILLATION))
