"""One worktree on disk. Everything here blocks.

tree/        the files, with a scratch .git that belongs to the agent and is never read by us
home/ tmp/   the commands' own
index        the harness's index, used with the mirror as the git directory
state.json   written last, so a folder without it is half-made
"""

import os
import re
import shutil
from dataclasses import replace
from pathlib import Path

from filelock import FileLock

from loopwright.adapters.git.command import EMAIL, NAME, Git, readable
from loopwright.adapters.git.disk import delete, write_whole
from loopwright.adapters.git.staging import NEVER_ADDED, commit_files
from loopwright.adapters.sandbox.runner import OBJECTS
from loopwright.adapters.sandbox.toolchain import project_environments
from loopwright.domain.base import Model
from loopwright.domain.sandbox import Site


class State(Model):
    head: str
    """The last commit that the harness made here, or the one that it was cut from."""
    lent: list[Path]
    user_git_dir: Path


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

    def cut(self, site: Site, mirror: Path, commit: str) -> None:
        self.clear()
        for folder in (self.tree, self.home, self.tmp):
            folder.mkdir()
        git = self._git(mirror)
        git("read-tree", "--reset", "-u", "--end-of-options", commit)
        lent = self._lendable(site, git)
        self._make_scratch_git(mirror, commit, lent)
        if site.sandbox == "none":
            for folder in lent:
                (self.tree / folder).symlink_to(site.repo / folder)
        else:
            (self.tree / ".git/objects/info/alternates").write_text(f"{OBJECTS}\n")
        user_git_dir = Git.as_user(Path(site.repo)).common_dir()
        self.save(State(head=commit, lent=lent, user_git_dir=user_git_dir))

    def commit(self, mirror: Path, message: str, wrapper: list[str]) -> str:
        state = self.state()
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        git = replace(self._git(mirror), wrapper=tuple(wrapper))
        return commit_files(git, state.head, message, _ignored(state.lent))

    def restore(self, mirror: Path, wrapper: list[str]) -> list[str]:
        self._index.with_suffix(".lock").unlink(missing_ok=True)
        git = replace(self._git(mirror), wrapper=tuple(wrapper))
        changed = git.entries("diff", "--name-only", "-z", "--ignore-submodules=all")
        if changed:
            git("read-tree", "--reset", "-u", "--end-of-options", self.state().head)
        return [readable(name) for name in changed]

    def save(self, state: State) -> None:
        write_whole(self._state, state.model_dump_json())

    def clear(self) -> None:
        self._state.unlink(missing_ok=True)
        for path in self.folder.iterdir():
            if path.name != "lock":
                delete(path)

    def _git(self, mirror: Path) -> Git:
        git = Git.private(mirror).using(GIT_WORK_TREE=self.tree, GIT_INDEX_FILE=self._index)
        return replace(git, folder=self.tree)

    def _lendable(self, site: Site, git: Git) -> list[Path]:
        """The checkout's installed dependencies, which no commit holds."""
        repo = Path(site.repo)
        packages = git.entries("ls-files", "-z", "--", ":(glob)**/package.json")
        modules = [Path(os.fsdecode(name)).with_name("node_modules") for name in (b"package.json", *packages)]
        return [
            folder
            for folder in dict.fromkeys((*project_environments(site.toolchain, repo), *modules))
            if (repo / folder).is_dir()
            and not repo.is_relative_to((repo / folder).resolve())
            and not os.path.lexists(self.tree / folder)
            and self._make_parents(self.tree / folder)
        ]

    def _make_parents(self, path: Path) -> bool:
        """False if the commit has a link or a file on the way."""
        if os.path.realpath(path) != str(path) or any(parent.is_file() for parent in path.parents):
            return False
        path.parent.mkdir(parents=True, exist_ok=True)
        return True

    def _make_scratch_git(self, mirror: Path, commit: str, lent: list[Path]) -> None:
        scratch = self.tree / ".git"
        hashes = "sha1" if len(commit) == 40 else "sha256"
        options = ("--template=", "--initial-branch=work", f"--object-format={hashes}")
        Git(self.tree, {"GIT_CONFIG_NOSYSTEM": "1"})("init", *options)
        (scratch / "objects/info/alternates").write_bytes(bytes(mirror / "objects") + b"\n")
        Git.private(scratch)("update-ref", "HEAD", commit)
        shutil.copy2(self._index, scratch / "index")
        if (mirror / "shallow").exists():
            shutil.copy(mirror / "shallow", scratch)
        (scratch / "info").mkdir(exist_ok=True)
        (scratch / "info/exclude").write_bytes(os.fsencode("\n".join(_ignored(lent)) + "\n"))
        with (scratch / "config").open("a") as config:
            config.write(f"[user]\n\tname = {NAME}\n\temail = {EMAIL}\n[gc]\n\tauto = 0\n")


def _ignored(lent: list[Path]) -> list[str]:
    return [*NEVER_ADDED, *("/" + re.sub(r"([\\*?\[ ])", r"\\\1", str(folder)) for folder in lent)]
