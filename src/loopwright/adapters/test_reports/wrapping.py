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
from loopwright.domain.common.secrets import mask_values
from loopwright.domain.verify.guard.results import ExecutedTest
from loopwright.domain.verify.runners import any_runner

_LARGEST = 256 * 2**20
_WRITTEN_TO = any_runner(lambda runner: runner.announcement).pattern
_ANNOUNCEMENT = re.compile(rf"^(?:{_WRITTEN_TO}) .*loopwright-reports.*\n?", re.MULTILINE)
_PYTEST_REFUSED = re.compile(r"(?:unrecognized arguments|not found):.* --junitxml=.*loopwright-reports")


@dataclass(frozen=True)
class WrappedCheck:
    check: str
    pattern: str | None = None
    """Other runners write their JUnit XML to the paths that match this."""
    afresh: bool = False
    """First remove the files that earlier checks left in the worktree."""
    pytest: bool = True
    marker: str = field(default_factory=lambda: f"<{secrets.token_hex(12)}>")

    @property
    def script(self) -> str:
        values = {
            "check": self.check,
            "marker": self.marker,
            "pattern": self.pattern or "",
            "afresh": "1" if self.afresh else "",
            "pytest_options": "-o junit_family=xunit1" if self.pytest else "",  # xunit1 names files.
            "node_shim": _source("node.sh"),
            "node_hook": _source("hook.cjs"),
            "node_reporter": _source("reporter.cjs"),
        }
        assignments = (f"{name}={shlex.quote(value)}" for name, value in values.items())
        return "\n".join((*assignments, _source("around.sh")))

    def unwrap(self, output: str, hidden: Mapping[str, str]) -> tuple[str, list[ExecutedTest] | None]:
        """Return the check's own output, and its tests (None without a report) with `hidden` masked."""
        own, _, rest = output.partition(self.marker)
        packed, _, late = rest.partition(self.marker)
        files = _unpack(packed)
        root = files.pop("./root", b"").decode(errors="replace").removesuffix("\n")
        read = (read_report(name, data, root) for name, data in files.items())
        reports = [cases for cases in read if cases is not None]
        found = (case for cases in reports for case in cases)
        cases = [ExecutedTest(mask_values(name.encode(), hidden).decode(), how) for name, how in found]
        return _ANNOUNCEMENT.sub("", own + late), cases if reports else None

    def reports(self, output: str) -> dict[str, bytes]:
        """Return the reports as the runners wrote them, with nothing masked."""
        return _unpack(output.partition(self.marker)[2].partition(self.marker)[0])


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
