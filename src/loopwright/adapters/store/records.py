"""Run records. They outlive Temporal's retention, and need no worker to be read."""

import time
from collections.abc import Sequence
from datetime import UTC, datetime
from typing import Any

from sqlalchemy import ColumnElement, bindparam, delete, func, insert, select, true, update

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.attempts import take_the_winner
from loopwright.adapters.store.fates import link_results
from loopwright.adapters.store.listing import trees_with
from loopwright.adapters.store.locks import repository_lock, tree_lock
from loopwright.adapters.store.schema import REPORTED, Rows, events, refusals, results, runs
from loopwright.adapters.store.statuses import receipt_of, status_of
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.context import Run, Snapshot, run_key
from loopwright.domain.runs.outages import Outage, UnsavedWork
from loopwright.domain.runs.receipts import IterationEvidence, Receipt
from loopwright.domain.runs.requests import AnyRequest
from loopwright.domain.runs.spec import InheritedState, Spec
from loopwright.domain.runs.status import LIVE, Ending, Event, EventKind, RunStatus
from loopwright.domain.runs.waits import WaitLog

_REFUSALS_COUNT_FOR = 30 * 86400

_LAST_REVISION = 2**31 - 1  # No snapshot that is still on its way can bring an ended run back.

_LISTED = (runs.c.key == runs.c.root) & (runs.c.phase != REPORTED)

_STATUS = select(runs.c.status).where(runs.c.key == bindparam("key"))
_UPDATE = update(runs).where(runs.c.key == bindparam("which"))
_ROW = select(runs).where(runs.c.key == bindparam("key"))
_NEWEST = select(runs.c.key).where(runs.c.id == bindparam("id")).order_by(runs.c.started.desc()).limit(1)
_WORKFLOW = select(runs.c.id, runs.c.execution).where(runs.c.key == bindparam("key"))
_UNSAVED = select(results.c.run, results.c.content).where(
    results.c.kind == UnsavedWork.stored_kind, results.c.position > bindparam("after")
)
_LAST_RESULT = select(func.max(results.c.position).label("position"))
_CREATE, _ADD_EVENT, _ADD_REFUSAL = insert(runs), insert(events), insert(refusals)
_DELETE = delete(runs).where(runs.c.key == bindparam("key"))
_CONTINUE = _UPDATE.where(runs.c.continued_by.is_(None)).returning(runs.c.key)


