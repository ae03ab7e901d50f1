"""The `triage` kind of run."""

from pathlib import Path

from loopwright.adapters.host.kinds import RunKind
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.rubrics.reading import Rubric
from loopwright.features.triage.io.ci_reports import read_ci, read_ci_file
from loopwright.features.triage.io.history import good_commit
from loopwright.features.triage.logic.digest import SKILL
from loopwright.features.triage.schema.findings import TriageDigest
from loopwright.features.triage.schema.workflow import TriageRequest


class TriageKind(RunKind[TriageRequest]):
    request_type = TriageRequest
    starter_skill = SKILL

    def takes_evident_checks(self, request: TriageRequest, rubric: Rubric) -> bool:
        return not (request.log or request.junit)  # The check then follows from the runner that failed.

    def prepare(self, request: TriageRequest, spec: Spec) -> None:
        root = Path(spec.site.repo)
        if not (spec.options.checks or request.log or request.junit):
            others = "or set `checks`" if request.fired else "--log or --junit"
            raise LoopwrightError(f"There is nothing to triage. Give --check, {others}.")
        if request.last_good:
            good_commit(str(root), request.last_good, spec.base)
        if request.log and not read_ci_file(root / request.log).strip():
            raise LoopwrightError(f"{request.log} is empty. Give the output of the job that failed.")
        read_ci(request.model_copy(update={"log": None}), root)
        spec.untrusted |= bool(request.log or request.junit)

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        if submission:
            digest = tx.blobs.load(submission, TriageDigest)
            status.answer, status.failures = digest.text, digest.failures

    def next_step(self, run: RunStatus) -> str:
        for number, finding in enumerate(run.failures, 1):
            if not finding.branch:
                return f"For failure {number}: {finding.next_step}"
        return super().next_step(run)


KIND = TriageKind()
