"""The command that writes a repository's first settings."""

from pathlib import Path

from loopwright.cli.flags import LocalRepo
from loopwright.cli.output import JsonFlag, emit, out
from loopwright.domain.errors import LoopwrightError


def init(
    repo: LocalRepo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Detect the project's stack, and write a short loopwright.toml.

    Example: `loopwright init`
    """
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.domain.projects import detect_stacks, starter_settings

    root = Path(inspect_checkout(repo).root)
    path, package = root / "loopwright.toml", root / "package.json"
    try:
        manifest = package.read_text(encoding="utf-8-sig", errors="replace") if package.is_file() else ""
        stacks = detect_stacks({entry.name for entry in root.iterdir()}, manifest)
        with path.open("x", encoding="utf-8") as file:
            file.write(starter_settings(stacks))
    except FileExistsError:
        raise LoopwrightError(f"{path} exists already. Edit it, or delete it and try again.") from None
    except OSError as error:
        raise LoopwrightError(f"Cannot write {path}: {error}. Check the folder's permissions.") from None
    names, checks = [stack.name for stack in stacks], [stack.check for stack in stacks]
    if as_json:
        emit({"path": str(path), "stacks": names, "checks": checks})
        return
    out(f"Wrote {path} for {' and '.join(names)}." if stacks else f"Wrote {path}. Name your checks in it.")
    out("`loopwright doctor` runs its checks in the sandbox.")
