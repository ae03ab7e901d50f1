"""The user's programs: where their shell finds them, and what must be mounted for them to run."""

import functools
import os
import re
from collections.abc import Iterable, Iterator, Mapping
from pathlib import Path

from loopwright.account import user_home
from loopwright.adapters.sandbox.contract import Mount
from loopwright.adapters.sandbox.installations import (
    credential_files,
    git_logins,
    installation_of,
    is_program,
    matches,
    start_of,
)
from loopwright.adapters.sandbox.variables import shell_variables
from loopwright.domain.commits.variables import git_variables
from loopwright.domain.workspace.environment import Toolchain
from loopwright.domain.workspace.indexes import FILE_VARIABLES, keep_indexes

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
_ETC_TO_START = ("alternatives", "ld.so.cache", "passwd")
# Only these parts of /etc are shown, since the rest can hold registry tokens, keys and password hashes.
_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "protocols", "services"),
    *("localtime", "timezone", "os-release", "mime.types", "fonts", "terminfo", "ca-certificates"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
    *(
        "python3*",
        "perl",
        "java*",
        "maven/m2.conf",
        "maven/logging",
        "chromium*",
        "php",
        "R",
        "manpath.config",
    ),
)

_BLANK, _PLAIN_ACTIVATE = (Path(__file__).with_name(name) for name in ("blank.txt", "activate.sh"))
_MOST_SINGLE_MOUNTS = 16

# Commands have another HOME, so each variable is set to the tool's usual folder, and its parts are mounted.
_TOOL_HOMES = {
    "PYENV_ROOT": (".pyenv", ("versions",)),
    "PYTHONUSERBASE": (".local", ("lib/python*",)),
    "RUSTUP_HOME": (".rustup", ("toolchains", "settings.toml")),
    "CARGO_HOME": (".cargo", ("registry", "git")),
    "COREPACK_HOME": (".cache/node/corepack", ("*",)),
    "ASDF_DATA_DIR": (".asdf", ("installs", "plugins", "shims")),
}
# If one of these variables is set, these parts of its folder are mounted.
_PARTS = {name: parts for name, (_, parts) in _TOOL_HOMES.items()} | {
    "CARGO_HOME": ("registry",),  # Its git dependencies may be private, so a stranger must not get them.
    "ASDF_DIR": ("bin", "lib", "defaults", "asdf.sh", "version.txt"),
    "MISE_DATA_DIR": ("installs", "plugins", "shims", "migrations"),
    "MISE_INSTALLS_DIR": ("*",),
    "MISE_PLUGINS_DIR": ("*",),
    "NVM_DIR": ("nvm.sh", "nvm-exec", "alias", "versions"),
    "GOPATH": ("pkg/sumdb",),
}
_SEARCH_PATHS = {"LD_LIBRARY_PATH": "*.so*", "LIBRARY_PATH": "lib*.[as]*", "PKG_CONFIG_PATH": "*.pc"}
# A version may be a link to an installation elsewhere, or have its interpreter there.
_VERSIONS = ("versions/*", "versions/node/*", "installs/*/*", "toolchains/*")


def capture_toolchain() -> Toolchain:
    """Read this process's environment. The client calls it, since only it runs in the user's shell."""
    home = user_home()
    path = [os.path.normpath(entry) for entry in os.get_exec_path() if entry.startswith("/")]
    variables = shell_variables(home)
    for name, (usual, parts) in _TOOL_HOMES.items():
        if name not in variables and matches(home / usual, parts):
            variables[name] = str(home / usual)
    files = {name: str(Path(value).absolute()) for name in FILE_VARIABLES if (value := os.environ.get(name))}
    indexes = keep_indexes(os.environ) | files
    path, exported = list(dict.fromkeys(path)), sorted(filter(str.isidentifier, os.environ))
    return Toolchain(
        home=str(home),
        path=path,
        variables=variables,
        indexes=indexes,
        exported=exported,
        git_variables=git_variables(os.environ),
    )


