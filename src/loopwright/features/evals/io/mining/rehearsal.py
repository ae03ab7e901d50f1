"""Grade doing nothing and the real commit as a trial's work is graded: same commits, sandbox and guard.

The check is the whole suite, so that it catches regressions, but only the commit's own tests make it a case.
A test that seldom fails may not be seen to be flaky.
"""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass, replace

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.test_reports.running import run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.checks import cannot_start
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import is_test, protected
from loopwright.domain.verify.guard.originals import plan_originals, reported_files
from loopwright.domain.verify.guard.review import GuardReview
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
from loopwright.domain.workspace.installs import decides_setup
from loopwright.features.evals.io.mining.history import Candidate
from loopwright.features.evals.io.trial_commits import starting_commit, with_hidden_files
from loopwright.features.evals.logic.mining.checks import Pair, idle, narrower, unloaded
from loopwright.features.evals.logic.mining.commits import PassedOver
from loopwright.features.evals.logic.mining.evidence import Evidence, OldTests
from loopwright.features.evals.logic.suites import EvalCase, Suite
from loopwright.features.triage.logic.commands import without, without_fail_fast

_LEAST_PATIENCE, _SLOWER = 120, 10
"""Without the fix a test may never end. It gets this many seconds, or this many times its time with it."""


@dataclass(frozen=True)
class Rehearsed:
    checks: list[str]
    allow_failing: list[str]
    symptoms: str
    """What the tests print without the fix."""
    tests: set[str]
    """The checks run these."""

    def applied_to(self, case: EvalCase) -> EvalCase:
        return case.model_copy(update={"checks": self.checks, "allow_failing": self.allow_failing})


