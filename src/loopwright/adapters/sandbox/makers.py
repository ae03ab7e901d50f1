"""Launches an outside maker in a worktree's sandbox, with the one socket on which it can call a model."""

import asyncio
import base64
import contextlib
import shlex
import shutil
from collections.abc import AsyncIterator, Iterable, Mapping
from pathlib import Path

from loopwright.adapters.sandbox.contract import Handler, Mount
from loopwright.adapters.sandbox.dialling import Connection
from loopwright.adapters.sandbox.relaying import BROKEN
from loopwright.adapters.sandbox.toolchain import toolchain_mounts
from loopwright.domain.agent.makers import Maker
from loopwright.domain.agent.outside import CALLS_FILE, FOLDER
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain

_PORT = 998  # Commands cannot listen on ports under 1024, so this never takes a port from one.
_LEAST_MEMORY = 2_000_000_000  # Three of the shipped agents crash with 500 MB.
_LONGEST_CALLS = 1_000_000


def find_program(maker: Maker, toolchain: Toolchain) -> str | None:
    return shutil.which(_expanded(maker.needs, toolchain), path=":".join(toolchain.path))


def site_for_a_maker(site: CommandEnvironment) -> CommandEnvironment:
    """`memory_limit` is meant for the project's commands, and here it bounds the agent too."""
    return site.model_copy(
        update={"memory_limit": site.memory_limit and max(site.memory_limit, _LEAST_MEMORY)}
    )


def named_mounts(maker: Maker, site: CommandEnvironment, private: Iterable[Path]) -> list[Mount]:
    """Return mounts for what the owner's command names by its whole path: the program, and any file."""
    toolchain, private = site.toolchain, list(private)
    paths = [Path(_expanded(each.path, toolchain)) for each in maker.paths]
    if not (files := [path for path in paths if _is_file(path) and not path.is_relative_to(site.repo)]):
        return []
    usual = toolchain_mounts(toolchain, private)
    program = Path(_expanded(maker.needs, toolchain))
    widened = toolchain.model_copy(update={"path": [*toolchain.path, str(program.parent)]})
    added = (
        [each for each in toolchain_mounts(widened, private) if each not in usual] if program in files else []
    )
    shown = [each.target for each in (*usual, *added) if each.access != "hidden"]
    return added + [Mount(file.resolve(), file) for file in files if not any(map(file.is_relative_to, shown))]


def _is_file(path: Path) -> bool:
    with contextlib.suppress(OSError):
        return path.is_file()
    return False


def _expanded(word: str, toolchain: Toolchain) -> str:
    return toolchain.home + word[1:] if word.startswith("~/") else word


def owners_command(maker: Maker, toolchain: Toolchain) -> str:
    """Spell out the files that it names in HOME, since commands have another HOME than the owner."""
    command = maker.command
    for span, prefix, path in reversed(list(maker.paths)):
        if path.startswith("~/") and _is_file(file := Path(_expanded(path, toolchain))):
            command = f"{command[: span.start]}{prefix}{shlex.quote(str(file))}{command[span.stop :]}"
    return command


def launch_script(
    maker: Maker, toolchain: Toolchain, name: str, variables: Mapping[str, str], files: Mapping[str, bytes]
) -> str:
    """Return shell code that writes `files` into the harness's folder, and runs the maker on prompt.md.

    The session's id is kept there under `name`. Where it is missing, so is the agent's own state, and a
    launch that should resume fails.
    """
    folder = f'"$HOME"/{FOLDER}'
    lines = [f"export {variable}={shlex.quote(value)}" for variable, value in variables.items()]
    lines.append(f"mkdir -p {folder}/skills {folder}/pictures || exit 126")
    for path, data in files.items():
        lines.append(
            f"printf %s '{base64.b64encode(data).decode()}' | base64 -d >{folder}/{shlex.quote(path)}"
        )
    session = f"{folder}/.session-{name}"
    if variables["MAKER_RESUMES"]:
        lines.append(f"MAKER_SESSION=$(cat {session}) || exit")
    else:
        lines.append(f'echo "$MAKER_SESSION" >{session}')
    command = f"bash --norc -c {shlex.quote(owners_command(maker, toolchain))} maker <{folder}/prompt.md"
    # If a signal ends the agent, this shell would print the whole line above.
    return "\n".join([*lines, f"{{ {command} 2>&1; }} 2>/dev/null"])


def take_calls_script(name: str) -> str:
    """Return shell code that prints the calls file and sets it aside. A repeat prints the same."""
    calls, taken = f'"$HOME"/{CALLS_FILE}', f'"$HOME"/{FOLDER}/.calls-{name}'
    return f"exec 2>&-; [ -f {calls} ] && mv {calls} {taken}; head -c {_LONGEST_CALLS} {taken} || true"


@contextlib.asynccontextmanager
async def model_socket(
    site: CommandEnvironment, serve: Handler
) -> AsyncIterator[tuple[int, dict[int, Handler]]]:
    """Yield the port on the command's loopback, and what the sandbox's proxy must serve there.

    A command with no network of its own has no proxy, so then this listens on the machine's loopback.
    """
    if site.is_proxied:
        yield _PORT, {_PORT: serve}
        return
    serving = set[asyncio.Task[None]]()

    async def answer(client: Connection) -> None:
        with contextlib.closing(client.writer), contextlib.suppress(*BROKEN):
            await serve(client)

    def accept(reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        serving.add(task := asyncio.create_task(answer(Connection(reader, writer))))
        task.add_done_callback(serving.discard)

    with contextlib.closing(await asyncio.start_server(accept, "127.0.0.1", 0)) as server:
        try:
            yield server.sockets[0].getsockname()[1], {}
        finally:
            for task in serving:
                task.cancel()
            await asyncio.gather(*serving, return_exceptions=True)
