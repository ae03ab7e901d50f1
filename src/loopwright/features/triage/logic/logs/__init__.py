"""Finds the failing tests in the output of test runners, for when there is no report."""

import functools
import textwrap

from loopwright.domain.common.base import Record
from loopwright.domain.common.text import clip
from loopwright.domain.verify.runners import RUNNERS
from loopwright.features.triage.logic.logs import cargo, go, javascript, node, python
from loopwright.features.triage.logic.logs.lines import LONGEST_LINE, Reader, read_by_row, streams

MOST_FAILURES = 1000
LONGEST_MESSAGE = 3000

# A runner with no reader here is read by the `failure_start` and `failure_end` of its row.
_READERS: dict[str, tuple[Reader, ...]] = {
    "pytest": (python.read_pytest,),
    "unittest": (python.read_unittest,),
    "node": (javascript.read_jest, javascript.read_vitest, node.read_tap, node.read_spec),
    "mocha": (javascript.read_mocha, javascript.read_mocha_crash),
    "cargo": (cargo.read_tests, cargo.read_build),
    "go": (go.read_go,),
}


class CiReport(Record):
    """What CI, or one run here, says went wrong."""

    messages: dict[str, str] = {}
    """Each failing test's message."""
    runners: list[str] = []
    tail: str = ""
    """The end of the output, for a failure outside any test."""


def read_log(text: str) -> CiReport:
    """Each reader sees the whole log, which may hold the output of several runners."""
    report = CiReport()
    by_writer, last_lines = streams(text)
    for stream in by_writer:
        lines = [line[:LONGEST_LINE] for line in go.as_text(stream)]
        for runner, read in _readers():
            for test, block in read(lines):
                if len(report.messages) >= MOST_FAILURES:
                    report.messages.setdefault(test, "")  # The rest are only counted.
                elif not report.messages.get(test):  # Summaries and a matrix of jobs repeat a failure.
                    report.messages[test] = _message(block)
                if runner not in report.runners:
                    report.runners.append(runner)
    report.tail = "\n".join(last_lines).strip()[-LONGEST_MESSAGE:]
    return report


@functools.cache
def _readers() -> list[tuple[str, Reader]]:
    by_row = {each.name: (functools.partial(read_by_row, each),) for each in RUNNERS if each.failure_start}
    return [(runner, read) for runner, readers in (by_row | _READERS).items() for read in readers]


def _message(block: list[str]) -> str:
    # Many tests can share one long block, so only as much is joined as could be kept.
    kept = block if len(block) <= 200 else [*block[:100], *block[-100:]]
    return clip(textwrap.dedent("\n".join(kept)).strip(), LONGEST_MESSAGE)