class Rehearsals:
    def __init__(self, spec: Spec, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._spec, self._mirrors, self._worktrees = spec, mirrors, worktrees
        self._run = f"mine-{secrets.token_hex(4)}"
        self._old = OldTests()

    async def rehearse(self, candidate: Candidate, commands: list[str]) -> Rehearsed:
        """Raise `PassedOver` unless some form of the commands tells the commit from its parent, twice."""
        if not commands:
            raise PassedOver("cannot_run", "It has no evident test command.")
        async with self._sealed(candidate.case, commands) as stage:
            if await self._may_install(candidate.case) and await stage.passes_as_it_is(commands):
                raise PassedOver("passes_before")
            return await stage.rehearse(candidate, commands, self._old)

    def is_outdated(self, rehearsed: Rehearsed) -> bool:
        """Tell whether another commit has since shown that one of its tests is flaky."""
        return not self._old.flaky.isdisjoint(rehearsed.tests)

    async def why_none_run(self, commands: list[str]) -> str:
        """Say why no test passes even at the newest commit, or return "" if some may."""
        case = EvalCase(id="head", goal="", commit=self._spec.base, fix_commit=self._spec.base)
        async with self._sealed(case, commands) as stage:
            runs = [await stage.run_with_the_fix(command, []) for command in commands]
        problems = [idle(seen) for seen in runs]
        # Where tests are not counted, a plain failure may be that of one test among many.
        is_sure = all(
            seen.tests or seen.check.unfinished or seen.check.timed_out or cannot_start(seen.check)
            for seen in runs
        )
        return problems[0] if is_sure and all(problems) else ""

    async def _may_install(self, case: EvalCase) -> bool:
        """Tell whether the case starts with other manifests than the checkout's, and so gets an install."""
        site = self._spec.site
        if site.setup is not None:
            return False
        changed = await self._mirrors.changed(site.repo, case.commit or "", self._spec.base)
        return any(decides_setup(path, "") for path in changed)

    @contextlib.asynccontextmanager
    async def _sealed(self, case: EvalCase, commands: list[str]) -> AsyncIterator["_Stage"]:
        repo, name = self._spec.site.repo, f"sealed:{self._run}"
        mirror, suite = self._mirrors.path(repo), Suite(name="", path="", cases=[])
        for commit in (self._spec.base, case.commit or "", case.fix_commit or ""):
            # The newest commit brings all the others, unless the clone is partial.
            if not mirror.exists() or Git.private(mirror).attempt("cat-file", "-e", f"{commit}:") is None:
                await self._mirrors.fetch(repo, commit)

        def seal() -> tuple[str, str, str]:
            ends = (case.model_copy(update={"commit": each}) for each in (case.commit, case.fix_commit))
            base, fixed = with_hidden_files(mirror, case, *(starting_commit(mirror, suite, e) for e in ends))
            parent = starting_commit(mirror, suite, case.model_copy(update={"hidden_files": {}}))
            for commit in {parent, fixed}:
                self._mirrors.seal(repo, name, commit)
            return parent, base, fixed

        used: dict[str, Workspace] = {}
        try:
            parent, base, fixed = await asyncio.to_thread(seal)
            site, git = self._spec.site.at(base), Git.private(self._mirrors.path(name))
            site.sealed, site.folder, site.checks = name, "", [*self._spec.options.checks, *commands]
            yield _Stage(self._spec, site, self._worktrees, git, parent, fixed, self._run, used)
        finally:
            for workspace in used.values():
                await self._worktrees.remove(workspace)
            await asyncio.to_thread(self._mirrors.unseal, repo, name)


@dataclass(frozen=True)
class _Stage:
    """One case in a sealed mirror. The site's base is its parent with the new tests."""

    spec: Spec
    site: CommandEnvironment
    worktrees: Worktrees
    git: Git
    parent: str
    fixed: str
    run: str
    used: dict[str, Workspace]

    async def rehearse(self, candidate: Candidate, commands: list[str], old: OldTests) -> Rehearsed:
        found, problems = [], []
        for command in commands:
            try:
                found.append(await self._first_runs(without_fail_fast(command), candidate, old))
            except PassedOver as passed:  # A linter, say, may no longer accept old code.
                problems.append(passed)
        _deciding(found, problems)
        found = [await self._repeated(each) for each in found]
        deciding, pairs = _deciding(found, problems), {}
        for each in found:
            try:
                pairs[each.first.command] = await self._fit(each)
            except PassedOver as passed:
                problems.append(passed)
        excused = [test for pair in pairs.values() for test in pair.rotten]
        excused += [test for each in found for test in each.red_already]
        allowed, kept = list(dict.fromkeys([*self._allowed(candidate), *excused])), [*pairs.values()]
        fitted = (pairs[each.first.command] for each in deciding if each.first.command in pairs)
        if not (failed := [pair for pair in fitted if pair.passes(allowed) == (False, True)]):
            raise problems[-1] if problems else PassedOver("passes_before")
        await self._guard(kept, allowed)
        symptoms = "\n".join(pair.before.check.excerpt for pair in failed)
        own = candidate.case.allow_failing
        tests = {test for pair in kept for test in (*pair.after.passing, *pair.rotten)}
        return Rehearsed([pair.command for pair in kept], allowed if excused or own else [], symptoms, tests)

    async def passes_as_it_is(self, commands: list[str]) -> bool:
        """Try doing nothing with the owner's own packages, which is far quicker than an install."""
        borrowing = replace(self, site=self.site.model_copy(update={"setup": ""}), used={})
        try:
            for command in commands:
                seen = await borrowing._observe(command, self.site.base, _LEAST_PATIENCE)
                if not seen.check.judged_by_tests(seen.tests, set()).passed:
                    return False
            return True
        except LoopwrightError:  # The install may be just what it lacks.
            return False
        finally:
            for workspace in borrowing.used.values():
                await self.worktrees.remove(workspace)

    async def run_with_the_fix(self, command: str, test_files: list[str]) -> CheckObservation:
        after = await self._observe(command, self.fixed)
        broken = unloaded(after, test_files)
        if broken and not after.passing and (rest := without(command, broken, [])):
            retried = await self._observe(rest, self.fixed)
            after = retried if retried.passing else after
        return after

    def _allowed(self, candidate: Candidate) -> list[str]:
        return candidate.case.allow_failing or self.spec.options.allow_failing

    async def _first_runs(self, command: str, candidate: Candidate, old: OldTests) -> Evidence:
        after = await self.run_with_the_fix(command, [edit.path for edit in candidate.tests])
        if problem := idle(after):
            raise PassedOver("too_slow" if after.check.timed_out else "cannot_run", problem)
        found = Evidence([await self._pair(after)], candidate.tests, old, self._allowed(candidate))
        if not found.needs_parent:
            return found
        had_tests = any(map(is_test, file_tree(self.git, self.parent).entries))
        parent = await self._observe(after.check.command, self.parent, _patience(after))
        return replace(found, parent=parent, had_tests=had_tests)

    async def _repeated(self, found: Evidence) -> Evidence:
        """Run both again, and more often if luck could explain what was seen. Remember the old tests."""
        objection, more = found.objection, self.spec.options.flaky_reruns
        while len(found.pairs) < 2 + more * found.is_doubtful and found.objection == objection:
            again = await self._pair(await self._observe(found.first.command, self.fixed))
            found = replace(found, pairs=[*found.pairs, again])
        found.old.flaky.update(found.flaky)
        found.old.rotten.update(found.first.rotten)
        return found

    async def _fit(self, found: Evidence) -> Pair:
        """Return the runs of the widest form of the command that the commit passes, with no flaky test."""
        whole, files = found.first, [edit.path for edit in found.tests]
        if not found.is_steady:
            raise PassedOver("flaky")
        if not found.flaky and whole.passes(found.allowed)[1]:
            return whole
        left_out = list(dict.fromkeys([*whole.rotten, *found.flaky]))
        for narrow in narrower(whole, left_out, files, {*found.written, *found.mended}) if left_out else ():
            after = await self._observe(narrow, self.fixed)
            if after.check.judged_by_tests(after.tests, set()).passed and not {*left_out} & {*after.passing}:
                return await self._pair(after)
        raise PassedOver("flaky" if found.flaky else "fails_after")

    async def _pair(self, after: CheckObservation) -> Pair:
        before = await self._observe(after.check.command, self.site.base, _patience(after))
        if before.check.timed_out:
            raise PassedOver("too_slow")
        return Pair(before, after)

    async def _guard(self, pairs: list[Pair], allowed: list[str]) -> None:
        old, new = file_tree(self.git, self.site.base), file_tree(self.git, self.fixed)
        runs = [seen.tests for pair in pairs for seen in (pair.before, pair.after) if seen.tests]
        reported = [path for tests in runs for path in reported_files(tests)]
        plan = plan_originals(old, new, [pair.command for pair in pairs], reported)
        original = plan.made(overlay(self.git, self.fixed, old, new, plan)) if plan.changed else None
        compared = []
        for pair in pairs:
            judged = pair.judged(allowed)
            again = (
                pair.judge(await self._observe(pair.command, original.commit), allowed) if original else None
            )
            compared.append(CheckComparison(judged.after, judged.before, again))
        change = Change(old, new, frozenset(original.changed if original else ()))
        touched = protected(self.spec.protected, change.paths)
        if concerns := GuardReview(compared, self.spec.options, touched, original, change).report().concerns:
            raise PassedOver("guard", concerns[0].text)

    async def _observe(self, command: str, commit: str, patience: float = float("inf")) -> CheckObservation:
        """Run the command in the commit's worktree, cleared of what earlier runs left, as a grader does."""
        site = self.site.for_checks() if commit == self.fixed else self.site
        new = Workspace(key=f"{self.run}-{commit[:12]}", run=self.run, queue="", commit=commit)
        workspace, timeout = self.used.setdefault(commit, new), min(self.spec.options.check_timeout, patience)
        wrapped = WrappedCheck(command, self.spec.options.test_report, afresh=True)
        async with self.worktrees.progress.showing(self.run, command, until=wrapped.marker) as shown:
            run = await run_check(
                wrapped,
                lambda script: self.worktrees.run(site, workspace, script, timeout, watch=shown),
                secrets_of(site),
            )
        rewrote = await self.worktrees.restore(site, workspace)
        return CheckObservation(run.result().model_copy(update={"rewrote": rewrote}), run.tests)


def _deciding(found: list[Evidence], problems: list[PassedOver]) -> list[Evidence]:
    """Raise `PassedOver` if there is none. Where new tests are counted, they must fail, not a linter."""
    tests = [each for each in found if each.tests and each.first.after.tests] or found
    if deciding := [each for each in tests if not each.objection]:
        return deciding
    reasons = [each.objection for each in tests if each.objection and each.objection != "passes_before"]
    raise problems[0] if problems else PassedOver(reasons[0] if reasons else "passes_before")


def _patience(after: CheckObservation) -> float:
    return max(_LEAST_PATIENCE, _SLOWER * after.check.seconds)
