"""How evaluations look in a terminal."""

import shlex
from collections.abc import Iterator, Sequence

from loopwright.domain.common.text import StyledLine, dollars, one_line, plural, table_lines
from loopwright.domain.runs.status import RunStatus
from loopwright.features.evals.logic.results import case_results, shown_arm
from loopwright.features.evals.logic.value import RIVAL_HEADINGS, rival_row
from loopwright.features.evals.schema.results import Arm, CaseChanges, CaseResult, Evaluation

_MOST_CASES = 40
_WIDEST_CURVE = 60
_BARS = "▁▂▃▄▅▆▇█"
_GROUPS = {
    "Passed": ("✓", "green"),
    "Failed": ("✗", "red"),
    "Errors, which count as neither": ("!", "yellow"),
    "Out of budget": ("$", "yellow"),
    "Not run": ("·", "dim"),
}
_DECISIONS = {"promoted": "green", "dropped": "red", "inconclusive": "yellow"}


def evaluation_lines(run: RunStatus, found: Evaluation) -> Iterator[StyledLine]:
    parts = [
        [(f"{one_line(found.suite)}, on memory {found.memory_version}", "bold")],
        _cases(run, found) if found.arms and not found.best_value else (),
        _rivals_cases(found) if found.best_value else (),
        _broken(found),
        _arms(found) if run.ended else (),
        _curves(found.arms) if found.sequential else (),
        _comparisons(found),
        [(found.best_value.sentence, "bold")] if found.best_value and run.ended else (),
        shift_lines(found.shift) if found.shift else (),
        _edits(found),
        _rules(found),
    ]
    for part in parts:
        if lines := list(part):
            yield from [*lines, ("", "")]


def shift_lines(moved: CaseChanges) -> Iterator[StyledLine]:
    yield f"Since {moved.before}. {moved.gain.sentence}", ""
    if moved.cost_sentence:
        yield moved.cost_sentence, ""
    for heading, cases, style in (
        ("Newly failing", moved.newly_failing, "red"),
        ("Newly passing", moved.newly_passing, "green"),
        ("Not compared, being missing or an error on one side", moved.not_compared, "yellow"),
    ):
        if cases:
            yield f"{heading} ({len(cases)})", "bold"
            yield from ((f"  {case}", style) for case in cases)
    if not (moved.newly_failing or moved.newly_passing):
        yield "No case newly passes or fails.", ""


