"""What an evaluation found, from single trials up to the comparison of arms."""

import re
from collections.abc import Collection, Iterable, Sequence
from xml.etree.ElementTree import Element, SubElement, indent, tostring

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.statistics import mean
from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import listed
from loopwright.features.evals.logic.costs import paired_change, turns_of
from loopwright.features.evals.logic.gain import paired_gain, pass_rates
from loopwright.features.evals.logic.value import best_value, cost_per_pass
from loopwright.features.evals.schema import results as schema
from loopwright.features.evals.schema.results import CaseChanges, CaseResult, Evaluation, TrialResult

_NOT_XML = re.compile("[\x00-\x08\x0b\x0c\x0e-\x1f\ud800-\udfff\ufffe\uffff]")


def case_results(ids: list[str], trials: list[TrialResult], arm: str) -> list[CaseResult]:
    rates, last = pass_rates(trials, arm), {(t.case, t.outcome): t for t in trials if t.arm == arm}
    results = []
    for case in ids:
        rate = rates.get(case)
        outcome: schema.Grade = "error" if rate is None else "passed" if rate > 0.5 else "failed"
        trial = last.get((case, outcome))
        facts = trial.model_dump(include={"reason", "out_of_budget"}) if trial else {"reason": "Not run."}
        results.append(CaseResult(id=case, outcome=outcome, pass_rate=rate, **facts))
    return results


