"""The `fanout` kind of run."""

from __future__ import annotations

from pathlib import Path
from typing import TYPE_CHECKING

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.host.files import read_text
from loopwright.adapters.host.kinds import JudgedKind
from loopwright.adapters.host.rivals import check_plan
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.schema import child_key
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import Criterion
from loopwright.domain.verify.guard.files import protected as matching
from loopwright.domain.verify.rubrics.reading import Rubric
from loopwright.domain.workspace.check_folders import pattern_in_folder
from loopwright.features.fanout.io import read_plan
from loopwright.features.fanout.logic import PLANNER, is_for_each, piece_name, plan_for_files, with_pieces
from loopwright.features.fanout.schema import FanOutRequest, Plan

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx


class FanOutKind(JudgedKind[FanOutRequest]):
    request_type = FanOutRequest
    leaves_goals = True
    merges_goals = True

    def criteria(self, request: FanOutRequest, checks: list[str], rubric: Rubric) -> list[Criterion]:
        return super().criteria(request, _checks_of_the_whole(request, checks), rubric)

    def prepare(self, request: FanOutRequest, spec: Spec) -> None:
        spec.plan = _given_plan(request, Path(spec.site.repo), spec.base, spec.options.checks)
        if spec.plan:
            check_plan(spec, spec.plan)
        spec.options.checks = _checks_of_the_whole(request, spec.options.checks)

    def later_criteria(self, tx: Tx, key: str, spec: Spec) -> list[Criterion]:
        def child(name: str) -> RunStatus | None:
            found = tx.records.exists(own := child_key(key, name)) and tx.records.status(own)
            return found if found and found.succeeded else None

        planner = child(PLANNER)
        if not (plan := spec.plan or (planner and Plan.model_validate_json(planner.answer or ""))):
            return spec.criteria
        unmet = [piece for piece in plan.pieces if not child(piece_name(piece.id))]
        return with_pieces(spec.criteria, plan, unmet, len(spec.stages))


KIND = FanOutKind()


def _checks_of_the_whole(request: FanOutRequest, checks: list[str]) -> list[str]:
    return [check for check in checks if not (request.each and is_for_each(check))]


def _given_plan(request: FanOutRequest, root: Path, base: str, checks: list[str]) -> Plan | None:
    if request.each and (request.plan or request.plan_text):
        raise LoopwrightError("Give --plan or --each, not both.")
    if request.each:
        files = map(readable, Git.as_user(root).entries("ls-tree", "-r", "--name-only", "-z", base))
        folder = request.folder or ""
        matched = matching([pattern_in_folder(request.each, folder)], list(files))
        return plan_for_files(checks, sorted(matched), folder)
    if request.plan_text is None and request.plan:
        request.plan_text = read_text(root / request.plan, MAX_TEXT)
    if request.plan_text is None:
        return None
    name = request.plan or "the plan"
    return read_plan(request.plan_text, name, name.endswith(".toml"))
