"""Runs a commit's checks, repeats them, and prepares the commits on which they must run as well."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects
from loopwright.activities.verify.check_runner import CheckRunner, at_the_base, observed
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult, CheckRound, another_round, combine_reruns
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.originals import BaseTestsOverlay, plan_originals, reported_files
from loopwright.domain.verify.proof.report import FlakyCheck


class CheckActivities:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._mirrors = store, mirrors
        self._runner = CheckRunner(store, effects, mirrors, worktrees)

    @implements(schema.RUN_CHECK)
    async def run_check(self, call: schema.CheckCall) -> schema.CheckOutput:
        spec = await self._store.spec(call.checking.workspace.run)
        return await self._runner.run(spec, call.checking, call.criterion)

    @implements(schema.CONFIRM_CHECKS)
    async def confirm_checks(self, request: schema.ConfirmChecksInput) -> schema.ConfirmedChecks:
        """Rerun the checks that are in doubt. If all pass, mix its tests and code with the base's."""
        checking, run = request.checking, request.checking.workspace.run
        if checking.without_change:
            return schema.ConfirmedChecks(checks=request.checks)
        spec = await self._store.spec(run)
        flaky = await self._store.read(flaky_commands, run, spec)
        results = await self._repeat(spec, checking, gates(spec, request.checks), flaky)

        original, without_change = None, None
        passed = results and all(check.passed for check in results.values())
        if passed and not checking.original and checking.workspace.commit != spec.base:
            original, without_change = await self._overlays(spec, checking, results)

        def record(tx: Tx) -> schema.ConfirmedChecks:
            for command in flaky | {check.command for check in results.values() if check.flaky}:
                tx.results.put(_sharer(tx, run, spec), FlakyCheck(command=command), digest(command))
            return schema.ConfirmedChecks(
                checks=request.checks | {name: tx.blobs.put(check) for name, check in results.items()},
                original=tx.blobs.put(original) if original else None,
                original_commit=original.commit if original else None,
                commit_without_change=without_change,
            )

        return await self._store.write(record)

    async def _repeat(
        self, spec: Spec, checking: schema.CheckContext, first: dict[str, Ref], flaky: set[str]
    ) -> CheckRound:
        rounds = [await self._store.read(load_checks, first)]
        was_flaky = any(check.command in flaky for check in rounds[0].values())
        reruns = spec.options.flaky_reruns if was_flaky or not checking.original else 0
        while another_round(rounds, reruns, was_flaky):
            results: dict[str, Ref] = {}
            for name in first:
                checked = await self._runner.run(spec, checking, name, len(rounds), afresh=not results)
                results[name] = checked.result
            rounds.append(await self._store.read(load_checks, results))
        return {name: combine_reruns([checks[name] for checks in rounds]) for name in first}

    async def _overlays(
        self, spec: Spec, checking: schema.CheckContext, checks: CheckRound
    ) -> tuple[BaseTestsOverlay | None, str | None]:
        """Commit the old tests with the new code, and the new tests with the old code, where they differ."""

        def test_files(tx: Tx) -> list[str]:
            runs = [
                *at_the_base(tx, checking.base_evidence).values(),
                *(observed(tx, c) for c in checks.values()),
            ]
            return [path for seen in runs if seen.tests for path in reported_files(seen.tests)]

        def mix(git: Git, base: str, commit: str) -> tuple[BaseTestsOverlay | None, str | None]:
            old, new = file_tree(git, base), file_tree(git, commit)
            tests = plan_originals(old, new, [check.command for check in checks.values()], reported)
            if not tests.changed:
                return None, None
            original = tests.made(overlay(git, commit, old, new, tests))
            code = Change(old, new, frozenset(original.changed)).without_source() if spec.proves else None
            without_change = overlay(git, commit, old, new, code) if code else None
            # The run may change hosts before these are checked.
            for made in filter(None, (original.commit, without_change) if spec.site.url else ()):
                self._mirrors.keep(spec.site.mirror, made)
            return original, without_change

        reported = await self._store.read(test_files)
        return await self._mirrors.compare(spec.site.mirror, spec.base, checking.workspace.commit, mix)


def gates(spec: Spec, checks: dict[str, Ref]) -> dict[str, Ref]:
    """Return the checks that pass or fail, in the order in which they run."""
    return {c.id: checks[c.id] for c in spec.criteria if c.id in checks and not c.measured}


def load_checks(tx: Tx, checks: dict[str, Ref]) -> CheckRound:
    return {name: tx.blobs.load(ref, CheckResult) for name, ref in checks.items()}


def flaky_commands(tx: Tx, run: str, spec: Spec) -> set[str]:
    """Return the commands that were flaky anywhere in the run's tree, or in the run that it continues."""
    runs = filter(None, (_sharer(tx, run, spec), spec.site.inherits))
    return {row.command for key in runs for row in tx.results.all(key, FlakyCheck)}


def _sharer(tx: Tx, run: str, spec: Spec) -> str:
    """Return the run that keeps the flaky commands. An evaluation's trials must not affect each other."""
    return run if spec.site.sealed else tx.records.root(run)
