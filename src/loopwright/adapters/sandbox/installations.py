"""Recognises installations, programs, and the files beside them that hold credentials."""

import functools
import glob
import os
import re
from collections.abc import Iterable
from pathlib import Path

from loopwright.domain.common.secrets import holds_secret
from loopwright.domain.workspace.credentials import is_credentials_file, is_key_store, may_hold_credentials
from loopwright.domain.workspace.variables import is_plain

# One of these beside `bin` shows that the whole folder holds only programs: Go, Java, Yarn, Volta, Flutter
# and the version managers.
_SELF_CONTAINED = (
    *("pkg/tool", "lib/jvm.cfg", "lib/v8-compile-cache.js", "tools/image"),
    *("bin/cache/dart-sdk", "libexec/*env-exec"),
)
_MANAGED = ("versions", "installs")
# One of these shows a prefix that programs were installed into, of which only `_PARTS` are shown.
_PREFIX = ("pyvenv.cfg", "conda-meta", "Cellar", "libexec", "include/node", "lib/python3*/os.py")
# A project may have one of these too, so they count only where there is no sign of a project.
_LIBRARIES = (
    *("lib/pypy3*", "lib/node_modules", "lib/rustlib", "lib/ruby", "lib/perl5", "lib/erlang", "lib/elixir"),
    *("lib/php", "lib/R", "lib/ghc*", "lib/gcc", "lib/clang", "lib/postgresql", "lib/*.jar", "lib/lib*.a"),
    *("lib*/lib*.so*", "share/cmake*"),
)
_PARTS = (
    *("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "boot", "conf/logging"),
    *("conda-meta", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf", "*-conda-linux-*"),
    *("go", "Cellar", "opt", "condabin", "etc/conda", "etc/profile.d", "etc/xml", "etc/fonts"),
)
# One of these shows a program that keeps its files beside it: Chromium, .NET, Zig, pnpm and PyInstaller's.
_APPLICATION = (
    *("icudtl.dat", "host/fxr", "lib/std/std.zig"),
    *(".tools/*pnpm*", "global/*/node_modules", "_internal/base_library.zip"),
)
_PROJECT = (".git", "pyproject.toml", "setup.py", "requirements.txt")

# Package managers keep tokens in these, beside their other settings.
_SETTINGS = (
    *("pip.conf*", "uv.toml*", ".pypirc", ".npmrc", "etc/npmrc", ".condarc", "condarc", "condarc.d/*"),
    *("conda-meta/state", "conda-meta/history", "etc/conda/activate.d/env_vars.*", "bin/p*activate"),
    *("etc/conda/.condarc", "etc/conda/condarc", "etc/conda/condarc.d/*", ".mambarc", "vars"),
    "etc/conda/env_vars.d/*",
)
# People drop files into these. Deeper down lie packages, whose test keys are public and may be needed.
_NEAR_THE_TOP = ("*", "bin/*", "lib/*", "libexec/*", "share/*", "etc/*", "ssl/*", "share/ssl/*", "certs/*")
_NESTED = ("versions/*", "versions/*/envs/*", "versions/node/*", "installs/*/*")
_LITERAL = re.compile(r"""^[ \t]*(?:export +)?(\w+)=["']?([^$`"'\n]+)["']?$""", re.MULTILINE)
# Version managers and their plugins are clones, and so are Cargo's git dependencies.
_REMOTES = (".git/config", ".git/FETCH_HEAD", "plugins/*/.git/config", "db/*/config", "db/*/FETCH_HEAD")
_LOGIN = re.compile(rb"https?://[^/\s]*@|extraheader", re.IGNORECASE)
_PROGRAM_STARTS = (b"\x7fELF", b"#!")
_SETS_A_SECRET = re.compile(r"\b(?:export|setenv|set -g?x) +\w*(?:KEY|TOKEN|SECRET|PASS|CREDENTIAL|AUTH)")
_NOT_A_SCRIPT = re.compile(r"\.(?!(ba)?sh$)|key|token|secret|passw|netrc|^\w*env\b", re.IGNORECASE)


def installation_of(folder: Path, prefix: Path | None) -> list[Path]:
    """Return the trees that the programs in `folder` need, or nothing if it is a plain folder.

    `prefix` is the folder above it, unless that is one that many things share, such as the user's home.
    """
    if matches(folder, _APPLICATION):
        return [folder]
    if not prefix or folder.name not in ("bin", "sbin", "shims"):
        return []
    if matches(prefix, _SELF_CONTAINED) or (matches(prefix, ["shims"]) and matches(prefix, _MANAGED)):
        return [prefix]
    if matches(prefix, _PROJECT):
        return matches(prefix, _PARTS) if matches(prefix, _PREFIX) else []
    # `pip install -e git+…` clones into a virtual environment's src.
    editable = ["src/*/.git"] if matches(prefix, ["pyvenv.cfg"]) else []
    parts = [*matches(prefix, _PARTS), *(clone.parent for clone in matches(prefix, editable))]
    return parts if matches(prefix, (*_PREFIX, *_LIBRARIES)) else []


def credential_files(prefix: Path, thorough: bool = True) -> list[Path]:
    """List the files of an installation, and of the versions that it manages, that hold credentials.

    Unless it is `thorough`, only package managers' settings are looked for.
    """
    found = [file for folder in (prefix, *matches(prefix, _NESTED)) for file in matches(folder, _SETTINGS)]
    near = matches(prefix, _NEAR_THE_TOP) if thorough else []
    found += [file for file in near if may_hold_credentials(file.name) and _holds_credentials(file)]
    found += filter(_sets_a_secret, matches(prefix, ("bin/activate*", "etc/profile.d/*")))
    found += filter(may_set_a_secret, matches(prefix, ["etc/conda/*activate.d/*"]))
    found += git_logins(prefix)
    real = Path(os.path.realpath(prefix))
    # A link needs no cover, since what it leads to is either covered or not shown.
    return [file for file in found if file.is_file() and file.resolve() == real / file.relative_to(prefix)]


def git_logins(folder: Path) -> list[Path]:
    """List the files in which git has noted a remote together with its login."""
    return [file for file in matches(folder, _REMOTES) if _LOGIN.search(start_of(file, 100_000))]


def is_program(file: Path) -> bool:
    """The permission alone proves little, since on a Windows disk every file has it."""
    if file.name.startswith(".") or not os.access(file, os.X_OK) or not file.is_file():
        return False
    if (start := start_of(file)).startswith(_PROGRAM_STARTS):
        return True
    text = start.decode(errors="replace")
    return not (_NOT_A_SCRIPT.search(file.name) or _holds_credentials(file) or holds_secret(text))


def _holds_credentials(file: Path) -> bool:
    if file.name == "go.env" or not file.is_file():  # Go keeps its default settings in go.env.
        return False
    start = start_of(file)
    is_a_program = start.startswith(_PROGRAM_STARTS)
    text = start.decode(errors="replace")
    return not is_a_program and (is_key_store(file.name) or is_credentials_file(file.name, text))


def _sets_a_secret(script: Path) -> bool:
    text = start_of(script, 100_000).decode(errors="replace")
    return bool(_SETS_A_SECRET.search(text)) or holds_secret(text)


def may_set_a_secret(script: Path) -> bool:
    """People add their own scripts to a conda environment's activation, under any name."""
    if not is_from_a_package(script):
        return True
    assigned = _LITERAL.findall(start_of(script, 100_000).decode(errors="replace"))
    return _sets_a_secret(script) or not all(is_plain(name, value) for name, value in assigned)


def is_from_a_package(file: Path) -> bool:
    """Tell whether a conda package brought this file in etc/conda/*/."""
    records = file.parents[3] / "conda-meta"
    return records.is_dir() and "/".join(file.parts[-2:]) in _packaged(records, records.stat().st_mtime_ns)


@functools.lru_cache(maxsize=64)
def _packaged(records: Path, changed_at: int) -> set[str]:
    texts = (start_of(record, -1) for record in matches(records, ["*.json"]))
    return {os.fsdecode(name) for text in texts for name in re.findall(rb'"etc/conda/([^"]+)"', text)}


def start_of(file: Path, size: int = 1024) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(size)
    except OSError:
        return b""


def matches(folder: Path, patterns: Iterable[str]) -> list[Path]:
    if not os.access(folder, os.F_OK):  # Most are missing, and a glob is slow to find that out.
        return []
    try:
        found = (folder.glob(each) if glob.has_magic(each) else [folder / each] for each in patterns)
        return [path for paths in found for path in paths if os.access(path, os.F_OK)]
    except OSError:  # PATH often names folders that this user cannot read.
        return []
