"""Runs a commit's checks, and turns their results and the verifiers' answers into verdicts."""

import asyncio

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects
from loopwright.activities.verify.check_runner import CheckRunner, Observations, at_the_base, observed
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult, CheckRound, another_round, combine_reruns
from loopwright.domain.verify.criteria import up_to
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.verify.guard.originals import BaseTestsOverlay, reported_files
from loopwright.domain.verify.guard.review import GuardReview
from loopwright.domain.verify.guard.tampering import CheckComparison
from loopwright.domain.verify.scenes import CaptureResult
from loopwright.domain.verify.verdicts import Verdict, Verification, after_checks, after_judgement, combined


class CheckActivities:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._mirrors, self._runner = store, mirrors, CheckRunner(effects, worktrees)

    @implements(schema.RUN_CHECK)
    async def run_check(self, call: schema.CheckCall) -> schema.CheckOutput:
        spec = await self._store.spec(call.checking.workspace.run)
        return await self._runner.run(spec, call.checking, call.criterion)

    @implements(schema.CONFIRM_CHECKS)
    async def confirm_checks(self, request: schema.ConfirmChecksInput) -> schema.ConfirmedChecks:
        """Rerun the checks that are in doubt. If all pass, see whether the base's tests must run too."""
        checking, spec = request.checking, await self._store.spec(request.checking.workspace.run)
        base = await self._store.read(at_the_base, checking.base_evidence)
        results = await self._repeat(spec, checking, _gates(spec, request.checks), base)

        original = None
        if results and all(check.passed for check in results.values()) and not checking.original:
            original = await self._overlay(spec, checking.workspace.commit, results, base)

        def record(tx: Tx) -> schema.ConfirmedChecks:
            return schema.ConfirmedChecks(
                checks=request.checks | {name: tx.blobs.put(check) for name, check in results.items()},
                original=tx.blobs.put(original) if original else None,
                original_commit=original.commit if original else None,
            )

        return await self._store.write(record)

    @implements(schema.TALLY_CHECKS)
    async def tally_checks(self, request: schema.TallyInput) -> Verdict:
        spec, checked = await self._store.spec(request.run), request.checked
        changed = []
        if request.commit != spec.base:
            changed = await self._mirrors.changed(spec.site.mirror, spec.base, request.commit)

        def tally(tx: Tx) -> Verification:
            checks = _load(tx, checked.checks)
            now = {name: observed(tx, checks[name]) for name in _gates(spec, checked.checks)}
            base = now if request.baseline else at_the_base(tx, request.base_evidence)
            originals = {name: observed(tx, check) for name, check in _load(tx, request.originals).items()}
            compared = [CheckComparison(o, base.get(name), originals.get(name)) for name, o in now.items()]
            review = GuardReview(
                checks=compared,
                options=spec.options,
                protected=protected(spec.protected, changed),
                original=tx.blobs.load(checked.original, BaseTestsOverlay) if checked.original else None,
                warned=request.warned,
            )
            sights = {scene: tx.blobs.load(ref, CaptureResult) for scene, ref in request.sights.items()}
            criteria = up_to(request.stage, spec.criteria)
            return after_checks(request.commit, criteria, checks, review.report(), sights)

        verification = await self._store.read(tally)
        return await self._store.write(_store_verdict, verification)

    async def _repeat(
        self, spec: Spec, checking: schema.CheckContext, first: dict[str, Ref], base: Observations
    ) -> CheckRound:
        was_flaky = any(seen.check.flaky for seen in base.values())
        reruns = spec.options.flaky_reruns if was_flaky or not checking.original else 0
        rounds = [await self._store.read(_load, first)]
        while another_round(rounds, reruns, was_flaky):
            results: dict[str, Ref] = {}
            for name in first:
                checked = await self._runner.run(spec, checking, name, len(rounds), afresh=not results)
                results[name] = checked.result
            rounds.append(await self._store.read(_load, results))
        return {name: combine_reruns([checks[name] for checks in rounds]) for name in first}

    async def _overlay(
        self, spec: Spec, commit: str, checks: CheckRound, base: Observations
    ) -> BaseTestsOverlay | None:
        if commit == spec.base:
            return None
        commands = [check.command for check in checks.values()]
        reported = [path for seen in base.values() if seen.tests for path in reported_files(seen.tests)]
        mirror = self._mirrors.path(spec.site.mirror)
        original = await asyncio.to_thread(overlay, mirror, spec.base, commit, commands, reported)
        if original and spec.site.url:  # The run may change hosts before this is checked.
            await asyncio.to_thread(self._mirrors.keep, spec.site.mirror, original.commit)
        return original


def _gates(spec: Spec, checks: dict[str, Ref]) -> dict[str, Ref]:
    """Return the checks that pass or fail, in the order in which they run."""
    return {c.id: checks[c.id] for c in spec.criteria if c.id in checks and not c.measured}


def _load(tx: Tx, checks: dict[str, Ref]) -> CheckRound:
    return {name: tx.blobs.load(ref, CheckResult) for name, ref in checks.items()}


class VerdictActivities:
    def __init__(self, store: Store) -> None:
        self._store = store

    @implements(schema.WEIGH_JUDGEMENT)
    async def weigh_judgement(self, request: schema.JudgementInput) -> Verdict:
        def weigh(tx: Tx) -> Verdict:
            answer = tx.blobs.text(request.answer) if request.answer else ""
            checked = tx.blobs.load(request.evidence, Verification)
            return _store_verdict(tx, after_judgement(checked, answer, request.verifier))

        return await self._store.write(weigh)

    @implements(schema.COMBINE_VERDICTS)
    async def combine_verdicts(self, request: schema.CombineVerdictsInput) -> Verdict:
        def combine(tx: Tx) -> Verdict:
            parts = [(each, tx.blobs.load(each.evidence, Verification)) for each in request.verdicts]
            verdict = _store_verdict(tx, combined(tx.blobs.load(request.evidence, Verification), parts))
            verdict.out_of_budget = any(each.out_of_budget for each in request.verdicts)
            return verdict

        return await self._store.write(combine)


def _store_verdict(tx: Tx, verification: Verification) -> Verdict:
    return verification.verdict(tx.blobs.put(verification))
