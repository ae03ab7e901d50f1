"""Applied routines, their firings and their tokens."""

from collections import defaultdict
from datetime import UTC, datetime

from sqlalchemy import delete, exists, func, insert, select

from loopwright.adapters.store.locks import routine_lock
from loopwright.adapters.store.schema import Rows, count_rows, firings, routines, runs, tokens, upsert
from loopwright.domain.runs.status import RunStatus
from loopwright.features.routines.schema.definitions import AppliedRoutine
from loopwright.features.routines.schema.firings import Firing, Queue, Tally

_HOUR = 3600
_FIXES = 30
_PUT = upsert(routines, ["name"], "applied")
_SAVE = upsert(firings, ["id"], "routine", "source", "state", "work", "at", "admitted", "firing")


class RoutineRows(Rows):
    def put(self, applied: AppliedRoutine) -> None:
        sql = self._locks.under(routine_lock(applied.name))
        sql.send(_PUT, name=applied.name, applied=applied.model_dump_json())

    def remove(self, name: str) -> None:
        """The routine's firings stay, so that an old key still starts nothing."""
        self._db.execute(delete(routines).where(routines.c.name == name))

    def get(self, name: str) -> AppliedRoutine | None:
        found = self._db.scalar(select(routines.c.applied).where(routines.c.name == name))
        return AppliedRoutine.model_validate_json(found) if found else None

    def all(self) -> list[AppliedRoutine]:
        rows = self._db.scalars(select(routines.c.applied).order_by(routines.c.name))
        return [AppliedRoutine.model_validate_json(row) for row in rows]

    def save(self, firing: Firing) -> None:
        values = firing.model_dump(include={"id", "routine", "state", "work"}) | {
            "source": firing.trigger.source,
            "at": firing.at.timestamp(),
            "admitted": firing.admitted_at and firing.admitted_at.timestamp(),
            "firing": firing.model_dump_json(),
        }
        self._locks.under(routine_lock(firing.routine)).send(_SAVE, **values)

    def firing(self, run_id: str) -> Firing | None:
        found = self._db.scalar(select(firings.c.firing).where(firings.c.id == run_id))
        return Firing.model_validate_json(found) if found else None

    def firing_to_change(self, run_id: str) -> Firing | None:
        """Take the lock of the firing's routine, and return the firing as it then is."""
        firing = self.firing(run_id)
        return self.firing(run_id) if firing and self._locks.take(routine_lock(firing.routine)) else firing

    def firings(self, run_ids: list[str]) -> list[Firing]:
        return [firing for firing in map(self.firing, run_ids) if firing]

    def live(self) -> list[Firing]:
        query = select(firings.c.firing).where(firings.c.state.in_(("queued", "admitted")))
        return [Firing.model_validate_json(row) for row in self._db.scalars(query)]

    def with_routine(self, run_id: str) -> tuple[Firing | None, AppliedRoutine | None]:
        firing = self.firing(run_id)
        return firing, self.get(firing.routine) if firing else None

    def history(self, name: str, limit: int) -> list[Firing]:
        newest = select(firings.c.firing).where(firings.c.routine == name).order_by(firings.c.at.desc())
        return [Firing.model_validate_json(row) for row in self._db.scalars(newest.limit(limit))]

    def last_admitted(self, name: str) -> Firing | None:
        admitted = select(firings.c.firing).where(firings.c.routine == name, firings.c.admitted.is_not(None))
        row = self._db.scalar(admitted.order_by(firings.c.admitted.desc()).limit(1))
        return Firing.model_validate_json(row) if row else None

    def fixes(self, name: str, work: str) -> list[tuple[str, str, RunStatus]]:
        """List the key, root and record of each verified run with a branch for this work, newest first."""
        same = select(firings.c.id).where(firings.c.routine == name, firings.c.work == work)
        roots = select(runs.c.key).where(runs.c.id.in_(same)).correlate(None)
        trees = select(runs.c.key, runs.c.root, runs.c.record).where(runs.c.root.in_(roots))
        rows = self._db.execute(trees.where(runs.c.status == "verified").order_by(runs.c.started.desc()))
        found = ((key, root, RunStatus.model_validate_json(record)) for key, root, record in rows)
        return [fix for fix in found if fix[2].branch][:_FIXES]

    def last_due(self, name: str) -> datetime | None:
        scheduled = firings.c.routine == name, firings.c.source == "schedule"
        return _as_datetime(self._db.scalar(select(func.max(firings.c.at)).where(*scheduled)))

    def queue(self, name: str, now: datetime) -> Queue:
        own, recent = firings.c.routine == name, firings.c.admitted > now.timestamp() - _HOUR
        in_order = select(firings.c.id, firings.c.source).where(own).order_by(firings.c.at, firings.c.id)
        admitted = self._db.scalars(in_order.where(firings.c.state == "admitted")).all()
        scheduled = select(func.max(firings.c.admitted)).where(own, firings.c.source == "schedule")
        return Queue(
            working=[run_id for run_id in admitted if not self._is_up_to_a_person(run_id)],
            waiting=dict(self._db.execute(in_order.where(firings.c.state == "queued")).all()),
            in_the_last_hour=self._db.scalar(select(func.count()).where(own, recent)) or 0,
            last_scheduled=_as_datetime(self._db.scalar(scheduled)),
        )

    def taken_in_the_last_hour(self, name: str, source: str, now: datetime) -> list[float]:
        """List the seconds until each firing that was not skipped is an hour old, the newest first."""
        since = now.timestamp() - _HOUR
        taken = firings.c.routine == name, firings.c.source == source, firings.c.state != "skipped"
        query = select(firings.c.at).where(*taken, firings.c.at > since).order_by(firings.c.at.desc())
        return [at - since for at in self._db.scalars(query)]

    def tallies(self, since: float) -> dict[str, Tally]:
        found = defaultdict[str, Tally](Tally)
        for fate, counted in (
            ("started", firings.c.admitted >= since),
            ("queued", firings.c.state == "queued"),
            ("skipped", (firings.c.state == "skipped") & (firings.c.at >= since)),
        ):
            counts = select(firings.c.routine, func.count()).where(counted).group_by(firings.c.routine)
            for name, count in self._db.execute(counts):
                setattr(found[name], fate, count)
        return dict(sorted(found.items()))

    def without_a_run(
        self, since: float, only: list[str] | None, limit: int | None
    ) -> tuple[list[Firing], int]:
        """Return the last admitted firings that no run's record speaks for, and the number of all.

        They are the live ones and those since this time, of all routines or `only` of some.
        """
        recent = (firings.c.state == "admitted") | (firings.c.admitted >= since)
        query = select(firings.c.firing).where(recent, ~exists().where(runs.c.id == firings.c.id))
        query = query if only is None else query.where(firings.c.routine.in_(only))
        rows = self._db.scalars(query.order_by(firings.c.at.desc()).limit(limit)).all()
        found = [Firing.model_validate_json(row) for row in reversed(rows)]
        return found, count_rows(self._db, query) if len(found) == limit else len(found)

    def _is_up_to_a_person(self, run_id: str) -> bool:
        """A run that waits for the account or the daily budget does not count: the next would wait too."""
        record = self._db.scalar(select(runs.c.record).where(runs.c.key == self._tx.records.find(run_id)))
        run = RunStatus.model_validate_json(record) if record else None
        return bool(run and (run.status == "paused" or (run.status == "waiting" and run.requests)))


def _as_datetime(seconds: float | None) -> datetime | None:
    return datetime.fromtimestamp(seconds, UTC) if seconds else None


class TokenRows(Rows):
    def put(self, routine: str, hashed: str) -> None:
        self.revoke(routine)
        self._db.execute(insert(tokens), {"routine": routine, "hash": hashed})

    def revoke(self, routine: str) -> None:
        self._db.execute(delete(tokens).where(tokens.c.routine == routine))

    def routine_of(self, hashed: str) -> str | None:
        found = self._db.scalar(select(tokens.c.routine).where(tokens.c.hash == hashed))
        return None if found is None else str(found)
