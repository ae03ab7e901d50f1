"""Looks for what the owner's machine has and a failed check lacked. It never connects to anything."""

import contextlib
import functools
import io
import os
import re
import shutil
import subprocess
from collections.abc import Collection, Iterable, Iterator
from pathlib import Path

import psutil
from dotenv.parser import parse_stream

from loopwright.account import user_home
from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.history import all_refs
from loopwright.adapters.git.local_settings import withheld_variables
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.needs import manifests_at
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.git.staging import is_never_added
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.host.files import decode
from loopwright.adapters.sandbox.contract import LaunchConfig
from loopwright.adapters.test_reports.running import CheckRun
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.shell import mentions
from loopwright.domain.workspace.check_folders import split_folder
from loopwright.domain.workspace.diagnosis import AbsentFile, FailedCheck, find_obstacles
from loopwright.domain.workspace.environment import CommandEnvironment, Workspace
from loopwright.domain.workspace.evident_checks import evident_build
from loopwright.domain.workspace.imports import declaring
from loopwright.domain.workspace.manifests.finding import projects_for
from loopwright.domain.workspace.needs import setup_setting
from loopwright.domain.workspace.network import Endpoint
from loopwright.domain.workspace.obstacles import Obstacle
from loopwright.domain.workspace.refs import refs_named

_PROJECT_FILES = ("pyproject.toml", "setup.py", "pytest.ini", "package.json", "Cargo.toml", "go.mod")
_NOT_CODE = ("*.md", "*.rst", "*.lock", "*-lock.*", "*.sum", "*ignore")
_SET_BY_BASH = {"PWD", "OLDPWD", "SHLVL", "SHELL", "HOSTNAME"}


async def obstacles_of(
    run: CheckRun,
    site: CommandEnvironment,
    workspace: Workspace,
    worktrees: Worktrees,
    mirrors: Mirrors,
    exempt: Collection[str] = (),
) -> list[Obstacle]:
    """Say what a check lacked in `workspace`. A stranger or a trial is told nothing of this machine."""
    if site.stranger_run or site.sealed or not (messages := run.failures(exempt)):
        return []
    _, launch = await worktrees.enter(site, workspace, command=run.command)
    failed = FailedCheck(run.command, messages, run.ran.refused, is_changed=workspace.commit != site.base)

    def examine(git: Git, base: str, _: str) -> list[Obstacle]:
        return find_obstacles(failed, site, _ThisMachine(site, launch, run.command, git, base))

    found = await mirrors.compare(site.mirror, site.base, workspace.commit, examine)
    for each in () if site.url else found:  # For a URL, the owner's settings may be on another machine.
        each.file = str(mirrors.home / "config.toml")
    return found