def summarise_arm(
    ids: list[str], trials: list[TrialResult], arm: str, broken: Collection[str] = ()
) -> schema.Arm:
    cases, own = case_results(ids, trials, arm), [trial for trial in trials if trial.arm == arm]
    graded = [trial for trial in own if trial.outcome != "error"]
    curve, third = [case.pass_rate for case in cases], max(len(cases) // 3, 1)
    return schema.Arm(
        name=arm,
        passed=sum(case.outcome == "passed" for case in cases),
        failed=sum(case.outcome == "failed" for case in cases),
        errors=sum(c.outcome == "error" and not (c.out_of_budget or c.id in broken) for c in cases),
        out_of_budget=sum(case.out_of_budget for case in cases),
        pass_rate=_average(curve),
        cost_per_case_usd=_average(trial.cost_usd for trial in graded) or 0,
        turns_per_case=_average(trial.turns for trial in graded) or 0,
        curve=curve,
        first_third=_average(curve[:third]),
        last_third=_average(curve[-third:]),
        coverage=_average(trial.lesson == "checked" for trial in own if trial.lesson not in (None, "none")),
        cost_usd=sum(trial.cost_usd for trial in own),
        cost_per_pass_usd=cost_per_pass(trials, arm),
    )


def comparisons(trials: list[TrialResult], arms: list[str], rivals: bool = False) -> list[schema.Comparison]:
    """Compare each arm with each that knows less, or each of several `rivals` with each named before it."""
    ordered = arms[::-1] if rivals else [arm for arm in ("memory", "history", "none") if arm in arms]
    rates = {arm: pass_rates(trials, arm) for arm in ordered}
    return [
        schema.Comparison(
            arm=arm,
            against=less,
            gain=paired_gain(rates[less], rates[arm]),
            **dict(changes_in_cost(trials, less, arm)),
        )
        for place, arm in enumerate(ordered)
        for less in reversed(ordered[place + 1 :])
    ]


def changes_in_cost(trials: list[TrialResult], before: str, after: str) -> schema.WithCosts:
    cost, turns = paired_change(trials, before, after), paired_change(trials, before, after, turns_of)
    return schema.WithCosts(cost=cost, turns=turns)


def with_costs(moved: CaseChanges, before: Evaluation, after: Evaluation) -> CaseChanges:
    """Add the change in cost between two evaluations."""
    trials = [
        trial.model_copy(update={"arm": side})
        for side, found in {"before": before, "after": after}.items()
        for trial in found.trials
        if trial.arm == shown_arm([arm.name for arm in found.arms] or ["memory"])
    ]
    if any(trial.comparable_cost_usd is None for trial in trials if trial.run):  # 0.1.0 kept only the bill.
        trials = [trial.model_copy(update={"comparable_cost_usd": None}) for trial in trials]
    return moved.model_copy(update=dict(changes_in_cost(trials, "before", "after")))


def shown_arm(arms: Sequence[str]) -> str:
    """Return the arm whose results are an evaluation's `cases`."""
    return "memory" if "memory" in arms else arms[-1]


def shift(before_id: str, before: list[CaseResult], after_id: str, after: list[CaseResult]) -> CaseChanges:
    was, now = ({case.id: case.outcome for case in cases} for cases in (before, after))
    moves = {case: (was.get(case, "error"), now.get(case, "error")) for case in now | was}
    old, new = ({c.id: c.pass_rate for c in cases if c.pass_rate is not None} for cases in (before, after))
    return CaseChanges(
        before=before_id,
        after=after_id,
        newly_passing=[case for case, move in moves.items() if move == ("failed", "passed")],
        newly_failing=[case for case, move in moves.items() if move == ("passed", "failed")],
        not_compared=[case for case, move in moves.items() if "error" in move],
        gain=paired_gain(old, new),
    )


def compare(before_id: str, before: list[CaseResult], after_id: str, after: list[CaseResult]) -> CaseChanges:
    """Refuse if no case can be compared, because "nothing newly fails" would look like a pass."""
    if {case.id for case in before}.isdisjoint(case.id for case in after):
        raise LoopwrightError(f"{before_id} and {after_id} share no case. Compare two runs of one suite.")
    moved = shift(before_id, before, after_id, after)
    if not moved.gain.cases:
        raise LoopwrightError(
            f"No case was graded in both {before_id} and {after_id}. `loopwright status` shows their errors."
        )
    return moved


def _average(values: Iterable[float | None]) -> float | None:
    known = [float(value) for value in values if value is not None]
    return mean(known) if known else None


def report(
    suite: schema.SuiteSummary,
    trials: list[TrialResult],
    edits: list[schema.GatedEdit],
    rules: list[schema.RuleGain],
    shift: CaseChanges | None,
) -> tuple[list[CaseResult], Evaluation]:
    cases = case_results(suite.ids, trials, suite.shown_arm)
    for case, heading in zip(cases, suite.cases, strict=True):
        case.tags, case.held_out = heading.tags, heading.held_out
        if case.id in suite.broken:
            case.broken, case.reason = True, suite.broken[case.id]
    arms = [summarise_arm(suite.ids, trials, arm, suite.broken) for arm in suite.arms]
    for arm in arms:
        if rival := suite.rivals.get(arm.name):
            arm.maker, arm.model = rival.maker, rival.model
    return cases, Evaluation(
        suite=suite.name,
        memory_version=schema.version_of(suite.memory),
        sequential=suite.sequential,
        arms=arms,
        gains=comparisons(trials, suite.arms, bool(suite.rivals)),
        best_value=best_value(trials, arms) if suite.rivals else None,
        edits=edits,
        rules=rules,
        shift=shift,
        trials=trials,
        broken=suite.broken,
        untried=suite.untried,
    )


def why_ungraded(found: Evaluation) -> str | None:
    """Say so if an evaluation, or one of its arms, has no result, since it then measured nothing."""
    groups = {"": found.trials}
    groups |= {f" under `{a.name}`": [t for t in found.trials if t.arm == a.name] for a in found.arms}
    for where, trials in groups.items():
        if trials and all(trial.outcome == "error" for trial in trials):
            return f"No case could be graded{where}. {trials[0].reason}"
    return None


def headline(cases: list[CaseResult], found: Evaluation) -> str:
    sentences = []
    if found.best_value:
        counts = ", ".join(f"{arm.name} {arm.passed} of {arm.passed + arm.failed}" for arm in found.arms)
        sentences += [f"Graded cases that passed: {counts}.", found.best_value.sentence]
    elif found.arms:
        passed, errors = (sum(case.outcome == each for case in cases) for each in ("passed", "error"))
        unpaid = sum(case.out_of_budget for case in cases)
        apart = [(errors - unpaid - len(found.broken), "had an error"), (unpaid, "ran out of budget")]
        rest = "".join(f", {count:,} {what}" for count, what in apart if count)
        sentences.append(f"{passed} of {plural(len(cases) - len(found.broken), 'case')} passed{rest}.")
    if found.broken:
        sentences.append(f"Left out, since the case's check cannot run: {listed(list(found.broken))}.")
    sentences += [comparison.sentence for comparison in found.gains if not found.best_value]
    if moved := found.shift:
        counts = f"{len(moved.newly_passing)} newly pass and {len(moved.newly_failing)} newly fail"
        sentences.append(f"Since {moved.before}, {counts}.")
    if decisions := [edit.decision for edit in found.edits]:
        counts = ", ".join(f"{decisions.count(each)} {each}" for each in dict.fromkeys(decisions))
        sentences.append(f"{plural(len(decisions), 'edit')} tried: {counts}.")
    if untried := list(found.untried.values()):
        sentences.append(f"{plural(len(untried), 'candidate')} not tried. {untried[0]}")
    if found.rules:
        earning = sum(rule.gain.finding == "gain" for rule in found.rules)
        sentences.append(f"Of {plural(len(found.rules), 'rule')}, {earning} showed a gain.")
    return " ".join(sentences)


def as_junit(run_id: str, cases: list[CaseResult], found: Evaluation) -> bytes:
    counts = {
        "tests": str(len(cases)),
        "failures": str(sum(case.outcome == "failed" for case in cases)),
        "errors": str(sum(case.outcome == "error" for case in cases)),
    }
    report = Element("testsuites", counts)
    suite = SubElement(report, "testsuite", counts, name=found.suite, skipped="0")
    properties = SubElement(suite, "properties")
    for name, value in {"run": run_id, "memory_version": found.memory_version}.items():
        SubElement(properties, "property", name=name, value=value)
    for case in cases:
        test = SubElement(suite, "testcase", classname=found.suite, name=case.id)
        if case.outcome != "passed":
            tag = "failure" if case.outcome == "failed" else "error"
            kind = "out_of_budget" if case.out_of_budget else "broken" if case.broken else case.outcome
            SubElement(test, tag, type=kind, message=case.reason).text = case.reason
    indent(report)
    body = _NOT_XML.sub("\ufffd", tostring(report, encoding="unicode"))
    return f'<?xml version="1.0" encoding="utf-8"?>\n{body}\n'.encode()
