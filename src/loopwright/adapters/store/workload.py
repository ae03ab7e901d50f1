"""What a home's worker has yet to do. A launcher asks before any migration, so every format must answer."""

import json

from sqlalchemy import select

from loopwright.adapters.store.schema import Rows, firings, routines, runs
from loopwright.domain.runs.status import LIVE


class Workload(Rows):
    def names(self) -> list[str]:
        """Name the unfinished runs, then the routines that may start one with nobody there."""
        live = select(runs.c.id).where(runs.c.key == runs.c.root, runs.c.status.in_(LIVE))
        # A paused routine can still be fired by hand, and its run has no record at first.
        by_hand = (firings.c.state == "queued") & (firings.c.source == "manual")
        opening = (by_hand | (firings.c.state == "admitted")) & firings.c.id.not_in(select(runs.c.id))
        firing = set(self._db.scalars(select(firings.c.routine).where(opening)))
        applied = self._db.execute(select(routines.c.name, routines.c.applied).order_by(routines.c.name))
        return [
            *(f"the run {run_id}" for run_id in self._db.scalars(live.order_by(runs.c.started))),
            *(
                f"the routine {name}"
                for name, text in applied
                if name in firing or not json.loads(text).get("paused")
            ),
        ]