class _ThisMachine:
    """Implements `Machine`. Every call blocks, and each fact is looked up once."""

    def __init__(
        self, site: CommandEnvironment, launch: LaunchConfig, command: str, git: Git, base: str
    ) -> None:
        self._site, self._launch, self._git, self._base = site, launch, git, base
        self._command, self._repo = command, Path(site.repo)
        self._folder = Path(split_folder(command)[0])
        self._home = Path(site.toolchain.home or user_home())
        self._holds, self._grep = functools.cache(self._probe), functools.cache(self._search)
        self._installer = functools.cache(self._find_installer)

    @functools.cached_property
    def listening_ports(self) -> set[str]:
        with contextlib.suppress(psutil.AccessDenied):  # macOS shows the table only to root.
            listeners = (each.laddr for each in psutil.net_connections("tcp") if each.status == "LISTEN")
            return {str(each[1]) for each in listeners if each and Endpoint(each[0]).is_loopback}
        return set()

    @functools.cached_property
    def ignored_files(self) -> list[str]:
        provided = self._launch.folders.dependency_paths
        return [path for path in self._others("--ignored", "--directory") if Path(path) not in provided]

    @functools.cached_property
    def absent_variables(self) -> dict[str, str]:
        files = [path for path in self.ignored_files if is_dotenv(Path(path).name)]
        found = {name: path for path in reversed(files) for name in _names_in(self._repo / path)}
        tracked = [Path(path) for path in file_tree(self._git, self._base).entries]
        found |= {name: str(file) for name, file in withheld_variables(self._site, tracked).items()}
        found |= dict.fromkeys(self._site.toolchain.exported, "")
        services = (name for service in self._site.services.values() for name in service.env)
        given = {*self._launch.environment, *services, *_SET_BY_BASH}
        return {name: source for name, source in found.items() if name not in given}

    def absent_file(self, path: str) -> AbsentFile | None:
        folders, home = self._launch.folders, Path(self._launch.environment["HOME"])
        named = Path(os.path.normpath(home / path[2:] if path.startswith("~/") else path))
        for root in (folders.tree, self._repo):
            if named.is_relative_to(root):
                return self._in_checkout(named.relative_to(root))
        if not named.is_absolute():
            return next(filter(None, map(self._in_checkout, self._meanings(named))), None)
        owners = self._home / named.relative_to(home) if named.is_relative_to(home) else named
        is_whole = any(each.is_relative_to(owners) for each in (self._repo, self._home))
        is_plain = os.path.isfile(owners) or os.path.isdir(owners)  # noqa: PTH112, PTH113 - Path's may raise
        if is_whole or not is_plain or named.parts[1] in ("proc", "sys") or self._shows(named):
            return None
        shown = f"~/{owners.relative_to(self._home)}" if owners.is_relative_to(self._home) else str(owners)
        return AbsentFile(shown, shown, "outside")

    def built_files(self, package: str) -> list[AbsentFile]:
        links = (self._repo / each / "node_modules" / package for each in (Path(), *self._projects))
        linked = (link.resolve() for link in links if link.is_symlink())
        members = {each for each in linked if self._repo in each.parents and "node_modules" not in each.parts}
        manifests = {member: _text_of(member / "package.json") for member in members}
        built = (
            path
            for path in map(Path, self.ignored_files)
            if re.search(rf'"(\./)?{re.escape(path.name)}["/]', manifests.get(self._repo / path.parent, ""))
        )
        return list(filter(None, map(self._in_checkout, built)))

    def build_command(self, path: str) -> str | None:
        return evident_build(self._tree, path)

    def is_hidden_socket(self, path: str) -> bool:
        with contextlib.suppress(OSError):
            return Path(path).is_socket() and not self._shows(Path(path))
        return False

    def absent_refs(self, revisions: str) -> list[str]:
        refs = refs_named(f"git {revisions}", all_refs(Git.as_user(self._repo)))
        return [ref.split("/", 2)[2] for ref in refs if not self._holds('git show-ref --verify "$1"', ref)]

    def hidden_program(self, name: str) -> str | None:
        found = shutil.which(name, path=os.pathsep.join(self._site.toolchain.path))
        return found if found and not self._holds('command -v -- "$1"', name) else None

    def declaration(self, package: str) -> str | None:
        return self._installer(package)

    def has_source(self, name: str) -> bool:
        return any(part.partition(".")[0] == name for path in self._tree.entries for part in path.split("/"))

    def lines_with(self, words: Iterable[str]) -> list[str]:
        return self._grep(frozenset(words))

    @functools.cached_property
    def _tree(self) -> FileTree:
        return file_tree(self._git, self._base)

    @functools.cached_property
    def _projects(self) -> list[Path]:
        marked = (Path(path).parent for path in self._tree.entries if Path(path).name in _PROJECT_FILES)
        return list(dict.fromkeys((self._folder, *(each for each in marked if self._folder in each.parents))))

    @functools.cached_property
    def _untracked(self) -> set[str]:
        return set(self._others())

    def _find_installer(self, package: str) -> str | None:
        checks = [self._command]
        projects = projects_for(manifests_at(self._git, self._base), self._site.folder, checks)
        if not (project := declaring(package, projects)):
            return None
        # Node's words are the same if a package is there and only a file of it is not.
        if project.language == "node" and any(
            self._shows(Path(folder, "node_modules", package)) for folder in project.folders
        ):
            return None
        return setup_setting([project], checks)

    def _meanings(self, relative: Path) -> Iterator[Path]:
        """An error does not say where its path starts, and an import leaves the extension out."""
        yield from (folder / relative for folder in self._projects)
        if relative == self._folder:  # The check's own `cd` may have failed.
            yield relative
        if parts := tuple(part for part in relative.parts if part != ".."):
            for path in map(Path, self.ignored_files):
                forms = (path.parts[-len(parts) :], path.with_name(path.stem).parts[-len(parts) :])
                if path.suffix and parts in forms and self._folder in path.parents:
                    yield path

    def _in_checkout(self, path: Path) -> AbsentFile | None:
        path = Path(os.path.normpath(path))
        if "node_modules" in path.parts and (real := (self._repo / path).resolve()).is_relative_to(
            self._repo
        ):
            path = real.relative_to(self._repo)  # A workspace's packages are links to its folders.
        if not os.access(self._repo / path, os.F_OK) or is_never_added(str(path)):
            return None
        # Git lists a folder that is ignored whole, and a check that needs one file of it often needs more.
        ignored = next((each for each in self.ignored_files if path.is_relative_to(each)), None)
        if not (ignored or self._is_untracked(path)) or self._shows(path):
            return None
        return AbsentFile(str(path), ignored or str(path), "ignored" if ignored else "untracked")

    def _is_untracked(self, path: Path) -> bool:
        """A folder counts only if the check names it, since it may hold what an earlier run wrote."""
        inside = (each.startswith(f"{path}/") for each in self._untracked)
        return str(path) in self._untracked or (mentions(self._command, path.name) and any(inside))

    def _others(self, *options: str) -> list[str]:
        names = Git.as_user(self._repo).entries("ls-files", "-z", "--others", "--exclude-standard", *options)
        return [path for name in names if not is_never_added(path := readable(name).rstrip("/"))]

    def _shows(self, path: Path) -> bool:
        return self._holds('test -e "$1"', str(path))

    def _probe(self, test: str, argument: str) -> bool:
        launch = self._launch
        line = [*launch.wrapper, "/bin/sh", "-c", test, "probe", argument]
        where = launch.folders.tree
        return not subprocess.run(line, cwd=where, env=launch.environment, capture_output=True).returncode

    def _search(self, words: frozenset[str]) -> list[str]:
        options = ("-I", "-h", "--fixed-strings", "--word-regexp", "--max-count=20")
        patterns, others = (f"-e{word}" for word in words), (f":(exclude){each}" for each in _NOT_CODE)
        found = words and self._git.attempt("grep", *options, *patterns, self._base, "--", *others)
        return (found or "").splitlines()


def _names_in(dotenv: Path) -> list[str]:
    return [line.key for line in parse_stream(io.StringIO(_text_of(dotenv))) if line.key]


def _text_of(file: Path) -> str:
    with contextlib.suppress(OSError, LoopwrightError):
        return decode(file.read_bytes()).text if file.is_file() else ""
    return ""