def toolchain_mounts(
    toolchain: Toolchain, private: Iterable[Path], installations: Iterable[Path] = ()
) -> list[Mount]:
    """Return read-only mounts for the system, the toolchain and `installations`. None shows `private`."""
    private = [_real(path) for path in private]
    home = _real(Path(toolchain.home or user_home()))
    system = matches(Path("/"), _SYSTEM)
    mounts = [Mount(path, path) for path in (*system, *matches(Path("/etc"), _ETC))]
    finder = _InstallationFinder(system, home)
    for entry in dict.fromkeys((*toolchain.path, *SYSTEM_PATH)):
        finder.add_programs(Path(entry))
    finder.add_variables(toolchain.variables)
    for folder in installations:
        finder.add_packages(folder)

    def may_show(path: Path) -> bool:
        real = _real(path)
        too_wide = any(kept.is_relative_to(real) for kept in (*private, *finder.personal))
        return not (too_wide or _under(real, private) or _under(path, private))

    prefixes = finder.prefixes - {Path("/usr")} | {Path("/usr/local")}
    covered = [*finder.withheld, *(file for prefix in prefixes for file in credential_files(prefix))]
    covered += credential_files(Path("/usr"), thorough=False)  # It is large, and only packages write there.
    for folder, (programs, others) in finder.plain.items():
        # Each mount slows every command, so a large folder is shown whole, and the rest of it is covered.
        if len(programs) > _MOST_SINGLE_MOUNTS + len(others) and may_show(folder):
            finder.found.add(folder)
            covered += others

    # A folder reached through a link is needed under both names.
    shown = {path: Mount(_real(path), path) for each in finder.found for path in (each, _real(each))}
    shown |= {link: Mount(target, link, "link") for link, target in finder.links.items()}
    trees = {mount.target for mount in mounts}
    for path, mount in sorted(shown.items()):
        if may_show(path) and trees.isdisjoint((path, *path.parents)):
            trees.add(path)
            mounts.append(mount)
    for path in dict.fromkeys(path for each in covered for path in (each, _real(each))):
        if not trees.isdisjoint(path.parents) and not _under(path, private):
            mounts.append(cover(path, path))

    # Hide a private folder that lies in a system folder, such as a checkout in /usr/src.
    exposed = [path for path in (*private, home) if _under(path.parent, system) and os.access(path, os.F_OK)]
    return [Mount(path, path, "hidden") for path in exposed if not _under(path.parent, private)] + mounts


def cover(path: Path, target: Path) -> Mount:
    """Return a mount that shows what is at `path` as empty. An `activate` script still activates."""
    if path.is_dir():
        return Mount(target, target, "hidden")
    return Mount(_PLAIN_ACTIVATE if path.name == "activate" else _BLANK, target)


@functools.cache
def program_mounts(program: Path) -> list[Mount]:
    """Return the mounts for one of our own programs. Most of /etc is left out, since mounts slow a start."""
    mounts = toolchain_mounts(Toolchain(path=[str(program.parent)]), ())
    unneeded = set(matches(Path("/etc"), _ETC)) - set(matches(Path("/etc"), _ETC_TO_START))
    return [mount for mount in mounts if mount.target not in unneeded]


