"""Does once in a process what a worker does once for each home or run, since every test has a new one."""

import atexit
import contextlib
import functools
import os
import shutil
import sys
import tempfile
from pathlib import Path
from unittest import mock

from sqlalchemy import Engine, event

from loopwright.adapters.sandbox import backends, toolchain
from loopwright.adapters.store.database import Store

_UNCHANGING = {Path("/usr"), Path("/usr/local"), Path(sys.prefix), Path(sys.base_prefix)}
_credential_files, _with_etc_copy = toolchain.credential_files, backends.with_etc_copy
_leaves_system = toolchain._InstallationFinder._leaves_system
_known = {}


def _once(key, find):
    if key not in _known:
        _known[key] = find()
    return _known[key]


def _credentials_once(prefix, **options):
    find = functools.partial(_credential_files, prefix, **options)
    return list(_once((prefix, *options.items()), find)) if prefix in _UNCHANGING else find()


def _links_once(finder, link):
    """Only the links among the distribution's own programs are asked about."""
    return _once(link, lambda: _leaves_system(finder, link))


@functools.cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="loopwright-thrift-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@contextlib.contextmanager
def system_searched_once():
    """The system's programs do not change under a test. Whatever a test installs is still searched."""
    with (
        mock.patch.object(toolchain, "credential_files", _credentials_once),
        mock.patch.object(toolchain._InstallationFinder, "_leaves_system", _links_once),
    ):
        yield


def one_copy_of_etc():
    return mock.patch.object(backends, "with_etc_copy", lambda mounts, _: _with_etc_copy(mounts, _scratch()))


async def copy_an_empty_store(home):
    """Spare a new home the migrations."""
    template = _scratch() / "store.db"
    if not template.exists():
        with contextlib.closing(Store(_scratch())) as store:
            await store.migrate()
            await store.write(lambda tx: tx.db.exec_driver_sql("DELETE FROM identity").close())
    home.mkdir(mode=0o700, parents=True, exist_ok=True)
    if not os.environ.get("LOOPWRIGHT_DATABASE_URL"):
        shutil.copy(template, home)


class _CompiledStatements(dict):
    """SQLAlchemy keeps these for each engine, under keys that start with the engine's dialect."""

    def get(self, key):
        return super().get((key[0].name, *key[1:]))

    def __setitem__(self, key, compiled):
        super().__setitem__((key[0].name, *key[1:]), compiled)


def share_compiled_statements():
    compiled = _CompiledStatements()
    event.listen(Engine, "engine_connect", lambda db: db.execution_options(compiled_cache=compiled))
