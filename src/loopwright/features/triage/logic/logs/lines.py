"""Turns a CI log back into the lines that its programs printed, and cuts those into sections."""

import re
from collections import defaultdict, deque
from collections.abc import Callable, Iterable, Iterator

from loopwright.domain.common.text import printable
from loopwright.domain.verify.output import without_escapes
from loopwright.domain.verify.runners import Runner

LONGEST_LINE = 1000

Failure = tuple[str, list[str]]
"""A test's id, as near to that of its runner's report as the log allows, and the lines of its error."""
Reader = Callable[[list[str]], Iterable[Failure]]

_PREFIX = re.compile(
    r"""(?:
        (?P<job>[^\t]{0,300}\t[^\t]{0,300}\t)?                  # gh run view --log
        \ufeff?\[?\d{4}-\d\d-\d\dT[\d:.]{8,20}Z\]?              # GitHub Actions, GitLab and Jenkins
        (?:\ \d\d[OE][+\ ]?|\ )?
    )?
    (?:\#\#\[(?:error|warning)\])?                              # GitHub marks the lines that it recognises.
    (?:(?P<step>\#\d+)\ \d+\.\d+(?:\ |$))?                      # docker build
    (?:(?P<task>
        [\w.-]{1,100}[-_]\d+\ +\|                               # docker compose
      | [@\w/.-]{1,100}(?<!\.go):test(?::[\w-]+)?:              # Turborepo
      | [\w.-]{1,50}/[\w/.-]{1,100}\ test(?::[\w-]+)?:          # pnpm
    )(?:\ |$))?""",
    re.VERBOSE,
)
_SPELT_OUT_COLOUR = re.compile(r"\^\[\[[0-9;]*m")  # gh prints the escape character as `^[`.


def streams(text: str) -> tuple[list[list[str]], list[str]]:
    """Return the lines of each job or task, since those that run together are mixed, and the last lines."""
    found: dict[tuple[str | None, ...], list[str]] = defaultdict(list)
    last: deque[str] = deque(maxlen=200)
    for raw in without_escapes(_SPELT_OUT_COLOUR.sub("", text.removeprefix("\ufeff"))).split("\n"):
        prefix = _PREFIX.match(raw)
        assert prefix
        line = printable(raw[prefix.end() :].rstrip())
        found[prefix.groups()].append(line)
        last.append(line[:LONGEST_LINE])
    return list(found.values()), list(last)


def sections(
    lines: list[str], start: re.Pattern[str], end: re.Pattern[str]
) -> list[tuple[re.Match[str], list[str]]]:
    """Return each heading with the lines below it, up to the next heading or an end."""
    found: list[tuple[re.Match[str], list[str]]] = []
    inside = False
    for line in lines:
        if heading := start.match(line):
            found.append((heading, []))
            inside = True
        elif inside := inside and not (end.match(line) or ends_a_step(line)):
            found[-1][1].append(line)
    return found


def ends_a_step(line: str) -> bool:
    return line.startswith(("##[group]Run ", "Process completed with exit code"))


def indent_of(line: str) -> int:
    return len(line) - len(line.lstrip(" "))


def read_by_row(runner: Runner, lines: list[str]) -> Iterator[Failure]:
    start, end = re.compile(runner.failure_start), re.compile(runner.failure_end or "(?!)")
    return ((heading[1], block) for heading, block in sections(lines, start, end))
