"""Runs the command line inside the test's own process, which is the cheapest way to read a run."""

import contextlib
import io
import json
import os
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor
from unittest import mock

import pytest

from loopwright.cli import main


@contextlib.contextmanager
def with_variables(variables):
    """`mock.patch.dict` empties the environment as it ends, while activities in other threads read it."""
    before = dict(os.environ)
    os.environ.update(variables)
    try:
        yield
    finally:
        for name in os.environ.keys() - before.keys():
            del os.environ[name]
        os.environ.update(before.items() - os.environ.items())


def run_here(folder, *arguments, env=None):
    stdout, stderr = (io.TextIOWrapper(io.BytesIO(), "utf-8", write_through=True) for _ in range(2))
    with (
        contextlib.chdir(folder),
        contextlib.redirect_stdout(stdout),
        contextlib.redirect_stderr(stderr),
        with_variables(env or {}),
        mock.patch.object(sys, "argv", ["loopwright", *map(str, arguments)]),
        ThreadPoolExecutor(1) as thread,  # A command starts an event loop, and the test may have one.
        pytest.raises(SystemExit) as ended,
    ):
        thread.submit(main).result()
    printed = (stream.buffer.getvalue().decode() for stream in (stdout, stderr))
    return subprocess.CompletedProcess(arguments, ended.value.code or 0, *printed)


def launch_here(arguments, folder, environ):
    """A `World.launch` that spares each command the half second that even a fork takes to start."""
    return run_here(folder, *arguments, env=environ)


def json_here(folder, *arguments):
    return json.loads(run_here(folder, *arguments, "--json").stdout)
