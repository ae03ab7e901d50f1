"""Reads JUnit XML, and the JSON of Jest and Vitest. The code under test could have written either."""

import re
from xml.etree import ElementTree

from pydantic import BaseModel, Field, ValidationError

from loopwright.domain.verify.guard.results import ExecutedTest, Outcome

_MARKS: dict[str, Outcome] = {"failure": "failed", "error": "errored", "skipped": "skipped"}
_STATUSES: dict[str, Outcome] = {"passed": "passed", "failed": "failed"}


def read_report(name: str, data: bytes, root: str) -> list[ExecutedTest] | None:
    """Return the tests in a file from a check that ran in `root`, or None if the file is not a report."""
    return read_jest(data, root) if name.endswith(".json") else read_junit(data)


def read_junit(data: bytes) -> list[ExecutedTest] | None:
    """The totals on suites are often wrong, so cases are counted."""
    suites = junit_suites(data)
    return [junit_case(case) for suite in suites for case in suite.iter("testcase")] if suites else None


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


def junit_case(element: ElementTree.Element) -> ExecutedTest:
    outcome = next((outcome for tag, outcome in _MARKS.items() if element.find(tag) is not None), None)
    group, name, file = (element.get(key, "") for key in ("classname", "name", "file"))
    parts = [group, name]
    # Rebuild pytest's ids, which people can paste. A file that could not be collected has no class.
    module = file.removesuffix(".py").replace("/", ".")
    if file and f"{group}.".startswith(f"{module}."):
        parts = [file, *group[len(module) :].split("."), name]
    elif file and (group, name) == ("", module):
        parts = [file]
    return ExecutedTest("::".join(filter(None, parts)), outcome or "passed")


class _Test(BaseModel):
    groups: list[str] = Field([], alias="ancestorTitles")
    title: str
    status: str


class _File(BaseModel):
    name: str
    status: str = ""
    tests: list[_Test] = Field(alias="assertionResults")


class _Run(BaseModel):
    files: list[_File] = Field(alias="testResults")


def read_jest(data: bytes, root: str) -> list[ExecutedTest] | None:
    try:
        run = _Run.model_validate_json(data)
    except ValidationError:
        return None
    cases = []
    for file in run.files:
        path = file.name.removeprefix("file://").removeprefix(f"{root}/")
        if file.status == "failed" and not any(test.status == "failed" for test in file.tests):
            cases.append(ExecutedTest(path, "errored"))
        for test in file.tests:
            name = "::".join(filter(None, (path, *test.groups, test.title)))
            cases.append(ExecutedTest(name, _STATUSES.get(test.status, "skipped")))
    return cases
