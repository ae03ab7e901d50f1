"""The `script` kind of run."""

import shlex

from loopwright.adapters.host.kinds import RunKind
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.status import RunStatus
from loopwright.features.scripting.schema import ScriptOutput, ScriptRequest


class ScriptKind(RunKind[ScriptRequest]):
    request_type = ScriptRequest

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        # A script has no criteria except those of the result that it ends on.
        status.criteria = [criterion for criterion in status.criteria if criterion.met is not None]
        if submission:
            tx.blobs.load(submission, ScriptOutput).fill(status)

    def next_step(self, run: RunStatus) -> str:
        return super().next_step(run) if run.succeeded else f"loopwright logs {shlex.quote(run.id)}"


KIND = ScriptKind()
