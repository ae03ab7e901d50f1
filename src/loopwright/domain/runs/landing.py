"""Which results can be landed together, and the rules that their merge is judged by."""

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion


def check_landable(run: RunStatus, repo: str) -> None:
    if run.repo != repo:
        problem = f"is a run of {run.repo}, not of {repo}"
    elif run.discarded:
        problem = "was discarded"
    elif run.status != "verified":
        problem = f"ended as {run.status}" if run.ended else f"is still {run.status}"
    elif not (run.branch or (run.kind == "goal" and run.commit not in (None, run.base))):
        problem = "has no branch"
    else:
        return
    raise LoopwrightError(
        f"{run.id} {problem}. Only a verified result can land. `loopwright list --unmerged` shows results."
    )


def joint_criteria(own: list[Criterion], results: list[tuple[str, list[Criterion]]]) -> list[Criterion]:
    """Join the current checks with each result's criteria and goal, without duplicates."""
    every = [criterion for criterion in own if criterion.id != "goal"]
    for number, (goal, criteria) in enumerate(results, 1):
        for criterion in criteria:
            text = f"This goal is met in full: {goal}" if criterion.id == "goal" else criterion.text
            every.append(criterion.model_copy(update={"id": f"r{number}-{criterion.id}", "text": text}))
    distinct: dict[object, Criterion] = {}
    for each in every:
        by_command = each.command and not each.measured
        same = each.command if by_command else (each.text, each.command, each.verifier, str(each.scene))
        distinct.setdefault(same, each.model_copy(update={"stage": 0}))
    return list(distinct.values())


def take_rules(spec: Spec, results: list[Spec]) -> None:
    spec.criteria, spec.stages = joint_criteria(spec.criteria, [(r.goal, r.criteria) for r in results]), []
    for result in results:
        spec.protected[:0] = result.protected  # These go first, because later patterns win.
        spec.agents = result.agents | spec.agents
        spec.lineup.models = result.lineup.models | spec.lineup.models
        spec.options.allow_failing += result.options.allow_failing
        spec.options.allow_test_changes |= result.options.allow_test_changes
        spec.untrusted |= result.untrusted
        spec.issues += [issue for issue in result.issues if issue not in spec.issues]
