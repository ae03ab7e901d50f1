"""Reads and records the fates of results. A chain of revisions has one, which its newest run holds."""

from __future__ import annotations

from collections import defaultdict
from collections.abc import Collection, Iterable
from typing import TYPE_CHECKING

from sqlalchemy import select

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.results import Work, works
from loopwright.adapters.store.schema import results, runs
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.fates import (
    TAKEN,
    Decision,
    Fate,
    FateRecord,
    Landing,
    PullRequestState,
    Result,
    fate_of_unmerged,
    with_edits,
    with_landings,
)
from loopwright.domain.runs.next_steps import after_fate, settle_findings
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.workspace.refs import HEADS
from loopwright.features.triage.schema.findings import TriageDigest

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_KINDS = [each.stored_kind for each in (FateRecord, Landing, PullRequestState)]
_MOST_NEIGHBOURS = 200
_MOST_AT_ONCE = 500  # A statement takes only so many parameters.


class Fates:
    """Answers for single runs from the store, or with `whole` loads all results at once."""

    def __init__(self, tx: Tx, whole: bool = False, expected: Collection[str] = ()) -> None:
        """The runs that are `expected` to be asked about are loaded together."""
        self._tx, self._whole = tx, whole
        self._works: dict[str, Work | None] = {}
        self._rows = defaultdict[str, dict[tuple[str, str], str]](dict)
        self._later: dict[str, str | None] = {}
        if whole:
            self._load(None)
        elif 0 < len(expected) <= _MOST_AT_ONCE:
            self._load(expected)

    def every(self) -> list[Work]:
        """List all results, newest first."""
        return [work for work in self._works.values() if work]

    def work(self, key: str) -> Work | None:
        """Return the newest result of the run's chain."""
        if not self._whole and key not in self._works:
            self._load([key])
        return ((later := self._later.get(key)) and self.work(later)) or self._works.get(key)

    def newest(self) -> list[Work]:
        return [work for work in self.every() if self.work(work.key) is work]

    def of(self, work: Work) -> FateRecord:
        own = self._record(work.key, "")
        if work.run.discarded and not ((pull := self.pull(work)) and pull.state == "merged"):
            return FateRecord(fate="discarded")
        landings = [with_edits(self.of(each), link.edits) for each, link in self._landings(work)]
        return with_edits(with_landings(own, landings, bool(work.run.branch)), own.earlier_edits)

    def landings(self, work: Work) -> list[Work]:
        return [each for each, _ in self._landings(work)]

    def open_landing(self, work: Work) -> Work | None:
        """Return the newest open landing that passed. A failed one counts once the branch is gone."""
        found = [each for each in reversed(self.landings(work)) if self.of(each).fate == "open"]
        own = self._record(work.key, "")
        is_held_by_them = own.branch.removeprefix(HEADS) in [each.run.branch for each in found]
        has_branch = work.run.branch and own.fate == "open" and not is_held_by_them
        passed = [each for each in found if each.run.status == "verified"]
        return next(iter(passed if has_branch else passed or found), None)

    def _landings(self, work: Work) -> list[tuple[Work, Landing]]:
        rows = (text for (kind, _), text in self._rows[work.key].items() if kind == Landing.stored_kind)
        links = list(map(Landing.model_validate_json, rows))
        return [(found, link) for link in links if (found := self.work(link.into)) and found.key != work.key]

    def pull(self, work: Work) -> PullRequestState | None:
        if text := self._rows[work.key].get((PullRequestState.stored_kind, "")):
            return PullRequestState.model_validate_json(text)
        return PullRequestState(url=work.pull_request) if work.pull_request else None

    def of_branch(self, key: str, repo: str, branch: str) -> FateRecord:
        """Return the fate of a branch that the run `key` tells its owner to merge."""
        work = self._on_branch(key, repo, branch)
        return self.of(work) if work else self._record(key, branch)

    def place(self, key: str, repo: str, branch: str) -> str:
        """Return where such a branch is reviewed: its pull request, or else itself."""
        work = self._on_branch(key, repo, branch)
        return pull.url if work and (pull := self.pull(work)) else branch

    def result(self, work: Work) -> Result:
        run, last = work.run, self._record(work.key, "")
        if not last.seen:
            spec = self._tx.records.spec(work.key)
            last.target, last.snapshot = spec.target, spec.snapshot
        pull = self.pull(work)
        made = self._last_pushed(work) if pull and pull.state == "merged" and pull.head != run.commit else run
        return Result(work.key, "", run.id, made.base or "", made.commit or "", run.branch or "", pull, last)

    def _last_pushed(self, work: Work) -> RunStatus:
        """A revision that failed was never pushed, so its absence from the merge is no edit."""
        key, run = work.key, work.run
        while run.status != "verified" and (key := self._tx.records.spec(key).revises):
            run = self._tx.records.bare(key)
        return run

    def results_behind(self, key: str) -> list[tuple[str, Result]]:
        """List the results, each with its repository, on whose fates the run's status depends."""
        row = self._tx.db.execute(select(runs.c.repo, runs.c.record).where(runs.c.key == key)).one()
        status = RunStatus.model_validate_json(row.record)
        if not (status.ended and status.base):
            return []
        repo, found = row.repo, []
        related = [self.work(key), *works(self._tx, (runs.c.root == key) & (runs.c.key != key))]
        related += map(self.work, run_kind(status.kind).runs_shown(self._tx, key))
        for branch in self._branches_named_by(key, status):
            if work := self._on_branch(key, repo, branch):
                related.append(work)
            else:
                last = self._record(key, branch)
                found.append((repo, Result(key, branch, "", status.base, last.commit, branch, None, last)))
        newest = [work for each in related if each and (work := self.work(each.key))]
        for work in newest:  # The list grows, since a landing may have been landed in turn.
            newest += self.landings(work)
        return found + self.to_look_for(newest)

    def to_look_for(self, among: Iterable[Work]) -> list[tuple[str, Result]]:
        wanted = (w for w in among if not w.run.discarded or ((p := self.pull(w)) and p.state == "merged"))
        return [(work.repo, self.result(work)) for work in wanted]

    def _branches_named_by(self, key: str, status: RunStatus) -> list[str]:
        fired = self._tx.records.spec(key).request.fired
        branches = list(fired.open_fixes) if fired else []
        if status.kind == "triage" and (submission := self._tx.records.inherited(key).submission):
            findings = self._tx.blobs.load(submission, TriageDigest).failures
            branches += [each.branch for each in findings if each.branch]
        return branches

    def _on_branch(self, key: str, repo: str, branch: str) -> Work | None:
        self.work(key)
        on_it = select(runs.c.key).where(runs.c.repo == repo, runs.c.branch == branch)
        found = self._tx.db.scalar(
            on_it.order_by((runs.c.root == key).desc(), runs.c.started.desc()).limit(1)
        )
        return self.work(found) if found else None

    def _record(self, key: str, name: str) -> FateRecord:
        text = self._rows[key].get((FateRecord.stored_kind, name))
        return FateRecord.model_validate_json(text) if text else FateRecord()

    def _load(self, keys: Collection[str] | None) -> None:
        db, these = self._tx.db, [runs.c.key.in_(keys)] if keys else []
        self._works |= dict.fromkeys(keys or ())
        self._works |= {work.key: work for work in works(self._tx, *these)}
        self._later |= dict(db.execute(select(runs.c.key, runs.c.continued_by).where(*these)).all())
        rows = select(results.c.run, results.c.kind, results.c.name, results.c.content)
        rows = rows.where(results.c.kind.in_(_KINDS), *([results.c.run.in_(keys)] if keys else []))
        for run, kind, name, content in db.execute(rows.order_by(results.c.position)):
            self._rows[run][kind, name] = content


