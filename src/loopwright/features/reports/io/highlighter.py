"""The program that highlights diffs. Some text takes a lexer hours, and only a process can be stopped."""

import json
import signal
import sys
import time
from collections.abc import Callable
from typing import Any, NoReturn, TypeVar

from loopwright.features.reports.logic.highlights import Line, as_html, changed_words, colours

T = TypeVar("T")

# These are seconds of CPU time, so a busy machine gives the same page.
_A_STEP, _IN_ALL = 1.5, 6.0


class _OutOfTime(BaseException):
    """A lexer that catches `Exception` cannot swallow this."""


def main() -> None:
    """Read a list of files as JSON, and print the HTML of each one's lines."""
    for path, rows, source in json.load(sys.stdin):
        lines = [Line(*row) for row in rows]
        changed, tokens = in_time(changed_words, lines), in_time(colours, path, lines, source)
        found = [as_html(line.text, tokens.get(n, []), changed.get(n, ())) for n, line in enumerate(lines)]
        print(json.dumps(found), flush=True)
        if time.process_time() > _IN_ALL:
            return


def in_time(step: Callable[..., dict[int, T]], *arguments: Any) -> dict[int, T]:
    """Return what the step finds, or nothing if it takes too long."""
    signal.signal(signal.SIGVTALRM, _stop)
    try:
        signal.setitimer(signal.ITIMER_VIRTUAL, _A_STEP)
        try:
            return step(*arguments)
        finally:
            signal.setitimer(signal.ITIMER_VIRTUAL, 0)
    except (_OutOfTime, Exception):  # A lexer's own fault also costs only this file's colours.
        return {}


def _stop(*_: object) -> NoReturn:
    raise _OutOfTime


if __name__ == "__main__":
    main()
