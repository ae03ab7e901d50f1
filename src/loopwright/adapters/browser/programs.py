"""Finds the programs and libraries that a screenshot needs."""

import os
import shutil
import sys
from importlib.util import find_spec
from pathlib import Path

from loopwright.adapters.host.extras import require
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.scenes import Scene
from loopwright.domain.workspace.environment import CommandEnvironment, Toolchain

_BROWSERS = ("chromium", "chromium-browser", "google-chrome", "google-chrome-stable", "chrome")
_LIBRARIES = ("playwright", "greenlet", "pyee", "typing_extensions")


def libraries() -> list[Path]:
    for library in ("playwright", "PIL"):
        require("vision", library, "A visual criterion")
    origins = [Path(spec.origin) for spec in map(find_spec, _LIBRARIES) if spec and spec.origin]
    return [origin.parent if origin.name == "__init__.py" else origin for origin in origins]


def find_browser(setting: str | None, toolchain: Toolchain) -> Path:
    path = os.pathsep.join(toolchain.path)
    if setting:
        named = toolchain.home + setting[1:] if setting.startswith("~/") else setting
        if not ((found := shutil.which(named, path=path)) and Path(found).is_absolute()):
            raise LoopwrightError(
                f"The setting `browser` names {setting}, which is not a program. Give its whole path."
            )
        return Path(found)
    if found := next(filter(None, (shutil.which(name, path=path) for name in _BROWSERS)), None):
        return Path(found)
    raise LoopwrightError(
        "A visual criterion needs Chromium or Chrome, and neither is on PATH. "
        "Install one, or give its path as the setting `browser`."
    )


def programs_for(site: CommandEnvironment, scene: Scene) -> tuple[Path, Path | None]:
    """Return Python, and the browser if the scene needs one."""
    libraries()
    # The virtual environment's Python may lie in the checkout, where a commit could replace it.
    python = Path(getattr(sys, "_base_executable", sys.executable)).resolve()
    programs = python, find_browser(site.browser, site.toolchain) if scene.needs_a_browser else None
    for program in filter(None, programs):
        if program.is_relative_to(site.repo) or program.resolve().is_relative_to(site.repo):
            raise LoopwrightError(
                f"{program} lies in the repository, so the work could replace it and forge a screenshot. "
                "Use one that is installed elsewhere."
            )
    return programs
