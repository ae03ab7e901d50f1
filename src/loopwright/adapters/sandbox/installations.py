"""Recognises installations, programs, and the files beside them that hold credentials."""

import os
import re
from collections.abc import Iterable
from pathlib import Path

# One of these beside `bin` shows that the whole folder holds only programs: Go, Java, Yarn, Volta, Flutter
# and the version managers.
_SELF_CONTAINED = (
    *("pyvenv.cfg", "pkg/tool", "lib/jvm.cfg", "lib/v8-compile-cache.js", "tools/image"),
    *("bin/cache/dart-sdk", "libexec/*env-exec"),
)
_MANAGED = ("versions", "installs")
# One of these shows a prefix that programs were installed into, of which only `_PARTS` are shown.
_PREFIX = (
    *("conda-meta", "Cellar", "lib/python3*/os.py", "lib/pypy3*", "lib/node_modules", "include/node"),
    *("lib/rustlib", "lib/ruby", "lib/perl5", "lib/erlang", "lib/elixir", "lib/php", "lib/R", "lib/ghc*"),
    *("lib/gcc", "lib/clang", "lib/postgresql", "lib/*.jar", "lib*/lib*.so*", "lib/lib*.a", "share/cmake*"),
)
_PARTS = (
    *("bin", "sbin", "lib", "lib64", "libexec", "include", "share", "pyvenv.cfg", "boot", "conf/logging"),
    *("conda-meta", "ssl/cacert.pem", "ssl/cert.pem", "ssl/openssl.cnf", "*-conda-linux-*"),
    *("go", "Cellar", "opt"),
)
# One of these shows a program that keeps its files beside it: Chromium, .NET, Zig, pnpm and PyInstaller's.
_APPLICATION = (
    *("icudtl.dat", "host/fxr", "lib/std/std.zig"),
    *(".tools/*pnpm*", "global/*/node_modules", "_internal/base_library.zip"),
)
_PROJECT = (".git", "pyproject.toml", "setup.py", "requirements.txt")

_CREDENTIALS = (
    *("pip.conf", "uv.toml", ".pypirc", ".netrc", ".npmrc", "etc/npmrc"),
    *(".condarc", "condarc", "condarc.d/*"),
    *("conda-meta/state", "conda-meta/history", "etc/conda/activate.d/env_vars.*", "bin/p*activate"),
    *(".env*", "*.env", "bin/.env*", "credentials*", "*.key"),
)
_NESTED = ("versions/*", "versions/*/envs/*", "installs/*/*")
_NOT_A_SCRIPT = re.compile(r"\.(?!(ba)?sh$)|key|token|secret|credential|passw|^id_", re.IGNORECASE)


def installation_of(folder: Path, prefix: Path | None) -> list[Path]:
    """Return the trees that the programs in `folder` need, or nothing if it is a plain folder.

    `prefix` is the folder above it, unless that is one that many things share, such as the user's home.
    """
    if matches(folder, _APPLICATION):
        return [folder]
    if not prefix or folder.name not in ("bin", "sbin", "shims"):
        return []
    if matches(prefix, ["pyvenv.cfg"]) and matches(prefix, _PROJECT):  # It was made with `python -m venv .`.
        return matches(prefix, _PARTS)
    if matches(prefix, _SELF_CONTAINED) or (matches(prefix, ["shims"]) and matches(prefix, _MANAGED)):
        return [prefix]
    return matches(prefix, _PARTS) if matches(prefix, _PREFIX) else []


def credential_files(prefix: Path) -> list[Path]:
    """List the files of an installation, and of the versions that it manages, where tokens are kept."""
    folders = (prefix, *matches(prefix, _NESTED))
    found = (file for folder in folders for file in matches(folder, _CREDENTIALS))
    real = Path(os.path.realpath(prefix))
    # A link needs no cover, since what it leads to is either covered or not shown.
    return [file for file in found if file.is_file() and file.resolve() == real / file.relative_to(prefix)]


def is_program(file: Path) -> bool:
    """The permission alone proves little, since on a Windows disk every file has it."""
    if file.name.startswith(".") or not os.access(file, os.X_OK) or not file.is_file():
        return False
    return start_of(file).startswith((b"\x7fELF", b"#!")) or not _NOT_A_SCRIPT.search(file.name)


def start_of(file: Path) -> bytes:
    try:
        with file.open("rb") as stream:
            return stream.read(1024)
    except OSError:
        return b""


def matches(folder: Path, patterns: Iterable[str]) -> list[Path]:
    try:
        return [path for pattern in patterns for path in folder.glob(pattern) if os.access(path, os.F_OK)]
    except OSError:  # PATH often names folders that this user cannot read.
        return []
