"""Notes an ended run, and gathers what a distiller is to read, if anything calls for one."""

from datetime import UTC, datetime

from loopwright.activities.runtime.defining import implements
from loopwright.adapters.store import corrections as stored
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.llm.transcripts import transcript
from loopwright.domain.runs.options import Tier
from loopwright.domain.runs.receipts import IterationEvidence
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import MemoryWriter, today
from loopwright.features.memory.logic import signals, upkeep
from loopwright.features.memory.logic.lint import STATE_SOFT_LIMIT
from loopwright.features.memory.logic.rechecks import with_standings
from loopwright.features.memory.schema import distill as schema
from loopwright.features.memory.schema.corrections import Correction
from loopwright.features.memory.schema.distill import LastReview
from loopwright.features.memory.schema.entries import Memory
from loopwright.prompts import render

RECENT_RUNS = 10
_ACTIVITY: dict[Tier | None, int] = {"orchestrator": 40_000, "worker": 16_000, "grader": 16_000, None: 8000}
"""How many characters of the agents' work a distiller reads. With none, only the confirmer reads them."""


class DossierActivities:
    def __init__(
        self, store: Store, repository: MemoryRepository, writer: MemoryWriter, corrections: Corrections
    ) -> None:
        self._store, self._repository = store, repository
        self._writer, self._corrections = writer, corrections

    @implements(schema.NOTE_SESSION)
    async def note_session(self, task: schema.DistillTask) -> bool:
        run = task.opened.run.key
        spec, status = await self._store.spec(run), await self._store.read(_ended, run, task.ending)
        if not signals.began_work(status):
            return True
        secrets = self._writer.secrets(spec.site)
        status.goal, status.reason = mask(spec.goal, secrets), mask(status.reason, secrets)
        for criterion in status.criteria:
            criterion.command = criterion.command and mask(criterion.command, secrets)
        session = upkeep.last_session(status, today(), spec.goal_is_trusted, with_reason=not spec.untrusted)
        await self._writer.write(run, "session", [session], quotes_run=not spec.untrusted)
        await self._corrections.after_run(run, status)
        memory = await self._repository.read(spec.place)
        await self._writer.write(run, "outcome", upkeep.outcome_edits(status, memory, today()))

        def is_all(tx: Tx) -> bool:
            since = tx.memory.runs_since_dream(spec.place.origin)
            has_more = upkeep.dream_is_due(memory, since, spec.options.dream_every) or tx.proposals.of(run)
            return not (has_more or _own_corrections(tx, run, spec) or _trouble(tx, run, status)[0])

        return await self._store.read(is_all)

    @implements(schema.COMPILE_DOSSIER)
    async def compile_dossier(self, task: schema.DistillTask) -> schema.DistillerInput:
        """Gather the record of the run that has ended, of the owner's corrections, or of the recent runs."""
        run = task.opened.run.key
        spec = await self._store.spec(run)
        memory = await self._repository.read(spec.reads if spec.reads and spec.reads.at else spec.place)
        memory = with_standings(memory, await self._store.evidence_standings(spec.place.origin))
        entries = "\n".join(
            f"[{e.id}] ({e.file}, {e.section}{', suspended' if e.suspended else ''}) {e.text}"
            for e in memory.all_entries
        )

        def compile_(tx: Tx) -> schema.DistillerInput:
            if task.ending:
                record, tier = _of_run(tx, task, spec)
            elif task.name == "corrections":
                record, tier = _of_corrections(tx, run, spec)
            else:
                record, tier = _of_recent_runs(tx, spec, memory)
            return schema.DistillerInput(
                record=tx.blobs.put(record), entries=tx.blobs.put(entries), tier=tier
            )

        return await self._store.write_in(run, compile_)


def recent_runs(tx: Tx, spec: Spec) -> list[str]:
    """List the runs that a dream reviews."""
    most = 0 if spec.site.stranger_run else RECENT_RUNS
    return [key for key, _ in tx.records.past(spec.place.origin, most, spec.untrusted)]


