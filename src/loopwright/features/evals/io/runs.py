"""Read what a case needs of a run, and find the runs that their owner has merged."""

import asyncio
from dataclasses import dataclass

from loopwright.adapters.git.checkout import resolve
from loopwright.adapters.git.command import readable
from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.store.database import Store, Tx
from loopwright.adapters.store.fates import Fates, chain_of, edits_of
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.guard.files import is_test
from loopwright.domain.verify.verdicts import Verification
from loopwright.features.evals.io.mining.fixtures import data_among
from loopwright.features.evals.logic.cases_from_runs import RunWork, check_replayable


@dataclass(frozen=True)
class MergedRun:
    key: str
    ids: list[str]
    """The ids of its chain, oldest first."""
    commits: set[str]
    """Its result, and the commit with which that reached the owner's branch."""
    untrusted: bool
    is_edited: bool
    arrival: str
    """The owner's branch first held it at this commit. It is empty if only GitHub told of the merge."""


def merged_runs(tx: Tx, origin: str) -> list[MergedRun]:
    """List the newest run of each chain that was merged, with or without edits, newest first."""
    fates, found = Fates(tx, whole=True), []
    for work in fates.newest():
        if work.repo == origin and (record := fates.of(work)).fate in TAKEN:
            ids = [run.id for run in chain_of(tx, work.key)]
            commits = set(filter(None, (work.run.commit, record.arrival)))
            untrusted, is_edited = tx.records.spec(work.key).untrusted, record.fate == "edited"
            found.append(MergedRun(work.key, ids, commits, untrusted, is_edited, record.arrival))
    return found


async def read_work(store: Store, mirrors: Mirrors, key: str, run: RunStatus) -> RunWork:
    """Raise `LoopwrightError` if the run cannot be a case."""
    spec = await store.spec(key)
    check_replayable(run, spec)
    repo = spec.site.repo
    await asyncio.to_thread(resolve, repo, spec.base)
    inherited = await store.inherited(key)
    ref = inherited.baseline
    at_base = (await store.load(ref, Verification)).criteria if ref else []
    changes = {}
    for path in await mirrors.changed(repo, spec.base, run.commit) if run.commit else ():
        before = as_text(await mirrors.read(repo, spec.base, path))
        changes[path] = (before or "", as_text(await mirrors.read(repo, run.commit or "", path)))
    paths, data = list(changes), []
    if run.commit and any(map(is_test, paths)):
        data = await mirrors.compare(
            repo, spec.base, run.commit, lambda git, _, at: data_among(git, at, paths)
        )
    return RunWork(
        status=run.model_copy(update={"base": spec.base}),
        checks=spec.options.checks if run.kind != "agent" else [],
        allow_failing=spec.options.allow_failing,
        rubric=spec.request.rubric_text,
        steering=inherited.steering,
        failed_at_base=any(each.check and not each.check.passed for each in at_base),
        changes=changes,
        data=data,
        edits=readable(await store.read(edits_of, key)) if run.fate == "edited" else None,
    )


def as_text(data: bytes | None) -> str | None:
    """Return None for a file that a suite cannot hold."""
    try:
        return data.decode() if data is not None and len(data) <= MAX_TEXT and b"\0" not in data else None
    except UnicodeDecodeError:
        return None
