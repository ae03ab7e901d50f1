"""The `script` kind of run."""

import shlex
from functools import partial

from loopwright.adapters.host.extras import require_interpreter
from loopwright.adapters.host.kinds import RunKind
from loopwright.adapters.host.rivals import check_named_maker
from loopwright.adapters.store.database import Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.features.scripting.schema import ScriptOutput, ScriptRequest


class ScriptKind(RunKind[ScriptRequest]):
    request_type = ScriptRequest
    leaves_goals = True

    def prepare(self, request: ScriptRequest, spec: Spec) -> None:
        require_interpreter()
        from loopwright.features.scripting.io.checking import faults  # Only a script needs the interpreter.

        check_maker = partial(check_named_maker, spec)
        if request.script is not None and (found := faults(request.script, request.args, False, check_maker)):
            listed = clip("; ".join(found), 2000)
            raise LoopwrightError(f"The script would fail at {listed}. Correct it; nothing was spent.")

    def fill_status(self, tx: Tx, key: str, status: RunStatus, submission: Ref | None) -> None:
        # A script has no criteria except those of the result that it ends on.
        status.criteria = [criterion for criterion in status.criteria if criterion.met is not None]
        if submission:
            tx.blobs.load(submission, ScriptOutput).fill(status)

    def next_step(self, run: RunStatus) -> str:
        if run.succeeded:
            return super().next_step(run)
        land = f"loopwright land {shlex.quote(run.id)}"
        return land if f"`{land}`" in run.reason else f"loopwright logs {shlex.quote(run.id)}"


KIND = ScriptKind()
