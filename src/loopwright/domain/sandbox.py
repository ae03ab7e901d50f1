"""Where commands run, and what they may see."""

from typing import Literal

from loopwright.domain.base import Model, Strict

SandboxMode = Literal["bubblewrap", "none"]


class SiteOptions(Strict):
    """The settings that say what commands get."""

    sandbox: SandboxMode = "bubblewrap"
    allow_deps: bool = False


SITE_REPOSITORY_MAY_SET: frozenset[str] = frozenset()


class Toolchain(Model):
    """Where the user's shell finds its programs. Paths only: the worker lives in another shell."""

    home: str = ""
    path: list[str] = []
    variables: dict[str, str] = {}
    """Non-secret variables that locate toolchains, such as VIRTUAL_ENV and PYENV_ROOT."""


class Site(Model):
    """A repository, and the powers that commands have in its worktrees. Pinned when a run starts."""

    repo: str
    sandbox: SandboxMode = "bubblewrap"
    toolchain: Toolchain = Toolchain()


class Workspace(Model):
    """A handle to a worktree. It is cut from `commit` on first use, on the host behind `queue`."""

    key: str
    run: str
    queue: str
    commit: str
    epoch: int = 0


class Checkout(Model):
    """The user's own working copy, as found."""

    root: str
    head: str
    dirty: list[str] = []


class CommandResult(Model):
    exit_code: int
    output: str
    """Standard output and error, interleaved. Past the cap, the middle is dropped and marked."""
    seconds: float
    timed_out: bool = False


def site_for(repo: str, options: SiteOptions, toolchain: Toolchain) -> Site:
    return Site(repo=repo, sandbox=options.sandbox, toolchain=toolchain)
