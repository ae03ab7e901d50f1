"""One worktree on disk. Everything here blocks.

tree/        the files, with a scratch .git that belongs to the agent and is never trusted
home/ tmp/   the commands' own
index git/   the harness's index and git directory, which has the owner's rules and uses the mirror's objects
conversions  how the files were converted from their stored form
submodules/  the same three for each submodule
written      the files that the maker wrote by name, and that git leaves out
renormalised if this exists, the maker has renormalised files since the last commit
state.json   written last, so a folder without it is half-made

This is a plain folder with an index of its own, since `git worktree add` would need a lock on the mirror.
"""

import contextlib
import os
import stat
from collections.abc import Callable, Collection, Iterable, Sequence
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from loopwright.adapters.git.admission import Admission
from loopwright.adapters.git.attributes import Attributes
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.dependencies import Offer, check_imports, place
from loopwright.adapters.git.drivers import LFS
from loopwright.adapters.git.filters import Conversions, Converter
from loopwright.adapters.git.ignored import force_added, ignored_files, is_new_text, restaged, with_rules
from loopwright.adapters.git.left_out import keep_copies
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.rules import Rules, exact_pattern
from loopwright.adapters.git.secrets import secrets_in_files
from loopwright.adapters.git.staging import NEVER_ADDED, commit_files, is_never_added
from loopwright.adapters.git.stamps import is_untouched, new_stamp
from loopwright.adapters.git.submodule_edits import edits_in
from loopwright.adapters.git.unpacking import Unpacker, harness_git
from loopwright.adapters.host.files import delete, write_atomically
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.domain.common.base import Record
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.workspace.changes import too_large
from loopwright.domain.workspace.credentials import FoundSecret
from loopwright.domain.workspace.disk import Space
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.ignored import MOST_IGNORED, IgnoredFile, may_be_work, worth_naming

_LFS_ALLOWANCE = 100
"""LFS is meant for large files, so a commit may add this many times as much of them."""


