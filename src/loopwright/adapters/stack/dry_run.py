"""The project's part of `doctor`: tries the checks in the sandbox, and compares that with the checkout."""

import asyncio
import contextlib
import functools
import glob
import os
import secrets
import tempfile
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.adapters.git.checkout import inspect_checkout
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.checks import choose_checks
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.contract import LaunchConfig, Watch, WorktreeFolders
from loopwright.adapters.sandbox.environments import (
    activated_by_shell,
    environment_to_activate,
    is_environment,
)
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.process import as_text, supervise
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.tools import Progress
from loopwright.adapters.test_reports.running import CheckRun, run_check
from loopwright.adapters.test_reports.wrapping import WrappedCheck
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import short_command
from loopwright.domain.verify.checks import cannot_start
from loopwright.domain.verify.comparison import Comparison
from loopwright.domain.verify.guard.results import exempt
from loopwright.domain.verify.output import ending
from loopwright.domain.workspace.check_folders import folder_of
from loopwright.domain.workspace.environment import Checkout, CommandResult, Workspace, environment_for
from loopwright.domain.workspace.obstacles import Obstacle, findings
from loopwright.settings import Settings, load_settings

_NO_CHECKS = "none is set; `loopwright init` writes them"


class DoctorFinding(Record):
    name: str
    ok: bool
    detail: str


@dataclass
class ProjectReport:
    findings: list[DoctorFinding] = field(default_factory=list)
    comparisons: list[Comparison] = field(default_factory=list)
    uncommitted: list[str] = field(default_factory=list)

    def add(self, name: str, ok: bool, detail: object) -> "ProjectReport":
        self.findings.append(DoctorFinding(name=name, ok=ok, detail=str(detail)))
        return self


async def try_project(
    repo: str | None, checks: list[str] | None, compare: bool, say: Progress
) -> ProjectReport:
    report, checkout = ProjectReport(), None
    try:
        checkout = inspect_checkout(repo or ".")
        settings = load_settings(Path(checkout.root), **{"checks": checks} if checks else {})
    except LoopwrightError as error:
        return report.add("project", False, error) if checkout or repo or checks or compare else report
    commands, notice = choose_checks(
        checks or [], settings, Path(checkout.root), checkout.folder, checkout.head
    )
    if notice and not compare:  # Someone who asks about the machine should not wait for a whole suite.
        named = " and ".join(f"`{short_command(each)}`" for each in commands)
        return report.add("checks", True, f"none is set, so runs use {named}; `doctor --compare` tries that")
    if notice:
        say(notice.partition(" --check")[0])
    if compare and not commands:
        return report.add("compare", False, "There is no check to compare. Give one with --check.")
    settings.checks = commands
    settings.setup = settings.setup if commands else settings.setup or ""
    dry_run = _DryRun(settings, checkout, say, report)
    try:
        await (dry_run.compare(commands) if compare else dry_run.try_each(commands))
    except (LoopwrightError, OSError) as error:
        report.add("compare" if compare else "checks", False, error)
    finally:
        await dry_run.close()
    return report


