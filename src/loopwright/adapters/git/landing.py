"""Tells whether the user merged a result, and removes its branch. Every call blocks."""

import os
import tempfile
from collections.abc import Collection
from pathlib import Path

from loopwright.adapters.git.branches import is_checked_out
from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.merging import merge
from loopwright.adapters.git.remotes import Remote
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.status import RunStatus

_MAIN_BRANCHES = ("HEAD", "origin/HEAD", "refs/heads/main", "refs/heads/master")
_MOST_FILES = 200
_MOST_COMMITS = 20


def is_merged(repo: str, base: str, commit: str, tip: str = "HEAD") -> bool:
    """Tell whether `tip` has the change from `base` to `commit`: merged, rebased or squashed."""
    git = Git.as_user(Path(repo))
    try:
        verify = ("rev-parse", "--verify", "--end-of-options")
        base, commit, tip = (git(*verify, f"{ref}^{{commit}}") for ref in (base, commit, tip))
        if git.attempt("merge-base", "--is-ancestor", commit, tip) is not None:
            return True
        files = git.entries("diff-tree", "-r", "--name-only", "-z", base, commit)[:_MOST_FILES]
        paths = (f":(literal){os.fsdecode(file)}" for file in files)
        since = git("rev-list", "--first-parent", "--reverse", f"{base}..{tip}", "--", *paths).split()
        # Try earlier commits too, since the same lines may have been edited again after a squash.
        return _any_holds(git, base, commit, [*since[-1:], *since[:-1][:_MOST_COMMITS]])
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


def awaits_merging(repo: str, run: RunStatus) -> bool:
    """Tell whether the run's branch is there and unmerged; or, if it has none, whether its commit is."""
    if run.branch:
        return bool(unmerged_tip(repo, run.branch, _MAIN_BRANCHES))
    base, commit = run.base or "", run.commit or ""
    return not (Path(repo).is_dir() and any(is_merged(repo, base, commit, line) for line in _MAIN_BRANCHES))


def only_on_results(repo: str, commit: str, results: Collection[str] = ()) -> set[str]:
    """Return the commit and those of its ancestors that no branch but loopwright's holds.

    `results` names those of its branches that have another prefix.
    """
    ours = ["loopwright[/-]*", *(name for name in results if not name.startswith("loopwright/"))]
    others = [*(f"--exclude={name}" for name in ours), "--branches"]
    others += [*(f"--exclude=*/{name}" for name in ours), "--remotes"]
    return set((Git.as_user(Path(repo)).attempt("rev-list", commit, "--not", *others) or "").split())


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


def _any_holds(user: Git, base: str, commit: str, candidates: list[str]) -> bool:
    """Tell whether merging the change into a candidate changes nothing. Write only to a scratch folder."""
    if not candidates:
        return False
    with tempfile.TemporaryDirectory(prefix="loopwright-") as folder:
        git, hashes = Git.private(Path(folder)), user("rev-parse", "--show-object-format")
        git("init", "--bare", "--template=", f"--object-format={hashes}")
        Path(folder, "objects/info/alternates").write_bytes(os.fsencode(user.common_dir() / "objects"))
        root = git("commit-tree", f"{base}^{{tree}}")
        change = git("commit-tree", f"{commit}^{{tree}}", "-p", root)
        for candidate in candidates:
            into = git("commit-tree", f"{candidate}^{{tree}}", "-p", root)
            merged, conflicts = merge(git.folder, into, change, "")
            if not conflicts and not git("diff-tree", into, merged):
                return True
    return False
