"""The command line. Commands import what they need when they run, so that help is instant."""

import atexit
import gc
import io
import os
import sys

import typer

from loopwright.cli.output import emit, note
from loopwright.domain.common.errors import LoopwrightError


def main() -> None:
    from loopwright.cli.app import app_for  # The features' commands import this package, so it goes first.

    # Imports make many lasting objects, so a short command ends before the first scan of them.
    gc.set_threshold(1_000_000)
    gc.callbacks.append(_collect_as_usual)
    atexit.register(gc.freeze)
    if isinstance(sys.stdout, io.TextIOWrapper):  # A terminal that takes only ASCII must not stop a command.
        sys.stdout.reconfigure(errors="backslashreplace")
    try:
        _run(app_for(sys.argv[1:]))
    except LoopwrightError as error:
        note(f"Error: {error}", "red")
        _emit_error(str(error))
        sys.exit(2)
    except SystemExit as ending:
        if isinstance(misuse := ending.__context__, typer.TyperException):  # Typer has shown it on stderr.
            _emit_error(misuse.format_message())
        raise
    except BrokenPipeError:  # The reader, such as `head`, has closed the pipe.
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())


def _run(app: typer.Typer) -> None:
    try:
        app(prog_name="loopwright")
    finally:
        if sys.stdout:  # If Python flushed it on its way out, a closed pipe would print a traceback.
            sys.stdout.flush()


def _collect_as_usual(_phase: str, _counts: object) -> None:
    gc.set_threshold(100_000)
    gc.callbacks.remove(_collect_as_usual)


def _emit_error(message: str) -> None:
    if "--json" in sys.argv:
        emit({"error": message})
