"""Repositories given as URLs. Each host has a clone, and shares work through the remote. Calls block.

Each commit is pushed under a ref of its own, and fetched by a host that lacks it. Branches move only by
compare-and-swap, so that no host overwrites another's work or the owner's.
"""

import contextlib
import itertools
import os
import re
import time
from collections.abc import Callable, Iterator
from pathlib import Path

from filelock import FileLock

from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.git.lfs import push_objects, uses_lfs
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.files import delete, drop_partial
from loopwright.domain.commits.branches import ResultBranch, numbered
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.common.text import digest, one_line
from loopwright.domain.runs.requests import RunInput
from loopwright.features.publishing.schema.posts import Publication, repository_in

_KEPT, _CLAIMS = "refs/loopwright/kept", "refs/loopwright/branches"
_NETWORK_VARIABLES = (
    *("SSH_AUTH_SOCK", "GIT_SSH_COMMAND", "SSL_CERT_FILE", "GIT_SSL_CAINFO", "DBUS_SESSION_BUS_ADDRESS"),
    *("GIT_SSH", "GIT_SSH_VARIANT", "GIT_SSL_CAPATH", "SSL_CERT_DIR"),
    *("HTTPS_PROXY", "https_proxy", "http_proxy", "ALL_PROXY", "all_proxy", "NO_PROXY", "no_proxy"),
)
_REFS_PER_PUSH = 500
_MOST_RACES = 20
_SILENCE = 20.0  # A busy server sends a keepalive every five seconds.
_HTTP_TIMEOUTS = {"GIT_HTTP_LOW_SPEED_LIMIT": "1", "GIT_HTTP_LOW_SPEED_TIME": "60"}
_SSH_TIMEOUTS = "-o BatchMode=yes -o ConnectTimeout=60 -o ServerAliveInterval=20"
_TRANSIENT = (
    *("Could not resolve", "Connection", "Failed to connect", "Network is unreachable", "No route to host"),
    *("timed out", "Operation too slow", "Empty reply", "early EOF", "error: 5", "error: 429"),
    *("unable to look up", "not responding", "RPC failed; curl", "cannot lock ref"),
    *("unable to connect", "hung up unexpectedly", "unexpected disconnect", "Broken pipe", "No space left"),
)


def online(folder: Path) -> Git:
    """Return a git that signs in as the user does, but never prompts or waits long for a silent server."""
    user = Git.as_user(folder)
    passed = {name: os.environ[name] for name in _NETWORK_VARIABLES if name in os.environ}
    ssh = passed.get("GIT_SSH_COMMAND") or user.attempt("config", "core.sshCommand")
    ssh = ssh or ("" if "GIT_SSH" in passed else "ssh")
    # Only ssh is known to take these options. The user's own come first, and so win.
    if re.match(r"(\S*/)?ssh( |$)", ssh):
        passed["GIT_SSH_COMMAND"] = f"{ssh} {_SSH_TIMEOUTS}"
    return Git(folder, user.environment | passed | _HTTP_TIMEOUTS, idle_timeout=_SILENCE)


def is_transient(error: GitError) -> bool:
    """A server that refuses a request hangs up too, but will refuse it again."""
    is_refused = re.search(r"HTTP 4(?!29|08)", error.detail)
    return not is_refused and any(sign in error.detail for sign in _TRANSIENT)


def explain_unreachable(remote: str, error: GitError) -> str:
    if "couldn't find remote ref HEAD" in error.detail:
        return f"{remote} has no default branch. Push one, and make it the remote's HEAD."
    return f"git cannot use {remote}: {one_line(error.detail, 400)} Check the URL and your access."


