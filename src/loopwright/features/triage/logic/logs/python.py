"""Reads the output of pytest and unittest."""

import re
from collections import defaultdict
from collections.abc import Iterator

from loopwright.features.triage.logic.logs.lines import Failure, ends_a_step, sections

_ID = r"(?P<id>[^\s:]+\.\w+::[^\s\[]+(?:\[.*?\])?|[^\s:]+\.py)"
_KIND = r"(?P<kind>FAILED|ERROR|SUBFAIL)"
_SUMMARY = re.compile(
    rf"(?:\[gw\d+\] (?:\[[ \d%/]+\] )?)?{_KIND}(?:(?<=SUBFAIL)(?:ED)?.{{0,200}}?)? {_ID}"
    r"(?: - (?P<error>.*)| +\[[ \d%/]+\])?$"
)
_VERBOSE = re.compile(rf"{_ID} {_KIND}(?P<error>)")
_TITLE = re.compile(r"_+ (?:(ERROR) (?:collecting|at \w+ of) )?([^_ ].*?|_\w.*?) _+$")
_SUBTEST = re.compile(r"([^\s\[]+(?:\[.*?\])?) [(\[]")
_BANNER = re.compile(r"=+ (.*) =+$|-+ (?:coverage:|generated xml file)")
_SESSION = re.compile(r"test session starts|\d+ .* in [\d.]+s")
_UNITTEST = re.compile(r"(?:FAIL|ERROR|UNEXPECTED SUCCESS): ([\w.]+) \(([\w.]+)\)")
_AFTER_UNITTEST = re.compile(r"={70}$|Ran \d+ tests? in ")
_FIXTURE = re.compile(r"(?:setUp|tearDown)(?:Class|Module)$")

_Key = tuple[str, str]
"""A kind of failure, and the title of its section."""


def read_pytest(lines: list[str]) -> Iterator[Failure]:
    named: dict[_Key, dict[str, str]] = defaultdict(dict)
    blocks: dict[_Key, list[list[str]]] = defaultdict(list)
    block: list[str] = []
    part = ""
    for line in lines:
        if (banner := _BANNER.match(line)) or ends_a_step(line):
            part, block = (banner and banner[1]) or "", []
            if not banner or _SESSION.match(part):
                yield from _paired(named, blocks)
                named, blocks = defaultdict(dict), defaultdict(list)
        elif part in ("FAILURES", "ERRORS") and (title := _TITLE.match(line)):
            subtest = _SUBTEST.match(title[2])
            key = ("SUBFAIL", subtest[1]) if subtest else (title[1] or "FAILED", title[2])
            blocks[key].append(block := [])
        elif failed := _SUMMARY.match(line) or _VERBOSE.match(line):
            tests = named[failed["kind"], _title(failed["id"])]
            tests[failed["id"]] = tests.get(failed["id"]) or failed["error"] or ""
        else:
            block.append(line)
    yield from _paired(named, blocks)


def _title(test: str) -> str:
    name, bracket, parameters = (test.partition("::")[2] or test).partition("[")
    return name.replace("::", ".") + bracket + parameters


def _paired(named: dict[_Key, dict[str, str]], blocks: dict[_Key, list[list[str]]]) -> Iterator[Failure]:
    """A section's title has no file. Sections and names come in the same order, which tells them apart."""
    for (kind, title), tests in named.items():
        own = blocks.pop((kind, title), None) or blocks.pop((kind, f"[doctest] {title}"), [])
        fits = own and len(tests) in (1, len(own))
        yield from zip(tests, own if fits else ([error] for error in tests.values()), strict=False)
    for (_, title), own in blocks.items():  # The option -r can leave failures out of the summary.
        yield title.removeprefix("[doctest] "), own[0]


def read_unittest(lines: list[str]) -> Iterator[Failure]:
    """A module that cannot load, or a class that cannot be set up, fails as a whole."""
    for heading, block in sections(lines, _UNITTEST, _AFTER_UNITTEST):
        name, group = heading[1], heading[2].removesuffix(f".{heading[1]}")
        if group.startswith("unittest.loader."):
            test = name
        else:
            test = group if _FIXTURE.match(name) else f"{group}.{name}"
        yield test, [line for line in block if line != "-" * 70]
