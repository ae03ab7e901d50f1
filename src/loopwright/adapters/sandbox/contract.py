"""What the rest of loopwright may ask of a sandbox. `backends` has the implementations.

A new sandbox also needs its name and capabilities in `domain/workspace/environment.py`, and must pass the
tests in `test_sandbox_contract.py`.
"""

import asyncio
from collections.abc import Callable, Coroutine, Iterable, Mapping
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any, Literal, Protocol

from loopwright.adapters.host.disk import DiskGuard
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.dialling import Connection
from loopwright.domain.workspace.disk import NoRoom
from loopwright.domain.workspace.environment import CommandEnvironment, SandboxMode
from loopwright.domain.workspace.network import NetworkPolicy, RefusedHost

OUTPUT_LIMIT = 8 * 1024 * 1024
HOME = Path("/loopwright/home")
OBJECTS = Path("/loopwright/objects")
"""A sandbox that has mounts shows the mirror's git objects here."""

Handler = Callable[[Connection], Coroutine[Any, Any, None]]


@dataclass(frozen=True)
class Mount:
    source: Path
    target: Path
    access: Literal["read", "write", "throwaway", "hidden", "device", "link"] = "read"
    """A throwaway mount accepts writes and forgets them. A hidden one is an empty folder, and a link is a
    symbolic link to `source`."""


@dataclass(frozen=True)
class WorktreeFolders:
    """The folders on the host that one worktree's commands use."""

    run: str
    checkout: Path
    tree: Path
    home: Path
    tmp: Path
    objects: Path
    dependencies: tuple[DependencyMount, ...] = ()
    mounted: tuple[DependencyMount, ...] = ()
    """The sandbox must mount these dependencies. The others have been copied."""
    submodules: tuple[Path, ...] = ()
    private: tuple[Path, ...] = ()
    """No mount of a toolchain may show these folders."""
    etc_copies: Path | None = None

    @property
    def dependency_paths(self) -> list[Path]:
        return [each.path for each in self.dependencies if each.place == "tree"]


class Watch(Protocol):
    """Is told of a command as it runs. Each method must return at once."""

    def started(self, secrets: Mapping[str, str]) -> None:
        """The command starts now, and its output may hold these values."""

    def printed(self, chunk: bytes) -> None:
        """This is the next piece of its output, cut anywhere and not masked."""

    def ended(self, seconds: float) -> None:
        """It ran to its end, and was not stopped."""


LateInput = asyncio.Future[tuple[bytes, Watch | None]]
"""The input of a program that is not known yet, and who is to watch it."""
Input = bytes | LateInput


@dataclass(frozen=True)
class LaunchConfig:
    """How to start programs in one worktree."""

    wrapper: list[str]
    """This command line, if any, goes before a program. It must give the program a PID namespace."""
    folders: WorktreeFolders
    environment: dict[str, str]
    network: NetworkPolicy | None = None
    """The proxy serves the program by this policy. With None there is no proxy."""
    disk: DiskGuard | None = None
    """This stops the program if it takes the disk's reserve."""
    served: Mapping[int, Handler] = field(default_factory=dict)
    """The proxy answers on these ports of the program's loopback by itself."""
    expiry: asyncio.Future[None] | None = None
    """Once this is done, the program has timed out. Unlike a cancellation, that keeps its output."""
    watch: Watch | None = field(default=None, compare=False)
    tools: tuple[Mount, ...] = ()
    """The wrapper mounts these of the owner's programs, and these copies of their settings."""


@dataclass(frozen=True)
class ProcessResult:
    exit_code: int
    output: bytes
    seconds: float
    timed_out: bool
    refused: tuple[RefusedHost, ...] = ()
    no_room: NoRoom | None = None


class Sandbox(Protocol):
    """Runs untrusted programs in a worktree. `CommandEnvironment.capabilities` says how it isolates them.

    Every error below is a LoopwrightError unless it is named. The methods that are not async block.
    """

    def probe(self, progress: Callable[[str], None] | None = None) -> str:
        """Describe the sandbox, or raise with remedies if it cannot work. Report downloads to `progress`."""

    def prepare(
        self,
        site: CommandEnvironment,
        folders: WorktreeFolders,
        installing: bool = False,
        extra: Iterable[Mount] = (),
    ) -> LaunchConfig:
        """Return the `launch` for the methods below, with what `site` grants. Raise if a setting is unmet.

        `installing` sets package managers up to download, and lets them reach public hosts and the owner's
        indexes. `extra` adds mounts, if the sandbox has mounts.
        """

    async def run(
        self, launch: LaunchConfig, program: list[str], stdin: Input, timeout: float, limit: int = ...
    ) -> ProcessResult:
        """Run `program` in the worktree with `stdin`, for at most `timeout` seconds.

        If `stdin` is a future, the sandbox starts at once, and the program and its clock when that is done.
        The result interleaves standard output and error, and drops their middle beyond `limit` bytes.
        It names the hosts that the program was refused, and says if the disk is short of room.
        A failure or a time-out is a result; only a sandbox that cannot start raises. No process that the
        program starts outlives the call, its cancellation or the worker.
        """

    async def read(self, launch: LaunchConfig, path: str) -> bytes:
        """Return a file's bytes. `path` is relative to the worktree, or absolute within the checkout.

        Raise IsADirectoryError for a folder. Raise if the path leads outside the worktree, or if the file
        is missing, is not a regular file, or reaches OUTPUT_LIMIT.
        """

    async def write(self, launch: LaunchConfig, path: str, data: bytes) -> None:
        """Create or replace a file atomically, keeping its mode and making its folders.

        Raise for a folder, a dependency, a submodule, and the paths and sizes that `read` refuses.
        """

    def confine(self, program: Path, mounts: Iterable[Mount], folder: Path) -> list[str]:
        """Return what to put before our own `program`, such as git, to run it in `folder` with `mounts`."""


Sandboxes = Mapping[SandboxMode, Sandbox]
