"""Runs one shell command in a sandbox, and makes its output safe to store and show."""

from loopwright.adapters.sandbox.contract import OUTPUT_LIMIT, LaunchConfig, Sandbox
from loopwright.adapters.sandbox.grants import secrets_of
from loopwright.adapters.sandbox.process import as_text
from loopwright.adapters.sandbox.shell import prelude
from loopwright.adapters.sandbox.standby import Standby
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult
from loopwright.domain.workspace.network import RefusedHost

# The prelude and the command arrive on standard input, since an argument cannot be over 128 KB.
_READ = 'IFS= read -r -d "" _prelude; IFS= read -r -d "" _command; exec </dev/null'
_SHELL = ["bash", "--norc", "-c", f'{_READ}; eval "$_prelude"; eval "$_command"']


def stand_by(sandbox: Sandbox, launch: LaunchConfig, timeout: float) -> Standby:
    """Start the sandbox of a command that is not known yet."""
    return Standby(sandbox, launch, _SHELL, timeout, _output_limit(launch))


async def run_command(
    site: CommandEnvironment,
    sandbox: Sandbox,
    launch: LaunchConfig,
    command: str,
    timeout: float,
    standby: Standby | None = None,
) -> CommandResult:
    script, limit = f"{prelude(site)}\0{command}".encode(errors="replace"), _output_limit(launch)
    if launch.watch:
        launch.watch.started(secrets_of(site))
    if standby and standby.fits(launch, _SHELL, timeout, limit):
        done = await standby.run(script, launch.watch)
    else:
        if standby:
            await standby.close()
        done = await sandbox.run(launch, _SHELL, script, timeout, limit)
    if launch.watch and not (done.timed_out or done.no_room):
        launch.watch.ended(done.seconds)
    hidden = secrets_of(site)

    def masked(text: str) -> str:
        return as_text(mask_values(text.encode(), hidden))

    # Taking out escape codes can join the parts of a secret, so it is masked again.
    output = masked(as_text(mask_values(done.output, hidden)))
    refused = [RefusedHost(host=masked(each.host), reason=masked(each.reason)) for each in done.refused]
    for each in refused if site.stranger_run else ():
        each.reason = f"The sandbox refused {each.host}. No setting gives a fork's code a network."
    # The output of a success may be read as a number or a fact, so only a failure's gains these lines.
    if refused and (done.exit_code or done.timed_out):
        output = "\n".join([output.rstrip("\n"), *(f"[{each.reason}]" for each in refused), ""])
    if no_room := done.no_room:
        no_room.largest = masked(no_room.largest)
        output = f"{output.rstrip()}\n[{no_room}]\n".lstrip() if no_room.cut_short else output
    return CommandResult(
        exit_code=done.exit_code,
        output=output,
        seconds=done.seconds,
        timed_out=done.timed_out,
        refused=refused,
        no_room=no_room,
    )


def _output_limit(launch: LaunchConfig) -> int:
    """The output goes into the store, so the disk must have room for it."""
    if not launch.disk:
        return OUTPUT_LIMIT
    reserve, free = launch.disk.room()
    return min(OUTPUT_LIMIT, reserve.allowance(free).size)
