"""Turns a run's record into checked edits of memory."""

from loopwright.activities.memory.dossier import RECENT_RUNS, recent_runs
from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store.corrections import claimed_by
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.transcripts import outside_text, transcript
from loopwright.domain.runs.spec import Spec
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import proposals as logic
from loopwright.features.memory.logic.evidence import proof_of
from loopwright.features.memory.logic.proposals import EchoDetector, ExaminedProposal, Origin
from loopwright.features.memory.schema import distill as schema
from loopwright.prompts import render

_EXPERIMENTS = 12_000


class DistillActivities:
    def __init__(self, store: Store, repository: MemoryRepository, writer: MemoryWriter) -> None:
        self._store, self._repository, self._writer = store, repository, writer

    @implements(schema.GATHER_PROPOSALS)
    async def gather_proposals(self, request: schema.GatherInput) -> schema.GatheredProposals:
        repo = (await self._store.spec(request.run)).place.origin

        def gather(tx: Tx) -> schema.GatheredProposals:
            answer = tx.blobs.text(request.answer) if request.answer else ""
            output = logic.read_distilled(answer) or schema.Distilled(proposals=[])
            given = {*tx.memory.given(request.run), *tx.memory.used(request.run)}
            tx.memory.record_named(repo, request.run, [each for each in output.used if each in given])
            found = [*output.proposals, *(tx.proposals.of(request.run) if request.with_the_makers else [])]
            return schema.GatheredProposals(
                proposals=tx.blobs.put(schema.Distilled(proposals=found[: schema.MOST_PROPOSALS])),
                count=len(found),
                has_proofs=any(map(proof_of, found)),
            )

        return await self._store.write_in(request.run, gather)

    @implements(schema.STATE_CLAIMS)
    async def state_claims(self, examination: schema.Examination) -> Ref | None:
        """List the claims for the confirmer, with what the distiller tried."""

        def state(tx: Tx) -> Ref | None:
            claims = [(n, each) for n, each in enumerate(_examined(tx, examination)) if each.can_be_confirmed]
            tried = tx.transcripts.entries(examination.distiller)[1:-1]
            text = render("claims", claims=claims, experiments=transcript(tried, _EXPERIMENTS))
            return tx.blobs.put(text) if claims else None

        return await self._store.write_under(None, state)

    @implements(schema.WRITE_PROPOSALS)
    async def write_proposals(self, examination: schema.Examination) -> None:
        run, job = examination.run, examination.job
        spec, examined = await self._store.spec(run), await self._store.read(_examined, examination)
        echoes = EchoDetector([each.proposal for each in examined])
        for key in [run, *(await self._store.read(recent_runs, spec) if job == "dream" else [])]:
            await self._feed(echoes, key)
        for text in await self._store.read(_said_from_outside, spec) if job == "dream" else []:
            echoes.distrust(text)
        for index, each in enumerate(examined):
            each.untrusted = echoes.untrusted(index)
        memory, origin = await self._repository.read(spec.place), await self._store.read(_origin, examination)
        edits = [edit for each in examined for edit in logic.decide(each, memory, origin)]
        await self._writer.write(run, job, edits)
        for each in (each for each in examined if each.refusal):
            claim = one_line(mask(each.proposal.text, self._writer.secrets(spec.site)), 80)
            await self._store.note(run, "memory", f'Dropped, since {each.refusal}: "{claim}"')

    async def _feed(self, echoes: EchoDetector, run: str) -> None:
        position = 0
        while entries := await self._store.transcript_since(run, position):
            for text in outside_text(entries):
                echoes.read(text)
            position = entries[-1].position


def _origin(tx: Tx, examination: schema.Examination) -> Origin:
    run = tx.records.bare(examination.run)
    # A review is not what the run before it taught, so discarding that run must leave it alone.
    name = f"{run.id}/dream" if examination.job == "dream" and run.kind != "distill" else run.id
    corrections = claimed_by(tx, examination.run) if examination.job == "corrections" else []
    source = ", ".join(dict.fromkeys(each.source for each in corrections))
    return Origin(name, examination.branch, today(), source)


def _said_from_outside(tx: Tx, spec: Spec) -> list[str]:
    """Return what recent untrusted runs were told, and their reasons, which 0.1.0 wrote into memory."""
    recent = tx.records.past(spec.place.origin, RECENT_RUNS, untrusted_too=True)
    keys = [key for key, _ in recent if tx.records.is_untrusted(key)]
    return [f"{tx.records.spec(key).outside_text}\n{tx.records.status(key).reason}" for key in keys]


def _proposals(tx: Tx, ref: Ref) -> list[schema.Proposal]:
    return tx.blobs.load(ref, schema.Distilled).proposals


def _examined(tx: Tx, examination: schema.Examination) -> list[ExaminedProposal]:
    at_base, at_result = (
        tx.blobs.load(ref, schema.ProofRuns).runs if ref else {}
        for ref in (examination.at_base, examination.at_result)
    )
    confirmed = logic.read_confirmed(tx.blobs.text(examination.judgement) if examination.judgement else "")
    corrections = claimed_by(tx, examination.run) if examination.job != "dream" else []
    examined = []
    for index, proposal in enumerate(_proposals(tx, examination.proposals)):
        claim, correction = f"claim-{index}", logic.correction_behind(proposal, corrections)
        proposal.text = confirmed.get(claim) or proposal.text
        runs = at_base.get(index), at_result.get(index)
        examined.append(ExaminedProposal(proposal, *runs, claim in confirmed, correction))
    return examined
