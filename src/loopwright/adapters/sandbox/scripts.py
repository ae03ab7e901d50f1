"""The shell that comes before a command: its memory limit, its services, the installers."""

import functools
import shlex
from importlib.resources import files

from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult, Service

_SERVICE_FAILED = "A service did not start"
_READY_SECONDS = 60


def prelude(site: CommandEnvironment) -> str:
    lines = [f"ulimit -d {site.memory_limit // 1024}"] if site.memory_limit else []
    if site.services:
        # On the host's network, the commands of two runs would fight over a port.
        lines += [script("services"), f"export SERVICE_HOST={'127.0.0.1' if site.offline else ''}"]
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
    address = "127.0.0.1:5432/postgres" if site.offline else "/postgres?host=$SERVICE_DIR"
    env = {"PGHOST": "$SERVICE_DIR", "PGUSER": "postgres", "DATABASE_URL": f"postgresql://postgres@{address}"}
    ready = 'grep -q ^ready "$SERVICE_DIR/data/postmaster.pid"'
    return Service(start=script("postgres"), ready=ready, env=env | declared.env)


def _with_folder(value: str) -> str:
    return '"$SERVICE_DIR"'.join(map(shlex.quote, value.split("$SERVICE_DIR")))