class _InstallationFinder:
    """Follows links and interpreter lines from programs to the installations behind them."""

    def __init__(self, system: list[Path], home: Path) -> None:
        self.found: set[Path] = set()
        self.links: dict[Path, Path] = {}
        self.prefixes: set[Path] = set()
        self.withheld: list[Path] = []
        self.plain: dict[Path, tuple[list[Path], list[Path]]] = {}
        """A plain folder on PATH has programs, and other things. Neither list holds a link."""
        self.personal = [home, home / ".local", home / ".local/share", home / ".config", home / ".cargo"]
        self._system = system
        self._system_prefixes = tuple(f"{folder}/" for folder in system)
        self._seen: set[Path] = set()
        self._installed: dict[Path, bool] = {}

    def add_variables(self, variables: Mapping[str, str]) -> None:
        """Add what the shell's variables lead to."""
        folders = {
            name: Path(value.split(os.pathsep)[0]) for name, value in variables.items() if value[:1] == "/"
        }
        for name in _PARTS.keys() & folders:
            self.found.update(matches(folders[name], _PARTS[name]))
            self.prefixes.add(folders[name])
            for version in matches(folders[name], _VERSIONS):
                if not _real(version).is_relative_to(_real(folders[name])):
                    self.add_programs(_real(version) / "bin")
                elif matches(version, ["pyvenv.cfg"]):
                    self._add_program(version / "bin/python")
            for python in matches(folders[name], ["installs/pipx-*/*/*/bin/python"]):
                self._add_program(python)
        for name in folders.keys() & ("GOROOT", "JAVA_HOME", "CUDA_HOME"):
            self.add_programs(folders[name] / "bin")
        for name in folders.keys() & ("CC", "CXX", "FC", "MAMBA_EXE"):
            self._add_program(folders[name])
        if config := folders.get("MISE_CONFIG_DIR"):  # It may share a folder with the installations.
            self.withheld += matches(config, ("*.toml", "conf.d", "age.txt"))
        if modules := folders.get("GOMODCACHE"):
            self.found.add(modules)
            self.withheld += matches(modules, ["cache/vcs"])  # These clones know their remotes' logins.
        for name, pattern in _SEARCH_PATHS.items():
            for entry in variables.get(name, "").split(os.pathsep):
                if entry.startswith("/") and not _under(_real(Path(entry)), self._system):
                    self._add_files(Path(entry), pattern)

    def add_packages(self, folder: Path) -> None:
        """Add a conda environment, or a folder that holds only packages."""
        if matches(folder, ["conda-meta"]):
            self._add_installation(folder / "bin")
        else:
            self.found.add(folder)
            self.withheld += git_logins(folder)

    def _add_files(self, folder: Path, pattern: str) -> None:
        """Add the files of one kind in a folder, as if they were the programs of a plain folder."""
        if folder in self.plain or not self.found.isdisjoint((folder, *folder.parents)):
            return
        wanted = [file for file in matches(folder, [pattern]) if file.is_file()]
        files = [file for file in wanted if not file.is_symlink()]
        others = [each for each in matches(folder, "*") if each not in wanted and not each.is_symlink()]
        self.plain[folder] = (files, others)
        self.found.update(wanted)

    def add_programs(self, folder: Path) -> None:
        try:
            programs = list(os.scandir(folder))
        except OSError:  # The folder is missing, or belongs to another user.
            return
        if not self._add_installation(folder):
            files = [Path(each) for each in programs if not each.is_symlink()]
            others = [file for file in files if not is_program(file)]
            self.plain[folder] = ([file for file in files if file not in others], others)
        # The distribution's thousands of programs need nothing more, unless they link to elsewhere.
        packaged = _under(folder, self._system) and not folder.is_relative_to("/usr/local")
        for program in programs:
            if not packaged or (program.is_symlink() and self._leaves_system(program.path)):
                self._add_program(Path(program))

    def _leaves_system(self, link: str) -> bool:
        """This uses strings, which are faster than paths, since every run checks hundreds of links."""
        if "/" not in os.readlink(link):  # noqa: PTH115
            return False  # The link names a file in the same folder, which is checked separately.
        return not os.path.realpath(link).startswith(self._system_prefixes)

    def _add_program(self, program: Path) -> None:
        if program in self._seen or not is_program(_real(program)):
            return
        self._seen.add(program)
        is_installed = self._add_installation(program.parent) or program.parts[1] == "etc"
        if program.is_symlink():
            link = program.readlink()
            start = _real(program.parent) if ".." in link.parts else program.parent
            target = Path(os.path.normpath(start / link))
            self.links |= {} if is_installed else {program: target}
            self._add_program(target)
        else:
            self.found |= set() if is_installed else {program}
            if interpreter := _interpreter(program):
                self._add_program(interpreter)

    def _add_installation(self, folder: Path) -> bool:
        """Add the installation that a folder of programs belongs to. Return False if there is none."""
        if folder in self._installed:
            return self._installed[folder]
        prefix, trees = folder.parent, []
        if "node_modules" in folder.parts:
            trees = [Path(*folder.parts[: folder.parts.index("node_modules") + 1])]
        else:
            is_shared = _real(prefix) in self.personal or prefix == Path("/")
            trees = installation_of(folder, None if is_shared else prefix)
        if not trees and _real(folder) != folder and self._add_installation(_real(folder)):
            trees = [folder]
        self._installed[folder] = bool(trees) or _under(folder, self._system)
        if trees:
            self.found.update(trees)
            self.prefixes.add(folder if trees == [folder] else prefix)
            for python in _base_pythons(prefix):
                self._add_program(python)
        return self._installed[folder]


def _base_pythons(prefix: Path) -> Iterator[Path]:
    """Yield the interpreter that a virtual environment was made from, whether linked or copied."""
    yield prefix / "bin/python"
    if match := re.search(rb"^home *= *(/.*)$", start_of(prefix / "pyvenv.cfg"), re.MULTILINE):
        yield from matches(Path(os.fsdecode(match[1].strip())), ("python*",))


def _interpreter(program: Path) -> Path | None:
    # The first form is what pip and uv write when the interpreter's path is long or has a space.
    pattern = rb"""#!/bin/sh\n'''exec' ["']?(/[^"'\n\0]+?)["']? "\$0"|#! *(/[^\s\0]+)"""
    match = re.match(pattern, start_of(program))
    return Path(os.fsdecode(match[1] or match[2])) if match else None


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
