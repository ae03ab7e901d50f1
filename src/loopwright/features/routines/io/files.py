"""Reads and writes routine files and templates. Every call blocks."""

import re
import tomllib
from datetime import UTC, datetime
from importlib.resources import files
from pathlib import Path
from typing import Any

import tomli_w
import tzlocal

from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import Git
from loopwright.adapters.host.checks import choose_checks
from loopwright.adapters.host.files import read_text
from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.host.machine import Host, rubric_of
from loopwright.adapters.sandbox.toolchain import capture_toolchain
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.features.routines.io.backlogs import check_source
from loopwright.features.routines.logic.launches import named_files, request_for
from loopwright.features.routines.schema.definitions import FOLDER, AppliedRoutine, Routine, Trigger
from loopwright.features.scripting.service import find_script
from loopwright.settings import Settings, load_settings

_TEMPLATES = files("loopwright") / "routine_templates"
_ON_GITHUB = re.compile(r"github\.com[:/]([\w.-]+/[\w.-]+?)(?:\.git)?/?$")


def path_of(root: Path, name: str) -> Path:
    if not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,39}", name):
        raise LoopwrightError(f"{name!r:.60} cannot name a routine. Use up to 40 letters, digits and dashes.")
    return root / FOLDER / f"{name}.toml"


def names_in(root: Path) -> list[str]:
    return sorted(path.stem for path in (root / FOLDER).glob("*.toml"))


def templates() -> dict[str, dict[str, Any]]:
    shipped = sorted(_TEMPLATES.iterdir(), key=lambda file: file.name)
    return {file.name.removesuffix(".toml"): tomllib.loads(file.read_text("utf-8")) for file in shipped}


def compose(root: Path, given: dict[str, Any], template: str | None, github: str | None) -> dict[str, Any]:
    """Return the content of a new routine's file."""
    known = templates()
    if template and template not in known:
        raise LoopwrightError(f"No template is named {template!r:.60}. Choose from: {', '.join(known)}.")
    values = _overlay(known[template] if template else {"run": {}}, given)
    if "issues" in values["run"] and not given.get("run", {}).get("source"):
        values["run"].pop("source", None)  # The label takes the place of the template's file.
    values["branch"] = values.get("branch") or current_branch(root)
    origin = _ON_GITHUB.search(Git.as_user(root).attempt("config", "remote.origin.url") or "")
    return _with_repository(values, github or (origin[1] if origin else None), values["branch"])


def _overlay(template: dict[str, Any], given: dict[str, Any]) -> dict[str, Any]:
    """Lay `given` over the template. None means that a value was not given."""
    tables = {name: _overlay(template.get(name, {}), v) for name, v in given.items() if isinstance(v, dict)}
    return template | {name: v for name, v in (given | tables).items() if v is not None and v != {}}


def _with_repository(values: dict[str, Any], repository: str | None, branch: str) -> dict[str, Any]:
    """Fill in the repository and branch, which templates leave out."""
    incomplete = [table for table in values.get("github", []) if "repository" not in table]
    if incomplete and not repository:
        raise LoopwrightError("Say whose events fire it, with --github OWNER/NAME.")
    for table in incomplete:
        table |= {"repository": repository, "branches": table.get("branches", [branch])}
    return _overlay(values, {"publish": {"repository": repository}}) if "publish" in values else values


def read_routine(path: Path) -> Routine:
    text = read_text(path, MAX_TEXT)
    try:
        return parse(Routine, **tomllib.loads(text))
    except (tomllib.TOMLDecodeError, LoopwrightError) as error:
        raise LoopwrightError(f"In {path}: {error}") from None


def has_changed(applied: AppliedRoutine) -> bool:
    """A missing file counts as unchanged, since it may be on another branch or machine."""
    path = path_of(Path(applied.repo), applied.name)
    try:
        return path.is_file() and read_routine(path).model_dump() != applied.routine.model_dump()
    except (LoopwrightError, OSError):
        return True


def write_routine(path: Path, values: dict[str, Any]) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("xb") as file:
            tomli_w.dump(values, file, multiline_strings=True)
    except OSError as error:
        raise LoopwrightError(f"{path} cannot be written: {error.strerror}.") from None


def current_branch(root: Path) -> str:
    if branch := Git.as_user(root).attempt("symbolic-ref", "--quiet", "--short", "HEAD"):
        return branch
    raise LoopwrightError("No branch is checked out. Name the routine's with `branch`.")


def pin(
    settings: Settings, root: Path, name: str, routine: Routine, earlier: AppliedRoutine | None
) -> AppliedRoutine:
    """Capture this shell's settings, and raise now any error that a firing would raise unattended."""
    asked = routine.split()[1]
    parse(Options, **asked)
    usual = load_settings(root, home=settings.home).options
    applied = AppliedRoutine(
        name=name,
        repo=str(root),
        routine=routine,
        branch=routine.branch or (earlier.branch if earlier else current_branch(root)),
        timezone=routine.timezone or _local_zone(),
        options=load_settings(root, **asked, home=settings.home).options,
        toolchain=capture_toolchain(),
        granted=routine.powers(usual),
        active_since=datetime.now(UTC),
    )
    _ = applied.timing
    applied.files = {field: _read(root, field, path) for field, path in named_files(applied).items()}
    tip = _known_tip(root, applied.branch)
    listed = check_source(applied, tip, settings.github_api) if routine.kind == "backlog" else None
    request = request_for(applied, Trigger(source="manual"), tip, applied.files, listed=listed)
    given = applied.options.checks if asked.get("checks") else []
    if given or run_kind(routine.kind).takes_evident_checks(request, rubric_of(request, root)):
        options = load_settings(root, **asked, home=settings.home)
        applied.options.checks = choose_checks(given, options, root, request.folder or "", tip).commands
    Host(settings).prepare(request_for(applied, Trigger(source="manual"), tip, applied.files, listed=listed))
    return applied


def _read(root: Path, field: str, path: str) -> str:
    if field == "script" and not path.endswith(".py") and "/" not in path:
        return find_script(path, root)
    if not (root / path).resolve().is_relative_to(root):
        raise LoopwrightError(f"`{field}` must be a file of the repository, not {path!r:.80}.")
    return find_script(root / path, root) if field == "script" else read_text(root / path, MAX_TEXT)


def _known_tip(root: Path, branch: str) -> str:
    for ref in (f"refs/heads/{branch}", f"refs/remotes/origin/{branch}"):
        if Git.as_user(root).attempt("show-ref", "--verify", ref):
            return resolve(str(root), ref)
    raise LoopwrightError(f"{root} has no branch {branch!r:.80}. Correct `branch`, or fetch it.")


def _local_zone() -> str:
    try:
        return tzlocal.get_localzone_name() or "UTC"
    except (LookupError, ValueError, OSError):
        raise LoopwrightError("This machine's time zone has no name. Give one with `timezone`.") from None
