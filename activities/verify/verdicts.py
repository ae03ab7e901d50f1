"""Turns the results of a commit's checks, and the verifiers' answers, into verdicts."""

import functools
from dataclasses import dataclass
from typing import get_args

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.workspaces import release_in_passing, store_changes
from loopwright.activities.verify.check_runner import at_the_base, observed
from loopwright.activities.verify.checks import flaky_commands, gates, load_checks
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.needs import manifests_at
from loopwright.adapters.git.reading import file_tree, search
from loopwright.adapters.git.secrets import secrets_in_commits
from loopwright.adapters.git.setups import granted
from loopwright.adapters.store.database import Tx
from loopwright.domain.agent.schema import Conversation
from loopwright.domain.common.base import Ref
from loopwright.domain.common.names import EDITOR
from loopwright.domain.llm.transcripts import Preamble, tools_used
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.criteria import up_to
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.verify.guard.originals import BaseTestsOverlay
from loopwright.domain.verify.guard.report import Reminder
from loopwright.domain.verify.guard.results import file_of
from loopwright.domain.verify.guard.review import GuardReview
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.verify.proof.constants import copied_constants
from loopwright.domain.verify.proof.review import ProofReview
from loopwright.domain.verify.proof.sameness import ignoring_comments
from loopwright.domain.verify.proof.spacing import mentions_spacing
from loopwright.domain.verify.reruns import CheckRound
from loopwright.domain.verify.scenes import CaptureResult
from loopwright.domain.verify.verdicts import (
    EarlierRounds,
    Verdict,
    Verification,
    after_checks,
    after_judgement,
    combined,
    with_judgement,
)
from loopwright.domain.workspace.declaring import undeclared
from loopwright.domain.workspace.installs import GrantedPackage


@dataclass(frozen=True)
class _Findings:
    """All that the store holds on one commit."""

    checks: CheckRound
    compared: list[CheckComparison]
    original: BaseTestsOverlay | None
    sights: dict[str, CaptureResult]
    flaky: set[str]
    earlier: EarlierRounds
    packages: list[GrantedPackage]


class VerdictActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._shared, self._store, self._mirrors = shared, shared.store, shared.mirrors

    @implements(schema.TALLY_CHECKS)
    async def tally_checks(self, request: schema.TallyInput) -> Verdict:
        return await self.tally(request)

    async def tally(self, request: schema.TallyInput) -> Verdict:
        spec = await self._store.spec(request.run)
        review = functools.partial(_review, spec, request, await self._store.read(_findings, spec, request))
        verification = await self._mirrors.compare(spec.site.mirror, spec.base, request.commit, review)
        if request.judged:
            verification = with_judgement(verification, await self._store.load(request.judged, Verification))
        verdict = await self._store.write_under(None, _store_verdict, verification)
        if request.judge and verdict.outcome == "unverified":
            verdict.changes = await store_changes(self._store, self._mirrors, spec, request.commit)
        return verdict

    @implements(schema.WEIGH_JUDGEMENT)
    async def weigh_judgement(self, request: schema.JudgementInput) -> Verdict:
        def weigh(tx: Tx) -> Verdict:
            answer = tx.blobs.text(request.answer) if request.answer else ""
            checked = tx.blobs.load(request.evidence, Verification)
            tried = not (request.conversation and answer) or _has_tried(tx, request.conversation)
            return _store_verdict(
                tx, after_judgement(checked, answer, request.verifier, request.second, tried)
            )

        if request.spent:
            await release_in_passing(self._shared, request.spent)
        return await self._store.write_under(None, weigh)

    @implements(schema.COMBINE_VERDICTS)
    async def combine_verdicts(self, request: schema.CombineVerdictsInput) -> Verdict:
        def combine(tx: Tx) -> Verdict:
            parts = [(each, tx.blobs.load(each.evidence, Verification)) for each in request.verdicts]
            verdict = _store_verdict(tx, combined(tx.blobs.load(request.evidence, Verification), parts))
            verdict.out_of_budget = any(each.out_of_budget for each in request.verdicts)
            return verdict

        return await self._store.write_under(None, combine)


