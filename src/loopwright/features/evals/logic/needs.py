"""How many cases each job needs before it may spend."""

from collections.abc import Collection, Sequence

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import listed
from loopwright.features.evals.logic.suites import EvalCase, held_out
from loopwright.features.evals.schema.results import FEWEST_CASES
from loopwright.features.evals.schema.workflow import EvaluateRequest

MORE_CASES = (
    "`loopwright eval mine` finds cases in the history, and `loopwright eval add` makes one of a run."
)
NO_MEMORY = (
    "Memory is empty, so there is nothing to measure, and nothing was spent. "
    "It fills as you run goals and correct them, or with `loopwright memory add`."
)


def gate_needs(request: EvaluateRequest) -> int:
    return max(request.least_cases, FEWEST_CASES)


def require_cases(request: EvaluateRequest, cases: Sequence[EvalCase], broken: Collection[str] = ()) -> None:
    """Raise if the job could decide nothing with the cases that are not `broken`."""
    usable = [case for case in cases if case.id not in broken]
    if request.job == "improve":
        has, needed, what = len(held_out(usable)), gate_needs(request), "held-out case"
    else:
        has, needed, what = len(usable), FEWEST_CASES if request.job in ("ablate", "measure") else 1, "case"
    if has < needed:
        job = {"improve": "The gate", "ablate": "Weighing a rule", "measure": "An interval"}
        unusable = f", since the check of {listed(list(broken))} cannot run" if broken else ""
        counted = " with the merged runs" if request.extra_suite else ""
        advice = "Correct the suite." if broken else MORE_CASES
        advice += ' `"split": "held_out"` holds a case out.' if request.job == "improve" else ""
        raise LoopwrightError(
            f"Too few cases, so no trial was paid for. {job.get(request.job, 'An evaluation')} needs "
            f"{plural(needed, what)}, and the suite has {has}{counted}{unusable}. {advice}"
        )


def require_memory(with_memory: int, cases: int) -> None:
    """Raise if memory reaches too few cases to measure anything."""
    if with_memory < FEWEST_CASES:
        raise LoopwrightError(
            f"Memory is empty for {cases - with_memory} of {plural(cases, 'case')}, so no trial was paid "
            f"for: it takes {FEWEST_CASES} with memory. A case gets nothing that was learned from it, or "
            "after its commit. Try again when more work has been merged."
        )
