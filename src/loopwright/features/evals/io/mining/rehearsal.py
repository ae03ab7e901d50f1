"""Grade doing nothing and the real commit as a trial's work is graded: same commits, sandbox and guard."""

import asyncio
import contextlib
import secrets
from collections.abc import AsyncIterator
from dataclasses import dataclass

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.overlay import overlay
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.test_reports.running import run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.runs.spec import Spec
from loopwright.domain.verify.checks import cannot_start
from loopwright.domain.verify.guard.change import Change
from loopwright.domain.verify.guard.files import protected
from loopwright.domain.verify.guard.originals import plan_originals, reported_files
from loopwright.domain.verify.guard.review import GuardReview
from loopwright.domain.verify.guard.tampering import CheckComparison, CheckObservation
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
from loopwright.features.evals.io.mining.history import Candidate
from loopwright.features.evals.io.trial_commits import starting_commit, with_hidden_files
from loopwright.features.evals.logic.mining.checks import Pair, idle, narrower, passing, unloaded
from loopwright.features.evals.logic.mining.commits import PassedOver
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


class Rehearsals:
    def __init__(self, spec: Spec, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._spec, self._mirrors, self._worktrees = spec, mirrors, worktrees
        self._run = f"mine-{secrets.token_hex(4)}"

    async def rehearse(self, candidate: Candidate, commands: list[str]) -> Rehearsed:
        """Raise `PassedOver` unless some form of the commands tells the commit from its parent, twice."""
        if not commands:
            raise PassedOver("cannot_run", "It has no evident test command.")
        async with self._sealed(candidate.case, commands) as stage:
            return await stage.rehearse(candidate, commands)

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

    @contextlib.asynccontextmanager
    async def _sealed(self, case: EvalCase, commands: list[str]) -> AsyncIterator["_Stage"]:
        repo, name = self._spec.site.repo, f"sealed:{self._run}"
        mirror, suite = self._mirrors.path(repo), Suite(name="", path="", cases=[])
        for commit in (self._spec.base, case.commit or "", case.fix_commit or ""):
            # The newest commit brings all the others, unless the clone is partial.
            if not mirror.exists() or Git.private(mirror).attempt("cat-file", "-e", f"{commit}:") is None:
                await self._mirrors.fetch(repo, commit)

        def seal() -> tuple[str, str]:
            ends = (case.model_copy(update={"commit": each}) for each in (case.commit, case.fix_commit))
            base, fixed = with_hidden_files(mirror, case, *(starting_commit(mirror, suite, e) for e in ends))
            self._mirrors.seal(repo, name, fixed)
            return base, fixed

        used: dict[str, Workspace] = {}
        try:
            base, fixed = await asyncio.to_thread(seal)
            site, git = self._spec.site.at(base), Git.private(self._mirrors.path(name))
            site.sealed, site.folder, site.checks = name, "", [*self._spec.options.checks, *commands]
            yield _Stage(self._spec, site, self._worktrees, git, fixed, self._run, used)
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
    fixed: str
    run: str
    used: dict[str, Workspace]

    async def rehearse(self, candidate: Candidate, commands: list[str]) -> Rehearsed:
        allowed, pairs, problems = self.spec.options.allow_failing, [], []
        for command in commands:
            try:
                pairs.append(await self._fit(without_fail_fast(command), candidate))
            except PassedOver as passed:  # A linter, say, may no longer accept old code.
                problems.append(passed)
        # Where tests are counted, it is they that must fail, and not a linter.
        tests = [pair for pair in pairs if pair.after.tests] or pairs
        if not (deciding := [pair for pair in tests if pair.decides(allowed)]):
            own_fail = any(pair.fails_among(candidate.new_test_lines) for pair in tests)
            raise problems[0] if problems else PassedOver("fails_after" if own_fail else "passes_before")
        for pair in pairs:
            if not pair.agrees_with(await self._pair(await self._observe(pair.command, self.fixed)), allowed):
                raise PassedOver("flaky")
        rotten = [test for pair in pairs for test in pair.rotten]
        allowed = list(dict.fromkeys([*allowed, *rotten])) if rotten else []
        await self._guard(pairs, allowed or self.spec.options.allow_failing)
        symptoms = "\n".join(pair.before.check.excerpt for pair in deciding)
        return Rehearsed([pair.command for pair in pairs], allowed, symptoms)

    async def run_with_the_fix(self, command: str, test_files: list[str]) -> CheckObservation:
        after = await self._observe(command, self.fixed)
        broken = unloaded(after, test_files)
        if broken and not passing(after) and (rest := without(command, broken, [])):
            retried = await self._observe(rest, self.fixed)
            after = retried if passing(retried) else after
        return after

    async def _fit(self, command: str, candidate: Candidate) -> Pair:
        """Return the runs of the widest form of the command that the commit passes."""
        files, allowed = [edit.path for edit in candidate.tests], self.spec.options.allow_failing
        after = await self.run_with_the_fix(command, files)
        if problem := idle(after):
            raise PassedOver("too_slow" if after.check.timed_out else "cannot_run", problem)
        whole = await self._pair(after)
        if whole.judged([*allowed, *whole.rotten]).after.check.passed:
            return whole
        for narrow in (
            narrower(whole, files, candidate.new_test_lines) if whole.mended and whole.rotten else ()
        ):
            after = await self._observe(narrow, self.fixed)
            if after.check.judged_by_tests(after.tests, set()).passed:
                return await self._pair(after)
        raise PassedOver("fails_after")

    async def _pair(self, after: CheckObservation) -> Pair:
        patience = max(_LEAST_PATIENCE, _SLOWER * after.check.seconds)
        before = await self._observe(after.check.command, self.site.base, patience)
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
        run = await run_check(
            WrappedCheck(command, self.spec.options.test_report, afresh=True),
            lambda script: self.worktrees.run(site, workspace, script, timeout),
            secrets_of(site),
        )
        rewrote = await self.worktrees.restore(site, workspace)
        return CheckObservation(run.result().model_copy(update={"rewrote": rewrote}), run.tests)
