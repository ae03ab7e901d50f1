"""A private bare mirror of each repository, with only the commits that runs need. Sync calls block.

A sealed mirror holds only what one run may see. A stranger's is filled from the repository's mirror on demand
and copies its new commits back, so any host can make it, and it can be removed at any time.
"""

import asyncio
import contextlib
import hashlib
import os
import posixpath
import re
import shutil
from collections.abc import Callable, Iterator
from pathlib import Path
from typing import TypeVar

from filelock import FileLock

from loopwright.adapters.git import history, submodules
from loopwright.adapters.git.branches import move_branch
from loopwright.adapters.git.checkout import commit_edits
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.commits import read_commit
from loopwright.adapters.git.merging import merge, merge_base
from loopwright.adapters.git.owner import Owner
from loopwright.adapters.git.reading import DIFF, tree_id
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.disk import disk_guard
from loopwright.adapters.host.files import delete, drop_partial
from loopwright.domain.commits.branches import PREFIX, BranchTip, ResultBranch
from loopwright.domain.commits.messages import SNAPSHOT
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.workspace.environment import STRANGERS_MIRROR, CommandEnvironment
from loopwright.domain.workspace.refs import HEADS, VisibleRefs

T = TypeVar("T")

_COMMIT = re.compile(r"\b[0-9a-f]{40}(?:[0-9a-f]{24})?\b")


