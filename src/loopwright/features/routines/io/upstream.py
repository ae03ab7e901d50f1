"""Fetches a routine's commits into the user's repository, without changing its refs or files."""

import re
from functools import cached_property
from pathlib import Path

from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.remotes import explain_unreachable, is_transient, online
from loopwright.domain.common.errors import LoopwrightError, Unavailable


class Upstream:
    """A branch of the user's repository, and its remote if it has one. Every call blocks."""

    def __init__(self, repo: str, branch: str) -> None:
        self._repo, self._branch = repo, branch

    @cached_property
    def _git(self) -> Git:
        return online(Path(self._repo))

    def tip(self, unpushed: bool) -> str:
        """Return the remote's tip. With `unpushed`, prefer the local tip if it is simply ahead."""
        own = f"refs/heads/{self._branch}"
        local = self._git.attempt("show-ref", "--verify", "--hash", own)
        ref = self._git.attempt("config", f"branch.{self._branch}.merge") or own
        if not (theirs := self._remote_tip(ref)):
            return local or resolve(self._repo, own)
        self.fetch(theirs)
        ahead = local and self._git.attempt("merge-base", "--is-ancestor", theirs, local) is not None
        return local if local and ahead and unpushed else theirs

    def fetch(self, commit: str, source: Path | None = None) -> None:
        if self._git.attempt("cat-file", "-e", f"{commit}^{{commit}}") is not None:
            return
        if not (origin := source or self._remote()):
            raise LoopwrightError(f"{self._repo} lacks {commit[:12]}, and has no remote to fetch it from.")
        try:
            self._git.fetch(Path(origin), commit, "--refmap=")
        except GitError as error:
            if not source and is_transient(error):
                raise Unavailable(explain_unreachable(self.name(), error)) from None
            raise LoopwrightError(f"Could not fetch {commit[:12]}: {error.detail}") from None

    def are_related(self, one: str, other: str) -> bool:
        return self._git.attempt("merge-base", one, other) is not None

    def name(self) -> str:
        """Name the remote for a person. Its URL is shown without any login that it holds."""
        if not (remote := self._remote()):
            return self._repo
        url = re.sub(r"(?<=://)[^/]*@", "", self._git.attempt("config", f"remote.{remote}.url") or "")
        return f"the remote {remote} ({url}) of {self._repo}"

    def _remote_tip(self, ref: str) -> str | None:
        if not (remote := self._remote()):
            return None
        try:
            listed = self._git("ls-remote", "--", remote, ref).split("\n")
        except GitError as error:
            kind = Unavailable if is_transient(error) else LoopwrightError
            raise kind(explain_unreachable(self.name(), error)) from None
        return next((line.partition("\t")[0] for line in listed if line.endswith(f"\t{ref}")), None)

    def _remote(self) -> str | None:
        named = self._git.attempt("config", f"branch.{self._branch}.remote") or "origin"
        return named if named in self._git("remote").splitlines() else None