def _findings(tx: Tx, spec: Spec, request: schema.TallyInput) -> _Findings:
    def observations(refs: dict[str, Ref]) -> dict[str, CheckObservation]:
        return {name: observed(tx, check) for name, check in load_checks(tx, gates(spec, refs)).items()}

    checked = request.checked
    now = observations(checked.checks)
    base = now if request.baseline else at_the_base(tx, request.base_evidence)
    others = base, observations(request.originals), observations(request.without_change)
    return _Findings(
        checks=load_checks(tx, checked.checks),
        compared=[CheckComparison(seen, *(runs.get(name) for runs in others)) for name, seen in now.items()],
        original=tx.blobs.load(checked.original, BaseTestsOverlay) if checked.original else None,
        sights={scene: tx.blobs.load(ref, CaptureResult) for scene, ref in request.sights.items()},
        flaky=flaky_commands(tx, request.run, spec),
        earlier=tx.blobs.load(request.earlier, Verification).handed_on()
        if request.earlier
        else EarlierRounds(),
        packages=granted(tx, spec.site.installs_of or request.run).packages,
    )


def _review(
    spec: Spec, request: schema.TallyInput, found: _Findings, git: Git, base: str, commit: str
) -> Verification:
    change = Change()
    if commit != base:
        guarded = frozenset(found.original.changed if found.original else ())
        change = Change(file_tree(git, base), file_tree(git, commit), guarded)
    code, proving = ignoring_comments(change), None
    if all(views.now.check.passed for views in found.compared) and not spec.site.sealed:
        failing = (test for v in found.compared if v.base and v.base.tests for test in v.base.tests.failing)
        copied = copied_constants(change, set(map(file_of, failing)), functools.partial(search, git, base))
        failed_before = code in found.earlier.failed
        proving = ProofReview(found.compared, change, found.flaky, copied, failed_before, not spec.proves)
    # A maker's files are examined before they are committed, but `verify` takes anyone's commits.
    asked = spec.request
    is_foreign = isinstance(asked, VerifyRequest) and not (spec.depth or asked.lands) and commit != base
    guard = GuardReview(
        checks=found.compared,
        options=spec.options,
        protected=protected(spec.protected, change.paths),
        original=found.original,
        change=change,
        left_out=request.left_out,
        withheld=request.withheld,
        committed_secrets=secrets_in_commits(git, base, commit) if is_foreign else [],
        is_published=bool(asked.fired),
        idle_tests=bool(proving and proving.idle_tests),
        reminded=get_args(Reminder) if request.warned else found.earlier.reminders,
    )
    criteria = up_to(request.stage, spec.criteria)
    report = guard.report()
    if found.packages and not request.baseline:
        own = {request.run, spec.site.inherits}
        report.concerns += undeclared(found.packages, own, change, manifests_at(git, commit))
    result = after_checks(commit, criteria, found.checks, report, found.sights)
    result.code, result.earlier, result.must_be_tried = code, found.earlier, change.touches_code
    result.spacing_matters = mentions_spacing(spec.described)
    if proving and criteria and result.outcome != "gaps":
        result.proof = proving.proof()
        result.pose_questions(spec.lineup.above(request.maker))
    return result


def _has_tried(tx: Tx, conversation: Conversation) -> bool:
    """Tell whether a verifier ran a command or, if its agent file gives it no shell, viewed a file."""
    preamble = tx.blobs.load(tx.transcripts.head(conversation.key).preamble, Preamble)
    offered = [name for name in ("bash", EDITOR) if any(tool["name"] == name for tool in preamble.tools)]
    keys = filter(None, (conversation.key, conversation.follows))
    return not offered or any(offered[0] in tools_used(tx.transcripts.entries(key)) for key in keys)


def _store_verdict(tx: Tx, verification: Verification) -> Verdict:
    return verification.verdict(tx.blobs.put(verification))
