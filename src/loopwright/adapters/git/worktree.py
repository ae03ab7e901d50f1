"""One worktree on disk. Everything here blocks.

tree/        the files, with a scratch .git that belongs to the agent and is never read by us
home/ tmp/   the commands' own
index        the harness's index, used with the mirror as the git directory
state.json   written last, so a folder without it is half-made
"""

import contextlib
import os
import re
import shutil
import stat
from collections.abc import Callable, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from loopwright.adapters.git.command import EMAIL, NAME, Git, readable
from loopwright.adapters.git.dependencies import Offer, check_imports, place
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.secrets import secrets_in_files
from loopwright.adapters.git.staging import NEVER_ADDED, commit_files
from loopwright.adapters.host.files import delete, write_atomically
from loopwright.adapters.sandbox.contract import OBJECTS
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.domain.common.base import Record
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.workspace.changes import too_large
from loopwright.domain.workspace.credentials import FoundSecret
from loopwright.domain.workspace.disk import Space
from loopwright.domain.workspace.environment import CommandEnvironment


class State(Record):
    head: str
    """This is the harness's last commit here, or else the one that the worktree was made from."""
    whole: str | None = None
    """This is the tree of `head`, plus the changes to memory that commits leave out."""
    left_out: list[str] = []
    """These describe the files that were too large for `head`."""
    withheld: list[FoundSecret] = []
    """The changes to the files with these were left out of `head`."""
    base: str = ""
    """A secret that this commit holds is not the maker's."""
    user_git_dir: Path
    submodules: list[Path] = []
    layer: str | None = None
    """The key of the layer in use is empty for none, and None until dependencies have been added."""
    loans: list[DependencyMount] = []
    """These are all of its dependencies, whether copied or `mounted`."""
    mounted: list[DependencyMount] = []


