"""Tells whether the user merged a result, and removes its branch. Every call blocks."""

from collections.abc import Collection
from pathlib import Path

from loopwright.adapters.git.arrivals import ResultSearch
from loopwright.adapters.git.branches import is_checked_out
from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.commits import read_commits
from loopwright.adapters.git.history_reader import Change, reading_history
from loopwright.adapters.git.remotes import Remote
from loopwright.domain.commits.series import Commit
from loopwright.domain.common.errors import LoopwrightError


def is_merged(repo: str, base: str, commit: str, tip: str = "HEAD") -> bool:
    """Tell whether `tip` has the whole change from `base` to `commit`: merged, rebased or squashed."""
    git = Git.as_user(Path(repo))
    try:
        verify = ("rev-parse", "--verify", "--end-of-options")
        base, commit, tip = (git(*verify, f"{ref}^{{commit}}") for ref in (base, commit, tip))
        if git.attempt("merge-base", "--is-ancestor", commit, tip) is not None:
            return True
        with reading_history(git) as history:
            return ResultSearch(history, Change(base, commit)).whole_copy(tip) is not None
    except GitError:  # A commit is gone.
        return False


def unmerged_tip(repo: str, branch: str, lines: tuple[str, ...] = ("HEAD",)) -> str | None:
    """Return the branch's commit, unless the branch is gone or one of `lines` has merged it."""
    git, ref = Git.as_user(Path(repo)), f"refs/heads/{branch}"
    if not (Path(repo).is_dir() and (commit := git.attempt("show-ref", "--verify", "--hash", ref))):
        return None
    if git.attempt("symbolic-ref", "HEAD") == ref:  # Checking a result out does not merge it.
        lines = tuple(line for line in lines if line != "HEAD")
    tips = {git.attempt("rev-parse", "--verify", "--end-of-options", line) for line in lines}
    for tip in filter(None, tips):
        if (base := git.attempt("merge-base", tip, commit)) and is_merged(repo, base, commit, tip):
            return None
    return commit


def only_on_results(repo: str, commit: str, results: Collection[str] = ()) -> set[str]:
    """Return the commit and those of its ancestors that no branch but loopwright's holds.

    `results` names those of its branches that have another prefix.
    """
    ours = ["loopwright[/-]*", *(name for name in results if not name.startswith("loopwright/"))]
    others = [*(f"--exclude={name}" for name in ours), "--branches"]
    others += [*(f"--exclude=*/{name}" for name in ours), "--remotes"]
    return set((Git.as_user(Path(repo)).attempt("rev-list", commit, "--not", *others) or "").split())


def held_only_by(repo: str, branches: Collection[str]) -> dict[str, Commit]:
    """Return the commits that no other branch, remote or tag holds, parents first."""
    if not branches:
        return {}
    others = [*(f"--exclude={name}" for name in branches), "--branches", "--tags"]
    others += [] if Remote.behind(repo) else ["--remotes"]  # Our clones prune only branches.
    tips = (f"refs/heads/{name}" for name in branches)
    return read_commits(Git.as_user(Path(repo)), *tips, "--not", *others)


def removable_at(repo: str, branch: str, commits: Collection[str | None]) -> str | None:
    """Return the branch's tip, or "" if it is gone. Return None if it is checked out or not at `commits`."""
    git, ref = Git.as_user(Path(repo)), f"refs/heads/{branch}"
    tip = git.attempt("show-ref", "--verify", "--hash", ref) or ""
    return None if tip and (tip not in commits or is_checked_out(git, ref)) else tip


def check_removable(repo: str, branch: str, commit: str) -> bool:
    """Return whether the branch exists. Raise if it is checked out, or has moved from `commit`."""
    git, ref = Git.as_user(Path(repo)), f"refs/heads/{branch}"
    tip = git.attempt("show-ref", "--verify", "--hash", ref)
    if tip and is_checked_out(git, ref):
        raise LoopwrightError(f"{branch} is checked out. Switch to another branch, then discard it.")
    if tip and tip != commit:
        raise LoopwrightError(
            f"{branch} has changed since the run ended. Rename or delete it yourself, then discard the run."
        )
    return bool(tip)


def remove_branch(repo: str, branch: str, commit: str) -> None:
    """Delete the branch. If `repo` is one of our clones, delete it from the remote too."""
    if check_removable(repo, branch, commit):
        if (remote := Remote.behind(repo)) and not remote.swap(f"refs/heads/{branch}", "", commit):
            raise LoopwrightError(f"{branch} has just changed on {remote.url}. Look at it, then try again.")
        Git.as_user(Path(repo))("update-ref", "--no-deref", "-d", f"refs/heads/{branch}", commit)
