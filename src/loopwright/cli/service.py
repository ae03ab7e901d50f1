"""Commands for the systemd user unit."""

from typing import TYPE_CHECKING

import typer

from loopwright.cli.flags import JsonFlag
from loopwright.cli.output import emit, out

if TYPE_CHECKING:
    from loopwright.adapters.stack.service import SystemdService

app = typer.Typer(
    name="service", no_args_is_help=True, help="Have systemd bring the stack back after a crash or a reboot."
)


@app.command()
def install(as_json: JsonFlag = False) -> None:
    """Write, enable and start a systemd user unit for this home.

    Example: `loopwright service install`
    """
    service = _service()
    service.install()
    if as_json:
        emit({"installed": True, "path": str(service.path)})
        return
    out(f"Installed and started {service.path}")
    out("To have it start at boot and outlast your login, run `loginctl enable-linger`.")


@app.command()
def uninstall(as_json: JsonFlag = False) -> None:
    """Stop and remove the unit. Runs are kept.

    Example: `loopwright service uninstall`
    """
    removed = _service().uninstall()
    if as_json:
        emit({"removed": removed})
        return
    out("Removed. Unfinished runs go on at the next `loopwright up`." if removed else "Nothing is installed.")


@app.command()
def status(as_json: JsonFlag = False) -> None:
    """Show the unit and the stack. Exits 1 unless the unit is active.

    Example: `loopwright service status`
    """
    found = _service().status()
    if as_json:
        emit(found)
    elif not found.installed:
        out("Not installed. Run `loopwright service install`.")
    else:
        out(f"Unit   {found.path} ({found.state})")
        if found.serving:
            out("Stack  running")
        elif found.stopped_by_user:
            out("Stack  stopped by `loopwright down`, until `loopwright up`")
        else:
            out(f"Stack  not serving; see `journalctl --user -u {found.unit}`")
    if found.state != "active":
        raise typer.Exit(1)


def _service() -> "SystemdService":
    from loopwright.adapters.stack.service import SystemdService
    from loopwright.settings import load_settings

    return SystemdService(load_settings())