def _of_run(tx: Tx, task: schema.DistillTask, spec: Spec) -> tuple[str, Tier | None]:
    key = task.opened.run.key
    status = _ended(tx, key, task.ending)
    found, gaps = _trouble(tx, key, status)
    stored.claim(tx, key, [(key, each) for each in _own_corrections(tx, key, spec)])
    corrections = stored.claimed_by(tx, key)
    was_asked_for = task.name != "distill"  # A script or an evaluation names its own.
    tier = (
        signals.distiller_tier(status, gaps, spec.lineup) if found or corrections or was_asked_for else None
    )
    record = _record(tx, key, status, found, _ACTIVITY[tier])
    return f"{render('corrections', corrections=corrections)}\n\n{record}".strip(), tier


def _of_corrections(tx: Tx, key: str, spec: Spec) -> tuple[str, Tier | None]:
    if not stored.claimed_by(tx, key):
        stored.claim(tx, key, [(run, each) for _, run, each in stored.undistilled(tx, spec.site.origin)])
    corrections = stored.claimed_by(tx, key)
    corrected = filter(None, (tx.records.find(each.run) for each in corrections))
    dearest = max((to_dollars(tx.ledger.account(run).spent) for run in corrected), default=0)
    tier = signals.tier_for(dearest, spec.lineup) if corrections else None
    return render("corrections", corrections=corrections), tier


def _of_recent_runs(tx: Tx, spec: Spec, memory: Memory) -> tuple[str, Tier | None]:
    """What troubled each run was distilled then, so the review reads no transcripts."""
    repo, now = (
        spec.place.origin,
        LastReview(at=datetime.now(UTC), spent_usd=_spent_on(tx, spec.place.origin)),
    )
    last = tx.results.get(repo, LastReview) or LastReview(at=datetime.fromtimestamp(0, UTC), spent_usd=0)
    added = (
        each for each in tx.memory.changes(repo, "applied", 1000) if each.op == "add" and each.at > last.at
    )
    taught = {each.run for each in added if each.after and each.after.section != "session"}
    is_due = signals.review_is_due(
        len(taught), now.spent_usd - last.spent_usd, spec.options.dream_every, spec.lineup
    )
    if not (is_due or spec.request.kind == "distill" or len(memory.state.encode()) > STATE_SOFT_LIMIT):
        return "", None
    tx.results.put(repo, now)
    records = (_record(tx, key, tx.records.status(key), [], 0) for key in recent_runs(tx, spec))
    return "\n\n".join(clip(record, 4000) for record in records), "orchestrator"


def _spent_on(tx: Tx, repo: str) -> float:
    return to_dollars(tx.ledger.spent_on(repo))


def _ended(tx: Tx, key: str, ending: Ending | None) -> RunStatus:
    return tx.records.status(key).model_copy(update=ending.model_dump() if ending else {})


def _own_corrections(tx: Tx, key: str, spec: Spec) -> list[Correction]:
    """An untrusted run leaves them to a run of their own, where no outside text can pose as the owner's."""
    return [] if spec.untrusted else [each for each in tx.results.all(key, Correction) if each.lesson]


def _trouble(tx: Tx, key: str, status: RunStatus) -> tuple[list[str], int]:
    """Return the run's signals, and how many iterations of it and its children did not pass."""
    effort, gaps, makers = signals.Effort(), 0, tx.transcripts.of_makers(key)
    for _, conversation in makers:
        effort.count(tx.transcripts.entries(conversation))
    for run in dict.fromkeys(run for run, _ in makers):
        judged = (each for each in tx.results.all(run, IterationEvidence) if each.iteration)
        gaps += sum(tx.blobs.load(each.evidence, Verification).outcome == "gaps" for each in judged)
    return signals.signals(status, gaps, effort), gaps


def _record(tx: Tx, key: str, status: RunStatus, found: list[str], room: int) -> str:
    return render(
        "record",
        run=status,
        goal=clip(status.goal, 2000),
        signals=found,
        proposed=clip(tx.proposals.shown(key), 8000),
        activity=transcript(tx.transcripts.ends(key, 200), room) if room else "",
    )