class Remote:
    def __init__(self, url: str, clone: Path) -> None:
        self.url, self.clone = url, clone

    @classmethod
    def at(cls, home: Path, url: str) -> "Remote":
        return cls(url, home.resolve() / "clones" / digest(url))

    @classmethod
    def behind(cls, repo: str) -> "Remote | None":
        """Return the remote if `repo` is one of our clones."""
        note = Path(f"{repo}.url")
        return cls(note.read_text(), Path(repo)) if note.parent.name == "clones" and note.exists() else None

    @classmethod
    def known_to(cls, home: Path) -> list["Remote"]:
        clones = {note: note.with_suffix("") for note in sorted(home.resolve().glob("clones/*.url"))}
        return [cls(note.read_text(), clone) for note, clone in clones.items() if clone.exists()]

    def cloned(self) -> Path:
        return self.clone if self.clone.exists() else self.refresh()

    def refresh(self) -> Path:
        """Bring every branch up to date, with the default one's files checked out."""
        self.clone.parent.mkdir(parents=True, exist_ok=True)
        disk = disk_guard(self.clone.parent.parent)
        with self._turn():
            if not self.clone.exists():
                draft = Path(f"{self.clone}.draft")
                delete(draft)
                options = ("--quiet", "--no-checkout", "--origin=origin")
                with disk.writing(draft, lambda: delete(draft)):
                    self._run(online(draft.parent), "clone", *options, "--", self.url, draft)
                Path(f"{self.clone}.url").write_text(self.url)
                draft.rename(self.clone)
            git = online(self.clone)
            for stale in (self.clone / ".git").glob("**/*.lock"):
                stale.unlink()
            head = "refs/loopwright/head"
            refspecs = ("+refs/heads/*:refs/heads/*", "+refs/tags/*:refs/tags/*", f"+HEAD:{head}")
            with disk.writing(self.clone, lambda: drop_partial(self.clone / ".git")):
                self._run(git, "fetch", "--quiet", "--prune", "--update-head-ok", "origin", *refspecs)
                git("checkout", "--quiet", "--force", "--detach", head)
        return self.clone

    @contextlib.contextmanager
    def _turn(self) -> Iterator[None]:
        """Lock the clone. Those who queued behind an outage fail too, so that each need not wait it out."""
        failure, asked = Path(f"{self.clone}.away"), time.time()
        with FileLock(f"{self.clone}.lock"):
            if failure.exists() and failure.stat().st_mtime > asked:
                raise Unavailable(failure.read_text())
            failure.unlink(missing_ok=True)
            try:
                yield
            except Unavailable as error:
                with contextlib.suppress(OSError):
                    failure.write_text(str(error))
                raise

    def share(self, mirror: Path, commit: str) -> None:
        self._push_large_files(mirror, commit)
        self._run(_online_mirror(mirror), "push", "--quiet", "--", self.url, f"{commit}:{_KEPT}/{commit}")

    def bring(self, mirror: Path, commit: str, ref: str) -> None:
        """Fetch by id, since the commit's own ref may have been pruned while a branch still holds it."""
        self._run(_online_mirror(mirror), "fetch", "--quiet", "--no-tags", "--", self.url, f"{commit}:{ref}")

    def shared(self) -> dict[str, str]:
        """Map each of our refs on the remote to the commit that it keeps, or the run whose claim it is."""
        listed = self._run(online(self.clone), "ls-remote", "--", self.url, f"{_KEPT}/*", f"{_CLAIMS}/*")
        return dict(re.findall(rf"\t((?:{_KEPT}|{_CLAIMS})/(\w+)(?:/\d+)?)$", listed, re.MULTILINE))

    def drop(self, refs: list[str]) -> None:
        for start in range(0, len(refs), _REFS_PER_PUSH):
            some = refs[start : start + _REFS_PER_PUSH]
            self._run(online(self.clone), "push", "--quiet", "--delete", "--", self.url, *some)

    def swap(self, ref: str, commit: str, old: str) -> bool:
        """Move the remote's ref if it is still at `old`, or return False. An empty `commit` deletes it."""
        return self._swap(online(self.clone), {ref: old}, commit)

    def publish(
        self, mirror: Path, commit: str, wanted: ResultBranch, run: str, fence: Callable[[], None]
    ) -> str:
        """Push the run's branch, beside a ref that claims it, so that any host can continue it.

        The branch only ever moves forward. The lease keeps it from moving if someone else has just pushed.
        """
        self._push_large_files(mirror, commit)
        git, patterns = _online_mirror(mirror), ("refs/heads/*", f"{_CLAIMS}/{run}/*")
        for _ in range(_MOST_RACES):
            listed = self._run(git, "ls-remote", "--", self.url, *patterns)
            tips = {ref: tip for tip, ref in map(str.split, listed.splitlines())}
            for number in itertools.count(1):
                branch = numbered(wanted.beside(tips), number)
                claim = f"{_CLAIMS}/{run}/{number}"
                refs = {ref: tips.get(ref, "") for ref in (f"refs/heads/{branch}", claim)}
                tip, claimed = refs.values()
                is_ours = tip == claimed or (number == 1 and tip in wanted.found_at)
                if not tip or (is_ours and git.attempt("merge-base", tip, commit) == tip):
                    break
            # Check between listing and pushing. If the run moves later, the lease fails.
            fence()
            if self._swap(git, refs, commit):
                return branch
        raise LoopwrightError(f"{self.url} keeps refusing {branch}. Check its hooks and branch rules.")

    def _push_large_files(self, mirror: Path, commit: str) -> None:
        try:
            if uses_lfs(mirror, commit):
                push_objects(online(self.clone), "origin", mirror, commit)
        except GitError as error:
            raise self._explained(error) from None

    def _swap(self, git: Git, expected: dict[str, str], commit: str) -> bool:
        leases = (f"--force-with-lease={ref}:{old}" for ref, old in expected.items())
        try:
            git("push", "--atomic", *leases, "--", self.url, *(f"{commit}:{ref}" for ref in expected))
        except GitError as error:
            if any(sign in error.detail for sign in ("stale info", "but expected", "already exists")):
                return False
            raise self._explained(error) from None
        return True

    def _run(self, git: Git, *arguments: str | Path) -> str:
        try:
            return git(*arguments)
        except GitError as error:
            raise self._explained(error) from None

    def _explained(self, error: GitError) -> LoopwrightError:
        """Runs wait out an outage, but not before the first clone, when the URL may be misspelt."""
        transient = self.clone.exists() and is_transient(error)
        transient = transient and "exists; cannot create" not in error.detail  # A branch is in the way.
        return (Unavailable if transient else LoopwrightError)(explain_unreachable(self.url, error))


