"""Reads a backlog routine's tasks, as they are at the moment of a firing."""

import asyncio
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.host.files import decode, read_text
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.features.backlog.io.sources import MOST_BYTES, labelled_issues, read_tasks, repository_for
from loopwright.features.backlog.logic.task_lists import TaskList
from loopwright.features.publishing.io.github import GitHub
from loopwright.features.publishing.logic import GitHubBusy
from loopwright.features.routines.schema.definitions import AppliedRoutine


def check_source(applied: AppliedRoutine, tip: str, api: str) -> TaskList:
    """Raise now what a firing would raise unattended. This blocks, and contacts nothing."""
    run, root = applied.routine.run, Path(applied.repo)
    given = [run[name] for name in ("source", "issues", "tasks") if name in run]
    if len(given) != 1 or not ("tasks" in run or (isinstance(given[0], str) and given[0].strip())):
        raise LoopwrightError("A backlog needs one source: a file as `source`, or a label as `issues`.")
    if "issues" in run:
        repository_for(applied.repo, api, applied.routine.publish.repository)
    if not (path := run.get("source")):
        return TaskList(tasks=[])
    if Path(path).is_absolute() or not (root / path).resolve().is_relative_to(root):
        raise LoopwrightError(f"`source` must be a file of the repository, from its root, not {path!r:.80}.")
    if not (root / path).exists() and Git.as_user(root).attempt("cat-file", "-t", f"{tip}:{path}"):
        return TaskList(tasks=[])  # Another branch is checked out.
    return read_tasks(read_text(root / path, MOST_BYTES), path)


async def tasks_now(
    applied: AppliedRoutine, tip: str, is_fork: bool, mirrors: Mirrors, github: GitHub
) -> TaskList | None:
    """Return None if the routine's file lists the tasks itself."""
    run, to = applied.routine.run, applied.routine.publish.repository
    if label := run.get("issues"):
        try:
            return await labelled_issues(github, label, applied.repo, to, applied.options.branch_prefix)
        except GitHubBusy as error:
            raise Unavailable(str(error)) from None
    if not (path := run.get("source")):
        return None
    committed = await mirrors.read(applied.repo, tip, path)
    if not is_fork and await asyncio.to_thread(_is_owners_edit, applied, tip, path, committed is not None):
        return read_tasks(await asyncio.to_thread(read_text, Path(applied.repo, path), MOST_BYTES), path)
    if committed is None:
        raise LoopwrightError(f"{path} is neither on {applied.branch} nor an untracked file. Put it back.")
    return read_tasks(decode(committed).text, path)


def _is_owners_edit(applied: AppliedRoutine, tip: str, path: str, is_on_the_branch: bool) -> bool:
    """What the owner wrote this evening counts. What some other branch that is checked out holds does not."""
    root = Path(applied.repo)
    git, file = Git.as_user(root), root / path
    if not (file.is_file() and file.resolve().is_relative_to(root)):
        return False
    if not git.attempt("ls-files", "--", path):
        return not is_on_the_branch
    if git.attempt("symbolic-ref", "--quiet", "HEAD") != f"refs/heads/{applied.branch}":
        return False
    shared = git.attempt("merge-base", "HEAD", tip)
    return git.attempt("hash-object", "--", path) != git.attempt("rev-parse", f"{shared}:{path}")
