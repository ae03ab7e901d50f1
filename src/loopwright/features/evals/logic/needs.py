"""How many cases each job needs before it may spend."""

from collections.abc import Collection, Sequence

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import listed
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.logic.suites import EvalCase, held_out
from loopwright.features.evals.schema.results import FEWEST_CASES
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import KNOWLEDGE, SKILL_FILE, takes_entries

MORE_CASES = "`loopwright eval mine` finds cases in the history, and `loopwright eval add` makes one of a run."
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
        advice = "Correct the suite." if broken else MORE_CASES
        advice += ' `"split": "held_out"` holds a case out.' if request.job == "improve" else ""
        raise LoopwrightError(
            f"Too few cases, so no trial was paid for. {job.get(request.job, 'An evaluation')} needs "
            f"{plural(needed, what)}, and the suite has {has}{unusable}. {advice}"
        )


def cases_with_memory(memory: MemoryCopy, cases: Sequence[EvalCase]) -> list[EvalCase]:
    """Return the cases whose arms would differ. Raise if they are too few to measure anything."""
    if is_empty(memory):
        raise LoopwrightError(NO_MEMORY)
    found = [case for case in cases if not is_empty(memory.for_case(case))]
    if len(found) < min(FEWEST_CASES, len(cases)):
        raise LoopwrightError(
            f"Memory is empty for {len(cases) - len(found)} of {plural(len(cases), 'case')}, so no trial was "
            f"paid for: it takes {FEWEST_CASES} with memory. A case gets nothing that was learned from it, "
            "or after its commit. Try again when more work has been merged."
        )
    return found


def is_empty(memory: MemoryCopy) -> bool:
    """Last session alone teaches nothing about another task."""
    return not any(
        text.strip()
        if SKILL_FILE.fullmatch(file) or file.startswith(f"{KNOWLEDGE}/")
        else takes_entries(file)
        and any(entry.section != "session" and not entry.suspended for entry in read_entries(text, file))
        for file, text in memory.files.items()
    )
