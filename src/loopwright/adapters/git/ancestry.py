"""How a result's branch stands to the branch that it is for, in the user's repository. Every call blocks."""

from pathlib import Path

from loopwright.adapters.git.checkout import MAIN_LINES
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.commits import read_commits


def branch_named(repo: str, ref: str) -> str:
    """Return the full name of the branch that `ref` stands for, or "" for a tag or a bare commit."""
    git = Git.as_user(Path(repo))
    name = git.attempt("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", ref) or ""
    return name if name.startswith(("refs/heads/", "refs/remotes/")) else ""


def target_tip(repo: str, target: str, branch: str) -> tuple[str, str] | None:
    """Return the name and tip of `target` or else of the main line, which is never the result's `branch`."""
    git = Git.as_user(Path(repo))
    for line in filter(None, (target, *MAIN_LINES)):
        tip = git.attempt("rev-parse", "--verify", "--end-of-options", f"{line}^{{commit}}")
        if tip and (name := branch_named(repo, line)) != f"refs/heads/{branch}":
            return name, tip
    return None


def renamed(repo: str, branch: str) -> str | None:
    """Return the name that the owner has given a branch. Its reflog goes with it, and notes the old name."""
    search = (
        "--walk-reflogs",
        "--branches",
        "--fixed-strings",
        f"--grep-reflog=renamed refs/heads/{branch} to ",
    )
    entry = Git.as_user(Path(repo)).attempt("log", *search, "--max-count=1", "--format=%gD")
    return entry.rpartition("@{")[0].removeprefix("refs/heads/") if entry else None


def is_ancestor(repo: str, older: str, newer: str) -> bool:
    return Git.as_user(Path(repo)).attempt("merge-base", "--is-ancestor", older, newer) is not None


def fork_point(repo: str, base: str, commit: str, tip: str) -> str:
    """Return the base of `commit` now. It is no longer `base` if someone merged or rebased onto `tip`."""
    shared = Git.as_user(Path(repo)).attempt("merge-base", tip, commit)
    has_moved = shared and (is_ancestor(repo, base, shared) or not is_ancestor(repo, base, commit))
    return shared if shared and has_moved else base


def may_rebase(repo: str, commit: str, onto: str, branch: str) -> bool:
    """Tell whether all that `onto` lacks is loopwright's work, and on no remote, tag or other branch."""
    git, others = Git.as_user(Path(repo)), ("--remotes", "--tags", f"--exclude={branch}", "--branches")
    lacking = read_commits(git, commit, "--not", onto)
    is_shared = len(git("rev-list", commit, "--not", onto, *others).split()) < len(lacking)
    return not is_shared and all(each.run or each.is_draft for each in lacking.values())
