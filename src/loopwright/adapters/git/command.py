"""Runs git, unaffected by the caller's GIT_* variables, hooks and identity.

It uses `subprocess` because git must start with a clean environment, and GitPython always passes ours on.
"""

import contextlib
import io
import os
import re
import shutil
import signal
import subprocess
import tempfile
import time
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import IO, cast

from loopwright.adapters.git.confinement import ConfinedShell, confined_shell
from loopwright.domain.commits.series import HARNESS
from loopwright.domain.common.errors import LoopwrightError

NAME, EMAIL = HARNESS
_LEAST_VERSION = (2, 38)  # This version added `merge-tree --write-tree`.
_INSTALL = "Install git {}.{} or later, then try again.".format(*_LEAST_VERSION)

_IDENTITY = {
    "GIT_AUTHOR_NAME": NAME,
    "GIT_AUTHOR_EMAIL": EMAIL,
    "GIT_COMMITTER_NAME": NAME,
    "GIT_COMMITTER_EMAIL": EMAIL,
}
_ENVIRONMENT = {
    "LC_ALL": "C",
    "GIT_OPTIONAL_LOCKS": "0",
    "GIT_NO_REPLACE_OBJECTS": "1",
    "GIT_TERMINAL_PROMPT": "0",
    "GIT_DEFAULT_REF_FORMAT": "files",  # We clear stale lock files, and read the ages of refs' files.
}
_CONFIG = (
    *("core.hooksPath=/dev/null", "core.fsmonitor=false", "core.splitIndex=false", "core.quotePath=false"),
    *("core.safecrlf=false", "gc.auto=0", "maintenance.auto=false", "fetch.writeCommitGraph=false"),
    *("protocol.file.allow=always", "protocol.version=2", "core.filesRefLockTimeout=3000"),
    *("push.gpgSign=false", "push.followTags=false", "push.recurseSubmodules=no"),
)
_FINDS_USER_CONFIG = (
    *("HOME", "XDG_CONFIG_HOME", "SUDO_UID"),
    *("GIT_CONFIG_GLOBAL", "GIT_CONFIG_SYSTEM", "GIT_CONFIG_NOSYSTEM"),
)


class GitError(LoopwrightError):
    def __init__(self, command: str, folder: Path, detail: str, status: int, output: bytes) -> None:
        super().__init__(f"git {command} failed in {folder}: {detail or f'exit status {status}'}")
        self.detail, self.status, self.output = detail, status, output


def git_program() -> Path:
    if not (found := shutil.which("git")):
        raise LoopwrightError(f"git is not on PATH. {_INSTALL}")
    return Path(found).absolute()


def check_version() -> str:
    """Return git's version line. Raise `LoopwrightError` if git is too old."""
    line = Git(Path("/"))("version")
    if tuple(map(int, re.findall(r"\d+", line)[:2])) < _LEAST_VERSION:
        raise LoopwrightError(f"{line} cannot merge results. {_INSTALL}")
    return line