def _online_mirror(mirror: Path) -> Git:
    return online(mirror).using(GIT_DIR=mirror)


def destination(request: RunInput, root: Path, api: str) -> Publication | None:
    """Return where the request wants its result published, with defaults filled in. Contact nothing."""
    if not (request.publish and request.publish.wanted):
        return None
    publication, git = request.publish.model_copy(), Git.as_user(root)
    if publication.pull_request and request.include_uncommitted:
        raise LoopwrightError("A pull request would publish your uncommitted edits. Commit them first.")
    if publication.repository and not publication.pull_request:
        return publication
    remote = main_remote(git)
    if not publication.repository:
        publication.repository = repository_in(git("config", f"remote.{remote}.url"), api)
    if not publication.repository:
        raise LoopwrightError(
            f"The remote {remote} names no repository on GitHub. For GitHub Enterprise, set `github_api`."
        )
    base = request.base or "HEAD"
    named = git.attempt("rev-parse", "--verify", "--symbolic-full-name", "--end-of-options", base)
    branch = (named or "").removeprefix("refs/heads/").removeprefix(f"refs/remotes/{remote}/")
    if not publication.base and git.attempt("show-ref", "--verify", f"refs/remotes/{remote}/{branch}"):
        publication.base = None if branch == "HEAD" else branch
    return publication


def main_remote(git: Git) -> str:
    remotes = git("remote").splitlines()
    if "origin" in remotes or len(remotes) == 1:
        return "origin" if "origin" in remotes else remotes[0]
    raise LoopwrightError(f"{git.folder} has no remote to publish to. Add one: `git remote add origin URL`.")
