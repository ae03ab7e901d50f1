"""Reads the output of `node --test`, in its two forms, and the TAP of other runners."""

import re
from collections import defaultdict, deque
from collections.abc import Iterator

from loopwright.domain.verify.naming import join_id
from loopwright.features.triage.logic.logs.lines import Failure, indent_of, sections

_TAP = re.compile(r" *(?:(not ok|ok) \d+(?: -)? (.*)|# Subtest: (.*)|TAP version \d+$)")
_AFTER_TAP = re.compile(r" *\d+\.\.\d+$|# tests \d")
_EXCUSED = re.compile(r" # (?:TODO|SKIP)\b", re.IGNORECASE)
_KEY = re.compile(r"(\w+): ?(.*)")
_SPEC = re.compile(r"( *)(?:([▶✖✔﹣]) (.+?)( \([\d.]+ms\))?( # .*)?$|test at (.+):\d+:\d+$|ℹ tests \d)")
_AFTER_SPEC = re.compile(r"ℹ ")
_SUMMARY = "✖ failing tests:"
_SCRIPT = re.compile(r"\S*\.[cm]?[jt]sx?$|/.*\.[cm]?[jt]sx?$")


def read_tap(lines: list[str]) -> Iterator[Failure]:
    suites: list[tuple[int, str]] = []
    printed: list[str] = []
    for heading, block in sections(lines, _TAP, _AFTER_TAP):
        indent = indent_of(heading.string)
        suites = [each for each in suites if each[0] < indent]
        if heading[3]:
            suites.append((indent, _unescaped(heading[3])))
            continue
        if heading[1] == "not ok" and not _EXCUSED.search(heading[2]):
            titles = [*(title for _, title in suites), _unescaped(heading[2])]
            yield from _tap_failure(titles, block, indent, printed)
        printed = [line[2:] for line in block if line.startswith("# ")]


def _tap_failure(titles: list[str], block: list[str], indent: int, printed: list[str]) -> Iterator[Failure]:
    """`printed` came before the result. It is the error of a file that could not load."""
    fields = _fields(block, indent + 2)
    if "failureType" not in fields:  # The runner is not Node's.
        yield join_id(*titles), block
    elif "exitCode" in fields and fields["failureType"] != ["subtestsFailed"]:
        yield titles[-1], printed or fields.get("error", [])
    elif fields["failureType"] != ["subtestsFailed"]:
        file = re.sub(r":\d+:\d+$", "", "".join(fields.get("location", ())))
        first, *more = fields.get("error") or [""]
        error = f"{''.join(fields.get('name', ['Error']))}: {first}"
        stack = (f"    at {frame}" for frame in fields.get("stack", ()))
        yield join_id("" if _SCRIPT.match(titles[0]) else file, *titles), [error, *more, *stack]


def _fields(block: list[str], indent: int) -> dict[str, list[str]]:
    """Return the lines of each value. Node writes values as JavaScript does, so they are not always YAML."""
    fields: dict[str, list[str]] = {}
    value: list[str] = []
    for line in block:
        if indent_of(line) > indent:
            value.append(line[indent + 2 :])
        elif indent_of(line) == indent and (key := _KEY.match(line, indent)):
            text = key[2][1:-1] if key[2].startswith(("'", '"', "`")) else key[2]
            value = fields[key[1]] = [] if key[2] == "|-" else [text]
    return fields


def _unescaped(title: str) -> str:
    return re.sub(r"\\([#\\])", r"\1", title)


def read_spec(lines: list[str]) -> Iterator[Failure]:
    """The tree of results has each test's suites, and the summary after it has its file and its error."""
    in_tree: dict[str, deque[Failure]] = defaultdict(deque)
    suites: list[tuple[int, str]] = []
    printed: list[str] = []
    file = ""
    for heading, block in sections(lines, _SPEC, _AFTER_SPEC):
        indent, mark, title, time, excuse, place = len(heading[1]), *heading.groups()[1:]
        own = _indented(block, indent)
        if file and mark == "✖" and not excuse:
            test, crash = in_tree[title].popleft() if in_tree[title] else (title, [])
            yield (file, crash or own) if _is_file(title, file) else (join_id(file, test), own)
        elif mark and heading.string != _SUMMARY:
            closes = (indent, title) in suites
            suites = [each for each in suites if each[0] < indent]
            if mark == "▶" and not time:
                suites.append((indent, title))
            elif mark == "✖" and not (excuse or (closes and not any(own))):
                in_tree[title].append((join_id(*(each for _, each in suites), title), printed))
        file, printed = place or "", block[len(own) :]


def _indented(block: list[str], indent: int) -> list[str]:
    end = next((at for at, line in enumerate(block) if line and indent_of(line) <= indent), len(block))
    return block[:end]


def _is_file(title: str, file: str) -> bool:
    return title == file or title.endswith(f"/{file}")