class Records(Rows):
    def create(self, run: Run, execution: str, spec: Spec, phase: str) -> None:
        """Add a run. Its first record, whose spec is a placeholder, gives way to the one that is pinned."""
        sql = self._locks.under(tree_lock(run.root_key))
        if run.base and (run.is_root or spec.request.kind == "goal"):  # It may revise or replace another.
            self._locks.take(repository_lock(spec.site.origin))
        if row := sql.first(_ROW, key=run.key):
            first = RunStatus.model_validate_json(row.record)
            if first.has_begun or first.ended or not run.base:
                return
            sql.send(_DELETE, key=run.key)
        status = RunStatus(
            id=run.id,
            kind=spec.request.kind,
            base=run.base or None,
            limits=spec.options.limits,
            started_at=datetime.now(UTC),
        )
        values = {
            "key": run.key,
            "id": run.id,
            "root": run.root_key,
            "phase": phase,
            "execution": execution,
            "repo": spec.site.origin,
            "goal": one_line(spec.shown_goal, 500),
            "status": status.status,
            "started": time.time(),
            "updated": time.time(),
            "spec": self._tx.blobs.put(spec),
            "untrusted": spec.untrusted,
            "strangers": bool(spec.site.stranger_run),
            "revision": 0,
            "record": status.model_dump_json(),
        }
        sql.send(_CREATE, **values)
        if run.is_root:
            self._tx.controls.create(run.key, spec.legacy.steering)
        link_results(self._tx, run.key, spec)
        if spec.revises:
            alone = self._locks.alone()  # A revision changes another tree.
            if not alone.returning(_CONTINUE, which=spec.revises, continued_by=run.key):
                raise LoopwrightError("Another run has just continued it. Wait for that one, or steer it.")
        self._tx.standings.add(run.key, spec)

    def create_unpinned(self, run_id: str, execution: str, request: AnyRequest) -> None:
        """Add a root run that has not begun, so that it can be seen and cancelled, or its refusal read."""
        key = run_key(execution)
        run = Run(key=key, id=run_id, root_key=key, root_id=run_id, queue="", base="", history_events=0)
        self.create(run, execution, Spec.placeholder(request), phase="")

    def mark_reported(self, key: str) -> None:
        """Keep a refused start out of lists, since its caller was told. A watcher can still read it."""
        self._locks.alone().send(_UPDATE, which=key, phase=REPORTED)
        self._tx.standings.renew(key)

    def has_begun(self, key: str) -> bool:
        row = self._sql.first(_ROW, key=key)
        return row is not None and RunStatus.model_validate_json(row.record).has_begun

    def has_ended(self, key: str) -> bool:
        return self._sql.scalar(_STATUS, key=key) not in LIVE

    def exists(self, key: str) -> bool:
        return self._sql.scalar(_STATUS, key=key) is not None

    def spec(self, key: str) -> Spec:
        row = self._row(key)
        spec = self._tx.blobs.load(row.spec, Spec)
        spec.untrusted = row.untrusted
        return spec

    def later_spec(self, key: str) -> Spec:
        """Return the spec with the criteria and the maker for a run that goes on from this one."""
        spec = self.spec(key)
        spec.criteria = run_kind(spec.request.kind).later_criteria(self._tx, key, spec)
        take_the_winner(self._tx, key, spec)
        return spec

    def is_untrusted(self, key: str) -> bool:
        return bool(self._row(key).untrusted)

    def distrust(self, key: str) -> None:
        self._update(key, untrusted=True)

    def untrusted_commits(self, repo: str) -> set[str | None]:
        """Return the last commit of each of the repository's untrusted runs."""
        records = self._db.scalars(select(runs.c.record).where(runs.c.repo == repo, runs.c.untrusted))
        return {RunStatus.model_validate_json(record).commit for record in records}

    def is_strangers(self, key: str) -> bool:
        """Tell whether a fork fired the run, or one that it is part of or goes on from."""
        return bool(self._row(key).strangers)

    def save(self, snapshot: Snapshot) -> None:
        """A repeated or overtaken snapshot changes nothing."""
        row = self._sql.first(_ROW, key=snapshot.run)
        if not row or row.revision >= snapshot.revision:
            return
        self._tx.standings.lock(row, has_ended=snapshot.status.ended)
        if snapshot.evidence:
            self._keep_round(row, snapshot, snapshot.evidence)
        values = snapshot.model_dump(include={"revision", "baseline", "evidence", "submission"})
        self._update(snapshot.run, **values, **_columns(snapshot.status))
        if snapshot.control:
            self._tx.controls.put(snapshot.run, snapshot.control, snapshot.steering)
            log = self._tx.results.get(snapshot.run, WaitLog) or WaitLog()
            if log.update(snapshot.waiters, now=snapshot.worked[1]):
                self._tx.results.put(snapshot.run, log)
        for event in snapshot.events:
            self.add_event(snapshot.run, event)
        if snapshot.unsaved and snapshot.status.ended:
            self._tx.results.put(snapshot.run, UnsavedWork())
        self._tx.standings.renew(snapshot.run)

    def amend(self, /, key: str, **fields: Any) -> None:
        """Change the record of a run whose workflow is gone."""
        self._locks.alone()  # Anyone may call this, on any run.
        self._update(key, **_columns(self.bare(key).model_copy(update=fields)))
        self._tx.standings.renew(key)

    def force_ending(self, key: str, ending: Ending, last: Snapshot | None = None) -> bool:
        """End a run that its workflow did not close, by any `last` snapshot. Its host saves its work."""
        if self.has_ended(key):
            return False
        if last:
            self.save(last)
        else:
            self.amend(key, **ending.model_dump(), step="ended", requests=[], ended_at=datetime.now(UTC))
        self._update(key, revision=_LAST_REVISION)
        if self.has_begun(key):
            self._tx.results.put(key, UnsavedWork())
        return True

    def live(self) -> list[str]:
        """List the keys of all runs that have not ended, with each root before its children."""
        return list(
            self._db.scalars(select(runs.c.key).where(runs.c.status.in_(LIVE)).order_by(runs.c.started))
        )

    def workflow(self, key: str) -> tuple[str, str]:
        """Return the id of the run's workflow, and of its first execution."""
        return tuple(self._sql.one(_WORKFLOW, key=key))

    def marked_unsaved(self, after: int) -> tuple[list[str], int]:
        """List the runs whose `UnsavedWork` lies past a position in the results, and return the last one."""
        self._sql.prefetch(lambda: self._sql.all(_UNSAVED, after=after), lambda: self._sql.all(_LAST_RESULT))
        rows = self._sql.all(_UNSAVED, after=after)
        keys = [key for key, mark in rows if UnsavedWork.model_validate_json(mark).reason]
        return keys, self._sql.scalar(_LAST_RESULT) or 0

    def note_outage(self, run_id: str, cause: str) -> None:
        """Say what the live root run with this id is retrying. An empty cause says that it is over."""
        if not (key := self.find(run_id)):
            return
        self._locks.take_tree(key)
        if not self.has_ended(key):
            known = self._tx.results.get(key, Outage)
            if cause and not (known and known.is_current(time.time())):
                self.note(key, "warning", one_line(f"Waited for this to pass: {cause}", 700))
            self._tx.results.put(key, Outage(cause=one_line(cause, 600), at=time.time()))

    def retrying(self, root: str) -> str:
        """Return the fault that holds a run's tree up, if any: a remote's or the API's."""
        outage = self._tx.results.get(root, Outage)
        if outage and outage.is_current(time.time()):
            return outage.cause
        return self._tx.controls.get(root).throttled_by

    def set_activity(self, key: str, activity: str) -> None:
        self._update(key, activity=activity)

    def add_event(self, run: str, event: Event) -> None:
        values = {"run": run, "kind": event.kind, "text": event.text, "at": event.at.timestamp()}
        self._locks.in_tree(run).send(_ADD_EVENT, **values)

    def note(self, run: str, kind: EventKind, text: str) -> None:
        self.add_event(run, Event(kind=kind, text=text, at=datetime.now(UTC)))

    def add_refusal(self, subjects: list[str], model: str, category: str) -> None:
        values = {"model": model, "category": category, "at": time.time()}
        for subject in subjects:
            self._locks.none_needed().send(_ADD_REFUSAL, subject=subject, **values)

    def refusals(self, subjects: list[str]) -> dict[str, str]:
        """Map each model that has lately refused work on these subjects to the refusal's category."""
        recent = refusals.c.subject.in_(subjects), refusals.c.at > time.time() - _REFUSALS_COUNT_FOR
        return dict(self._db.execute(select(refusals.c.model, refusals.c.category).where(*recent)).all())

    def inherited(self, key: str) -> InheritedState:
        """Return what a run that goes on from this one starts with."""
        row = self._row(key)
        return InheritedState(
            evidence=row.evidence,
            submission=row.submission,
            steering=self._tx.controls.get(row.root).steering,
            baseline=row.baseline,
        )

    def find(self, run_id: str) -> str | None:
        """A part's id may be given without the suffix that tells its root from others of that name."""
        key: str | None = self._sql.scalar(_NEWEST, id=run_id)
        if not key and "/" in run_id:
            root_id, _, name = run_id.rpartition("/")
            root = self._db.scalar(_NEWEST, {"id": root_id})
            parts = select(runs.c.key).where(runs.c.root == root)
            key = self._db.scalar(parts.where(runs.c.id.startswith(f"{run_id}@", autoescape=True)).limit(1))
            if root and not key:
                key = run_kind(self.bare(root).kind).run_shown_as(self._tx, root, name)
        return key

    def find_begun(self, run_id: str) -> str | None:
        """Pass over later starts with this id that were refused, or are still opening."""
        keys = self._db.scalars(_NEWEST.limit(None), {"id": run_id}).all()
        return next(filter(self.has_begun, keys), None)

    def newest_revision(self, key: str) -> str:
        """Return the key of the last run in the chain that goes on from this one."""
        while later := self._row(key).continued_by:
            key = later
        return key

    def revision_to_land(self, key: str) -> str:
        """Return the newest run from this one on that is verified or live, or else the newest."""
        chain = [self._row(key)]
        while chain[-1].continued_by:
            chain.append(self._row(chain[-1].continued_by))
        return str(next((row for row in reversed(chain) if row.status in ("verified", *LIVE)), chain[-1]).key)

    def is_discarded(self, key: str) -> bool:
        return RunStatus.model_validate_json(self._row(key).record).discarded is not None

    def active(self, since: float) -> list[str]:
        """List the keys of root runs that are live, or have changed since then, oldest first."""
        recent = runs.c.status.in_(LIVE) | (runs.c.updated >= since)
        roots = select(runs.c.key).where(_LISTED, recent)
        return list(self._db.scalars(roots.order_by(runs.c.started)))

    def bare(self, key: str) -> RunStatus:
        """Return the record as its workflow wrote it, which is cheap to read."""
        return RunStatus.model_validate_json(self._row(key).record)

    def root(self, key: str) -> str:
        return str(self._row(key).root)

    def latest(
        self, limit: int, repos: Sequence[str] | None = None, statuses: Sequence[str] = ()
    ) -> list[str]:
        """List the keys of all root runs that wait for a person, then of the newest others.

        With `statuses`, those are the trees that may have such a run or task. Any live one may.
        """
        newest = select(runs.c.key).where(_LISTED, runs.c.continued_by.is_(None))
        newest = newest if repos is None else newest.where(runs.c.repo.in_(repos))
        if statuses:
            limit += len(self.live())
            newest = newest.where(runs.c.key.in_(trees_with(statuses)) | runs.c.status.in_(LIVE))
        roots = newest.order_by(runs.c.started.desc())
        waiting = list(self._db.scalars(roots.where(runs.c.status == "waiting")))
        others = roots.where(runs.c.status != "waiting").limit(max(limit - len(waiting), 0))
        return [*waiting, *self._db.scalars(others)]

    def ended_before(self, key: str, limit: int) -> list[str]:
        """List the keys of the earlier root runs that have ended and that this one may read, newest first."""
        row = self._row(key)
        ended = select(runs.c.key).where(runs.c.repo == row.repo, runs.c.status.not_in(LIVE))
        earlier = ended.where(_LISTED, runs.c.started < row.started, _readable(row.untrusted))
        return list(self._db.scalars(earlier.order_by(runs.c.started.desc()).limit(limit)))

    def past(self, repo: str, limit: int, untrusted_too: bool = False) -> list[tuple[str, str]]:
        """List the key and a summary of each of a repository's ended runs, newest first."""
        roots = select(runs.c.key, runs.c.goal, runs.c.record).where(_LISTED)
        ended = roots.where(runs.c.repo == repo, runs.c.status.not_in(LIVE), _readable(untrusted_too))
        found = []
        for key, goal, record in self._db.execute(ended.order_by(runs.c.started.desc()).limit(limit)):
            run = RunStatus.model_validate_json(record)
            found.append((key, f"Run {run.id}: {goal}\nIt ended as {run.status}. {run.reason}"))
        return found

    def status(self, key: str) -> RunStatus:
        return status_of(self._tx, self._row(key))

    def receipt(self, key: str) -> Receipt:
        return receipt_of(self._tx, self._row(key))

    def _keep_round(self, row: Any, snapshot: Snapshot, evidence: str) -> None:
        """A verdict arrives with the start of the next iteration, so it belongs to the one on record."""
        if evidence != row.evidence or any(event.kind == "verdict" for event in snapshot.events):
            iteration = RunStatus.model_validate_json(row.record).iterations
            result = IterationEvidence(iteration=iteration, evidence=evidence)
            self._tx.results.put(snapshot.run, result, str(iteration))

    def _row(self, key: str) -> Any:
        return self._sql.one(_ROW, key=key)

    def _update(self, key: str, /, **values: Any) -> None:
        self._locks.in_tree(key).send(_UPDATE, which=key, **values)


def _readable(untrusted_too: bool) -> ColumnElement[bool]:
    """Select the runs to learn from. A trusted reader would pass an untrusted run's words into memory."""
    return true() if untrusted_too else ~runs.c.untrusted


def _columns(status: RunStatus) -> dict[str, Any]:
    record = status.model_dump_json()
    return {"record": record, "status": status.status, "branch": status.branch, "updated": time.time()}