def fill_fate(tx: Tx, key: str, status: RunStatus, fixes: list[str]) -> tuple[str, list[str]]:
    """Set an ended run's fate. Return any next step that follows from it, and the `fixes` that are open."""
    fates, step = Fates(tx), ""
    if work := fates.work(key):
        record = fates.of(work)
        newest = tx.records.bare(tx.records.newest_revision(key)) if status.continued_by else status
        status.fate, step = record.fate, after_fate(status, record, newest.id)
        if record.fate == "open" and not status.continued_by and (landing := fates.open_landing(work)):
            step = tx.records.status(landing.key).next_step
    named = [*fixes, *(each.branch for each in status.failures if each.branch)]
    by_branch = {branch: fates.of_branch(key, status.repo, branch).fate for branch in named}
    settle_findings(status, by_branch)
    return step, [fates.place(key, status.repo, branch) for branch in named if by_branch[branch] == "open"]


def results_to_look_for(tx: Tx, keys: Collection[str] | None) -> dict[str, list[Result]]:
    """Group by repository the results behind these runs, or all results."""
    fates, found = Fates(tx, keys is None, keys or ()), defaultdict[str, dict[tuple[str, str], Result]](dict)
    listed = fates.to_look_for(fates.newest()) if keys is None else []
    for repo, result in (*listed, *(each for key in keys or () for each in fates.results_behind(key))):
        found[repo][result.key, result.name] = result
    return {repo: list(each.values()) for repo, each in found.items()}


