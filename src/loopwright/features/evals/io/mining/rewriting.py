"""Correct a case that mining has already written."""

from pathlib import Path

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.logic.cases_from_runs import replaced
from loopwright.features.evals.logic.suites import EvalCase
from loopwright.features.memory.io.folders import Disk


def replace_case(path: Path, old: EvalCase, new: EvalCase | None) -> None:
    disk = Disk(path.parent, confined=False)
    written = decode((was := disk.read(path.name)) or b"")
    if not disk.swap(path.name, was, written.encode(replaced(written.text, old, new)), ""):
        raise LoopwrightError(f"{path} changed meanwhile. Try again.")
