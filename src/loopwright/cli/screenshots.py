"""The command that writes a run's screenshots to files."""

import tempfile
from pathlib import Path
from typing import TYPE_CHECKING, Annotated

import typer

from loopwright.cli.inspect import with_run
from loopwright.cli.output import JsonFlag, RunId, emit, out
from loopwright.domain.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.client import RunHandle


def screenshots(
    run_id: RunId,
    folder: Annotated[
        Path | None,
        typer.Option(
            "--output", "-o", metavar="DIR", help="Where to write them; by default a new temporary folder."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the screenshots of a run's last verification to files, and print their paths.

    Example: `loopwright screenshots home-page --output shots`
    """

    async def write(run: "RunHandle") -> None:
        if not (images := await run.screenshots()):
            raise LoopwrightError(f"{run.id} has no screenshots. `loopwright status` shows its criteria.")
        target = (folder or Path(tempfile.mkdtemp(prefix="loopwright-screenshots-"))).absolute()
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name, data in images.items():
                (target / name).write_bytes(data)
        except OSError as error:
            raise LoopwrightError(
                f"Cannot write to {target}: {error.strerror}. Give another --output."
            ) from None
        files = [str(target / name) for name in images]
        emit({"id": run.id, "files": files}) if as_json else out("\n".join(files))

    with_run(run_id, write)