@dataclass(frozen=True)
class Git:
    """Runs git in one folder. Every call blocks, and shares nothing with other threads."""

    folder: Path
    environment: dict[str, str] = field(default_factory=dict)
    wrapper: tuple[str, ...] = ()
    shell: ConfinedShell | None = None
    """If set, it is running behind `wrapper` already."""
    idle_timeout: float | None = None
    """If set, a command is stopped after this many seconds in which it neither read, wrote nor computed."""
    time_limit: float | None = None
    """If set, a command has no terminal, and is stopped with its children after this many seconds."""
    is_harness: bool = True
    """Otherwise git finds the identity as it would for the user."""

    @classmethod
    def as_user(cls, folder: Path) -> "Git":
        """Use the user's configuration, which says what they ignore and which folders they trust."""
        return cls(folder, {name: os.environ[name] for name in _FINDS_USER_CONFIG if name in os.environ})

    @classmethod
    def private(cls, git_dir: Path) -> "Git":
        """Work in a git directory of ours, with no configuration from the user or the system."""
        return cls(git_dir, {"GIT_DIR": str(git_dir), "GIT_CONFIG_NOSYSTEM": "1", "GIT_ATTR_NOSYSTEM": "1"})

    def using(self, **variables: str | Path) -> "Git":
        return replace(self, environment=self.environment | {k: str(v) for k, v in variables.items()})

    def without_identity(self) -> "Git":
        return replace(self, is_harness=False)

    def detached(self, seconds: float) -> "Git":
        return replace(self, time_limit=seconds)

    def configured(self, settings: dict[str, str]) -> "Git":
        """Add settings. They go in the environment, since arguments would show in `ps`."""
        before = int(self.environment.get("GIT_CONFIG_COUNT", 0))
        variables = {"GIT_CONFIG_COUNT": str(before + len(settings))}
        for number, (name, value) in enumerate(settings.items(), before):
            variables |= {f"GIT_CONFIG_KEY_{number}": name, f"GIT_CONFIG_VALUE_{number}": value}
        return self.using(**variables)

    def borrowing(self, objects: Path) -> "Git":
        """Read objects from this folder too. Its name is quoted, since a colon would divide it."""
        escaped = re.sub(r'(["\\])', r"\\\1", str(objects))
        return self.using(GIT_ALTERNATE_OBJECT_DIRECTORIES=f'"{escaped}"')

    @contextlib.contextmanager
    def in_one_sandbox(self) -> Iterator["Git"]:
        """Give a git whose commands share one start of the wrapper. It is for this thread only."""
        with confined_shell(self.wrapper) if self.wrapper else contextlib.nullcontext() as shell:
            yield replace(self, shell=shell)

    def raw(self, *arguments: str | Path, stdin: bytes = b"") -> bytes:
        """Return the command's output. Raise `GitError` if it fails."""
        if self.shell:
            status, output, errors = self.shell.run(*self._command(arguments), stdin)
        else:
            with self._start(arguments, subprocess.PIPE) as process:
                if self.time_limit:
                    output, errors = _finish_within(process, stdin, self.time_limit)
                else:
                    output, errors = _finish(process, stdin, self.idle_timeout)
            status = process.returncode
        if status:
            raise GitError(str(arguments[0]), self.folder, readable(errors).strip(), status, output)
        return output

    @contextlib.contextmanager
    def stream(self, *arguments: str | Path) -> Iterator[io.BufferedReader]:
        """Give the output of a command that may print more than memory holds. It need not be read whole."""
        with tempfile.TemporaryFile() as errors:
            with self._start(arguments, errors) as process:
                yield cast(io.BufferedReader, process.stdout)
            if process.returncode > 0:  # A signal ends it if the reader has stopped early.
                errors.seek(0)
                detail = readable(errors.read()).strip()
                raise GitError(str(arguments[0]), self.folder, detail, process.returncode, b"")

    def _command(self, arguments: Sequence[str | Path]) -> tuple[list[str], dict[str, str]]:
        program = git_program()
        if not os.access(self.folder, os.X_OK):
            raise LoopwrightError(f"{self.folder} is missing or unreadable. Put it back, then try again.")
        settings = (part for setting in _CONFIG for part in ("-c", setting))
        variables = {"PATH": os.pathsep.join(os.get_exec_path()), **_ENVIRONMENT}
        variables |= (_IDENTITY if self.is_harness else {}) | self.environment
        return [str(program), *settings, *map(str, arguments)], variables

    def _start(self, arguments: Sequence[str | Path], errors: int | IO[bytes]) -> subprocess.Popen[bytes]:
        command, variables = self._command(arguments)
        line, pipe = [*self.wrapper, *command], subprocess.PIPE
        try:
            return subprocess.Popen(
                line,
                cwd=self.folder,
                env=variables,
                stdin=pipe,
                stdout=pipe,
                stderr=errors,
                start_new_session=bool(self.time_limit),
            )
        except OSError as error:
            if error.filename != line[0]:
                raise
            raise LoopwrightError(f"{line[0]} does not work: {error.strerror}. Install it again.") from None

    def __call__(self, *arguments: str | Path, stdin: bytes = b"") -> str:
        return os.fsdecode(self.raw(*arguments, stdin=stdin)).removesuffix("\n")

    def entries(self, *arguments: str | Path) -> list[bytes]:
        """Split the output of a command that was given `-z`."""
        return self.raw(*arguments).split(b"\0")[:-1]

    def attempt(self, *arguments: str | Path) -> str | None:
        """Return the output, or None if the command fails, which is how git often says no."""
        try:
            return self(*arguments)
        except GitError:
            return None

    def common_dir(self) -> Path:
        return self._plain_dir() or Path(self("rev-parse", "--path-format=absolute", "--git-common-dir"))

    def own_dir(self) -> Path:
        """In a linked worktree, this is not the common one."""
        return self._plain_dir() or Path(self("rev-parse", "--path-format=absolute", "--git-dir"))

    def _plain_dir(self) -> Path | None:
        """Return the .git of an ordinary checkout of our own user's, about which git need not be asked."""
        found = self.folder / ".git"
        with contextlib.suppress(OSError):
            is_ours = {each.stat().st_uid for each in (self.folder, found, found / "HEAD")} == {os.geteuid()}
            if is_ours and "GIT_DIR" not in self.environment and not (found / "commondir").exists():
                return found.resolve()
        return None

    def fetch(self, source: Path | str, refspec: str, *options: str) -> None:
        quiet = ("--quiet", "--no-tags", "--no-prune", "--no-write-fetch-head", "--no-recurse-submodules")
        self("fetch", *quiet, *options, "--", source, refspec)


def _finish_within(process: subprocess.Popen[bytes], stdin: bytes, seconds: float) -> tuple[bytes, bytes]:
    try:
        return process.communicate(stdin, timeout=seconds)
    except subprocess.TimeoutExpired:
        os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        return b"", f"It had not finished after {seconds:g}s.".encode()


def _finish(
    process: subprocess.Popen[bytes], stdin: bytes, idle_timeout: float | None
) -> tuple[bytes, bytes]:
    """Git itself waits for ever for a `git://` server that accepts a connection and then says nothing."""
    if idle_timeout is None:
        return process.communicate(stdin)
    import psutil  # It is slow to load, and local commands do not need it.

    unsent: bytes | None = stdin
    done: object = None
    since = time.monotonic()
    while time.monotonic() - since < idle_timeout:
        with contextlib.suppress(subprocess.TimeoutExpired):
            return process.communicate(unsent, timeout=min(idle_timeout / 4, 1))
        unsent = None
        with contextlib.suppress(psutil.Error):
            family = [(git := psutil.Process(process.pid)), *git.children(recursive=True)]
            now: object = [(each.cpu_times()[:2], getattr(each, "io_counters", tuple)()) for each in family]
            done, since = now, since if now == done else time.monotonic()
    with contextlib.suppress(psutil.Error):
        for each in psutil.Process(process.pid).children(recursive=True):
            each.kill()
    process.kill()
    process.wait()
    return b"", f"The server is not responding: it sent nothing for {idle_timeout:g}s.".encode()


def readable(data: bytes) -> str:
    """Decode git's output for display. File names and contents need not be UTF-8."""
    return data.decode(errors="replace")
