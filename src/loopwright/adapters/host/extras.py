"""Libraries that are installed only on request."""

import json
import shlex
import sys
import tomllib
from collections.abc import Iterable
from importlib import import_module, invalidate_caches
from importlib.metadata import distribution
from importlib.util import find_spec
from pathlib import Path
from urllib.parse import unquote, urlsplit

from loopwright.domain.agent.connectors import WEB_SEARCH
from loopwright.domain.common.errors import LoopwrightError, Unavailable


def require(extra: str, module: str, needed_by: str, *, under_way: bool = False) -> None:
    """Raise if `module` is missing. A run that is `under_way`, as after an upgrade, waits for it."""
    try:
        import_module(module)
    except ImportError:
        invalidate_caches()  # The next try must see it, if it is installed meanwhile.
        message = f"{needed_by} needs the `{extra}` extra. Run `{shlex.join(install_command(extra))}`."
        raise (Unavailable if under_way else LoopwrightError)(message) from None


def require_interpreter(needed_by: str = "A script", *, under_way: bool = False) -> None:
    require("scripts", "pydantic_monty", needed_by, under_way=under_way)


def require_mcp(connectors: Iterable[str], needed_by: str = "", *, under_way: bool = False) -> None:
    if name := next((each for each in connectors if each != WEB_SEARCH), None):
        require("mcp", "mcp", needed_by or f"The connector {name}", under_way=under_way)


def install_command(extra: str) -> list[str]:
    """Name the extra's packages or loopwright's own source, since an index may know another `loopwright`."""
    prefix = Path(sys.prefix)
    if requirement := _as_a_uv_tool(prefix, extra):
        return ["uv", "tool", "install", requirement]
    declared = (each.partition("; ") for each in distribution("loopwright").requires or [])
    packages = [package for package, _, marker in declared if marker == f'extra == "{extra}"']
    if (prefix / "pipx_metadata.json").exists():
        return ["pipx", "inject", prefix.name, *packages]
    if find_spec("pip"):
        return [sys.executable, "-m", "pip", "install", *packages]
    return ["uv", "pip", "install", "--python", sys.executable, *packages]


def _as_a_uv_tool(prefix: Path, extra: str) -> str | None:
    """Return what to ask uv for, with the present extras. Its next upgrade would remove any other package."""
    try:
        (asked,) = tomllib.loads((prefix / "uv-receipt.toml").read_text())["tool"]["requirements"]
        source = json.loads(distribution("loopwright").read_text("direct_url.json") or "")
        url = source["url"]
        if vcs := source.get("vcs_info"):
            url = f"{vcs['vcs']}+{url}@{vcs['commit_id']}"
    except (OSError, ValueError, KeyError):
        return None
    if "editable" in asked or (url.startswith("file:") and not Path(unquote(urlsplit(url).path)).exists()):
        return None
    return f"loopwright[{','.join(sorted({extra, *asked.get('extras', [])}))}] @ {url}"
