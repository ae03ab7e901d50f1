"""Find the Temporal CLI and bubblewrap: the setting, then PATH, then the cache, else conda-forge."""

import contextlib
import re
import shutil
import subprocess
import sys
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from pathlib import Path

from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings

Progress = Callable[[str], None]

_OLDEST_SERVER = (1, 31)
_FETCH_SECONDS = 1800
_TRIMMED = "trimmed"  # This file says that the program is as small as it gets.

_SANDBOX_REMEDIES = """\
Commands that a model writes need a sandbox. Take the remedy that fits:
  macOS: it has no bubblewrap. Run loopwright in a Linux virtual machine.
  A container: allow user namespaces. For Docker, start it with
    --security-opt seccomp=unconfined --security-opt apparmor=unconfined --security-opt systempaths=unconfined
  Ubuntu 24.04 or later: AppArmor restricts user namespaces. Lift that for the whole machine with
    sudo sysctl -w kernel.apparmor_restrict_unprivileged_userns=0
  Anywhere: put sandbox = "none" in {config}, or set LOOPWRIGHT_SANDBOX=none.
    The model's commands then run as you, with your files and your network."""


@dataclass(frozen=True)
class Tool:
    title: str
    program: str
    setting: str
    package: str
    version: str


TEMPORAL = Tool("the Temporal CLI", "temporal", "temporal_path", "temporalio-cli", "1.7.0")
BUBBLEWRAP = Tool("bubblewrap", "bwrap", "bwrap_path", "bubblewrap", "0.11.1")


def find_temporal(settings: Settings, progress: Progress | None = None) -> Path:
    return _find(TEMPORAL, _probe_temporal, settings, progress)


def find_bwrap(settings: Settings, progress: Progress | None = None) -> Path:
    from loopwright.adapters.sandbox.bubblewrap import probe

    try:
        if sys.platform != "linux":
            raise LoopwrightError("bubblewrap runs only on Linux.")
        return _find(BUBBLEWRAP, probe, settings, progress)
    except LoopwrightError as error:
        remedies = _SANDBOX_REMEDIES.format(config=settings.home / "config.toml")
        raise LoopwrightError(f"No sandbox works here. {error}\n{remedies}") from None


def _probe_temporal(path: Path) -> str | None:
    """Return why this Temporal CLI is unusable, or None. Some builds know only their server's version."""
    try:
        answer = subprocess.run(
            [path, "--version"], stdin=subprocess.DEVNULL, capture_output=True, timeout=60, env={}
        )
    except (OSError, subprocess.TimeoutExpired) as error:
        return str(error)
    version = re.search(rb"Server (\d+)\.(\d+)", answer.stdout)
    if version is None:
        return "`--version` names no Temporal server"
    if (int(version[1]), int(version[2])) < _OLDEST_SERVER:
        return "its server is older than {}.{}".format(*_OLDEST_SERVER)
    return None


def _find(
    tool: Tool, probe: Callable[[Path], str | None], settings: Settings, progress: Progress | None
) -> Path:
    if named := getattr(settings, tool.setting):
        path = Path(named).absolute()
        if fault := probe(path):
            raise LoopwrightError(
                f"The setting {tool.setting} names {path}, which does not work: {fault}\n"
                f"Correct it, or remove it to let loopwright fetch {tool.title}."
            )
        return path

    if (found := shutil.which(tool.program)) and probe(Path(found).absolute()) is None:
        return Path(found).absolute()

    prefix = settings.cache.absolute() / "tools" / f"{tool.package}-{tool.version}"
    path = prefix / "bin" / tool.program
    try:
        if not path.exists():
            with _locked(prefix):
                if not path.exists():
                    if progress:
                        progress(f"Fetching {tool.title} {tool.version} from conda-forge (first use only)")
                    _fetch(tool, prefix)
    except (OSError, subprocess.SubprocessError) as error:
        raise LoopwrightError(
            f"Could not fetch {tool.title} from conda-forge into {prefix.parent}: {error}\n"
            f"Check the network and the disk, or install it yourself: put `{tool.program}` on PATH, "
            f"or name it in the setting {tool.setting}."
        ) from None
    if tool is TEMPORAL and not (prefix / _TRIMMED).exists():
        # The whole program works as well, so a cache that is read-only or full is left as it is.
        with contextlib.suppress(OSError, subprocess.SubprocessError), _locked(prefix):
            _trim(path, prefix)
    if fault := probe(path):
        raise LoopwrightError(
            f"{path} does not work: {fault}\nIf it is damaged, delete {prefix} to have it fetched again."
        )
    return path


def _locked(prefix: Path) -> contextlib.AbstractContextManager[object]:
    from filelock import FileLock  # Every command imports this module, and few need this.

    prefix.parent.mkdir(parents=True, exist_ok=True)
    return FileLock(f"{prefix}.lock")


def _trim(program: Path, prefix: Path) -> None:
    """Replace the Temporal CLI by a smaller copy that works. A running server keeps the file that it has."""
    if (prefix / _TRIMMED).exists():
        return
    with _scratch(prefix) as scratch:
        _run("trim", program, copy := scratch / program.name)
        if copy.exists() and _probe_temporal(copy) is None:
            copy.rename(program)
    (prefix / _TRIMMED).touch()


def _fetch(tool: Tool, prefix: Path) -> None:
    """Install beside `prefix`, then rename, so that an interrupted download is never taken for a tool."""
    shutil.rmtree(prefix, ignore_errors=True)
    with _scratch(prefix) as scratch:
        _run("fetch", f"{tool.package}=={tool.version}", scratch, prefix)
        (scratch / "prefix").rename(prefix)


@contextlib.contextmanager
def _scratch(prefix: Path) -> Iterator[Path]:
    """Yield an empty folder, which replaces any that an interrupted fetch has left."""
    shutil.rmtree(scratch := Path(f"{prefix}.partial"), ignore_errors=True)
    scratch.mkdir(exist_ok=True)
    try:
        yield scratch
    finally:
        shutil.rmtree(scratch, ignore_errors=True)


def _run(module: str, *arguments: str | Path) -> None:
    command = [sys.executable, "-P", "-m", f"loopwright.adapters.stack.{module}", *arguments]
    done = subprocess.run(command, stdin=subprocess.DEVNULL, capture_output=True, timeout=_FETCH_SECONDS)
    if done.returncode != 0:
        cause = done.stderr.decode(errors="replace").strip()
        raise subprocess.SubprocessError(cause or f"exit status {done.returncode}")
