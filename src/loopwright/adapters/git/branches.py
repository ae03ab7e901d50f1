"""Result branches: the only refs that are written in the user's repository."""

import functools
import itertools
from pathlib import Path

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.host.files import write_atomically
from loopwright.domain.commits.branches import ResultBranch, numbered
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError


class _Claim(Record):
    """The number of a run's branch, and the commits at which the run may have left it."""

    number: int
    commits: list[str]


def move_branch(git: Git, wanted: ResultBranch, commit: str, record: Path) -> str:
    """Point the run's branch at `commit`. `record` remembers the branch between calls."""
    if not _is_a_name(wanted.stem) or "/" in wanted.name:
        raise LoopwrightError(
            f"{wanted.name!r} cannot be part of a branch name. Use letters, digits and dashes."
        )
    tips = _tips(git)
    stem, claim = wanted.beside(tips), _Claim(number=1, commits=wanted.found_at)
    if record.exists():
        claim = _Claim.model_validate_json(record.read_text())
    for number in itertools.count(claim.number):
        branch = numbered(stem, number)
        ours = claim.commits if number == claim.number else []
        if _swap(git, tips, f"refs/heads/{branch}", commit, _Claim(number=number, commits=ours), record):
            break
    return branch


@functools.lru_cache(maxsize=64)
def _is_a_name(branch: str) -> bool:
    try:
        Git(Path("/"))("check-ref-format", f"refs/heads/{branch}")
    except GitError as error:
        if error.status != 1:  # Only a refusal may be remembered.
            raise
        return False
    return True


def _swap(git: Git, tips: dict[str, str], ref: str, commit: str, claim: _Claim, record: Path) -> bool:
    """Move the branch, or return False if it is someone else's, or has moved since `tips` were read."""
    tip = tips.get(ref, "")
    if tip and tip not in claim.commits:
        return False
    if tip != commit:
        common = git.common_dir()
        if _is_checked_out(git, common, ref) or any(other.startswith(f"{ref}/") for other in tips):
            return False
        lock = common / f"{ref}.lock"
        if tip != (locked := _text(lock)) and locked in claim.commits:
            lock.unlink(missing_ok=True)  # A git of ours was killed, and left it.
        # Save first, so that after a crash the branch is recognised at either commit.
        _save(record, claim.number, [tip, commit] if tip else [commit])
        try:
            git("update-ref", "--no-deref", "-m", "loopwright: result", ref, commit, tip)
        except GitError as error:
            if ("File exists" in error.detail and lock.exists()) or _tips(git).get(ref, "") != tip:
                return False
            raise
    _save(record, claim.number, [commit])
    return True


def _tips(git: Git) -> dict[str, str]:
    lines = git("for-each-ref", "--format=%(refname) %(objectname)", "refs/heads").split("\n")
    return dict(line.split(" ") for line in lines if line)


def is_checked_out(git: Git, ref: str) -> bool:
    return _is_checked_out(git, git.common_dir(), ref)


def _is_checked_out(git: Git, common: Path, ref: str) -> bool:
    if f"branch {ref}" in git("worktree", "list", "--porcelain").split("\n"):
        return True
    # A rebase detaches HEAD, and comes back to the branch later.
    patterns = ("rebase-*/head-name", "worktrees/*/rebase-*/head-name")
    return any(_text(file) == ref for pattern in patterns for file in common.glob(pattern))


def _text(file: Path) -> str:
    try:
        return file.read_text(errors="replace").strip()
    except OSError:
        return ""


def _save(record: Path, number: int, commits: list[str]) -> None:
    record.parent.mkdir(exist_ok=True)
    write_atomically(record, _Claim(number=number, commits=commits).model_dump_json())