class Worktree:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.tree = folder / "tree"
        self.home = folder / "home"
        self.tmp = folder / "tmp"
        self._index = folder / "index"
        self._state = folder / "state.json"

    def exists(self) -> bool:
        return self._state.exists() and self.tree.is_dir()

    def lock(self) -> FileLock:
        self.folder.mkdir(parents=True, exist_ok=True)
        return FileLock(self.folder / "lock")

    def state(self) -> State:
        return State.model_validate_json(self._state.read_bytes())

    def create(self, site: CommandEnvironment, mirrors: Mirrors, commit: str) -> None:
        self.clear()
        for folder in (self.tree, self.home, self.tmp):
            folder.mkdir()
        mirrors.have(site.mirror, *filter(None, (commit, site.base)))
        mirror = mirrors.path(site.mirror)
        submodules = self._check_out(site, mirrors, self._git(mirror), commit)
        self._make_scratch_git(mirror, commit)
        if site.capabilities.mounts:
            (self.tree / ".git/objects/info/alternates").write_text(f"{OBJECTS}\n")
        user_git_dir = Git.as_user(Path(site.repo)).common_dir()
        self.save(State(head=commit, base=site.base, user_git_dir=user_git_dir, submodules=submodules))

    def add_dependencies(
        self,
        site: CommandEnvironment,
        mirror: Path,
        key: str,
        offer: Offer,
        own: bool,
        check: Callable[[], None],
    ) -> None:
        """Add the dependencies on offer, which are those of layer `key`. `own` makes writable copies."""
        tracked = [Path(os.fsdecode(name)) for name in self._git(mirror).entries("ls-files", "-z")]
        folders = {path.parent for path in tracked}
        taken = {*tracked, *folders, *(parent for folder in folders for parent in folder.parents)}
        state = self.state()
        state.layer, state.loans, state.mounted = key, [], []
        for mount in {(mount.place, mount.path): mount for mount in offer(tracked)}.values():
            root = self.tree if mount.place == "tree" else self.home
            if not (root == self.tree and mount.path in taken) and _is_plain((root / mount.path).parent):
                state.loans.append(mount)
                state.mounted += [mount] if place(mount, root, site, own, check) else []
        check_imports(site, state.loans, tracked)
        self._exclude(state.loans)
        self.save(state)

    def added_files(self, mirror: Path, wrapper: list[str]) -> list[DependencyMount]:
        names = self._git(mirror, wrapper).entries("ls-files", "-z", "--others", "--directory")
        paths = [Path(os.fsdecode(name)) for name in names]
        added = [DependencyMount(path=path, owner=self.tree) for path in paths if path.name != "__pycache__"]
        in_home = [Path(path.name) for path in self.home.iterdir()]
        return added + [DependencyMount(path=path, owner=self.home, place="home") for path in in_home]

    def commit(
        self,
        mirror: Path,
        message: str,
        wrapper: list[str],
        secrets: dict[str, str],
        limit: int,
        approved: bool,
        require_room: Callable[[Space], None],
    ) -> State:
        """Commit at most `limit` more bytes, and no file that gains a secret unless that is `approved`.

        Return the state to save once the commit has a ref.
        """
        state = self.state()
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        git = self._git(mirror, wrapper)

        def admit(names: list[bytes]) -> list[bytes]:
            for name in names:
                self._make_readable(name)
            left_out = too_large(self._growth(git, state.head, names, limit), limit)
            state.left_out = list(left_out)[:20]
            large = {os.fsencode(path) for paths in left_out.values() for path in paths}
            small = (name for name in names if name not in large)
            names = [name for name in small if not secrets or self._scrub(git, state.head, name, secrets)]
            found = {} if approved else secrets_in_files(git, [state.head, state.base or state.head], names)
            state.withheld = [secret for in_file in found.values() for secret in in_file]
            names = [name for name in names if name not in found]
            sizes = [size for size in self._sizes(names).values() if size]
            require_room(Space(sum(sizes), len(sizes)))
            return names

        state.head, state.whole = commit_files(git, state.head, message, _ignored(state.loans), admit=admit)
        return state

    def changed(self, mirror: Path, wrapper: list[str]) -> list[str]:
        names = self._git(mirror, wrapper).entries("diff", "--name-only", "-z", "--ignore-submodules=all")
        return [readable(name) for name in names]

    def restore(self, mirror: Path, wrapper: list[str]) -> list[str]:
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        if changed := self.changed(mirror, wrapper):
            self._git(mirror, wrapper)("read-tree", "--reset", "-u", "--end-of-options", self.state().head)
        return changed

    def save(self, state: State) -> None:
        write_atomically(self._state, state.model_dump_json())

    def clear(self) -> None:
        self._state.unlink(missing_ok=True)
        for path in self.folder.iterdir():
            if path.name != "lock":
                delete(path)

    def _git(self, mirror: Path, wrapper: Sequence[str] = ()) -> Git:
        git = Git.private(mirror).using(GIT_WORK_TREE=self.tree, GIT_INDEX_FILE=self._index)
        return replace(git, folder=self.tree, wrapper=tuple(wrapper))

    def _check_out(self, site: CommandEnvironment, mirrors: Mirrors, git: Git, commit: str) -> list[Path]:
        """Write the files of a commit and of its submodules. Return the submodules' paths."""
        git("read-tree", "--reset", "-u", "--end-of-options", commit)
        if not (git.folder / ".gitmodules").exists():
            return []
        entries = (os.fsdecode(entry).split("\t", 1) for entry in git.entries("ls-files", "-z", "--stage"))
        pinned = {git.folder / path: info.split()[1] for info, path in entries if info.startswith("160000")}
        for folder, inner in pinned.items():
            if mirrors.fetch_submodule(site, folder.relative_to(self.tree), inner):
                index = self.folder / "submodule-index"
                index.unlink(missing_ok=True)
                there = replace(git.using(GIT_WORK_TREE=folder, GIT_INDEX_FILE=index), folder=folder)
                self._check_out(site, mirrors, there, inner)
        return [folder.relative_to(self.tree) for folder in pinned]

    def _make_readable(self, name: bytes) -> None:
        """Git commits even a file that its owner may not read, and none may go in unexamined."""
        path = self.tree
        for part in os.fsdecode(name).split("/"):
            path /= part
            mode = path.lstat().st_mode
            if stat.S_ISLNK(mode):
                return
            needed = 0o500 if stat.S_ISDIR(mode) else 0o400
            if mode & needed != needed:
                path.chmod(mode | needed)

    def _sizes(self, names: list[bytes]) -> dict[str, int]:
        sizes = {}
        for path in map(os.fsdecode, names):
            with contextlib.suppress(OSError):  # Git reports a file that cannot be read.
                sizes[path] = (self.tree / path).lstat().st_size
        return sizes

    def _growth(self, git: Git, head: str, names: list[bytes], limit: int) -> dict[str, int]:
        """Return the bytes that each file has gained since `head`. Under `limit` in all, its size will do."""
        sizes = self._sizes(names)
        if sum(sizes.values()) > limit:
            for row in git.entries("ls-tree", "-r", "-z", "--long", "--end-of-options", head):
                facts, path = os.fsdecode(row).split("\t", 1)
                if path in sizes:
                    sizes[path] -= int(facts.split()[3].strip("-") or 0)
        return {path: size for path, size in sizes.items() if size > 0}

    def _scrub(self, git: Git, head: str, name: bytes, secrets: dict[str, str]) -> bool:
        """Mask the secrets that a file has gained. Return False if it cannot be committed without one."""
        file = self.tree / os.fsdecode(name)
        if file.is_symlink() or not (file.is_file() and _is_plain(file.parent)):
            words = name + (bytes(file.readlink()) if file.is_symlink() else b"")
            return mask_values(words, secrets) == words
        data = file.read_bytes()
        if mask_values(name + data, secrets) == name + data:
            return True
        before = git.attempt("cat-file", "blob", f"{head}:{os.fsdecode(name)}")
        gained = {key: value for key, value in secrets.items() if value not in (before or "")}
        file.chmod(file.stat().st_mode | 0o200)
        file.write_bytes(mask_values(data, gained))
        return before is not None or mask_values(name, secrets) == name

    def _exclude(self, mounts: list[DependencyMount]) -> None:
        exclude = self.tree / ".git/info/exclude"
        if _is_plain(exclude.parent):
            exclude.parent.mkdir(parents=True, exist_ok=True)
            delete(exclude)
            exclude.write_bytes(os.fsencode("\n".join(_ignored(mounts)) + "\n"))

    def _make_scratch_git(self, mirror: Path, commit: str) -> None:
        scratch = self.tree / ".git"
        hashes = "sha1" if len(commit) == 40 else "sha256"
        options = ("--template=", "--initial-branch=work", f"--object-format={hashes}")
        Git(self.tree, {"GIT_CONFIG_NOSYSTEM": "1"})("init", *options)
        (scratch / "objects/info/alternates").write_bytes(bytes(mirror / "objects") + b"\n")
        Git.private(scratch)("update-ref", "HEAD", commit)
        shutil.copy2(self._index, scratch / "index")
        if (mirror / "shallow").exists():
            shutil.copy(mirror / "shallow", scratch)
        with (scratch / "config").open("a") as config:
            config.write(f"[user]\n\tname = {NAME}\n\temail = {EMAIL}\n[gc]\n\tauto = 0\n")


def _is_plain(folder: Path) -> bool:
    """Return False if there is a link or a file on the way to the folder."""
    return os.path.realpath(folder) == str(folder) and all(
        each.is_dir() or not each.exists() for each in (folder, *folder.parents)
    )


def _ignored(mounts: list[DependencyMount]) -> list[str]:
    paths = [str(mount.path) for mount in mounts if mount.place == "tree"]
    return [*NEVER_ADDED, *("/" + re.sub(r"([\\*?\[ ])", r"\\\1", path) for path in paths)]
