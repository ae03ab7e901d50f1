"""Running a commit's checks, and drawing the conclusion."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.activities.effects import Effects, Recorder
from loopwright.activities.evidence import file_verification
from loopwright.activities.support import durable
from loopwright.domain.checks import CheckCall, Checked, CheckResult, Tally, why_unrunnable
from loopwright.domain.criteria import up_to
from loopwright.domain.tally import after_checks
from loopwright.domain.text import clip
from loopwright.domain.verdicts import Verdict

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.git.worktrees import Worktrees
    from loopwright.adapters.store.database import Store, Tx

_EXCERPT = 8000


class Checks:
    def __init__(self, store: Store, effects: Effects, mirrors: Mirrors, worktrees: Worktrees) -> None:
        self._store, self._effects, self._mirrors, self._worktrees = store, effects, mirrors, worktrees

    @durable
    async def run_check(self, call: CheckCall) -> Checked:
        spec = await self._store.spec(call.workspace.run)
        command = next(c.command for c in spec.criteria if c.id == call.criterion and c.command)

        async def job(interrupted: bool) -> Recorder[Checked]:
            if interrupted:
                await self._worktrees.restore(spec.site, call.workspace)
            ran = await self._worktrees.run(spec.site, call.workspace, command, spec.options.check_timeout)
            rewrote = await self._worktrees.restore(spec.site, call.workspace)

            def record(tx: Tx) -> Checked:
                output = tx.blobs.put(ran.output)
                excerpt = clip(ran.output, _EXCERPT, output)
                facts = ran.model_dump(include={"exit_code", "timed_out", "seconds"})
                check = CheckResult(
                    command=command, excerpt=excerpt, output=output, rewrote=rewrote[:20], **facts
                )
                return Checked(result=tx.blobs.put(check), unrunnable=why_unrunnable(check, spec.goal))

            return record

        return await self._effects.once(call.key, call.workspace.key, Checked, job)

    @durable
    async def tally_checks(self, request: Tally) -> Verdict:
        spec = await self._store.spec(request.run)

        def tally(tx: Tx) -> Verdict:
            checks = {name: tx.blobs.load(ref, CheckResult) for name, ref in request.checks.items()}
            return file_verification(
                tx, after_checks(request.commit, up_to(request.stage, spec.criteria), checks)
            )

        return await self._store.write(tally)
