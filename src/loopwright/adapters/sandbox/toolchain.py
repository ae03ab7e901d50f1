"""The user's programs: where their shell finds them, and what must be mounted for them to run."""

import functools
import os
import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from loopwright.adapters.sandbox.contract import Mount
from loopwright.domain.workspace.environment import Toolchain

SYSTEM_PATH = ("/usr/local/bin", "/usr/bin", "/bin")

_SYSTEM = ("usr", "bin", "sbin", "lib", "lib32", "lib64", "libx32", "nix/store")
_ETC_TO_START = ("alternatives", "ld.so.cache", "passwd")
# Only these parts of /etc are shown, since the rest can hold registry tokens, keys and password hashes.
_ETC = (
    *("alternatives", "ld.so.*", "passwd", "group", "nsswitch.conf", "hosts", "protocols", "services"),
    *("localtime", "timezone", "os-release", "mime.types", "fonts", "terminfo", "ca-certificates"),
    *("ssl/certs", "ssl/cert.pem", "ssl/openssl.cnf", "pki/ca-trust", "pki/tls/certs", "crypto-policies"),
    *("python3*", "perl", "java*", "maven/m2.conf", "maven/logging", "chromium*", "php", "R"),
)

# An installation is mounted whole if one of these shows that it holds only programs.
_SELF_CONTAINED = ("pyvenv.cfg", "shims", "pkg/tool", "lib/jvm.cfg")
# Otherwise only these parts are mounted, which leaves out files such as .condarc and credentials.toml.
_PARTS = (
    *("bin", "sbin", "lib", "lib64", "libexec", "include", "share"),
    *("conda-meta", "ssl", "*-conda-linux-*", "Cellar", "opt"),
)

_VARIABLES = (
    *("VIRTUAL_ENV", "CONDA_PREFIX", "PYENV_VERSION", "NVM_DIR", "RUSTUP_TOOLCHAIN", "GOROOT", "JAVA_HOME"),
)
# Commands have another HOME, so each variable is set to the tool's usual folder, and its parts are mounted.
_TOOL_HOMES = {
    "PYENV_ROOT": (".pyenv", ("versions",)),
    "PYTHONUSERBASE": (".local", ("lib/python*",)),
    "RUSTUP_HOME": (".rustup", ("toolchains", "settings.toml")),
    "CARGO_HOME": (".cargo", ("registry",)),
    "COREPACK_HOME": (".cache/node/corepack", ("*",)),
}


def capture_toolchain() -> Toolchain:
    """Read this process's environment. The client calls it, since only it runs in the user's shell."""
    home = Path.home()
    path = [os.path.normpath(entry) for entry in os.get_exec_path() if entry.startswith("/")]
    variables = {name: os.environ[name] for name in (*_VARIABLES, *_TOOL_HOMES) if os.environ.get(name)}
    for name, (usual, parts) in _TOOL_HOMES.items():
        if name not in variables and _matches(home / usual, parts):
            variables[name] = str(home / usual)
    return Toolchain(home=str(home), path=list(dict.fromkeys(path)), variables=variables)


def with_project_venv(toolchain: Toolchain, repo: Path) -> Toolchain:
    """Activate the repository's `.venv`. One that the user activated themselves still comes first."""
    venv = repo / ".venv"
    if os.pathsep in str(venv) or not os.access(venv / "bin", os.X_OK):
        return toolchain
    path = list(toolchain.path)
    path.insert(len(path) if "VIRTUAL_ENV" in toolchain.variables else 0, str(venv / "bin"))
    variables = {"VIRTUAL_ENV": str(venv), **toolchain.variables}
    return toolchain.model_copy(update={"path": path, "variables": variables})


def active_environment(toolchain: Toolchain, repo: Path) -> Path | None:
    """Return the prefix of the first Python on PATH."""
    folders = map(Path, with_project_venv(toolchain, repo).path)
    return next((folder.parent for folder in folders if _matches(folder, ("python", "python3"))), None)


def project_environments(toolchain: Toolchain, repo: Path) -> list[Path]:
    """Return the Python environments in use that live inside the checkout, relative to it."""
    prefixes = [Path(entry).parent for entry in with_project_venv(toolchain, repo).path]
    return [
        prefix.relative_to(repo)
        for prefix in dict.fromkeys(prefixes)
        if repo in prefix.parents and _matches(prefix, ("pyvenv.cfg", "conda-meta"))
    ]


