"""Runs a commit's checks, repeats them, and prepares the commits on which they must run as well."""

from collections.abc import Awaitable, Callable

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.workspaces import release_in_passing
from loopwright.activities.verify.base_rounds import BaseRounds, is_shared
from loopwright.activities.verify.check_runner import CheckRunner, at_the_base, observed
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.setups import granted
from loopwright.adapters.host.check_slots import CheckSlots
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import digest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify import schema
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.originals import BaseTestsOverlay, plan_originals, reported_files
from loopwright.domain.verify.proof.report import FlakyCheck
from loopwright.domain.verify.reruns import (
    CheckRound,
    all_pass,
    at_once,
    combine_reruns,
    counted,
    is_instant,
    reruns_due,
)
from loopwright.domain.verify.verdicts import Verdict


class CheckActivities:
    def __init__(
        self, shared: SharedAdapters, tally: Callable[[schema.TallyInput], Awaitable[Verdict]]
    ) -> None:
        self._shared, self._store, self._mirrors, self._tally = shared, shared.store, shared.mirrors, tally
        self._slots = CheckSlots(shared.settings.checks_at_once)
        self._runner = CheckRunner(shared, self._slots)
        self._base = BaseRounds(shared, self._runner)

    @implements(schema.RUN_CHECK)
    async def run_check(self, call: schema.CheckCall) -> schema.CheckOutput:
        spec = await self._store.spec(call.checking.workspace.run)
        return await self._run(spec, call.checking, call.criterion)

    @implements(schema.CONFIRM_CHECKS)
    async def confirm_checks(self, request: schema.ConfirmChecksInput) -> schema.ConfirmedChecks:
        """Once nothing is due, take the next steps too, which cost less than an activity each would."""
        checked = await self._confirm(request)
        if not checked.due:
            await release_in_passing(self._shared, request.checking.workspace)
            checked.released = True
            if request.tally and not (request.reruns or checked.original_commit):
                checked.verdict = await self._tally(request.tally.model_copy(update={"checked": checked}))
        return checked

    async def _confirm(self, request: schema.ConfirmChecksInput) -> schema.ConfirmedChecks:
        """Rerun the checks, or say which reruns are due. If all pass, mix the commit with the base."""
        checking, run = request.checking, request.checking.workspace.run
        if checking.without_change:
            return schema.ConfirmedChecks(checks=request.checks)
        spec = await self._store.spec(run)
        flaky = await self._store.read(flaky_commands, run, spec)
        results, due = await self._repeat(spec, request, flaky)

        original, without_change = None, None
        is_new = not (checking.original or request.reruns) and checking.workspace.commit != spec.base
        if is_new and results and all_pass(results):
            original, without_change = await self._overlays(spec, checking, results)

        def record(tx: Tx) -> schema.ConfirmedChecks:
            for command in flaky | {check.command for check in results.values() if check.flaky}:
                tx.results.put(_sharer(tx, run, spec), FlakyCheck(command=command), digest(command))
            return schema.ConfirmedChecks(
                checks=request.checks | {name: tx.blobs.put(check) for name, check in results.items()},
                original=tx.blobs.put(original) if original else None,
                original_commit=original.commit if original else None,
                commit_without_change=without_change,
                takes_turns=spec.site.reaches_outside,
                due=due,
            )

        return await self._store.write_in(run, record)

    async def _run(self, spec: Spec, checking: schema.CheckContext, name: str) -> schema.CheckOutput:
        outputs = await self._base.outputs(spec, checking) if is_shared(spec, checking) else {}
        return outputs.get(name) or await self._runner.run(spec, checking, name)

    async def _repeat(
        self, spec: Spec, request: schema.ConfirmChecksInput, flaky: set[str]
    ) -> tuple[CheckRound, schema.DueReruns | None]:
        """Rerun checks here, one after another, if they must take turns or are over in a moment."""
        checking, first = request.checking, gates(spec, request.checks)
        stored = [gates(spec, each) for each in (first, *request.reruns)]
        rounds = await self._store.read(lambda tx: [load_checks(tx, each) for each in stored])
        was_flaky = any(check.command in flaky for check in rounds[0].values())
        reruns = spec.options.flaky_reruns if was_flaky or not checking.original else 0
        in_place = spec.site.reaches_outside or is_instant(rounds[0])
        criteria = _to_repeat(spec, request.checks)
        while due := reruns_due(rounds, reruns, was_flaky):
            numbers = {"rerun": len(rounds), "rounds": len(rounds) + due}
            again = checking.model_copy(update=numbers | {"first": first, "criteria": criteria})
            if not (in_place or (not request.reruns and await self._base.has(spec, again))):
                return combine_reruns(rounds), await self._plan(spec, again, rounds, due)
            results = {name: (await self._run(spec, again, name)).result for name in criteria}
            rounds.append(await self._store.read(load_checks, gates(spec, results)))
        return combine_reruns(rounds), None

    async def _plan(
        self, spec: Spec, checking: schema.CheckContext, rounds: list[CheckRound], due: int
    ) -> schema.DueReruns:
        alone = len(counted(rounds)) < len(rounds)
        most = at_once(rounds[0], spec.options.check_timeout, self._slots.cores, checking.beside_a_maker)
        can_wait = all_pass(rounds[0])
        if checking.baseline:
            # The base's failures decide what is exempt, and a maker's installs must not reach its reruns.
            runs = spec.site.installs_of or checking.workspace.run, spec.site.inherits
            has_installs = await self._store.read(lambda tx: any(granted(tx, run).commands for run in runs))
            can_wait = not (spec.options.allow_failing or has_installs)
        return schema.DueReruns(
            numbers=list(range(len(rounds), len(rounds) + min(due, 1 if alone else most))),
            criteria=checking.criteria,
            rounds=len(rounds) + due,
            alone=alone,
            can_wait=can_wait,
        )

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


def _to_repeat(spec: Spec, checks: dict[str, Ref]) -> list[str]:
    """Leave out the measurements at the end. An earlier one may build what a check needs."""
    ran = [c for c in spec.criteria if c.id in checks]
    while ran and ran[-1].measured:
        ran.pop()
    return [c.id for c in ran]


def load_checks(tx: Tx, checks: dict[str, Ref]) -> CheckRound:
    return {name: tx.blobs.load(ref, CheckResult) for name, ref in checks.items()}


def flaky_commands(tx: Tx, run: str, spec: Spec) -> set[str]:
    """Return the commands that were flaky anywhere in the run's tree, or in the run that it continues."""
    runs = filter(None, (_sharer(tx, run, spec), spec.site.inherits))
    return {row.command for key in runs for row in tx.results.all(key, FlakyCheck)}


def _sharer(tx: Tx, run: str, spec: Spec) -> str:
    """Return the run that keeps the flaky commands. An evaluation's trials must not affect each other."""
    return run if spec.site.sealed else tx.records.root(run)