class State(Record):
    head: str
    """This is the harness's last commit here, or else the one that the worktree was made from."""
    whole: str | None = None
    """This is the tree of `head`, plus the changes to memory that commits leave out."""
    left_out: list[str] = []
    """These describe the files that were too large for `head`."""
    withheld: list[FoundSecret] = []
    """The changes to the files with these were left out of `head`."""
    ignored: list[IgnoredFile] = []
    """These changes are not in `head`, because git ignores the files or they are in submodules."""
    copied: list[str] = []
    """Of all such files, these have copies that outlive the worktree."""
    base: str = ""
    """A secret that this commit holds is not the maker's."""
    stamp: str = ""
    """While the committed files give this stamp, they are as they were first written."""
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
        self._conversions = folder / "conversions"
        self._written = folder / "written"
        self.renormalised = folder / "renormalised"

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
        rules = Rules.of(Path(site.repo))
        submodules = Unpacker(site, mirrors, self.folder, self.tree, rules).unpack(commit)
        state = State(head=commit, base=site.base, user_git_dir=rules.common_dir, submodules=submodules)
        state.stamp = new_stamp(self.tree, _tracked(mirrors.path(site.mirror), state))
        self.save(state)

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
        state = self.state()
        names = _tracked(mirror, state)
        tracked = list(map(Path, names))
        state.layer, state.loans, state.mounted = key, [], []
        for mount in {(mount.place, mount.path): mount for mount in offer(tracked)}.values():
            root = self.tree if mount.place == "tree" else self.home
            if not (root == self.tree and _is_taken(mount.path, names)) and _is_plain(
                (root / mount.path).parent
            ):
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
        copies: Path | None,
    ) -> State:
        """Commit at most `limit` more bytes, and no file that gains a secret unless that is `approved`.

        Work that git leaves out is copied to the folder `copies`.
        Return the state to save once the commit has a ref.
        """
        state = self.state()
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        converter = self._converter(mirror, state)
        state.left_out, state.withheld, never = [], [], _ignored(state.loans)
        known, forced = [state.head, state.base or state.head], list[bytes]()

        def screen(names: list[bytes], plan: dict[bytes, Attributes]) -> list[bytes]:
            in_lfs = {name for name in names if converter.runs(plan.get(name)) == LFS}
            in_git = [name for name in names if name not in in_lfs]
            left_out = too_large(self._growth(git, state.head, in_git, limit), limit)
            left_out |= too_large(self._sizes(sorted(in_lfs)), limit * _LFS_ALLOWANCE)
            state.left_out = [*state.left_out, *left_out][:20]
            large = {os.fsencode(path) for paths in left_out.values() for path in paths}
            small = (name for name in names if name not in large)
            names = [name for name in small if not secrets or self._scrub(git, state.head, name, secrets)]
            if not approved:
                found = secrets_in_files(git, known, names)
                found |= secrets_in_files(git, known, set(forced) & set(names), by_name=True)
                found = converter.exposed(names, plan, found)
                state.withheld += [secret for in_file in found.values() for secret in in_file]
                names = [name for name in names if name not in found]
            sizes = [size for size in self._sizes(names).values() if size]
            require_room(Space(sum(sizes), len(sizes)))
            return names

        def admit(names: list[bytes]) -> list[bytes]:
            ignored = ignored_files(git, never, names)
            forced.extend(force_added(git, ignored))
            written = self._written_paths()
            missed = self._name_ignored(git, sorted(set(ignored) - set(forced)), written)
            missed += self._submodule_edits(mirror, wrapper, state.submodules, written)
            state.ignored = sorted(missed, key=lambda each: not each.is_deliberate)[:MOST_IGNORED]
            work = (each.path for each in missed if each.is_deliberate)
            state.copied = keep_copies(git, known[1], work, copies, limit, secrets) if copies else []
            for name in (names := [*names, *forced]):
                self._make_readable(name)
            renormalised = restaged(git) if self.renormalised.exists() else None
            admission = Admission(git, converter, state.head, screen, approved, renormalised)
            plain = admission.stage(names)
            state.withheld[:0] = admission.withheld
            state.ignored[:0] = admission.held_back
            return plain

        with self._git(mirror, wrapper).in_one_sandbox() as git:
            state.head, state.whole = commit_files(git, state.head, message, never, admit=admit)
        write_atomically(self._conversions, converter.record.model_dump_json())
        return state

    def note_written(
        self, mirror: Path, wrapper: Callable[[], list[str]], paths: Iterable[str], since: float
    ) -> list[IgnoredFile]:
        """Note which of these paths the maker has just changed and git leaves out. Return each only once."""
        known, state = self._written_paths(), self.state()
        lent = [each.path for each in state.loans if each.place == "tree"]
        inside = [path for path in paths if path.split("/")[0] not in ("", "..", ".git")]
        fresh = [p for p in inside if p not in known and is_new_text(self.tree / p, since) and may_be_work(p)]
        own = [p for p in fresh if not (is_never_added(p) or any(map(Path(p).is_relative_to, lent)))]
        entered = [each for each in state.submodules if any(Path(p).is_relative_to(each) for p in inside)]
        new = [path for path in own if path not in _tracked(mirror, state)]  # Git ignores no tracked file.
        outer = [path for path in new if not any(map(Path(path).is_relative_to, entered))]
        if not (outer or entered):
            return []
        git = self._git(mirror, wrapper())
        edits = self._submodule_edits(mirror, git.wrapper, entered, set(own))
        found = with_rules(git, outer) + [e for e in edits if e.is_deliberate and e.path not in known]
        with self._written.open("ab") as file:
            file.writelines(each.path.encode() + b"\0" for each in found)
        forced = force_added(git, [os.fsencode(each.path) for each in found if each.rule])
        return [each for each in found if os.fsencode(each.path) not in forced][:MOST_IGNORED]

    def changed(self, mirror: Path, wrapper: list[str]) -> list[str]:
        return list(map(readable, self._converter(mirror, self.state()).changed(self._git(mirror, wrapper))))

    def restore(self, mirror: Path, confine: Callable[[], list[str]]) -> list[str]:
        state = self.state()
        if is_untouched(self.tree, _tracked(mirror, state), state.stamp):
            return []
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        if changed := self.changed(mirror, wrapper := confine()):
            self._git(mirror, wrapper)("read-tree", "--reset", "-u", "--end-of-options", state.head)
            converter = self._converter(mirror, state)
            converter.smudge_again()
            write_atomically(self._conversions, converter.record.model_dump_json())
        return changed

    def save(self, state: State) -> None:
        write_atomically(self._state, state.model_dump_json())

    def forget(self) -> None:
        """Make the folder count as half-made, so that it is never used with some of its files gone."""
        self._state.unlink(missing_ok=True)

    def clear(self) -> None:
        self.forget()
        for path in self.folder.iterdir():
            if path.name != "lock":
                delete(path)

    def _git(self, mirror: Path, wrapper: Sequence[str] = ()) -> Git:
        return replace(harness_git(self.folder, self.tree, mirror), wrapper=tuple(wrapper))

    def _converter(self, mirror: Path, state: State) -> Converter:
        if self._conversions.exists():
            record = Conversions.model_validate_json(self._conversions.read_bytes())
        else:  # An earlier version made this worktree, and ran no filter.
            record = Conversions(
                checkout=mirror, base=state.head, as_written=mirror / "as-written", allowed=[]
            )
        return Converter(self._git(mirror), self.folder, record)

    def _submodule_edits(
        self, mirror: Path, wrapper: Sequence[str], submodules: list[Path], written: set[str]
    ) -> list[IgnoredFile]:
        found = (edits_in(self.folder, self.tree, path, mirror, wrapper, written) for path in submodules)
        return [each for edits in found for each in edits]

    def _written_paths(self) -> set[str]:
        return set(readable(self._written.read_bytes()).split("\0")) if self._written.exists() else set()

    def _name_ignored(self, git: Git, names: list[bytes], written: set[str]) -> list[IgnoredFile]:
        found = with_rules(git, worth_naming(list(map(readable, names)), written))
        return [each.model_copy(update={"is_deliberate": each.path in written}) for each in found]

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


def _tracked(mirror: Path, state: State) -> Collection[str]:
    return file_tree(Git.private(mirror), state.head).entries.keys()


def _is_taken(path: Path, tracked: Collection[str]) -> bool:
    inside = f"{path}/"
    return str(path) in tracked or not path.parts or any(name.startswith(inside) for name in tracked)


def _is_plain(folder: Path) -> bool:
    """Return False if there is a link or a file on the way to the folder."""
    return os.path.realpath(folder) == str(folder) and all(
        each.is_dir() or not each.exists() for each in (folder, *folder.parents)
    )


def _ignored(mounts: list[DependencyMount]) -> list[str]:
    paths = [str(mount.path) for mount in mounts if mount.place == "tree"]
    return [*NEVER_ADDED, *map(exact_pattern, paths)]
