"""Classifies a failure from its evidence, and chooses the action. No model is involved."""

from collections.abc import Iterator

from loopwright.domain.common.text import plural
from loopwright.domain.verify.guard.results import listed
from loopwright.features.triage.logic.commands import without
from loopwright.features.triage.logic.inquiry import Investigation
from loopwright.features.triage.logic.signs import error_line
from loopwright.features.triage.logic.versions import named_in
from loopwright.features.triage.schema.findings import Action, FailureClass, TriageFinding

_ADVICE: dict[FailureClass, tuple[Action, str]] = {
    "bug": ("not_fixed", "Fix it."),
    "dependency": ("not_fixed", "Go back to the old version, or adapt the code to the new one."),
    "flake": ("documented", "Find what differs between runs: time, order, randomness or shared state."),
    "env": ("escalated", "Provide it in CI. If only the sandbox lacks it, set `pass_env` or `services`."),
    "infra": ("escalated", "Look at the CI machine. If only the sandbox is at fault, see its settings."),
    "unknown": ("escalated", "Give the command that CI ran with --check, and its commit with --base."),
}


def classify(inquiry: Investigation) -> tuple[FailureClass, str]:
    results, sign = set(inquiry.results), inquiry.cluster.sign
    if results == {"passed", "failed"}:
        return "flake", "it passes and fails with no change"
    if sign:
        return sign.kind, sign.cause
    if results == {"passed"}:
        return "flake", "it failed in CI, and passes here with no change"
    if not results:
        return "unknown", "it could not be reproduced"
    if packages := _blamed(inquiry):
        return "dependency", f"a change in the version of {listed(packages, 5)}"
    return "bug", "it fails every time"


def _blamed(inquiry: Investigation) -> list[str]:
    """Return the packages whose new version caused the failure."""
    packages = inquiry.change.packages if inquiry.change else []
    named = named_in(inquiry.cluster.message, packages)
    if inquiry.rolled_back == "passed":
        return named or packages
    if inquiry.last_good and inquiry.rolled_back == "failed":
        return []  # Today's code fails even with the old versions.
    # If a commit passed in CI and fails here, the cause is in what is installed.
    return named or (packages if inquiry.vouched and inquiry.bounds[1] is None else [])


def rollback(inquiry: Investigation) -> str | None:
    """Return the rollback commit, if it fixes this failure and breaks nothing else."""
    holds = inquiry.rolled_back == "passed" and not inquiry.rollback_broke
    return inquiry.change.rollback if inquiry.change and holds else None


def proof_of_fix(inquiry: Investigation) -> tuple[list[str], list[str]]:
    """Return the checks that a fix must pass, and the other clusters' tests that may still fail."""
    cluster, green = inquiry.cluster, inquiry.green
    own = [inquiry.narrow] if inquiry.isolated and inquiry.narrow else []
    if rest := without(cluster.check or "", inquiry.neighbours, cluster.tests):
        # A script or make may start unittest, which takes no notice of pytest's options.
        return [*own, rest, *green], [] if "pytest" in (cluster.check or "") else inquiry.neighbours
    # The narrowest command may still run a test of the same name elsewhere, or another case of this one.
    return [*(own or [cluster.check or ""]), *green], inquiry.neighbours


def finding(inquiry: Investigation) -> TriageFinding:
    kind, cause = classify(inquiry)
    action, advice = _ADVICE[kind]
    return TriageFinding(
        tests=inquiry.cluster.tests,
        kind=kind,
        cause=cause,
        error=error_line(inquiry.cluster.message),
        evidence=[*_of_runs(inquiry), *_of_history(inquiry), *_of_versions(inquiry)],
        repro=inquiry.repro,
        last_good=inquiry.last_good,
        first_bad=inquiry.first_bad,
        action=action,
        next_step=advice,
    )


def _of_runs(inquiry: Investigation) -> Iterator[str]:
    results = inquiry.results
    if inquiry.cluster.in_ci:
        yield "It failed in CI."
    if results:
        runs = plural(len(results), "run")
        yield f"It failed {results.count('failed')} of {runs} at {inquiry.line[0][:8]}."
    else:
        yield "No check ran it here."
    if inquiry.alone and not inquiry.isolated and "absent" not in inquiry.alone:
        yield f"Run alone it {inquiry.alone[0]}, so other tests may affect it."
    if sign := inquiry.cluster.sign:
        yield f"The output says: {sign.line}"


def _of_history(inquiry: Investigation) -> Iterator[str]:
    (bad, clear), line = inquiry.bounds, inquiry.line
    if clear:
        before = "passes" if inquiry.last_good else "does not exist or cannot run"
        gap = "the next commit" if inquiry.first_bad else f"{clear - bad} commits later"
        yield f"It {before} at {line[clear][:8]}, and fails at {line[bad][:8]}, {gap}."
    elif bad:
        given = ", which was given as good" if inquiry.vouched else ""
        yield f"It also fails here at {line[bad][:8]}, {plural(bad, 'commit')} back{given}."


def _of_versions(inquiry: Investigation) -> Iterator[str]:
    change = inquiry.change
    if change and change.packages:
        yield f"Versions changed in {listed(change.files, 5)}: {listed(change.packages)}."
        if named := named_in(inquiry.cluster.message, change.packages):
            yield f"The output names {listed(named)}."
    elif change and inquiry.history:
        yield "No dependency changed its version in between."
    if inquiry.rolled_back:
        how = {"passed": "passes", "failed": "still fails", "absent": "cannot run"}[inquiry.rolled_back]
        broke = f", and these fail anew: {listed(inquiry.rollback_broke)}" if inquiry.rollback_broke else ""
        yield f"With only the dependencies put back, it {how}{broke}."
