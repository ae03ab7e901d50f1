"""Runs the command line in a fork of a process that has loaded its libraries, which saves a second a call."""

import multiprocessing
import os
import subprocess
import sys
import tempfile
from pathlib import Path

# Not `loopwright.cli`, so that each command still has to import what it uses.
_LOADED = [
    "loopwright.client",
    "temporalio.client",
    "temporalio.contrib.pydantic",
    "git",
    "typer",
    "rich.console",
]
_FORKS = multiprocessing.get_context("forkserver")
_FORKS.set_forkserver_preload([*_LOADED, "pytest"])  # each fork imports our main module again


def run_forked(arguments, folder, environ):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = _FORKS.Process(target=_main, args=(arguments, folder, environ, outputs))
        process.start()
        try:
            process.join()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, process.exitcode, *map(Path.read_text, outputs))


def _main(arguments, folder, environ, outputs):
    for descriptor, path in enumerate((Path(os.devnull), *outputs)):
        with path.open("wb" if descriptor else "rb") as stream:
            os.dup2(stream.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv = ["loopwright", *arguments]

    from loopwright.cli import main

    main()