def neighbours(tx: Tx, repo: str) -> list[Result]:
    """List the repository's newest results, oldest first, since one may build on another."""
    found = works(tx, runs.c.repo == repo, runs.c.continued_by.is_(None), limit=_MOST_NEIGHBOURS)
    last = FateRecord()
    return [
        Result(w.key, "", w.run.id, w.run.base or "", w.run.commit or "", w.run.branch or "", None, last)
        for w in reversed(found)
    ]


def record_fates(tx: Tx, decisions: list[Decision]) -> None:
    for result, record, edits in decisions:
        record.edits = tx.blobs.put_bytes(edits) if edits else record.edits
        tx.results.put(result.key, record, result.name)
        if (record.fate, record.branch) != (result.last.fate, result.last.branch):
            tx.standings.renew(result.key)


def record_pull_request_state(tx: Tx, key: str, pull: PullRequestState) -> None:
    """A merged pull request settles the fate at once, in case the repository cannot be looked at."""
    if not (work := (fates := Fates(tx)).work(key)):
        return
    record, was = fates.result(work).last, fates.pull(work)
    tx.results.put(work.key, pull)
    if record.fate not in TAKEN and (not was or was.state != pull.state):
        as_merged: Fate = "merged" if pull.head == Fates(tx).result(work).commit else "edited"
        record.fate = as_merged if pull.state == "merged" else fate_of_unmerged(pull, True)
        record.branch, record.edits = "", None
        tx.results.put(work.key, record)
    tx.standings.renew(work.key)


def link_results(tx: Tx, key: str, spec: Spec) -> None:
    """Note which results a new run lands, and the owner's edits and the pull request that it takes over."""
    for run_id in spec.request.lands if isinstance(spec.request, VerifyRequest) else ():
        if landed := tx.records.find(run_id):
            landed = tx.records.newest_revision(landed)
            tx.results.put(landed, Landing(into=key, edits=_edits_so_far(tx, landed)), key)
    if spec.revises and (edits := _edits_so_far(tx, spec.revises)):
        tx.results.put(key, FateRecord(earlier_edits=edits))
    if post := spec.legacy.pull_request:
        tx.results.put(key, PullRequestState(url=post.url))


def _edits_so_far(tx: Tx, key: str) -> Ref | None:
    """Return the owner's changes on a result's branch, with those made before it was revised."""
    record = tx.results.get(key, FateRecord) or FateRecord()
    refs = [each for each in (record.earlier_edits, record.edits) if each]
    return tx.blobs.put_bytes(b"".join(map(tx.blobs.bytes, refs))) if refs else None


def chain_of(tx: Tx, key: str) -> list[RunStatus]:
    """List the bare records of the run's chain, oldest first."""
    return list(map(tx.records.bare, chain_keys(tx, key)))


def chain_keys(tx: Tx, key: str) -> list[str]:
    keys = [tx.records.newest_revision(key)]
    while earlier := tx.db.scalar(select(runs.c.key).where(runs.c.continued_by == keys[0])):
        keys.insert(0, earlier)
    return keys


def verified_goals(tx: Tx, root: str) -> list[Work]:
    """List the verified goals that a failed run left and that are still open, oldest first."""
    fates = Fates(tx)
    found = works(tx, runs.c.root == root, runs.c.key != root, runs.c.status == "verified")
    goals = (each for each in reversed(found) if each.run.kind == "goal")
    return [each for each in goals if fates.of(fates.work(each.key) or each).fate == "open"]


def edits_of(tx: Tx, key: str) -> bytes:
    work = (fates := Fates(tx)).work(key)
    record = fates.of(work) if work else FateRecord()
    return tx.blobs.bytes(record.edits) if record.edits and record.fate == "edited" else b""


def with_fates(tx: Tx) -> list[tuple[Work, Fate]]:
    """List every run's result, newest first."""
    fates = Fates(tx, whole=True)
    return [(work, fates.of(fates.work(work.key) or work).fate) for work in fates.every()]


def open_results(tx: Tx) -> list[Work]:
    """List the results that wait for their owner, newest first. One that is being revised does not."""
    return [work for work, fate in with_fates(tx) if fate == "open" and not work.is_continued]
