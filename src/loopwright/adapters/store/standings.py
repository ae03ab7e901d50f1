"""Keeps each run's standing in its row, so that a reader's work is bounded by what it shows."""

from typing import Any

from sqlalchemy import ColumnElement, bindparam, select, update

from loopwright.adapters.host.kinds import run_kind
from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.locks import repository_lock, tree_lock
from loopwright.adapters.store.schema import REPORTED, STILL_ACTIVE, Rows, runs
from loopwright.domain.common.text import digest
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.runs.schema import CONFLICTS
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.standings import (
    NEEDS,
    Circumstances,
    Standing,
    ended_standing,
    following_problem,
    live_standing,
    live_task_standing,
    never_began,
)
from loopwright.domain.runs.status import LIVE, RunStatus
from loopwright.features.following.schema.follower import Follower

_WITHOUT_TASKS = ("goal", "verify", "agent")  # Their child goals are attempts, or resolve conflicts.
_STUCK = (
    select(runs.c.key)
    .where(runs.c.task == bindparam("task"), runs.c.key != bindparam("key"))
    .where((runs.c.standing == "waiting") | (runs.c.standing == "failed"))
    .order_by(runs.c.started)
)
_ROW = select(runs).where(runs.c.key == bindparam("key"))
_UPDATE = update(runs).where(runs.c.key == bindparam("which"))
_EARLIER = select(runs.c.key).where(runs.c.continued_by == bindparam("key"))
_TASKS = select(runs).where(runs.c.root == bindparam("key"), runs.c.key != runs.c.root, runs.c.task != "")
_LATER = (
    select(runs.c.key).where(runs.c.task == bindparam("task"), runs.c.started > bindparam("started")).limit(1)
)


