"""Reads failure messages from CI logs and from test reports."""

from pathlib import Path

from loopwright.adapters.host.files import read_text
from loopwright.adapters.test_reports.formats import junit_suites, read_junit
from loopwright.adapters.test_reports.report import Report
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, printable
from loopwright.features.triage.logic.logs import LONGEST_MESSAGE, CiReport, read_log
from loopwright.features.triage.schema.workflow import TriageRequest

LARGEST_INPUT = 20_000_000


def read_ci(request: TriageRequest, root: Path) -> CiReport | None:
    """Read --log and --junit. The JUnit report is more exact, so its tests replace the log's."""
    reported = read_log(read_ci_file(root / request.log)) if request.log else None
    if request.fired and request.fired.has_logs:
        reported = read_log(request.context)
    if request.junit:
        data = read_ci_file(root / request.junit).encode(errors="replace")
        data = data.partition(b"?>")[2] if data.startswith(b"<?xml") else data  # It is UTF-8 by now.
        if (suites := junit_suites(data)) is None:
            raise LoopwrightError(f"{request.junit} is not JUnit XML. Give plain output with --log.")
        reported = reported or CiReport()
        reported.messages = messages_in(read_junit(data)) or reported.messages
        if any(each.get("name") == "pytest" for suite in suites for each in suite.iter("testsuite")):
            reported.runners = ["pytest"]
    return reported


def messages_in(report: Report) -> dict[str, str]:
    """Return each failing test's message, which may be empty."""
    failing = (case.id for case in report.cases or () if case.outcome in ("failed", "errored"))
    messages = {test: report.messages.get(test, "") for test in failing}
    return {printable(test): clip(printable(text), LONGEST_MESSAGE) for test, text in messages.items()}


def read_ci_file(path: Path) -> str:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise LoopwrightError(f"{path} is not a file that the worker can open. Save it to one first.")
    return read_text(path, LARGEST_INPUT)
