"""Runs the evidence of proposed facts."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.effects import Effects, Recorder
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.store.database import Store
from loopwright.domain.common.text import clip
from loopwright.features.memory.logic.evidence import holds, proof_of
from loopwright.features.memory.schema import distill as schema

_LONGEST_PROOF = 120.0


class ProofActivities:
    def __init__(self, store: Store, effects: Effects, worktrees: Worktrees) -> None:
        self._store, self._effects, self._worktrees = store, effects, worktrees

    @implements(schema.RUN_PROOFS)
    async def run_proofs(self, call: schema.ProofCall) -> schema.ProofOutput:
        spec = await self._store.spec(call.workspace.run)
        limit = min(spec.options.command_timeout, _LONGEST_PROOF)

        async def job(_interrupted: bool) -> Recorder[schema.ProofOutput]:
            found = schema.ProofRuns()
            proposals = (await self._store.load(call.proposals, schema.Distilled)).proposals
            for index, proposal in enumerate(proposals):
                if proof := proof_of(proposal):
                    ran = await self._worktrees.run(spec.site, call.workspace, proof.command, limit)
                    await self._worktrees.restore(spec.site, call.workspace)
                    held = not ran.timed_out and holds(proof, ran.exit_code, ran.output)
                    found.runs[index] = schema.ProofRun(held=held, output=clip(ran.output, 3000))
            return lambda tx: schema.ProofOutput(runs=tx.blobs.put(found))

        scope = call.workspace.key
        return await self._effects.once(f"{scope}/proofs", scope, schema.ProofOutput, job)