class Mirrors:
    """`repo` is the root of a checkout or, where only objects are read, a `CommandEnvironment.mirror`."""

    def __init__(self, home: Path, fence: Callable[[], None] = lambda: None) -> None:
        """`fence` raises if this host may no longer publish the run's work."""
        self._home, self._root, self._fence = home, home.resolve() / "mirrors", fence

    @property
    def home(self) -> Path:
        return self._home

    async def fetch(self, repo: str, commit: str) -> None:
        await asyncio.to_thread(self._fetch, repo, commit)
        if Remote.behind(repo):
            await asyncio.to_thread(self.keep, repo, commit)

    async def snapshot(self, repo: str, head: str, variables: dict[str, str] | None = None) -> str:
        """Commit the user's uncommitted edits on `head`, in their name and in the mirror only."""
        commit = await asyncio.to_thread(self._snapshot, repo, head)
        if commit != head:
            commit = await self.adopt(repo, commit, f"{SNAPSHOT}\n", variables)
            if refs := history.recorded_refs(self.path(repo), head):
                history.save_refs(self.path(repo), refs.model_copy(update={"commit": commit}))
        return commit

    async def adopt(self, repo: str, commit: str, message: str, variables: dict[str, str] | None) -> str:
        """Make a commit of the harness's again as the owner's, and sign it if their git can."""

        def adopt() -> str:
            owner, old = (
                Owner(repo, self.path(repo), variables),
                read_commit(Git.private(self.path(repo)), commit),
            )
            new, _ = owner.commit(old.tree, old.parents, message, old.date, sign=owner.signs)
            self.keep(repo, new)
            return new

        return await asyncio.to_thread(adopt)

    async def publish(
        self,
        repo: str,
        commit: str,
        name: str,
        run: str,
        prefix: str = PREFIX,
        adds_to: BranchTip | None = None,
    ) -> str:
        """Put `commit` on the run's branch in the user's repository, and return the branch's name."""
        return await asyncio.to_thread(self._publish, repo, commit, ResultBranch(prefix, name, adds_to), run)

    async def merge(self, repo: str, into: str, commit: str, message: str) -> tuple[str, list[str]]:
        await asyncio.to_thread(self.have, repo, into, commit)
        await asyncio.to_thread(self._complete_merge_base, repo, into, commit)
        merged, conflicts = await asyncio.to_thread(merge, self.path(repo), into, commit, message)
        await asyncio.to_thread(self.keep, repo, merged)
        return merged, conflicts

    async def read(self, repo: str, commit: str, path: str) -> bytes | None:
        """Return a file's content, or None if it is missing. Follow links that stay in the tree."""
        path = posixpath.normpath(path)
        if path.split("/")[0] in ("", ".", "..") or "\n" in path:
            return None
        request = os.fsencode(f"{commit}:{path}\n")
        options = ("--batch=%(objecttype)", "--follow-symlinks")
        answer = await self._query(repo, "cat-file", *options, stdin=request, needs=commit)
        kind, _, content = answer.partition(b"\n")
        return content[:-1] if kind == b"blob" else None

    async def diff(self, repo: str, base: str, commit: str) -> str:
        """A bare repository reads no .gitattributes, so a commit cannot mark its own text as binary."""
        patch = await self._query(repo, *DIFF, "--end-of-options", base, commit, "--")
        return readable(patch).replace("\0", "\ufffd")

    async def patch(self, repo: str, base: str, commit: str) -> bytes:
        """Return the diff for `git apply`, with binary files and with every byte unchanged."""
        return await self._query(repo, *DIFF, "--binary", "--end-of-options", base, commit, "--")

    async def changed(self, repo: str, base: str, commit: str) -> list[str]:
        """List the paths that differ. A renamed file is listed under both names."""
        options = ("--name-only", "--no-renames", "-z", "--end-of-options")
        return readable(await self._query(repo, *DIFF, *options, base, commit, "--")).split("\0")[:-1]

    async def tree(self, repo: str, commit: str) -> str:
        return await asyncio.to_thread(lambda: tree_id(self._holding(repo, *_COMMIT.findall(commit)), commit))

    async def files(self, repo: str, commit: str) -> dict[str, str]:
        """Map every path in the commit to the id of its content."""
        listing = readable(await self._query(repo, "ls-tree", "-r", "-z", "--end-of-options", commit))
        entries = (entry.split("\t", 1) for entry in listing.split("\0")[:-1])
        return {path: facts.split()[2] for facts, path in entries}

    def fetch_submodule(
        self, site: CommandEnvironment, submodule: submodules.Submodule
    ) -> VisibleRefs | None:
        """Fetch a submodule's commit, and return its tags. Return None if it is to stay empty."""
        if site.stranger_run:  # It may be private, and the stranger's commit chooses the path and the commit.
            return None
        commit, remote = submodule.commit, Remote.behind(site.repo)
        if not (submodule.copy or submodule.url):
            return None
        with self._locked(site.mirror) as mirror:
            is_kept = mirror.attempt("show-ref", "--verify", _kept(commit))
            if not (
                is_kept
                or submodules.fetch(mirror.folder, submodule, _kept(commit), remote.url if remote else "")
            ):
                return None
            owner = submodule.copy and Git.as_user(submodule.copy)
            if owner and owner.attempt("cat-file", "-e", commit) is not None:
                return history.record_refs(owner, mirror.folder, commit, is_submodule=True)
        return VisibleRefs(commit=commit)

    def visible_refs(self, site: CommandEnvironment, commit: str) -> VisibleRefs:
        """Return the branches and tags for a worktree of `commit`: its own, or else the base's."""
        base, mirror = site.base or commit, self.path(site.repo)
        if site.sealed:  # A trial has no history, and the owner's refs would lead to its answer.
            return VisibleRefs(commit=base, branch="main", trunks={f"{HEADS}main": base})
        refs = history.recorded_refs(mirror, base)
        if not refs:  # The run began on another host, or under an earlier version.
            refs = self._record_refs(site.repo, base)
        if site.checks and not site.stranger_run:
            with self._locked(site.repo):
                refs = history.recorded_refs(mirror, base) or refs  # Another worktree may have added them.
                refs = history.with_named(Git.as_user(Path(site.repo)), mirror, refs, site.checks)
        if commit != base and (own := history.recorded_refs(mirror, commit)):
            refs = (
                own.model_copy(update={"named": refs.named})
                if own.branch
                else refs.model_copy(update={"tags": own.tags, "annotated": own.annotated})
            )
        return history.for_a_stranger(refs, mirror, self.path(site.mirror)) if site.stranger_run else refs

    def seal(self, repo: str, name: str, commit: str) -> None:
        """Start a mirror, known as `name`, that holds only what `commit` leads to."""
        with self._locked(repo) as mirror:
            mirror("update-ref", _kept(commit), commit)  # `keep` would push hidden tests to a remote.
        with self._locked(name, like=repo) as sealed:
            sealed.fetch(self.path(repo), f"{_kept(commit)}:{_kept(commit)}", "--update-shallow")

    def unseal(self, repo: str, name: str) -> None:
        """Move a sealed mirror's commits into the repository's mirror, and remove it."""
        sealed = self.path(name)
        if sealed.exists():
            self._take(repo, sealed, "*")
        _remove(sealed)

    def remove_strangers(self) -> None:
        """Remove the sealed mirrors that strangers' runs left behind, as when one moved to another host."""
        for sealed in self._root.glob("stranger-*.git"):
            _remove(sealed)

    def path(self, repo: str) -> Path:
        prefix = "stranger-" if _source_of(repo) else ""
        return self._root / f"{prefix}{hashlib.sha256(os.fsencode(repo)).hexdigest()[:16]}.git"

    def keep(self, repo: str, commit: str, share: bool = True) -> None:
        """Give a commit of the mirror a private ref and, to `share` it, one on any remote."""
        with self._locked(repo) as mirror:
            mirror("update-ref", _kept(commit), commit)
        if source := _source_of(repo):
            self._take(source, self.path(repo), commit)
            self.keep(source, commit, share)
        elif share:
            self.share(repo, commit)

    def share(self, repo: str, commit: str) -> None:
        """Push a kept commit to the remote, if the repository is one."""
        source = _source_of(repo) or repo
        if remote := Remote.behind(source):
            remote.share(self.path(source), commit)

    def kept_before(self, repo: str, when: float) -> set[str]:
        return {ref.name for ref in self.path(repo).glob(_kept("*")) if ref.stat().st_mtime < when}

    def have(self, repo: str, *commits: str) -> None:
        """Fetch those of `commits` that another host made, or that a stranger's mirror has yet to get."""
        if source := _source_of(repo):
            with self._locked(repo, like=source) as sealed:
                missing = [commit for commit in commits if sealed.attempt("cat-file", "-e", commit) is None]
            self.have(source, *missing)
            for commit in missing:
                self.seal(source, repo, commit)
        elif remote := Remote.behind(repo):
            with self._locked(repo) as mirror:
                for commit in commits:
                    if mirror.attempt("cat-file", "-e", commit) is None:
                        remote.bring(mirror.folder, commit, _kept(commit))

    async def compare(self, repo: str, base: str, commit: str, how: Callable[[Git, str, str], T]) -> T:
        """Call `how` in a thread, with git in a mirror that holds both commits."""
        return await asyncio.to_thread(lambda: how(self._holding(repo, base, commit), base, commit))

    async def _query(self, repo: str, *arguments: str, stdin: bytes = b"", needs: str = "") -> bytes:
        commits = _COMMIT.findall(" ".join([needs, *arguments]))
        return await asyncio.to_thread(lambda: self._holding(repo, *commits).raw(*arguments, stdin=stdin))

    def _holding(self, repo: str, *commits: str) -> Git:
        local = str(Remote.at(self._home, repo).cloned()) if is_url(repo) else repo
        self.have(local, *commits)
        if not self.path(local).exists():
            raise LoopwrightError(
                f"loopwright no longer has a copy of {repo}, which `gc` deletes once a repository is gone. "
                "A run's work is now only where its branch is."
            )
        return Git.private(self.path(local))

    def _take(self, repo: str, sealed: Path, commit: str) -> None:
        with self._locked(repo) as mirror:
            mirror.fetch(sealed, f"{_kept(commit)}:{_kept(commit)}", "--update-shallow")

    def _fetch(self, repo: str, commit: str) -> None:
        if Remote.behind(repo) and Git.as_user(Path(repo)).attempt("cat-file", "-e", commit) is None:
            self.have(repo, commit)
        with self._locked(repo) as mirror:
            if not mirror.attempt("show-ref", "--verify", _kept(commit)):
                # A partial clone lacks its older files, so only the commit itself can be fetched from it.
                if promisor := history.promisor_of(Git.as_user(Path(repo))):
                    history.download_files(Path(repo), promisor, commit)
                git = Git.as_user(mirror.folder).using(GIT_DIR=mirror.folder)
                depth = "--depth=1" if promisor else "--update-shallow"
                with disk_guard(self._home).writing(
                    mirror.folder, lambda: drop_partial(mirror.folder), commit
                ):
                    git.fetch(Path(repo), f"{commit}:{_kept(commit)}", depth)
        self._record_refs(repo, commit)

    def _record_refs(self, repo: str, commit: str) -> VisibleRefs:
        owner = Git.as_user(Path(repo))
        with self._locked(repo) as mirror:
            if owner.attempt("cat-file", "-e", commit) is None:  # Only the mirror has it.
                return history.recorded_refs(mirror.folder, commit) or VisibleRefs(commit=commit)
            with disk_guard(self._home).writing(mirror.folder, lambda: drop_partial(mirror.folder), commit):
                return history.record_refs(owner, mirror.folder, commit)

    def _complete_merge_base(self, repo: str, into: str, commit: str) -> None:
        """A partial clone's mirror may have the commit that two others share, but not its files."""
        is_partial = (self.path(repo) / "shallow").exists() and history.promisor_of(Git.as_user(Path(repo)))
        if is_partial and (shared := merge_base(self.path(repo), into, commit)):
            self._fetch(repo, shared)

    def _snapshot(self, repo: str, head: str) -> str:
        self._fetch(repo, head)
        user = Git.as_user(Path(repo))
        with self._locked(repo) as mirror:
            index = mirror.folder / "snapshot-index"
            index.unlink(missing_ok=True)
            # The user's index knows which files are unchanged, and which a sparse checkout leaves out.
            with contextlib.suppress(FileNotFoundError):
                shutil.copy2(user("rev-parse", "--path-format=absolute", "--git-path", "index"), index)
            git = user.using(GIT_INDEX_FILE=index, GIT_OBJECT_DIRECTORY=mirror.folder / "objects")
            commit = commit_edits(git, head)
            mirror("update-ref", _kept(commit), commit)
            index.unlink()
        return commit

    def _publish(self, repo: str, commit: str, branch: ResultBranch, run: str) -> str:
        if remote := Remote.behind(repo):
            self.have(repo, commit)
            return remote.publish(self.path(repo), commit, branch, run, self._fence)
        user = Git.as_user(Path(repo))
        with self._locked(repo) as mirror:
            user.fetch(mirror.folder, commit)
            return move_branch(user, branch, commit, mirror.folder / "published" / run)

    @contextlib.contextmanager
    def _locked(self, repo: str, like: str | None = None) -> Iterator[Git]:
        """Lock the mirror against other writers of its refs, and create it if need be."""
        path = self.path(repo)
        self._root.mkdir(parents=True, exist_ok=True)
        with FileLock(path.with_suffix(".lock")):
            if not path.exists():
                _create(Path(like or repo), path)
            for stale in (*path.glob("*.lock"), *path.glob("refs/kept/*.lock")):
                stale.unlink(missing_ok=True)
            yield Git.private(path)


def _create(repo: Path, path: Path) -> None:
    draft = path.with_suffix(".draft")
    delete(draft)
    draft.mkdir()
    hashes = Git.as_user(repo)("rev-parse", "--show-object-format")
    Git.private(draft)("init", "--bare", "--template=", f"--object-format={hashes}")
    draft.rename(path)


def _remove(sealed: Path) -> None:
    delete(packages_beside(sealed))
    if sealed.exists():
        delete(sealed.with_suffix(".draft"))
        delete(sealed.rename(sealed.with_suffix(".draft")))
    sealed.with_suffix(".lock").unlink(missing_ok=True)


def _source_of(name: str) -> str:
    """Return the repository from which a stranger's mirror is filled, or "" for any other mirror."""
    return name.split(":", 2)[2] if name.startswith(STRANGERS_MIRROR) else ""


def packages_beside(sealed: Path) -> Path:
    """Return the folder for the packages that a stranger's run gets. It is removed with the mirror."""
    return sealed.with_suffix(".packages")


def _kept(commit: str) -> str:
    return f"refs/kept/{commit}"
