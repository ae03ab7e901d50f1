"""What a project's files say about how to test it."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.runners import RUNNERS
from loopwright.domain.workspace.manifests.finding import projects_for
from loopwright.domain.workspace.needs import setup_setting

_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini", "tox.ini")
_NODE = {"pnpm-lock.yaml": "pnpm", "yarn.lock": "yarn", "package.json": "npm"}


@dataclass(frozen=True)
class ProjectType:
    name: str
    check: str
    setup: str | None = None
    """This is for a language whose manifests are not read."""


def detect_project_types(names: Collection[str], package_json: str = "") -> list[ProjectType]:
    """`names` are the entries at the checkout's root, ignored ones too."""
    stacks = []
    if ".venv" in names or any(name in names for name in _PYTHON):
        stacks.append(ProjectType("Python", "python -m pytest"))
    if "package.json" in names:
        manager = next(found for mark, found in _NODE.items() if mark in names)
        check = _node_check(manager, package_json, "pnpm-workspace.yaml" in names)
        stacks.append(ProjectType("Node", check))
    starters = [runner.starter for runner in RUNNERS if runner.starter and runner.marker in names]
    return stacks + [ProjectType(*starter) for starter in starters]


def starter_setup(stacks: list[ProjectType], files: FileTree) -> str:
    """Work out `setup` for the projects that these stacks' checks need."""
    checks = [stack.check for stack in stacks]
    projects = projects_for(files, "", checks)
    others = [stack.setup for stack in stacks if stack.setup and stack.name not in ("Rust", "Go")]
    return " && ".join(filter(None, [setup_setting(projects, checks), *others]))


def starter_settings(stacks: list[ProjectType], setup: str = "", is_installed: bool = False) -> str:
    """Write a first loopwright.toml. A JSON string is a TOML string too.

    If the checkout's dependencies are installed, `setup` is only shown, so that runs go on borrowing them.
    """
    checks = json.dumps([stack.check for stack in stacks])
    setting = f"setup = {json.dumps(setup or 'make deps', ensure_ascii=False)}"
    lines = [
        "# loopwright's settings for this repository. `loopwright doctor` tries them, at no model cost.",
        "",
        "# What must pass, unless a run is given --check.",
        f"checks = {checks}" if stacks else '# checks = ["make test"]',
        "",
        "# Installs dependencies, in the sandbox with network. Without it, a run borrows your .venv and",
        '# node_modules while they match its commit, and otherwise works this out. "" installs nothing.',
        setting if setup and not is_installed else f"# {setting}",
        "",
        "# Paths that a run may not change without asking.",
        '# protect = ["migrations/"]',
        "",
        "# An empty PostgreSQL for each command, at $DATABASE_URL.",
        "# [services.postgres]",
    ]
    return "\n".join(lines) + "\n"


def _node_check(manager: str, package_json: str, pnpm_workspace: bool) -> str:
    try:
        package = json.loads(package_json)
        scripts, workspaces = package.get("scripts") or {}, package.get("workspaces")
        if "test" in scripts:
            return f"{manager} test"
    except (ValueError, AttributeError, TypeError):
        workspaces = None
    if pnpm_workspace:
        return "pnpm -r test"
    return "npm test --workspaces --if-present" if workspaces else "node --test"
