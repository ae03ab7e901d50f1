"""Runs the evidence of proposed facts, and of those that upkeep has gathered."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.activities.runtime.effects import Recorder
from loopwright.features.memory.io.evidence import LONGEST_PROOF, Allowance, EvidenceRunner
from loopwright.features.memory.logic.evidence import proof_key, proof_of
from loopwright.features.memory.schema import distill as schema


class ProofActivities:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._effects = shared.store, shared.effects
        self._runner = EvidenceRunner(shared.store, shared.worktrees, shared.mirrors)

    @implements(schema.RUN_PROOFS)
    async def run_proofs(self, call: schema.ProofCall) -> schema.ProofOutput:
        spec = await self._store.spec(call.workspace.run)
        allowance = Allowance(min(spec.options.command_timeout, LONGEST_PROOF))
        afresh = isinstance(spec.request, schema.DistillRequest) and spec.request.job == "recheck"

        async def job(_interrupted: bool) -> Recorder[schema.ProofOutput]:
            proposals = (await self._store.load(call.proposals, schema.Distilled)).proposals
            proofs = {index: proof for index, each in enumerate(proposals) if (proof := proof_of(each))}
            runs = await self._runner.run(spec.site, call.workspace, proofs.values(), allowance, afresh)
            found = schema.ProofRuns(runs={index: runs[proof_key(proof)] for index, proof in proofs.items()})
            return lambda tx: schema.ProofOutput(runs=tx.blobs.put(found))

        scope = call.workspace.key
        return await self._effects.once(f"{scope}/proofs", scope, schema.ProofOutput, job)
