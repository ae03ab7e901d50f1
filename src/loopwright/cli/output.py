"""Write to the terminal. Markup and escape codes are shown as text, never obeyed."""

import json
import sys
from functools import cache
from typing import TYPE_CHECKING, Any

from loopwright.domain.common.text import printable

if TYPE_CHECKING:
    from rich.console import Console


@cache
def console(stderr: bool = False) -> "Console":
    from rich.console import Console

    return Console(stderr=stderr, markup=False, highlight=False, emoji=False)


def out(text: str = "", style: str = "") -> None:
    console().print(printable(text), style=style, soft_wrap=True)


def note(text: str, style: str = "") -> None:
    console(stderr=True).print(printable(text), style=style, soft_wrap=True)


def emit(data: Any) -> None:
    print(json.dumps(data, indent=2, default=lambda model: model.model_dump(mode="json")), flush=True)


def is_interactive() -> bool:
    return sys.stdin.isatty() and sys.stdout.isatty()
