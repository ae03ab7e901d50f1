"""Where commands run, and what they may see."""

from typing import Annotated, Literal, NamedTuple

from pydantic import AfterValidator, ByteSize, Field

from loopwright.domain.common.base import Duration, Record, UserInput
from loopwright.domain.workspace.disk import NoRoom
from loopwright.domain.workspace.network import HostPattern, Port, RefusedHost

SandboxMode = Literal["bubblewrap", "none"]
VariableName = Annotated[str, Field(pattern=r"^[A-Za-z_][A-Za-z0-9_]*$")]
Line = Annotated[str, Field(pattern=r"^[^\x00]*$")]
Filled = Annotated[str, Field(pattern=r"^[^\x00]+$")]

STRANGERS_MIRROR = "stranger:"
"""This begins the name of a stranger's sealed mirror. The run's key, a colon and the repository follow."""


class SandboxCapabilities(NamedTuple):
    """What a sandbox can do. Code asks for one of these, and never for the sandbox's name."""

    hides_files: bool
    """Commands cannot see the user's other files."""
    blocks_network: bool
    mounts: bool
    """The worktree appears at the checkout's path, and dependencies are mounted instead of copied."""


_CAPABILITIES: dict[SandboxMode, SandboxCapabilities] = {
    "bubblewrap": SandboxCapabilities(hides_files=True, blocks_network=True, mounts=True),
    "none": SandboxCapabilities(hides_files=False, blocks_network=False, mounts=False),
}


class Service(UserInput):
    """A server that starts before each command, in the same sandbox."""

    start: Line = ""
    ready: Line = "true"
    env: dict[VariableName, Line] = {}


def _startable(services: dict[str, Service]) -> dict[str, Service]:
    for name, service in services.items():
        if not service.start and name != "postgres":
            raise ValueError(f"{name} needs a `start` command; only postgres is built in")
    return services


class CommandOptions(UserInput):
    """The settings that say what commands get."""

    sandbox: SandboxMode = "bubblewrap"
    setup: Line | None = None
    setup_timeout: Duration = 1800.0
    install: Line | None = None
    services: Annotated[dict[Filled, Service], AfterValidator(_startable)] = {}
    memory_limit: Annotated[ByteSize, Field(ge=16_000_000)] | None = None
    max_commit_size: Annotated[ByteSize, Field(ge=100_000)] = ByteSize(10_000_000)
    allow_deps: bool = False
    network: bool = False
    allow_hosts: list[HostPattern] = []
    forward_ports: Annotated[list[Port], Field(max_length=100)] = []
    browser: Filled | None = None
    mounts: list[Filled] = []
    devices: list[Annotated[str, Field(pattern=r"^/dev(/[\w-][\w.-]*\*?)+$")]] = []
    pass_env: list[VariableName] = []
    setup_env: list[VariableName] = []


COMMAND_OPTIONS_A_REPOSITORY_MAY_SET = frozenset(
    {"setup", "setup_timeout", "install", "services", "memory_limit", "max_commit_size"}
)
COMMAND_OPTIONS_A_STRANGER_KEEPS = frozenset({"setup_timeout", "services", "memory_limit", "max_commit_size"})
"""Every other option goes back to its default, so that a stranger never gets a newly added grant."""


class Toolchain(Record):
    """Where the user's shell finds its programs. It is recorded because the worker runs in another shell."""

    home: str = ""
    path: list[str] = []
    variables: dict[str, str] = {}
    """These variables locate toolchains and are not secret, such as VIRTUAL_ENV and PYENV_ROOT."""
    indexes: dict[str, str] = {}
    """These variables name package indexes, without their logins, or the files that do."""
    exported: list[str] = Field([], repr=False)
    """These are the names of all the shell's variables. They explain a failure, and change no cache's key."""
    git_variables: dict[str, str] | None = Field(None, repr=False)
    """These say who commits, and where their signing key is. No command of a run gets them."""