class _DryRun:
    """Runs checks as a run's baseline does: in order, in one worktree of HEAD."""

    def __init__(self, settings: Settings, checkout: Checkout, say: Progress, report: ProjectReport) -> None:
        self._settings, self._checkout, self._say, self._report = settings, checkout, say, report
        site = environment_for(checkout.root, settings, capture_toolchain(), checkout.folder)
        self._site, key = site.at(checkout.head), f"doctor-{secrets.token_hex(4)}"
        self._site.checks = settings.checks
        settings.home.mkdir(mode=0o700, parents=True, exist_ok=True)
        self._mirrors = Mirrors(settings.home)
        available = sandboxes(settings, lambda: stack_for(settings).ports())
        self._worktrees = Worktrees(settings.home, self._mirrors, available, say=say)
        self._workspace = Workspace(key=key, run=key, queue="", commit=checkout.head)

    async def try_each(self, commands: list[str]) -> None:
        """Find whether each check can run. A failing one can, since a goal may fix it."""
        await self._mirrors.fetch(self._site.repo, self._checkout.head)
        if not commands:
            self._say("Trying a worktree of HEAD")
            ran = await self._in_the_sandbox("true")
            self._report.add("checks", not ran.exit_code, ran.output if ran.exit_code else _NO_CHECKS)
        for command in commands:
            run, allowed, obstacles = await self._try(command)
            check, shown = run.result().judged_by_tests(run.tests, allowed), f"`{short_command(command)}`"
            ok = not (check.timed_out or any(each.certain for each in obstacles))
            if ok and check.passed:
                self._report.add("checks", True, f"{shown} passes ({check.seconds:.1f}s)")
                continue
            lines = [f"{shown} {'runs, and fails' if ok else 'fails'} ({check.outcome})."]
            lines += findings(obstacles)
            lines += ["Raise `check_timeout`."] if check.timed_out else []
            self._report.add("checks", ok, "\n".join([*lines, ending(check.excerpt)]))

    async def compare(self, commands: list[str]) -> None:
        await self._mirrors.fetch(self._site.repo, self._checkout.head)
        # The sandbox goes first, since a run in the checkout may leave files that it would then borrow.
        tried = [await self._try(command) for command in commands]
        report, site = self._report, self._site
        report.uncommitted = self._checkout.dirty
        for boxed, _, obstacles in tried:
            environment = await self._idle_environment(boxed.command)
            how = "as you, with no sandbox" + (f" and {environment} activated" if environment else "")
            self._say(f"Running `{short_command(boxed.command)}` in {site.repo}, {how}")
            shell = functools.partial(self._in_the_checkout, environment)
            with _keeping_reports(Path(site.repo), self._settings.test_report):
                own = await run_check(self._wrap(boxed.command), shell, secrets_of(site))
            comparison = Comparison.of((own.result(), boxed.result()), (own.tests, boxed.tests), obstacles)
            report.comparisons.append(comparison)
            report.add("compare", comparison.same, comparison.describe(report.uncommitted))

    async def close(self) -> None:
        await self._worktrees.remove(self._workspace)

    async def _try(self, command: str) -> tuple[CheckRun, set[str], list[Obstacle]]:
        """Return the run, its exempt tests and what it lacked."""
        site, workspace = self._site, self._workspace
        self._say(f"Trying `{short_command(command)}` on HEAD")
        wrapped = self._wrap(command)
        async with self._worktrees.progress.showing(workspace.run, command, until=wrapped.marker) as shown:
            run = await run_check(
                wrapped, lambda script: self._in_the_sandbox(script, shown), secrets_of(site)
            )
        await self._worktrees.restore(site, workspace)
        allowed = exempt(self._settings.allow_failing, run.tests)
        found = await obstacles_of(run, site, workspace, self._worktrees, self._mirrors, allowed)
        return (
            run,
            allowed,
            found if any(each.certain for each in found) else cannot_start(run.result()) + found,
        )

    def _wrap(self, command: str) -> WrappedCheck:
        return WrappedCheck(command, self._settings.test_report)

    async def _in_the_sandbox(self, script: str, watch: Watch | None = None) -> CommandResult:
        timeout = self._settings.check_timeout
        return await self._worktrees.run(self._site, self._workspace, script, timeout, watch=watch)

    async def _idle_environment(self, command: str) -> Path | None:
        """Return the checkout's environment that the sandbox activates, if the owner's shell has none."""
        site, root = self._site, Path(self._site.repo)
        _, launch = await self._worktrees.enter(site, self._workspace)
        there = site.model_copy(update={"folder": folder_of(command, site.checks, site.folder)})
        mount = environment_to_activate(there, launch.folders.dependencies)
        is_idle = mount and is_environment(root / mount.path) and not activated_by_shell(site.toolchain, root)
        return mount.path if mount and is_idle else None

    async def _in_the_checkout(self, environment: Path | None, script: str) -> CommandResult:
        root = Path(self._site.repo)
        with tempfile.TemporaryDirectory(prefix="loopwright-compare.") as name:
            scratch = Path(name)
            await asyncio.to_thread((scratch / "check").write_bytes, script.encode(errors="replace"))
            # These keep the wrapper's own files and Python's caches out of the owner's folders.
            tidy = {"LOOPWRIGHT_UNTRACKED": str(scratch / "untracked"), "PYTHONDONTWRITEBYTECODE": "1"}
            variables = os.environ | tidy
            variables.pop("PYTEST_CURRENT_TEST", None)  # With it, the wrapper drops pytest's report.
            if environment:
                variables["VIRTUAL_ENV"] = str(root / environment)
                variables["PATH"] = os.pathsep.join([str(root / environment / "bin"), *os.get_exec_path()])
            folders = WorktreeFolders("", root, tree=root, home=scratch, tmp=scratch, objects=scratch)
            launch, program = LaunchConfig([], folders, variables), ["bash", str(scratch / "check")]
            done = await supervise(launch, program, b"", self._settings.check_timeout)
        return CommandResult(
            exit_code=done.exit_code,
            output=as_text(done.output),
            seconds=done.seconds,
            timed_out=done.timed_out,
        )


@contextlib.contextmanager
def _keeping_reports(root: Path, pattern: str | None) -> Iterator[None]:
    """Put the files that `test_report` names back as they were."""

    def reports() -> set[Path]:
        patterns = (pattern, f"{pattern}/*.xml") if pattern else ()
        found = (glob.glob(each, root_dir=root, recursive=True) for each in patterns)  # noqa: PTH207
        return {root / name for names in found for name in names if (root / name).is_file()}

    before = {path: (path.read_bytes(), path.stat()) for path in reports()}
    try:
        yield
    finally:
        for path in reports() - before.keys():
            path.unlink()
        for path, (data, stat) in before.items():
            if path.parent.is_dir():
                path.write_bytes(data)
                os.utime(path, ns=(stat.st_atime_ns, stat.st_mtime_ns))
