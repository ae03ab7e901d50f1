"""What a command's shell starts with: its variables, its memory limit and its services."""

import functools
import os
import shlex
import sys
from importlib.resources import files
from pathlib import Path

from loopwright.account import is_listed, user_name
from loopwright.adapters.sandbox import grants
from loopwright.adapters.sandbox.contract import WorktreeFolders
from loopwright.adapters.sandbox.environments import (
    VENV,
    activated_by_shell,
    environment_to_activate,
    lent_environments,
)
from loopwright.adapters.sandbox.toolchain import SYSTEM_PATH
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Service

_ENVIRONMENT = {
    "LANG": "en_US.UTF-8" if sys.platform == "darwin" else "C.UTF-8",
    "TERM": "dumb",
    "NO_COLOR": "1",
    "PAGER": "cat",
    "GIT_EDITOR": "true",
    "GIT_TERMINAL_PROMPT": "0",
    "PYTHONUNBUFFERED": "1",  # Otherwise a command that times out shows no output.
    "PYTHONDONTWRITEBYTECODE": "1",  # Python's cache misses a same-size edit made within a second.
}
_INSTALLING = {"POETRY_VIRTUALENVS_IN_PROJECT": "true", "POETRY_VIRTUALENVS_CREATE": "true"}
_AS_INSTALLED = {
    "UV_NO_SYNC": "1",
    "npm_config_update_notifier": "false",
    "pnpm_config_verify_deps_before_run": "false",
}
# Tools keep downloads in these folders. The user's are read-only, so `setup` fills new ones in HOME.
_DOWNLOADS = {
    "CARGO_HOME": ".cargo",
    "GOPATH": "go/pkg/mod",
    "GOMODCACHE": "go/pkg/mod",
    "COREPACK_HOME": ".cache/node/corepack",
}
_SERVICE_FAILED = "A service did not start"
_READY_SECONDS = 60
START = "_LOOPWRIGHT_START"
"""This variable may hold shell code that sets up version managers."""


def command_variables(site: CommandEnvironment, folders: WorktreeFolders, installing: bool) -> dict[str, str]:
    repo = folders.checkout
    path, variables = _with_python(site, folders, installing)
    built = [each for each in folders.dependencies if each.owner != repo]
    if installing and "COREPACK_HOME" in variables:
        variables["OWNERS_COREPACK_HOME"] = variables["COREPACK_HOME"]
    for name, folder in _DOWNLOADS.items():
        if installing or any((each.owner / folder).is_dir() for each in built if each.place == "home"):
            variables.pop(name, None)

    def in_worktree(value: str) -> str:
        if site.capabilities.mounts or not Path(value).is_relative_to(repo):
            return value
        return str(folders.tree / Path(value).relative_to(repo))

    path = [in_worktree(entry) for entry in path]
    for entry in path:
        if os.pathsep in entry and folders.tree in Path(entry).parents and Path(entry).is_dir():
            raise LoopwrightError(f"PATH cannot hold {entry}. Set LOOPWRIGHT_HOME to a path with no colon.")

    return {
        **_ENVIRONMENT,
        **({} if is_listed() else {"USER": user_name(), "LOGNAME": user_name()}),
        **(_INSTALLING if installing else _AS_INSTALLED),
        **{name: in_worktree(value) for name, value in variables.items()},
        "PATH": os.pathsep.join(dict.fromkeys(path)),
        **grants.network_variables(site, folders.tree, installing),
        **grants.passed_variables(site),
    }


def _with_python(
    site: CommandEnvironment, folders: WorktreeFolders, installing: bool
) -> tuple[list[str], dict[str, str]]:
    """Return the shell's PATH and variables, with the worktree's Python environment activated."""
    repo, path, variables = (
        folders.checkout,
        [*site.toolchain.path, *SYSTEM_PATH],
        dict(site.toolchain.variables),
    )
    lent, active = lent_environments(folders.dependencies), activated_by_shell(site.toolchain, repo)
    chosen = environment_to_activate(site, folders.dependencies)
    if chosen and repo / chosen.path != active:
        path.insert(0, str(repo / chosen.path / "bin"))
        variables["VIRTUAL_ENV"] = str(repo / chosen.path)
    elif (
        installing
        and not chosen
        and not (active and active.parent.is_relative_to(repo) and active.relative_to(repo) in lent)
    ):
        # The install has yet to create it, and must not aim at the owner's own.
        path.insert(0, str(repo / VENV / "bin"))
        variables.pop("VIRTUAL_ENV", None)
    # The others provide only the programs that nothing else does.
    others = (str(repo / each / "bin") for each in lent)
    return [*path, *(entry for entry in others if os.pathsep not in entry)], variables


def prelude(site: CommandEnvironment) -> str:
    """Return the shell code that runs before each command."""
    lines = [f"ulimit -d {site.memory_limit // 1024}"] if site.memory_limit else []
    # Commands have another HOME, and programs look for the owner's files there.
    for name, path in grants.home_mounts(site).items():
        link, folder = (f'"$HOME"/{shlex.quote(str(each))}' for each in (name, Path(name).parent))
        lines.append(
            f"[ -e {link} ] || {{ mkdir -p {folder} && ln -s {shlex.quote(str(path))} {link}; }} 2>&-"
        )
    lines.append(f'eval "${{{START}:-}}"; unset {START}')
    if site.services:
        # On the host's network, the commands of two runs would fight over a port.
        lines += [script("services"), f"export SERVICE_HOST={'127.0.0.1' if site.is_proxied else ''}"]
    for name, declared in site.services.items():
        service = declared if declared.start else _postgres(declared, site)
        lines.append("export SERVICE_DIR=$(mktemp -d /tmp/service.XXXXXX)")
        lines.append('_dirs+=("$SERVICE_DIR"); trap \'rm -rf "${_dirs[@]}" 2>/dev/null\' EXIT')
        lines += [f"export {variable}={_with_folder(value)}" for variable, value in service.env.items()]
        lines.append(shlex.join(["start_service", name, service.start, service.ready, str(_READY_SECONDS)]))
    return "".join(f"{line}\n" for line in lines)


def service_failed(result: CommandResult) -> bool:
    return result.exit_code == 125 and result.output.startswith(_SERVICE_FAILED)


@functools.cache
def script(name: str) -> str:
    return files(__package__).joinpath(f"{name}.sh").read_text(encoding="utf-8")


def _postgres(declared: Service, site: CommandEnvironment) -> Service:
    address = "127.0.0.1:5432/postgres" if site.is_proxied else "/postgres?host=$SERVICE_DIR"
    env = {"PGHOST": "$SERVICE_DIR", "PGUSER": "postgres", "DATABASE_URL": f"postgresql://postgres@{address}"}
    ready = 'grep -q ^ready "$SERVICE_DIR/data/postmaster.pid"'
    return Service(start=script("postgres"), ready=ready, env=env | declared.env)


def _with_folder(value: str) -> str:
    return '"$SERVICE_DIR"'.join(map(shlex.quote, value.split("$SERVICE_DIR")))
