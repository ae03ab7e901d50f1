"""Check what loopwright needs from this machine, and say how to put each fault right."""

import asyncio
import contextlib
import os
import platform
import shutil
import time
from collections.abc import Callable
from pathlib import Path

from loopwright.adapters.browser.programs import find_browser, libraries
from loopwright.adapters.git.checkout import inspect_checkout
from loopwright.adapters.git.command import check_version
from loopwright.adapters.host.makers import describe_makers
from loopwright.adapters.llm.credentials import (
    KEY_VARIABLE,
    calls_claude,
    check_endpoint,
    check_key,
    require_extra,
    require_library,
    require_variables,
    run_key_command,
)
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.stack.dry_run import DoctorFinding, ProjectReport, try_project
from loopwright.adapters.stack.missing_extras import missing_extras
from loopwright.adapters.stack.server import find_door
from loopwright.adapters.stack.tools import Progress, find_temporal
from loopwright.adapters.store.database import Store, Tx, check_store
from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.domain.llm.completions import NOT_ACCEPTED
from loopwright.domain.llm.routing import owners_access
from loopwright.domain.verify.comparison import Comparison
from loopwright.settings import Settings, load_settings
from loopwright.telemetry.config import read_export

_LEAST_FREE_BYTES = 500_000_000


class Diagnosis(Record):
    ok: bool
    checks: list[DoctorFinding]
    comparisons: list[Comparison] = []
    """`--compare` gives one for each check."""
    uncommitted: list[str] = []
    """With `--compare`, only the checkout has the changes to these files."""


def diagnose(
    progress: Progress,
    repo: str | None = None,
    checks: list[str] | None = None,
    live: bool = False,
    compare: bool = False,
) -> Diagnosis:
    """Missing tools are fetched, since only that shows that they work. Only `live` calls the API."""
    findings = [_finding("python", platform.python_version), _finding("git", check_version)]
    project = ProjectReport()
    try:
        settings = load_settings()
    except LoopwrightError as error:
        findings.append(_fault("settings", f"{error}\nThe other checks need them."))
    else:
        probes: dict[str, Callable[[], object]] = {
            "settings": lambda: _settings(settings),
            "home": lambda: _home(settings),
            "store": lambda: _store(settings),
            "extras": lambda: _extras(settings),
            "temporal": lambda: find_temporal(settings, progress),
            "sandbox": lambda: sandboxes(settings)[settings.sandbox].probe(progress),
            "door": lambda: _door(settings, progress),
            "browser": lambda: _browser(settings),
            "key": lambda: _key(settings, live),
            "makers": lambda: describe_makers(settings, capture_toolchain()),
            "telemetry": _telemetry,
            "stack": lambda: _stack(settings),
        }
        due = ("settings", "home", "sandbox") if compare and not live else probes
        findings += [_finding(name, probes[name]) for name in due]
        if all(finding.ok for finding in findings if finding.name in ("git", "home", "sandbox")):
            project = asyncio.run(try_project(repo, checks, compare, progress))
            findings += project.findings
        if live and all(finding.ok for finding in findings if finding.name == "key"):
            findings += asyncio.run(_models(settings, repo, progress))
    ok = all(finding.ok for finding in findings)
    return Diagnosis(ok=ok, checks=findings, comparisons=project.comparisons, uncommitted=project.uncommitted)


async def _models(settings: Settings, repo: str | None, progress: Progress) -> list[DoctorFinding]:
    from loopwright.adapters.llm.probe import probe_models  # The SDK is slow to load.

    with contextlib.suppress(LoopwrightError):  # `try_project` reports a repository that cannot be read.
        settings = load_settings(Path(inspect_checkout(repo or ".").root))
    progress("Trying each model, for a few cents")
    try:
        return [DoctorFinding(name="models", ok=ok, detail=text) async for ok, text in probe_models(settings)]
    except LoopwrightError as error:
        return [_fault("models", error)]


def _finding(name: str, check: Callable[[], object]) -> DoctorFinding:
    try:
        return DoctorFinding(name=name, ok=True, detail=str(check()))
    except LoopwrightError as error:
        return _fault(name, error)
    except OSError as error:
        return _fault(name, f"{error}. Check that path's permissions.")


def _fault(name: str, detail: object) -> DoctorFinding:
    return DoctorFinding(name=name, ok=False, detail=str(detail))


def _settings(settings: Settings) -> str:
    owners_access(settings)
    for name in settings.repos:
        if not (is_url(name) or (Path(name).expanduser() / ".git").exists()):
            raise LoopwrightError(
                f'[repos."{name}"] is no checkout, so it applies to nothing. Correct or remove it.'
            )
    return "valid"


def _home(settings: Settings) -> str:
    home = settings.home.absolute()
    existing = next(folder for folder in (home, *home.parents) if folder.exists())
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise LoopwrightError(f"{existing} is not a folder you can write to. Set LOOPWRIGHT_HOME to one.")
    free = shutil.disk_usage(existing).free
    summary = f"{home}, {free / 1e9:.1f} GB free"
    if free < _LEAST_FREE_BYTES:
        raise LoopwrightError(f"{summary}. Free some space, or set LOOPWRIGHT_HOME to another disk.")
    return summary


def _store(settings: Settings) -> str:
    exists = check_store(settings.home, settings.database_url)
    return "readable" if exists else "none yet; the first worker makes it"


