"""Reads JUnit XML and Jest's JSON, which the hooks write too. The code under test could forge either."""

import re
from xml.etree import ElementTree

from pydantic import BaseModel, Field, ValidationError

from loopwright.adapters.test_reports.report import Report
from loopwright.adapters.test_reports.streams import read_cargo, read_go
from loopwright.domain.verify.guard.results import Outcome

_MARKS: dict[str, Outcome] = {"failure": "failed", "error": "errored", "skipped": "skipped"}
_STATUSES: dict[str, Outcome] = {"passed": "passed", "failed": "failed", "errored": "errored"}


def read_report(name: str, data: bytes, root: str) -> Report:
    """Read a file from a check that ran in `root`. One that is not a report has no cases."""
    match name.rpartition(".")[2]:
        case "json":
            return read_jest(data, root)
        case "cargo":
            return read_cargo(data.decode(errors="replace"))
        case "go":
            return read_go(data.decode(errors="replace"))
    return read_junit(data)


def read_junit(data: bytes) -> Report:
    """The totals on suites are often wrong, so cases are counted."""
    suites = junit_suites(data)
    report = Report([] if suites else None)
    for case in (case for suite in suites or () for case in suite.iter("testcase")):
        marks = ((outcome, mark) for tag, outcome in _MARKS.items() if (mark := case.find(tag)) is not None)
        outcome, mark = next(marks, (None, None))
        message = "" if mark is None else "\n".join(filter(None, (mark.get("message"), mark.text)))
        report.add(_junit_id(case), outcome or "passed", message)
    return report


def junit_suites(data: bytes) -> list[ElementTree.Element] | None:
    """Return the suites of one document, or of several in a row."""
    try:
        roots = [ElementTree.fromstring(data)]
    except (ElementTree.ParseError, LookupError, ValueError):
        try:
            inner = re.sub(rb"<\?xml[^>]*\?>", b"", data)
            roots = list(ElementTree.fromstring(b"<all>" + inner + b"</all>"))
        except ElementTree.ParseError:
            return None
    return [root for root in roots if root.tag in ("testsuites", "testsuite")] or None


def _junit_id(element: ElementTree.Element) -> str:
    group, name, file = (element.get(key, "") for key in ("classname", "name", "file"))
    parts = [group, name]
    # Rebuild pytest's ids, which people can paste. A file that could not be collected has no class.
    module = file.removesuffix(".py").replace("/", ".")
    if file and f"{group}.".startswith(f"{module}."):
        parts = [file, *group[len(module) :].split("."), name]
    elif file and (group, name) == ("", module):
        parts = [file]
    return "::".join(filter(None, parts))


class _Test(BaseModel):
    groups: list[str] = Field([], alias="ancestorTitles")
    title: str
    status: str
    messages: list[str | None] | None = Field(None, alias="failureMessages")


class _File(BaseModel):
    name: str
    status: str = ""
    message: str | None = None
    tests: list[_Test] = Field(alias="assertionResults")


class _Run(BaseModel):
    files: list[_File] = Field(alias="testResults")
    interrupted: bool = Field(False, alias="wasInterrupted")


def read_jest(data: bytes, root: str) -> Report:
    try:
        run = _Run.model_validate_json(data)
    except ValidationError:
        return Report(finished=False)
    report = Report([], finished=not run.interrupted)
    for file in run.files:
        path = file.name.removeprefix("file://").removeprefix(f"{root}/")
        if file.status == "failed" and not any(test.status == "failed" for test in file.tests):
            report.add(path, "errored", file.message or "")
        for test in file.tests:
            name = "::".join(filter(None, (path, *test.groups, test.title)))
            report.add(name, _STATUSES.get(test.status, "skipped"), next(iter(test.messages or ()), "") or "")
    return report
