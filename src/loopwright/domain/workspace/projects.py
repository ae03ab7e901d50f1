"""What a project's files say about how to test it."""

import json
from collections.abc import Collection
from dataclasses import dataclass

from loopwright.domain.verify.runners import RUNNERS

_PYTHON = ("pyproject.toml", "setup.py", "setup.cfg", "requirements.txt", "pytest.ini", "tox.ini")
_REQUIREMENTS = ("requirements.txt", "requirements-dev.txt", "requirements-test.txt")
_NODE = {
    "pnpm-lock.yaml": ("pnpm", "pnpm install --frozen-lockfile"),
    "yarn.lock": ("yarn", "yarn install --frozen-lockfile"),
    "package-lock.json": ("npm", "npm ci"),
    "package.json": ("npm", "npm install"),
}


@dataclass(frozen=True)
class ProjectType:
    name: str
    check: str
    setup: str | None
    """This is None if the checkout already has what the check needs."""


def detect_project_types(names: Collection[str], package_json: str = "") -> list[ProjectType]:
    """`names` are the entries at the checkout's root, ignored ones too."""
    stacks = []
    if ".venv" in names or any(name in names for name in _PYTHON):
        python_setup = None if ".venv" in names else _python_setup(names)
        stacks.append(ProjectType("Python", "python -m pytest", python_setup))
    if "package.json" in names:
        manager, setup = next(found for mark, found in _NODE.items() if mark in names)
        check = _node_check(manager, package_json, "pnpm-workspace.yaml" in names)
        stacks.append(ProjectType("Node", check, None if "node_modules" in names else setup))
    starters = [runner.starter for runner in RUNNERS if runner.starter and runner.marker in names]
    return stacks + [ProjectType(*starter) for starter in starters]


def starter_settings(stacks: list[ProjectType]) -> str:
    """Write a first loopwright.toml. A JSON string is a TOML string too."""
    checks = json.dumps([stack.check for stack in stacks])
    setup = " && ".join(stack.setup for stack in stacks if stack.setup)
    lines = [
        "# loopwright's settings for this repository. `loopwright doctor` tries them, at no model cost.",
        "",
        "# What must pass, unless a run is given --check.",
        f"checks = {checks}" if stacks else '# checks = ["make test"]',
        "",
        "# Installs dependencies, in the sandbox with network. A .venv or node_modules needs none.",
        f"setup = {json.dumps(setup)}" if setup else '# setup = "make deps"',
        "",
        "# Paths that a run may not change without asking.",
        '# protect = ["migrations/"]',
        "",
        "# An empty PostgreSQL for each command, at $DATABASE_URL.",
        "# [services.postgres]",
    ]
    return "\n".join(lines) + "\n"


def _python_setup(names: Collection[str]) -> str:
    if "uv.lock" in names:
        return "uv sync --frozen"
    if "poetry.lock" in names:
        return "poetry install"
    wanted = [f"-r {name}" for name in _REQUIREMENTS if name in names]
    if "pyproject.toml" in names or "setup.py" in names:
        wanted.append("-e .")
    return f"pip install {' '.join([*wanted, 'pytest'])}"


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
