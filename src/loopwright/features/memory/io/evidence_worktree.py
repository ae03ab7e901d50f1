"""The worktree in which evidence runs. Every command finds it as it was made."""

import asyncio
import os
import stat
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.differences import obstacles_of
from loopwright.adapters.host.files import delete
from loopwright.adapters.sandbox.commands import run_command
from loopwright.adapters.sandbox.shell import service_failed
from loopwright.adapters.test_reports.report import Report
from loopwright.adapters.test_reports.running import CheckRun
from loopwright.adapters.test_reports.wrapping import Unwrapped
from loopwright.domain.common.text import clip
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Workspace
from loopwright.domain.workspace.symptoms import read_symptoms
from loopwright.features.memory.logic import empty_folder
from loopwright.features.memory.logic.evidence import holds, lacked, missing_program
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.entries import Proof

TOO_SLOW = "it did not finish in time"
_LONGEST_OUTPUT = 3000

_Files = dict[str, tuple[int, ...]]


class EvidenceWorktree:
    def __init__(
        self,
        worktrees: Worktrees,
        mirrors: Mirrors,
        site: CommandEnvironment,
        workspace: Workspace,
        left_out: list[str],
    ) -> None:
        """`left_out` names the commit's files that commands must not see."""
        self._worktrees, self._mirrors, self._left_out = worktrees, mirrors, left_out
        self._site, self._workspace = site.for_checks(), workspace
        self._alone = self._site.model_copy(update={"services": {}})
        self._tree = Path(worktrees.folder(workspace))
        self._as_made: _Files = {}
        self._is_clean = False
        self._interpreters: dict[str, str] = {}

    async def make_ready(self) -> None:
        """Make the worktree, or undo what the last command did. This waits for `setup`, as a check does."""
        if self._is_clean:
            return
        if not (bool(self._as_made) and await asyncio.to_thread(self._undo_additions)):
            await self.remove()
            await self._worktrees.enter(self._site, self._workspace)
            self._as_made = await asyncio.to_thread(self._finish_making)
        self._is_clean = True

    async def remove(self) -> None:
        self._as_made = {}
        await self._worktrees.remove(self._workspace)

    async def run(self, proof: Proof, seconds: float) -> ProofRun:
        await self.make_ready()
        self._is_clean = False
        ran = await self._worktrees.run_shown(self._site, self._workspace, proof.command, seconds, "evidence")
        result = ProofRun(held=False, output=clip(ran.output, _LONGEST_OUTPUT))
        if ran.timed_out:
            result.unchecked = TOO_SLOW
        elif not holds(proof, ran.exit_code, ran.output):
            result.unchecked = await self._lacked(proof.command, ran)
        elif (empty := await self._in_an_empty_folder(proof.command, seconds)).timed_out:
            result.unchecked = TOO_SLOW
        else:
            result.idle = holds(proof, empty.exit_code, empty.output)
            result.held = not result.idle
        return result

    async def _lacked(self, command: str, ran: CommandResult) -> str:
        if service_failed(ran):
            return "a service did not start"
        if cause := lacked(ran):
            return cause
        repo, program = self._site.repo, missing_program(ran)
        if program and not await asyncio.to_thread(_was_the_projects, repo, program):
            return f"`{program}` was not found"
        for package in (each.subject for each in read_symptoms(ran.output) if each.kind == "package"):
            if not await asyncio.to_thread(_was_the_projects, repo, f"{package}.*", f"{package}/**"):
                return f"the package `{package}` is not installed"
        run = CheckRun(command, ran, Unwrapped(ran.output, Report(), hidden_status=0, not_found=[]))
        found = await obstacles_of(run, self._site, self._workspace, self._worktrees, self._mirrors)
        return next((f"it {each.cause}" for each in found if each.certain), "")

    async def _in_an_empty_folder(self, command: str, seconds: float) -> CommandResult:
        programs = {}
        for name in empty_folder.interpreters_in(command):
            if program := await self._locate(name, seconds):
                programs[name] = program
        sandbox, launch = await self._worktrees.enter(self._alone, self._workspace)
        lent, empty = launch.folders, self._tree.with_name("empty")
        await asyncio.to_thread(_make_empty, empty)
        folders = replace(
            lent,
            tree=empty,
            dependencies=tuple(each for each in lent.dependencies if each.place == "home"),
            submodules=(),
        )
        # The environments stay out, but the installations that they were made from must be mounted.
        path = [*self._alone.toolchain.path, *(str(Path(each).parent) for each in programs.values())]
        toolchain = self._alone.toolchain.model_copy(update={"path": path})
        site = self._alone.model_copy(update={"toolchain": toolchain})
        bare = replace(await asyncio.to_thread(sandbox.prepare, site, folders), disk=launch.disk)
        script = empty_folder.with_interpreters(command, programs)
        return await run_command(site, sandbox, bare, script, seconds)

    async def _locate(self, name: str, seconds: float) -> str:
        if name not in self._interpreters:
            ran = await self._worktrees.run(
                self._alone, self._workspace, empty_folder.locating(name), seconds
            )
            self._interpreters[name] = "" if ran.exit_code else ran.output.strip().rpartition("\n")[2]
        return self._interpreters[name]

    def _finish_making(self) -> _Files:
        for path in self._left_out:
            delete(self._tree / path)
        return dict(self._files())

    def _undo_additions(self) -> bool:
        """Delete new files. Return False if others have changed, so that the worktree must be made again."""
        now = dict(self._files())
        if any(now.get(path) != facts for path, facts in self._as_made.items()):
            return False
        for path in now.keys() - self._as_made.keys():
            if os.path.dirname(path) in self._as_made:  # noqa: PTH120 - the keys are strings, for speed
                delete(Path(path))
        return True

    def _files(self) -> Iterator[tuple[str, tuple[int, ...]]]:
        """List all that a command can write to: the tree with its `.git`, HOME and the temporary folder."""
        waiting = [str(self._tree.with_name(name)) for name in (self._tree.name, "home", "tmp")]
        while waiting:
            path = waiting.pop()
            try:
                facts = os.lstat(path)
                is_folder = stat.S_ISDIR(facts.st_mode)
                waiting += [entry.path for entry in os.scandir(path)] if is_folder else []
            except OSError:  # A command has removed it or made it unreadable.
                yield path, ()
            else:
                written = () if is_folder else (facts.st_size, facts.st_mtime_ns, facts.st_ctime_ns)
                yield path, (facts.st_mode, facts.st_ino, *written)


def _was_the_projects(repo: str, *patterns: str) -> bool:
    """Tell a script or a module that a commit has added or removed from a dependency that is missing here."""
    paths = [f":(glob)**/{pattern}" for pattern in patterns]
    return bool(Git.as_user(Path(repo)).attempt("rev-list", "-1", "--all", "--since=1.year", "--", *paths))


def _make_empty(folder: Path) -> None:
    delete(folder)
    folder.mkdir()
