"""Finds a submodule's commit: in the owner's copy, or for a URL where its base commit says. Calls block."""

import os
import posixpath
import re
from pathlib import Path
from typing import NamedTuple

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.remotes import is_transient, online
from loopwright.adapters.git.rules import Rules
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import one_line

_LOCATION = re.compile(r"(?:\w[\w+]*://)?(?:[^/@]*@)?([^/:]*(?::\d+(?=/))?)[:/]+(.*)")


class Submodule(NamedTuple):
    path: Path
    """This is relative to the outermost repository."""
    commit: str
    copy: Path | None = None
    """This is the owner's checkout of it, if they have one."""
    url: str = ""
    """This is set if the run's repository is a URL."""


def declared(git: Git, commit: str) -> dict[str, tuple[str, str]]:
    """Map each path in the commit's .gitmodules to its name and URL."""
    listing = git.attempt("config", "--blob", f"{commit}:.gitmodules", "--no-includes", "--list", "-z") or ""
    config = dict(row.partition("\n")[::2] for row in listing.split("\0"))
    names = (match[1] for key in config if (match := re.fullmatch(r"submodule\.(.+)\.path", key)))
    return {config[f"submodule.{n}.path"]: (n, config.get(f"submodule.{n}.url", "")) for n in names}


def owners_copy(rules: Rules, path: Path) -> Path | None:
    """A new linked worktree has no submodules of its own, so the main checkout's stand in."""
    roots = [rules.root, *([rules.common_dir.parent] if rules.common_dir.name == ".git" else [])]
    folders = (root / path for root in roots)
    return next((each for each in folders if each.resolve() == each and (each / ".git").exists()), None)


def absolute_url(url: str, parent: str) -> str:
    if not url.startswith(("./", "../")):
        return url
    found = _LOCATION.fullmatch(parent)
    start = found.start(2) if found else 0
    return parent[:start] + posixpath.normpath(posixpath.join(parent[start:], url))


def is_beside(url: str, parent: str) -> bool:
    """Tell whether two repositories have the same host and the same account or folder."""
    one, other = _LOCATION.fullmatch(url), _LOCATION.fullmatch(parent)
    if not (one and other) or "::" in url or "%" in url:
        return False
    folder = posixpath.dirname(other[2].rstrip("/"))
    account = folder.partition("/")[0] if other[1] else folder
    path = posixpath.normpath(one[2])
    return one[1] == other[1] and (path.startswith(f"{account}/") if account else "/" not in path)


def fetch(mirror: Path, submodule: Submodule, ref: str, origin: str) -> bool:
    """Fetch the commit as `ref`, or return False if it is not to be had. `origin` is the run's URL."""
    refspec, git = f"{submodule.commit}:{ref}", online(mirror).using(GIT_DIR=mirror)
    if submodule.copy:
        # The copy may be behind, as when a teammate has moved the submodule. Its own remote is the owner's.
        remote = Git.as_user(submodule.copy).attempt("remote", "get-url", "origin")
        for source in filter(None, (str(submodule.copy), remote)):
            try:
                git.fetch(source, refspec, "--update-shallow")
            except GitError:
                continue
            return True
        raise LoopwrightError(
            f"The submodule {submodule.path} lacks {submodule.commit[:12]}. "
            "Run `git submodule update --recursive`."
        )
    if not is_beside(submodule.url, origin):
        # A repository may name any other. It gets a public one, but not the use of the owner's login.
        if not submodule.url.startswith("https://"):
            return False
        anonymous = {"HOME": os.devnull, "XDG_CONFIG_HOME": os.devnull, "GIT_CONFIG_GLOBAL": os.devnull}
        git = git.using(GIT_CONFIG_NOSYSTEM="1", **anonymous)
    try:
        git.fetch(submodule.url, refspec, "--update-shallow")
    except GitError as error:
        if is_transient(error) and is_beside(submodule.url, origin):
            detail = one_line(error.detail, 300)
            raise Unavailable(f"git cannot fetch the submodule {submodule.path}: {detail}") from None
        return False
    return True
