"""Turns a run's record into checked edits of memory."""

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.common.text import clip
from loopwright.domain.llm.transcripts import outside_text, transcript
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.verdicts import findings_in
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import proposals as logic
from loopwright.features.memory.logic.evidence import proof_of
from loopwright.features.memory.logic.proposals import EchoDetector, ExaminedProposal, Origin
from loopwright.features.memory.schema import distill as schema
from loopwright.prompts import render

_RECENT_RUNS = 10
_ACTIVITY = 40_000


class DistillActivities:
    def __init__(self, store: Store, repository: MemoryRepository, writer: MemoryWriter) -> None:
        self._store, self._repository, self._writer = store, repository, writer

    @implements(schema.COMPILE_DOSSIER)
    async def compile_dossier(self, task: schema.DistillTask) -> schema.DistillerInput:
        """Gather the record of the run that has ended or, if no ending is given, of the recent runs."""
        run = task.opened.run.key
        spec = await self._store.spec(run)
        memory = await self._repository.read(spec.reads if spec.reads and spec.reads.at else spec.place)
        entries = "\n".join(f"[{e.id}] ({e.file}, {e.section}) {e.text}" for e in memory.all_entries)

        def compile_(tx: Tx) -> schema.DistillerInput:
            keys = [run] if task.ending else _recent(tx, spec)
            record = "\n\n".join(_record(tx, key, task.ending, _ACTIVITY // len(keys)) for key in keys)
            return schema.DistillerInput(record=tx.blobs.put(record), entries=tx.blobs.put(entries))

        return await self._store.write(compile_)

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

        return await self._store.write(gather)

    @implements(schema.STATE_CLAIMS)
    async def state_claims(self, examination: schema.Examination) -> Ref | None:
        """List the claims for the confirmer. A fact whose command did not prove it is left out."""

        def state(tx: Tx) -> Ref | None:
            claims = [
                (index, each.proposal, each.proved_by)
                for index, each in enumerate(_examined(tx, examination))
                if each.proposal.claims_something and (each.proposal.kind != "fact" or each.proved_by)
            ]
            return tx.blobs.put(render("claims", claims=claims)) if claims else None

        return await self._store.write(state)

    @implements(schema.WRITE_PROPOSALS)
    async def write_proposals(self, examination: schema.Examination) -> None:
        spec = await self._store.spec(examination.run)
        examined = await self._store.read(_examined, examination)
        status = await self._store.status(examination.run)
        echoes = EchoDetector([each.proposal for each in examined])
        dreams = examination.job == "dream"
        for run in [examination.run, *(await self._store.read(_recent, spec) if dreams else [])]:
            await self._feed(echoes, run)
        for text in await self._store.read(_said_from_outside, spec) if dreams else []:
            echoes.distrust(text)
        for index, each in enumerate(examined):
            each.untrusted = echoes.untrusted(index)
        memory = await self._repository.read(spec.place)
        origin = Origin(status.id, examination.branch, today())
        edits = [edit for each in examined if (edit := logic.decide(each, memory, origin))]
        await self._writer.write(examination.run, examination.job, edits)

    async def _feed(self, echoes: EchoDetector, run: str) -> None:
        position = 0
        while entries := await self._store.transcript_since(run, position):
            for text in outside_text(entries):
                echoes.read(text)
            position = entries[-1].position


def _recent(tx: Tx, spec: Spec) -> list[str]:
    """List the runs that a dream reviews."""
    most = 0 if spec.site.stranger_run else _RECENT_RUNS
    return [key for key, _ in tx.records.past(spec.place.origin, most, spec.untrusted)]


def _said_from_outside(tx: Tx, spec: Spec) -> list[str]:
    """Return what recent untrusted runs were told, and their reasons, which 0.1.0 wrote into memory."""
    recent = tx.records.past(spec.place.origin, _RECENT_RUNS, untrusted_too=True)
    keys = [key for key, _ in recent if tx.records.is_untrusted(key)]
    return [f"{tx.records.spec(key).outside_text}\n{tx.records.status(key).reason}" for key in keys]


def _proposals(tx: Tx, ref: Ref) -> list[schema.Proposal]:
    return tx.blobs.load(ref, schema.Distilled).proposals


def _examined(tx: Tx, examination: schema.Examination) -> list[ExaminedProposal]:
    at_base, at_result = (
        tx.blobs.load(ref, schema.ProofRuns).runs if ref else {}
        for ref in (examination.at_base, examination.at_result)
    )
    findings = findings_in(tx.blobs.text(examination.judgement) if examination.judgement else "")
    return [
        ExaminedProposal(proposal, at_base.get(index), at_result.get(index), findings.get(f"claim-{index}"))
        for index, proposal in enumerate(_proposals(tx, examination.proposals))
    ]


def _record(tx: Tx, key: str, ending: Ending | None, room: int) -> str:
    status = tx.records.status(key).model_copy(update=ending.model_dump() if ending else {})
    return render(
        "record",
        run=status,
        goal=clip(status.goal, 2000),
        proposed=clip(tx.proposals.shown(key), 8000),
        activity=transcript(tx.transcripts.ends(key, 200), room),
    )
