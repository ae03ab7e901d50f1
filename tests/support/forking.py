"""Starts commands and workers as forks of a process that has loaded their libraries, which saves seconds."""

import contextlib
import gc
import multiprocessing
import os
import runpy
import signal
import subprocess
import sys
import tempfile
from multiprocessing.reduction import DupFd
from pathlib import Path
from unittest import mock

from harness import World
from thrift import share_type_adapters, spare_the_disk, system_search, system_searched_once
from worker_parts import WORKER_LIBRARIES, WORKER_MODULE

from loopwright.adapters.stack.slot import ProcessSlot
from loopwright.features import feature_modules
from loopwright.testing import StandIn
from loopwright.workers import fates

_FORKS = multiprocessing.get_context("forkserver")
# Not `loopwright.cli`, which reads the terminal's variables as it loads. Each fork imports pytest.
_FORKS.set_forkserver_preload(
    [
        *WORKER_LIBRARIES,
        *(each.__name__ for each in feature_modules("loopwright.features.{}.service")),
        *("loopwright.client.home", "loopwright.testing", "typer", "typer.testing"),
        *("rich.console", "rich.spinner", "rich.table", "rich.traceback", "anyio._backends._asyncio"),
        *("pytest", "unittest.mock"),
    ]
)


class Forked:
    """`python -m module arguments`, with the part of `Popen`'s interface that tests use."""

    def __init__(self, module, arguments, folder, environ, outputs=(), lock=None, prepare=None):
        """`outputs` are files for stdout and stderr. The process gets `lock` as its last argument.

        It first calls `prepare`, which must be a module's own function.
        """
        launch = (module, arguments, folder, dict(environ), outputs, lock and _Descriptor(lock), prepare)
        self._process = _FORKS.Process(target=_main, args=(*launch, system_search()))
        self._process.start()
        self.pid = self._process.pid

    def poll(self):
        return self._process.exitcode

    def wait(self):
        self._process.join()
        return self.poll()

    def send_signal(self, number):
        if self.poll() is None:
            with contextlib.suppress(ProcessLookupError):
                os.kill(self.pid, number)

    def terminate(self):
        self.send_signal(signal.SIGTERM)

    def kill(self):
        self.send_signal(signal.SIGKILL)


def run_forked(arguments, folder, environ):
    with tempfile.TemporaryDirectory() as scratch:
        outputs = [Path(scratch, name) for name in ("stdout", "stderr")]
        process = Forked("loopwright", arguments, folder, environ, outputs)
        try:
            status = process.wait()
        finally:
            process.kill()
        return subprocess.CompletedProcess(arguments, status, *map(Path.read_text, outputs))


def loopwright(*arguments, **variables):
    return run_forked(arguments, Path.cwd(), os.environ | variables)


def forked_workers():
    """Within this block, a worker that a stack starts from this process is a fork."""
    spawn_cold = ProcessSlot.spawn

    def spawn(slot, command, environ):
        *program, address, _ = command(0)
        if program[-1] != WORKER_MODULE:
            return spawn_cold(slot, command, environ)
        lock = slot.claim()
        try:
            return Forked(WORKER_MODULE, [address], slot.home, environ, [slot.log] * 2, lock).pid
        finally:
            os.close(lock)

    return mock.patch.object(ProcessSlot, "spawn", spawn)


@contextlib.contextmanager
def forked_world(home, sandbox):
    """A running stack whose worker and commands are forks."""
    with StandIn("unscripted") as model:
        world = World(home, model, sandbox)
        world.launch = run_forked
        try:
            with forked_workers():
                world.stack.up()
            yield world
        finally:
            world.stack.down()


class _Descriptor:
    """Arrives in the new process as a copy of the descriptor."""

    def __init__(self, number):
        self._number = number

    def __reduce__(self):
        return _received, (DupFd(self._number),)


def _received(duplicate):
    return duplicate.detach()


def _main(module, arguments, folder, environ, outputs, lock, prepare, system):
    gc.freeze()  # a collection would touch, and so copy, every page of the libraries
    gc.set_threshold(50_000)
    spare_the_disk()
    share_type_adapters()
    # A shared worker would learn from one test's corrections with a later test's model.
    fates._POLL_SECONDS = 86400
    for descriptor, path in enumerate((Path(os.devnull), *outputs)):
        with path.open("ab" if descriptor else "rb") as stream:
            os.dup2(stream.fileno(), descriptor)
    os.chdir(folder)
    os.environ.clear()
    os.environ.update(environ)
    sys.argv = [module, *arguments, *([str(lock)] if lock else [])]
    if prepare:
        prepare()
    with system_searched_once(system):
        runpy.run_module(module, run_name="__main__")
