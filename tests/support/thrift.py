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

import httpcore2
import typer.testing
from temporalio.contrib import pydantic as converters

from loopwright.adapters.git import dependencies
from loopwright.adapters.sandbox import backends, bubblewrap, makers, toolchain
from loopwright.adapters.sandbox import dependencies as installs
from loopwright.adapters.sandbox.etc import is_in_etc
from loopwright.adapters.store import backends as databases
from loopwright.adapters.store.database import Store
from loopwright.domain.workspace.environment import Toolchain

_TOOLS = Path(__file__).resolve().parents[2] / ".tool_cache"
_UNCHANGING = {Path("/usr"), Path("/usr/local"), Path(sys.prefix), Path(sys.base_prefix)}
_credential_files, _with_etc_copy = toolchain.credential_files, backends.with_etc_copy
_leaves_system = toolchain._InstallationFinder._leaves_system
_probe, _copy_packages = bubblewrap.probe, dependencies.copy_packages
_toolchain_mounts, _FIRST_VARIABLES = toolchain.toolchain_mounts, dict(os.environ)
_installed_files = installs._files
_known = {}

PATH = [str(Path(sys.executable).parent), "/usr/local/bin", "/usr/bin", "/bin"]
"""What a test's runs find programs in, unless it adds a folder."""


def _once(key, find):
    if key not in _known:
        _known[key] = find()
    return _known[key]


def _credentials_once(prefix, **options):
    find = functools.partial(_credential_files, prefix, **options)
    return list(_once((prefix, *options.items()), find)) if prefix in _UNCHANGING else find()


def _mounts_once(tools, private, installations=()):
    """Only if the test has added no tool. Its home and its repository lie apart from the others."""
    find = functools.partial(_toolchain_mounts, tools, private, installations)
    is_usual = tools.path == PATH and tools.variables.items() <= _FIRST_VARIABLES.items()
    temporary = all(
        Path(each).is_relative_to(tempfile.gettempdir()) for each in (tools.home or "/", *private)
    )
    if not is_usual or installations or not temporary or any(map(Path(sys.prefix).is_relative_to, private)):
        return find()
    return list(_once(("mounts", *sorted(tools.variables.items())), find))


def _installed_once(folder, patterns):
    """Before each command, the records of the suite's own packages would be listed again."""
    if folder not in _UNCHANGING:
        return _installed_files(folder, patterns)
    return iter(_once(("installed", folder, *patterns), lambda: list(_installed_files(folder, patterns))))


def _etc_once(mounts, _store):
    """Only if the test has put nothing of its own in /etc."""
    parts = tuple(filter(is_in_etc, mounts))
    if any(each.source != each.target for each in parts):
        return _with_etc_copy(mounts, _scratch())
    return [*_copy_of_etc(parts), *(each for each in mounts if not is_in_etc(each))]


@functools.cache
def _copy_of_etc(parts):
    return _with_etc_copy(list(parts), _scratch())


def _links_once(finder, link):
    """Only the links among the distribution's own programs are asked about."""
    return _once(link, lambda: _leaves_system(finder, link))


def _probe_once(bwrap, *flags):
    """Only for the bubblewrap that the suite has fetched, since a test may write its own."""
    probe = functools.partial(_probe, bwrap, *flags)
    return _once((bwrap, flags), probe) if bwrap.is_relative_to(_TOOLS) else probe()


def _packages_once(source, target):
    """The suite's own environment is on PATH, so each stranger's run would copy its thousands of files."""
    if source != Path(sys.prefix):
        return _copy_packages(source, target)
    _copy_packages(source, _scratch() / "packages")
    target.parent.mkdir(parents=True, exist_ok=True)
    with contextlib.suppress(FileExistsError):
        target.symlink_to(_scratch() / "packages")
    return None


@functools.cache
def _scratch():
    folder = tempfile.mkdtemp(prefix="loopwright-thrift-")
    atexit.register(shutil.rmtree, folder, ignore_errors=True)
    return Path(folder)


@functools.cache
def system_search():
    """Return what a search finds, for another process to give to `system_searched_once`."""
    with system_searched_once():
        toolchain.toolchain_mounts(Toolchain(path=[str(Path(sys.executable).parent)]), ())
    return dict(_known)


@contextlib.contextmanager
def system_searched_once(found=()):
    """The system's programs do not change under a test. Whatever a test installs is still searched."""
    _known.update(found)
    with (
        mock.patch.object(toolchain, "credential_files", _credentials_once),
        mock.patch.object(toolchain._InstallationFinder, "_leaves_system", _links_once),
        mock.patch.object(backends, "toolchain_mounts", _mounts_once),
        mock.patch.object(makers, "toolchain_mounts", _mounts_once),
        mock.patch.object(bubblewrap, "probe", _probe_once),
        mock.patch.object(installs, "_files", _installed_once),
    ):
        yield


def one_copy_of_etc():
    return mock.patch.object(backends, "with_etc_copy", _etc_once)


def one_copy_of_packages():
    return mock.patch.object(dependencies, "copy_packages", _packages_once)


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


def build_commands_once():
    """Typer's test runner would build every command anew for each call."""
    typer.testing._get_command = functools.cache(typer.testing._get_command)


def load_certificates_once():
    """Each HTTP client would parse the system's bundle, which no test's server is in."""
    httpcore2.default_ssl_context = functools.cache(httpcore2.default_ssl_context)


def spare_the_disk():
    """This process's stores do not sync, which only a power cut would show."""
    tune = databases._tune_sqlite

    def tune_without_syncing(connection, record):
        connection.execute("PRAGMA synchronous=OFF")  # Turning the journal to WAL would sync too.
        tune(connection, record)
        connection.execute("PRAGMA synchronous=OFF")

    databases._tune_sqlite = tune_without_syncing


def share_compiled_statements():
    options = {"compiled_cache": _CompiledStatements()}
    databases.create_engine = functools.partial(databases.create_engine, execution_options=options)


def share_type_adapters():
    """Each workflow has a converter of its own, which would build the validator of each result anew."""
    converters.TypeAdapter = functools.cache(converters.TypeAdapter)