def _extras(settings: Settings) -> str:
    if missing := missing_extras(settings):
        raise LoopwrightError("\n".join(missing))
    return "none is missing for your connectors and routines"


def _door(settings: Settings, progress: Progress) -> str:
    stack = stack_for(settings)
    if not stack.is_embedded:
        return "none; a cluster decides for itself who may use it"
    if not find_door(settings, progress):
        return "none works here, as your settings allow: other users and web pages can reach the server"
    if (server := stack.server.ready()) and not server.door:
        raise LoopwrightError("The running server has none. Run `loopwright down`, then `loopwright up`.")
    return "only you can reach the server; other users, web pages and sandboxes cannot"


def _browser(settings: Settings) -> str:
    """Few runs need one, so its absence is a fault only if the settings name it."""
    try:
        libraries()
        return f"{find_browser(settings.browser, capture_toolchain())} (not started)"
    except LoopwrightError as error:
        if settings.browser:
            raise
        return f"none; only visual criteria need one\n{error}"


def _key(settings: Settings, live: bool) -> str:
    """Check the way to each model that a run would call."""
    others = {name: info for name, info in settings.lineup.models.items() if not info.uses_claude_account}
    lines = [_claude_key(settings, live)] if calls_claude(settings) else []
    if live:  # The calls are made from this shell.
        require_variables(others, os.environ, "and try again")
    else:
        stack_for(settings).require_keys(others)
    if not (live or lines) and (rejection := _rejection(settings)):
        raise LoopwrightError(rejection)
    for name, info in others.items():
        require_library(name, info)
        keys = " and ".join(info.secret_variables()) or "no key"
        lines.append(f"{name} goes to {info.server}, with {keys}" + ("" if live else "; not tried"))
    return "\n".join(lines)


def _claude_key(settings: Settings, live: bool) -> str:
    require_extra(settings.provider)
    try:
        check_endpoint(settings.provider, os.environ)
        source = _credentials(settings)
    except LoopwrightError as error:
        raise LoopwrightError(f"Cannot call the API: {error}. Correct that, and try again.") from None
    if live and source:
        return source
    if rejection := _rejection(settings):
        raise LoopwrightError(rejection)
    if source:
        return f"{source}; not tried, as `loopwright doctor --live` would"
    if not live and (info := stack_for(settings).find()) and info.has_key:
        return "the running worker has one; not tried"
    raise LoopwrightError(
        f"No API key. Set {KEY_VARIABLE} or api_key_command; only `loopwright demo` runs without one."
    )


def _credentials(settings: Settings) -> str | None:
    """Say where this shell's credentials come from. Raise `LoopwrightError` if they cannot work."""
    if settings.provider != "anthropic":
        return f"the credentials of {settings.provider}"
    if key := os.environ.get(KEY_VARIABLE, "").strip():
        check_key(key)
        return f"{KEY_VARIABLE} is set"
    if settings.api_key_command:
        run_key_command(settings.api_key_command)
        return "api_key_command prints a key"
    return None


def _rejection(settings: Settings) -> str | None:
    """Name a run that waits because the API turned the worker's credentials down."""

    def find(tx: Tx) -> str | None:
        runs = map(tx.records.status, tx.records.active(time.time()))
        waiting = (run for run in runs if run.status == "waiting" and NOT_ACCEPTED in run.reason)
        return next((f"The run {run.id} is waiting. {run.reason}" for run in waiting), None)

    with contextlib.suppress(LoopwrightError):  # `_store` reports a store that cannot be read.
        if check_store(settings.home, settings.database_url):
            with contextlib.closing(Store(settings.home, settings.database_url)) as store:
                return None if asyncio.run(store.is_outdated()) else asyncio.run(store.read(find))
    return None


def _telemetry() -> str:
    if not (export := read_export(os.environ)):
        return "off in this shell; OTEL_EXPORTER_OTLP_ENDPOINT turns it on"
    signals = " and ".join(f"{signal} by {protocol}" for signal, protocol in export.protocols.items())
    return f"{signals}, {'WITH' if export.content else 'without'} prompts and output (collector not tried)"


def _stack(settings: Settings) -> str:
    stack = stack_for(settings)
    if not stack.is_embedded:
        if not (cluster := stack.find()):
            raise LoopwrightError(stack.absence)
        from loopwright.adapters.temporal.connecting import connect

        asyncio.run(connect(settings, stack, cluster.address))
        return f"a worker serves {cluster.task_queue} at {cluster.address}"
    server, worker = stack.server.alive(), stack.worker.alive()
    if server is None and worker is None:
        return "not running; the first command that needs it starts it"
    info = stack.find()
    if info is None or worker is None:
        down = stack.worker if stack.server.ready() else stack.server
        raise LoopwrightError(f"The {down.name} is not serving; see {down.log}. Run `loopwright up`.")
    with contextlib.closing(Store(settings.home)) as store:
        if asyncio.run(store.is_outdated()):
            raise LoopwrightError("Its worker is of an older loopwright. Run `loopwright up --restart`.")
    summary = f"running at {info.address}, UI at {info.ui}"
    (replace, warning), conflict = stack.review()
    if conflict:
        raise LoopwrightError(f"{summary}\nRuns from this shell will be refused. {conflict}")
    if replace:
        return f"{summary}; `loopwright up` will replace its worker"
    return f"{summary}\n{warning}" if warning else summary
