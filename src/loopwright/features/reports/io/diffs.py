"""Reads and highlights the diffs of a report. It keeps the latest, since a live page asks every second."""

import asyncio
import json
import subprocess
import sys
from collections import OrderedDict
from typing import NamedTuple

from loopwright.adapters.git.command import readable
from loopwright.adapters.git.mirror import Mirrors
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.reports.logic.diffs import IN_A_REPORT, WHOLE, Diff, FileDiff, Room, by_file
from loopwright.features.reports.logic.runs import IterationDiff, Report

_HIGHLIGHTER = "loopwright.features.reports.io.highlighter"
_MOST_KEPT = 40
_MOST_SOURCES, _SOURCE_LINES, _SOURCE_LINES_A_FILE = 40, 20_000, 3000
_LONGEST_WAIT = 60


class Comparison(NamedTuple):
    repo: str
    base: str
    commit: str
    room: Room


_kept = OrderedDict[Comparison, Diff]()


async def add_diffs(report: Report, mirrors: Mirrors, whole: bool) -> None:
    wanted: list[tuple[Report | IterationDiff, Comparison]] = []
    if report.base and report.commit:
        room = WHOLE if whole else IN_A_REPORT
        wanted.append((report, Comparison(report.repo, report.base, report.commit, room)))
    for draft in report.drafts:
        room = IN_A_REPORT.shared_by(len(report.drafts))
        wanted.append((draft, Comparison(report.repo, draft.parent, draft.commit, room)))
    for (owner, _), diff in zip(wanted, await read_diffs(mirrors, [each for _, each in wanted]), strict=True):
        owner.diff = diff


async def read_diffs(mirrors: Mirrors, wanted: list[Comparison]) -> list[Diff]:
    """Reports share what this returns, so do not change it."""
    found = {each: _kept[each] for each in wanted if each in _kept}
    new = {each: await _read(mirrors, each) for each in wanted if each not in found}
    if files := [(each, file) for each, diff in new.items() for file in diff.files if file.rows]:
        sources = await _sources(mirrors, files)
        await asyncio.to_thread(highlight, [file for _, file in files], sources)
    found |= new
    for each, diff in found.items():
        if not diff.problem:
            _kept[each] = diff
            _kept.move_to_end(each)
    while len(_kept) > _MOST_KEPT:
        _kept.popitem(last=False)
    return [found[each] for each in wanted]


def highlight(files: list[FileDiff], sources: dict[int, str]) -> None:
    """Give the rows their HTML. The files that the highlighter has no time for stay plain."""
    jobs = [
        (file.path, [(row.kind, row.text, row.new) for row in file.rows], sources.get(number))
        for number, file in enumerate(files)
    ]
    command, given = [sys.executable, "-P", "-m", _HIGHLIGHTER], json.dumps(jobs).encode()
    try:
        output = subprocess.run(command, input=given, capture_output=True, timeout=_LONGEST_WAIT).stdout
    except subprocess.TimeoutExpired as late:
        output = late.stdout or b""
    for file, line in zip(files, output.split(b"\n")[:-1], strict=False):
        for row, html in zip(file.rows, json.loads(line), strict=True):
            row.html = html


async def _read(mirrors: Mirrors, wanted: Comparison) -> Diff:
    try:
        patch = await mirrors.diff(wanted.repo, wanted.base, wanted.commit)
    except LoopwrightError as error:
        return Diff(problem=str(error))
    return await asyncio.to_thread(by_file, patch, wanted.room)


async def _sources(mirrors: Mirrors, files: list[tuple[Comparison, FileDiff]]) -> dict[int, str]:
    """Read the files whose hunks skip lines, as far as there is time to lex those lines too."""
    found: dict[int, str] = {}
    room = _SOURCE_LINES
    for number, (each, file) in enumerate(files):
        last = max(row.new or 0 for row in file.rows)
        fits = len(found) < _MOST_SOURCES and last <= min(room, _SOURCE_LINES_A_FILE)
        if fits and any(row.kind == "hunk" for row in file.rows):
            room -= last
            if data := await mirrors.read(each.repo, each.commit, file.path):
                found[number] = readable(data)
    return found