class Standings(Rows):
    """Whatever changes a record, a fate or a follower calls one of these in the same transaction.

    A live run's standing depends only on its tree. An ended one's depends on the repository's other runs too.
    """

    def lock(self, row: Any, has_ended: bool = False) -> bool:
        """Take the repository's lock if this run's standing needs it. Do so before changing its row."""
        is_shared = (has_ended or row.status not in LIVE) and (row.root == row.key or bool(row.task))
        return is_shared and self._locks.take(repository_lock(row.repo))

    def add(self, key: str, spec: Spec) -> None:
        """Decide for a new run, and again for those that it revises or replaces."""
        task = self._name_task(key, spec)
        self.renew(key)
        if spec.revises:
            self.renew(spec.revises)
        if not task:
            return
        for earlier in self._sql.all(_STUCK, task=task, key=key):
            self.renew(earlier.key)
        if spec.depth:  # It may be a task that an earlier backlog never began.
            self._renew_those_showing(self._row(key))

    def fill(self) -> None:
        """Decide for the runs that an earlier version stored."""
        records, undecided = self._tx.records, runs.c.standing == ""
        roots = self._keys(undecided, runs.c.key == runs.c.root)
        children = self._keys(undecided, runs.c.key != runs.c.root)
        for key in (*roots, *(key for key in children if records.bare(key).kind == "goal")):
            self._name_task(key, records.spec(key))
        for key in roots:
            self.renew(key)
        self._db.execute(update(runs).where(undecided, runs.c.task == "").values(standing="hidden"))
        for key in self._keys(undecided):
            self.renew(key)

    def renew(self, key: str) -> None:
        """Decide again for a run, and for those that depend on it: its tasks, and what it lands."""
        if self.lock(row := self._row(key)):
            row = self._row(key)
        if row.root != key:
            self._renew_task(row, self._row(row.root))
            if row.task and row.status not in LIVE:
                self._renew_those_showing(row)
            return
        run = RunStatus.model_validate_json(row.record)
        tasks = [] if run.kind in _WITHOUT_TASKS else self._sql.all(_TASKS, key=key)
        if not run.ended:
            tasks = [task for task in tasks if task.status in LIVE]
        self._renew_root(row, run, [task.id for task in tasks])
        root = self._row(key) if tasks else row
        for task in tasks:
            self._renew_task(task, root)
        if run.ended:
            first = self._first_of_chain(row)
            for landed in self._landed_by(first):
                self.renew(landed)
            if first.root != first.key:
                self._renew_those_showing(first)

    def follow(self, follower: Follower) -> None:
        records = self._tx.records
        key = (follower.run and records.find(follower.run)) or follower.root
        if records.exists(key):
            self.lock(self._row(key), has_ended=True)  # It may be ending now, unaware of this follower.
            self.renew(records.newest_revision(key))

    def _name_task(self, key: str, spec: Spec) -> str:
        """Note what makes two runs tries at one task. A step of another run is none."""
        row, request, goal = self._row(key), spec.request, spec.shown_goal
        if row.root != key:
            kind = self._tx.records.bare(row.root).kind
            resolves = row.phase == CONFLICTS and kind != "script"  # A script names its own phases.
            if request.kind != "goal" or kind in _WITHOUT_TASKS or resolves:
                return ""
            if kind == "backlog":  # A task whose details were reworded is still that task.
                goal = goal.partition("\n")[0]
        if not spec.base:
            return ""
        subject = request.ref if isinstance(request, VerifyRequest) else ""
        inherited = spec.revises and self._row(spec.revises).task
        task = inherited or digest(row.repo, request.kind, goal, request.context, subject)
        self._locks.under(repository_lock(row.repo)).send(_UPDATE, which=key, task=task)
        return task

    def _renew_root(self, row: Any, run: RunStatus, tasks: list[str]) -> None:
        others = set[str]()
        standing: Standing
        if row.phase == REPORTED:
            standing = "hidden"
        elif row.continued_by:
            standing = "revised"
        elif not run.ended:
            standing = live_standing(run, tasks)
        else:
            around = self._around(row, run, run)
            if run.kind == "backlog":
                run = self._tx.records.status(row.key)
                unstarted = {task.status for task in never_began(run)}
                around.is_told_by_its_tasks = bool(run.tasks) and not unstarted
                others = unstarted | {run.status}
            standing = ended_standing(run, around)
        ended = run.ended_at.timestamp() if run.ended_at else row.updated
        self._set(row, standing, ended if run.ended else STILL_ACTIVE, " ".join(sorted(others)))

    def _renew_task(self, row: Any, root: Any) -> None:
        standing: Standing = "hidden"
        if row.task:
            standing = "revised" if row.continued_by else self._task_standing(row, root)
        asks = standing == "waiting" and row.status in LIVE
        self._set(
            row, standing, root.active_until if row.task else 0, f"waiting {row.status}" if asks else ""
        )

    def _task_standing(self, row: Any, root: Any) -> Standing:
        run, whole = (RunStatus.model_validate_json(each.record) for each in (row, root))
        if not run.ended:
            return live_task_standing(run, whole)
        around, is_piece = self._around(row, run, whole), run_kind(whole.kind).merges_goals
        if run.succeeded and (is_piece or (whole.status == "verified" and not around.fate)):
            return "hidden"  # The root's result stands for it.
        if not run.succeeded and whole.ended:
            work = (fates := Fates(self._tx)).work(root.key)
            is_taken = work is not None and fates.of(work).fate in TAKEN
            around.is_overtaken |= is_taken or (is_piece and root.standing not in NEEDS)
        return ended_standing(run, around)

    def _around(self, row: Any, run: RunStatus, root: RunStatus) -> Circumstances:
        around, fates = Circumstances(), Fates(self._tx)
        if work := fates.work(row.key):
            around.fate, landing = fates.of(work).fate, fates.open_landing(work)
            around.is_landed = landing is not None and landing.run.status == "verified"
        if run.published or root.published or (work and fates.pull(work)):
            followers = (each.status for each in self._tx.followers.of_run(row.key))
            around.is_followed_in_vain = bool(following_problem(followers))
        if row.task and not run.succeeded:
            later = self._sql.scalar(_LATER, task=row.task, started=row.started)
            around.is_overtaken = later is not None
        return around

    def _renew_those_showing(self, task: Any) -> None:
        """An ended backlog's status follows what has since become of its tasks, wherever they ran."""
        kind = run_kind(self._tx.records.bare(task.root).kind)
        for row in map(self._row, kind.runs_showing(self._tx, task.root, task.key)):
            if row.status not in LIVE:
                self._renew_root(row, RunStatus.model_validate_json(row.record), [])

    def _first_of_chain(self, row: Any) -> Any:
        while earlier := self._sql.scalar(_EARLIER, key=row.key):
            row = self._row(earlier)
        return row

    def _landed_by(self, row: Any) -> list[str]:
        """List the newest runs of the results that this run lands."""
        records = self._tx.records
        request = records.spec(row.key).request if records.bare(row.key).kind == "verify" else None
        found = map(records.find, request.lands if isinstance(request, VerifyRequest) else ())
        earlier = (key for key in found if key and self._row(key).started < row.started)  # Ids are reused.
        return list(map(records.newest_revision, earlier))

    def _set(self, row: Any, standing: Standing, active_until: float, others: str = "") -> None:
        values = {"standing": standing, "active_until": active_until, "other_statuses": others}
        if any(getattr(row, name) != value for name, value in values.items()):
            lock = tree_lock(row.root) if row.status in LIVE else repository_lock(row.repo)
            self._locks.under(lock).send(_UPDATE, which=row.key, **values)

    def _keys(self, *among: ColumnElement[bool]) -> list[str]:
        return list(self._db.scalars(select(runs.c.key).where(*among).order_by(runs.c.started)))

    def _row(self, key: str) -> Any:
        return self._sql.one(_ROW, key=key)