def sparkline(curve: Sequence[float | None]) -> str:
    """Draw a bar for each case, or for each few of a long suite. A dot means not graded."""
    step = max(-(-len(curve) // _WIDEST_CURVE), 1)
    spans = ([r for r in curve[at : at + step] if r is not None] for at in range(0, len(curve), step))
    return "".join(_BARS[round(sum(span) / len(span) * (len(_BARS) - 1))] if span else "·" for span in spans)


def _cases(run: RunStatus, found: Evaluation) -> Iterator[StyledLine]:
    names = [arm.name for arm in found.arms]
    shown = shown_arm(names)
    trials = {(t.case, t.outcome): t for t in found.trials if t.arm == shown}

    def group(case: CaseResult) -> str:
        if case.outcome != "error":
            return case.outcome.title()
        if case.out_of_budget:
            return "Out of budget"
        return "Errors, which count as neither" if (case.id, "error") in trials else "Not run"

    for heading, (mark, style) in _GROUPS.items():
        if not (cases := [case for case in run.cases if group(case) == heading and not case.broken]):
            continue
        yield f"{heading} ({len(cases)}{f', in the arm {shown}' if len(names) > 1 else ''})", "bold"
        for case in cases[:_MOST_CASES]:
            rate = f" ({case.pass_rate:.0%} of repeats)" if case.pass_rate not in (None, 0, 1) else ""
            why = "" if heading in ("Passed", "Not run") else one_line(case.reason, 200)
            yield f"  {mark} {case.id}{rate}  {why}".rstrip(), style
        if len(cases) > _MOST_CASES:
            yield f"    and {len(cases) - _MOST_CASES:,} more, which --json lists", "dim"
        trial = trials.get((cases[0].id, cases[0].outcome))
        if heading != "Passed" and trial and trial.run:
            yield f"    See the first: loopwright logs {shlex.quote(trial.run)}", "dim"


def _rivals_cases(found: Evaluation) -> Iterator[StyledLine]:
    """Show each case under every arm, and each arm's first error."""
    ids, names = sorted({trial.case for trial in found.trials}), [arm.name for arm in found.arms]
    marks = {"passed": "✓", "failed": "✗", "error": "!"}
    columns = [[marks[case.outcome] for case in case_results(ids, found.trials, name)] for name in names]
    yield from table_lines(("Case", *names), list(zip(ids, *columns, strict=True))[:_MOST_CASES])
    if len(ids) > _MOST_CASES:
        yield f"and {len(ids) - _MOST_CASES:,} more, which --json lists", "dim"
    for name in names:
        if trial := next((t for t in found.trials if t.arm == name and t.outcome == "error"), None):
            yield f"! The first error of {name}, which is no failure: {one_line(trial.reason, 200)}", "yellow"
            yield from [(f"    See it: loopwright logs {shlex.quote(trial.run)}", "dim")] if trial.run else ()


def _broken(found: Evaluation) -> Iterator[StyledLine]:
    if found.broken:
        yield f"Broken cases, which no agent was paid for ({len(found.broken)})", "bold"
        yield from (
            (f"  ! {case}  {fault}", "yellow") for case, fault in [*found.broken.items()][:_MOST_CASES]
        )
        yield (
            "    Correct them in the suite. If the agent is to supply what is missing, say so in the goal.",
            "dim",
        )


def _comparisons(found: Evaluation) -> Iterator[StyledLine]:
    yield from ((comparison.sentence, "") for comparison in found.gains)
    if found.best_value:
        yield "These changes in cost, and the cost of a pass, are without grading.", "dim"
    elif any(comparison.cost_sentence for comparison in found.gains):
        yield (
            "Costs are compared without grading, and as if each trial had the prompt cache to itself.",
            "dim",
        )


def _arms(found: Evaluation) -> Iterator[StyledLine]:
    if found.best_value:
        return table_lines(RIVAL_HEADINGS, list(map(rival_row, found.arms)))
    headings = ("Arm", "Passed", "Failed", "Errors", "Out of budget", "Pass rate", "Cost/case", "Turns/case")
    rows = [
        (
            *(arm.name, arm.passed, arm.failed, arm.errors, arm.out_of_budget),
            *(_share(arm.pass_rate), dollars(arm.cost_per_case_usd), f"{arm.turns_per_case:.1f}"),
        )
        for arm in found.arms
    ]
    return table_lines(headings, rows)


def _curves(arms: list[Arm]) -> Iterator[StyledLine]:
    third = max(len(arms[0].curve) // 3, 1)
    rows = [
        (a.name, _share(a.first_third), _share(a.last_third), _share(a.coverage), sparkline(a.curve))
        for a in arms
    ]
    yield from table_lines(("Arm", f"First {third}", f"Last {third}", "Coverage", "Learning curve"), rows)
    yield "Coverage is the share of lessons that were checked by running their evidence.", "dim"
    yield "Cases in sequence are not independent, so an interval is only a guide.", "dim"


def _edits(found: Evaluation) -> Iterator[StyledLine]:
    for edit in found.edits:
        yield f"{edit.decision.title()}: {one_line(edit.edit, 400)}", _DECISIONS[edit.decision]
        yield f"  {edit.reason}", ""
        if edit.state == "pending":
            yield f"  It waits for you: loopwright memory approve {edit.change}", "yellow"
        else:
            yield f"  Change {edit.change}: {edit.state}", "dim"
    for change in found.untried:
        yield f"Change {change} was not tried, for want of cases, and stays a candidate.", "yellow"


def _rules(found: Evaluation) -> Iterator[StyledLine]:
    for rule in found.rules:
        yield f"{rule.id}  {one_line(rule.text, 200)}", "bold"
        style = {"gain": "green", "loss": "red"}.get(rule.gain.finding, "")
        yield f"  {rule.verdict.capitalize()}; about {plural(rule.tokens, 'token')}.", style
        yield f"  {rule.gain.sentence} {rule.cost_sentence}".rstrip(), "dim"


def _share(rate: float | None) -> str:
    return "-" if rate is None else f"{rate:.0%}"
