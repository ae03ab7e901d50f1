"""Finds scripts by path or name, and saves them."""

import ast
import re
from importlib.resources import files
from pathlib import Path

from loopwright.adapters.host.files import read_text
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.requests import MAX_TEXT

SAVED = ".loopwright/workflows"
_NAME = re.compile(r"[A-Za-z0-9][\w-]{0,99}")
_SHIPPED = files("loopwright") / "scripts"


def root_of(folder: Path) -> Path:
    """Return the enclosing repository, or else the folder, so that listing works anywhere."""
    folder = folder.absolute()
    return next((each for each in (folder, *folder.parents) if (each / ".git").exists()), folder)


def named_scripts(root: Path) -> dict[str, str]:
    """Return the shipped scripts and the repository's, which override them."""
    shipped = {
        file.name.removesuffix(".py").replace("_", "-"): file.read_text(encoding="utf-8")
        for file in sorted(_SHIPPED.iterdir(), key=lambda file: file.name)
        if file.name.endswith(".py") and file.name[0] != "_"
    }
    return shipped | {path.stem: read_text(path, MAX_TEXT) for path in sorted((root / SAVED).glob("*.py"))}


def find_script(script: str | Path, root: Path) -> str:
    """A bare word is a name. Anything else is a path."""
    if isinstance(script, str) and _NAME.fullmatch(script):
        known = named_scripts(root)
        if script not in known:
            raise LoopwrightError(
                f"No script is named {script!r}. Give a path, or one of: {', '.join(known)}."
            )
        source = known[script]
    else:
        source = read_text(Path(script), MAX_TEXT)
    try:
        ast.parse(source)
    except SyntaxError as error:
        raise LoopwrightError(f"{script}, line {error.lineno or 1}: SyntaxError: {error.msg}.") from None
    except (ValueError, RecursionError, MemoryError):
        raise LoopwrightError(f"{script} cannot be read as Python. Check the file.") from None
    return source


def new_script_path(name: str, root: Path) -> Path:
    if not _NAME.fullmatch(name):
        raise LoopwrightError(f"{name!r:.80} cannot name a script. Use letters, digits and dashes.")
    path = root / SAVED / f"{name}.py"
    if path.exists() or path.is_symlink():
        raise LoopwrightError(f"{path} exists. Choose another name, or remove it.")
    return path


def save_script(path: Path, source: str) -> None:
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        with path.open("x", encoding="utf-8") as file:
            file.write(source.rstrip() + "\n")
    except OSError as error:
        raise LoopwrightError(
            f"{path} cannot be written: {error.strerror}. `loopwright status --json` has the script."
        ) from None
