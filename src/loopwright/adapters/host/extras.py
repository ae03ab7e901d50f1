"""Libraries that are installed only on request."""

import shlex
import sys
from importlib import import_module
from importlib.util import find_spec

from loopwright.domain.common.errors import LoopwrightError

PACKAGES = {
    "bedrock": ["anthropic[bedrock]"],
    "openai": ["openai"],
    "postgres": ["psycopg[binary]"],
    "vertex": ["anthropic[vertex]"],
    "vision": ["pillow", "playwright"],
}


def require(extra: str, module: str, needed_by: str) -> None:
    """Raise if `module` is missing. The advice names packages, so it works for any kind of install."""
    try:
        import_module(module)
    except ImportError:
        pip = [sys.executable, "-m", "pip", "install"]
        installer = pip if find_spec("pip") else ["uv", "pip", "install", "--python", sys.executable]
        line = shlex.join([*installer, *PACKAGES[extra]])
        raise LoopwrightError(f"{needed_by} needs the `{extra}` extra. Run `{line}`.") from None