def toolchain_mounts(toolchain: Toolchain, private: Iterable[Path]) -> list[Mount]:
    """Return read-only mounts for the system and the toolchain, which show nothing under `private`."""
    private = [_real(path) for path in private]
    home = _real(Path(toolchain.home or Path.home()))
    system = _matches(Path("/"), _SYSTEM)
    mounts = [Mount(path, path) for path in (*system, *_matches(Path("/etc"), _ETC))]
    finder = _InstallationFinder(system, home)
    for entry in (*toolchain.path, *SYSTEM_PATH):
        finder.add_programs(Path(entry))
    for name, (_, parts) in _TOOL_HOMES.items():
        if name in toolchain.variables:
            finder.found.update(_matches(Path(toolchain.variables[name]), parts))

    # A folder reached through a link is needed under both names.
    for path in sorted(finder.found | {_real(path) for path in finder.found}):
        real = _real(path)
        too_wide = any(kept.is_relative_to(real) for kept in (*private, *finder.personal))
        off_limits = _under(real, private) or _under(path, private)
        if not (too_wide or off_limits or _under(path, (mount.target for mount in mounts))):
            mounts.append(Mount(real, path))

    # Hide a private folder that lies in a system folder, such as a checkout in /usr/src.
    exposed = [path for path in (*private, home) if _under(path.parent, system) and os.access(path, os.F_OK)]
    return [Mount(path, path, "hidden") for path in exposed if not _under(path.parent, private)] + mounts


@functools.cache
def program_mounts(program: Path) -> list[Mount]:
    """Return the mounts for one of our own programs. Most of /etc is left out, since mounts slow a start."""
    mounts = toolchain_mounts(Toolchain(path=[str(program.parent)]), ())
    unneeded = set(_matches(Path("/etc"), _ETC)) - set(_matches(Path("/etc"), _ETC_TO_START))
    return [mount for mount in mounts if mount.target not in unneeded]


class _InstallationFinder:
    """Follows links and interpreter lines from programs to the installations behind them."""

    def __init__(self, system: list[Path], home: Path) -> None:
        self.found: set[Path] = set()
        self.personal = [home, home / ".local", home / ".local/share", home / ".config", home / ".cargo"]
        self._system = system
        self._system_prefixes = tuple(f"{folder}/" for folder in system)
        self._seen: set[Path] = set()

    def add_programs(self, folder: Path) -> None:
        try:
            programs = list(os.scandir(folder))
        except OSError:  # The folder is missing, or belongs to another user.
            return
        self._add_folder(folder)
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
        if program in self._seen or not os.access(program, os.X_OK) or not program.is_file():
            return
        self._seen.add(program)
        if "node_modules" in program.parts:
            self.found.add(Path(*program.parts[: program.parts.index("node_modules") + 1]))
        elif program.parent.name == "bin":
            self._add_folder(program.parent)
        elif program.parts[1] != "etc":
            self.found.add(program)
        if program.is_symlink():
            link = program.readlink()
            start = _real(program.parent) if ".." in link.parts else program.parent
            self._add_program(Path(os.path.normpath(start / link)))
        elif interpreter := _interpreter(program):
            self._add_program(interpreter)

    def _add_folder(self, folder: Path) -> None:
        if folder in self._seen:
            return
        self._seen.add(folder)
        self.found.add(folder)
        prefix = folder.parent
        if folder.name not in ("bin", "shims") or _real(prefix) in self.personal or prefix == Path("/"):
            return
        self.found.update(_matches(prefix, _PARTS))
        if _matches(prefix, _SELF_CONTAINED):
            self.found.add(prefix)
        for python in _base_pythons(prefix):
            self._add_program(python)


def _base_pythons(prefix: Path) -> Iterator[Path]:
    """Yield the interpreter that a virtual environment was made from, whether linked or copied."""
    yield prefix / "bin/python"
    if match := re.search(rb"^home *= *(/.*)$", _start_of(prefix / "pyvenv.cfg"), re.MULTILINE):
        yield from _matches(Path(os.fsdecode(match[1].strip())), ("python*",))


def _interpreter(program: Path) -> Path | None:
    # The first form is what pip and uv write when the interpreter's path is long or has a space.
    pattern = rb"""#!/bin/sh\n'''exec' ["']?(/[^"'\n\0]+?)["']? "\$0"|#! *(/[^\s\0]+)"""
    match = re.match(pattern, _start_of(program))
    return Path(os.fsdecode(match[1] or match[2])) if match else None


def _start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(1024)
    except OSError:
        return b""


def _matches(folder: Path, patterns: Iterable[str]) -> list[Path]:
    try:
        return [path for pattern in patterns for path in folder.glob(pattern) if os.access(path, os.F_OK)]
    except OSError:  # PATH often names folders that this user cannot read.
        return []


def _under(path: Path, folders: Iterable[Path]) -> bool:
    return any(path.parts[: len(folder.parts)] == folder.parts for folder in folders)


def _real(path: Path) -> Path:
    return Path(os.path.realpath(path))