class CommandEnvironment(CommandOptions):
    """A repository, and what commands may do in its worktrees. It is fixed when a run starts."""

    repo: str
    url: str = ""
    """This is set if `repo` is only this host's clone."""
    folder: str = ""
    """The user started the run in this folder, which is relative to `repo`. It is empty for the root."""
    toolchain: Toolchain = Toolchain()
    base: str = ""
    """`setup` and installs run on this commit's files."""
    checks: list[str] = []
    """These commands tell which of the repository's projects need their dependencies."""
    before_makers: str = ""
    """If the base holds a maker's unmerged work, this earlier commit decides the dependencies instead."""
    branch_tip: str = ""
    """If the run judges a person's branch, every worktree but the base's has this commit's dependencies."""
    as_declared: bool = Field(default=False, exclude=True)
    """Commands lack the Python packages that their worktree's commit has stopped declaring."""
    without_installs: bool = Field(default=False, exclude=True)
    """Commands lack what the run's makers have installed."""
    installs_of: str | None = None
    """A child run names its root here, since the whole tree shares the root's installs."""
    inherits: str = ""
    """The run starts with the installs of the earlier run that has this key."""
    sealed: str = ""
    """This names a separate mirror, which holds only the objects of the run's commits."""
    stranger_run: str = ""
    """If the code is a stranger's, this is the key of the root run. Commands then get nothing private."""

    @property
    def origin(self) -> str:
        """Return the repository's name on every host."""
        return self.url or self.repo

    @property
    def mirror(self) -> str:
        """Return the name by which `Mirrors` finds the objects."""
        strangers = f"{STRANGERS_MIRROR}{self.stranger_run}:{self.repo}" if self.stranger_run else ""
        return self.sealed or strangers or self.repo

    @property
    def capabilities(self) -> SandboxCapabilities:
        return _CAPABILITIES[self.sandbox]

    @property
    def is_proxied(self) -> bool:
        """Tell whether commands have a network of their own, which they leave only through the proxy."""
        return self.capabilities.blocks_network and not self.network

    @property
    def reaches_outside(self) -> bool:
        """Tell whether commands in two worktrees could meet, at a port, a remote host or a device."""
        return not self.is_proxied or bool(self.forward_ports or self.allow_hosts or self.devices)

    @property
    def is_self_contained(self) -> bool:
        """Tell whether a command's outcome rests only on its commit and on what is installed."""
        return not (self.reaches_outside or self.mounts or self.pass_env)

    def at(self, base: str, inherits: str = "") -> "CommandEnvironment":
        return self.model_copy(update={"base": base, "inherits": inherits, "before_makers": ""})

    def for_checks(self, without_installs: bool = False) -> "CommandEnvironment":
        return self.model_copy(update={"as_declared": True, "without_installs": without_installs})

    def for_setup(self) -> "CommandEnvironment":
        """Return a copy that lacks what is meant for checks, since `setup` can reach any public host."""
        update = {"pass_env": self.setup_env, "services": {}, "devices": [], "forward_ports": []}
        return self.model_copy(update=update)


class Workspace(Record):
    """A handle to a worktree, which is created from `commit` on first use, on the host behind `queue`."""

    key: str
    run: str
    queue: str
    commit: str


class Checkout(Record):
    root: str
    head: str
    folder: str = ""
    """This is the folder that the user named, relative to `root`. It is empty for the root itself."""
    dirty: list[str] = []


class CommandResult(Record):
    exit_code: int
    output: str
    """Standard output and error are interleaved. Past the cap, the middle is dropped and marked."""
    seconds: float
    timed_out: bool = False
    refused: list[RefusedHost] = []
    no_room: NoRoom | None = None

    @property
    def lacked_room(self) -> bool:
        return bool(self.no_room and self.no_room.cut_short)


class Installed(Record):
    output: str
    updated: list[str] = []
    """These manifests and lock files were updated in the maker's worktree."""
    was_declared: bool = False


def environment_for(
    repo: str, options: CommandOptions, toolchain: Toolchain, folder: str = ""
) -> CommandEnvironment:
    pinned = {name: getattr(options, name) for name in CommandOptions.model_fields}
    return CommandEnvironment(repo=repo, folder=folder, toolchain=toolchain, **pinned)
