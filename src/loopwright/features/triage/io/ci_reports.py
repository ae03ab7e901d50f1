"""Reads failure messages from CI logs and from JUnit and Jest reports."""

import json
from pathlib import Path

from loopwright.adapters.host.files import read_text
from loopwright.adapters.test_reports.formats import junit_case, junit_suites, read_jest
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
        reported.messages = junit_messages(data) or reported.messages
        if any(each.get("name") == "pytest" for suite in suites for each in suite.iter("testsuite")):
            reported.runner = "pytest"
    return reported


def messages_in(files: dict[str, bytes]) -> dict[str, str]:
    """Return each test's failure message from the reports that one check wrote."""
    root = files.get("./root", b"").decode(errors="replace").removesuffix("\n")
    found: dict[str, str] = {}
    for name, data in files.items():
        found |= _jest_messages(data, root) if name.endswith(".json") else junit_messages(data)
    return found


def junit_messages(data: bytes) -> dict[str, str]:
    found = {}
    for case in (case for suite in junit_suites(data) or () for case in suite.iter("testcase")):
        if faults := [*case.findall("failure"), *case.findall("error")]:
            text = "\n".join(filter(None, (faults[0].get("message"), faults[0].text)))
            found[printable(junit_case(case).id)] = clip(printable(text), LONGEST_MESSAGE)
    return found


def _jest_messages(data: bytes, root: str) -> dict[str, str]:
    if read_jest(data, root) is None:
        return {}
    found = {}
    for file in json.loads(data)["testResults"]:
        path = file["name"].removeprefix("file://").removeprefix(f"{root}/")
        found[path] = file.get("message")
        for test in file["assertionResults"]:
            name = "::".join(filter(None, (path, *test.get("ancestorTitles", ()), test["title"])))
            failures = test.get("failureMessages")
            found[name] = failures[0] if failures and isinstance(failures, list) else None
    messages = {name: str(text) for name, text in found.items() if text}
    return {printable(name): clip(printable(text), LONGEST_MESSAGE) for name, text in messages.items()}


def read_ci_file(path: Path) -> str:
    if path.exists() and not (path.is_file() or path.is_dir()):
        raise LoopwrightError(f"{path} is not a file that the worker can open. Save it to one first.")
    return read_text(path, LARGEST_INPUT)
