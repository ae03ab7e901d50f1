"""Runs a check inside `around.sh`, whose output carries the test reports and so saves a second command."""

import base64
import functools
import io
import re
import secrets
import shlex
import tarfile
import zlib
from collections.abc import Mapping
from dataclasses import dataclass, field
from importlib import resources

from loopwright.adapters.test_reports.formats import read_report
from loopwright.adapters.test_reports.report import Report
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.verify.guard.results import ExecutedTest
from loopwright.domain.verify.output import as_shown
from loopwright.domain.verify.runners import any_runner
from loopwright.domain.verify.selection import Selection
from loopwright.domain.verify.shell import first_failure, watching_pipes, watching_the_end, with_python_path

_LARGEST = 256 * 2**20
_WRITTEN_TO = any_runner(lambda runner: runner.announcement).pattern
_ANNOUNCEMENT = re.compile(rf"^(?:{_WRITTEN_TO}) .*loopwright-reports.*\n?", re.MULTILINE)
_PYTEST_REFUSED = re.compile(r"(?:unrecognized arguments|not found):.* --junitxml=.*loopwright-reports")
_RECORDED = ("root", "statuses", "not-found", "times")
_TIME = re.compile(r"(\d{1,6})m(\d{1,2})[.,](\d{1,6})s")
_FILES = "python.sh python_hook.py node.sh hook.cjs mocha.cjs reporter.cjs cargo.sh go.sh go.awk"


@dataclass(frozen=True)
class Unwrapped:
    output: str
    """This is what the check itself printed."""
    report: Report
    """This joins the reports of all its runners."""
    hidden_status: int
    not_found: list[str]
    cpu_seconds: float = 0


@dataclass(frozen=True)
class WrappedCheck:
    check: str
    pattern: str | None = None
    """Other runners write their JUnit XML to the paths that match this."""
    afresh: bool = False
    """First remove the files that earlier checks left in the worktree."""
    only: Selection | None = None
    pytest: bool = True
    marker: str = field(default_factory=lambda: f"\n<{secrets.token_hex(12)}>\n")

    @property
    def script(self) -> str:
        statuses = '"$LOOPWRIGHT_REPORTS/out/statuses"'
        watched = watching_the_end(watching_pipes(self.check, statuses), statuses)
        values = {
            "check": self.check,
            "watched": with_python_path(watched, '"$LOOPWRIGHT_REPORTS/python"'),
            "marker": self.marker,
            "pattern": self.pattern or "",
            "afresh": "1" if self.afresh else "",
            "only": self.only.pattern if self.only else "",
            "only_files": "\n".join(self.only.files if self.only else ()),
            "pytest_options": "-o junit_family=xunit1" if self.pytest else "",  # xunit1 names files.
            **{name.replace(".", "_"): _source(name) for name in _FILES.split()},
        }
        assignments = (f"{name}={shlex.quote(value)}" for name, value in values.items())
        return "\n".join((*assignments, _source("around.sh")))

    def unwrap(self, output: str, hidden: Mapping[str, str]) -> Unwrapped:
        """Part the check's own output from what was recorded, and mask `hidden` in both."""

        def masked(text: str) -> str:
            return mask_values(text.encode(errors="replace"), hidden).decode(errors="replace")

        own, _, rest = output.partition(self.marker)
        packed, _, late = rest.partition(self.marker)
        files = _unpack(packed)
        root, statuses, not_found, times = (
            files.pop(f"./{name}", b"").decode(errors="replace") for name in _RECORDED
        )
        joined = Report()
        for name, data in sorted(files.items()):
            report = read_report(name, data, root.removesuffix("\n"))
            joined.finished &= report.finished
            joined.messages |= {masked(test): masked(text) for test, text in report.messages.items()}
            if report.cases is not None:
                cases = (ExecutedTest(masked(test), outcome) for test, outcome in report.cases)
                joined.cases = [*(joined.cases or ()), *cases]
        return Unwrapped(
            output=masked(_ANNOUNCEMENT.sub("", as_shown(own + late))),
            report=joined,
            hidden_status=first_failure(statuses),
            not_found=[masked(name) for name in dict.fromkeys(not_found.split()) if name in self.check],
            cpu_seconds=sum(60 * int(m) + float(f"{s}.{part}") for m, s, part in _TIME.findall(times)),
        )


def pytest_refused(output: str) -> bool:
    """A project can switch pytest's JUnit plugin off, and the option is then an error."""
    return bool(_PYTEST_REFUSED.search(output))


def _unpack(packed: str) -> dict[str, bytes]:
    try:
        data = zlib.decompressobj(wbits=31).decompress(base64.b64decode(packed), _LARGEST)
        with tarfile.open(fileobj=io.BytesIO(data), mode="r:") as archive:
            plain = (member for member in archive if member.isfile() and not member.issparse())
            return {member.name: file.read() for member in plain if (file := archive.extractfile(member))}
    except (ValueError, zlib.error, tarfile.TarError):
        return {}


@functools.cache
def _source(name: str) -> str:
    return resources.files(__package__).joinpath(name).read_text()
