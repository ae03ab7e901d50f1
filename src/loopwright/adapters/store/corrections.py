"""Finds the owner's corrections that have yet to reach memory, or a distiller."""

from __future__ import annotations

from typing import TYPE_CHECKING

from sqlalchemy import select

from loopwright.adapters.store.fates import Fates
from loopwright.adapters.store.results import Work, works
from loopwright.adapters.store.schema import results, runs
from loopwright.domain.runs.fates import Fate
from loopwright.features.memory.schema.corrections import Correction, Suspensions

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Tx

_MOST_AT_ONCE, _MOST_BEFORE_A_RUN = 12, 30
_CORRECTIONS = results.c.kind == Correction.stored_kind


def undistilled(tx: Tx, repo: str | None = None) -> list[tuple[str, str, Correction]]:
    """List each with its repository and its run's key, oldest first. A live run distills its own."""
    query = select(runs.c.repo, runs.c.key, results.c.content).join(runs, runs.c.key == results.c.run)
    query = query.where(_CORRECTIONS, results.c.content.contains('"distilled_by":""', autoescape=True))
    rows = tx.db.execute(query.where(*([runs.c.repo == repo] if repo else [])).order_by(results.c.position))
    found = [(origin, key, Correction.model_validate_json(text)) for origin, key, text in rows.all()]
    return [(origin, key, each) for origin, key, each in found if each.lesson and tx.records.has_ended(key)]


def claim(tx: Tx, by: str, found: list[tuple[str, Correction]]) -> None:
    """Give corrections to the distiller of the run `by`, so that no other is paid for them."""
    for key, each in found[:_MOST_AT_ONCE]:
        tx.results.put(key, each.model_copy(update={"distilled_by": by}), each.name)


def claimed_by(tx: Tx, by: str) -> list[Correction]:
    mine = results.c.content.contains(f'"distilled_by":"{by}"', autoescape=True)
    query = select(results.c.content).where(_CORRECTIONS, mine).order_by(results.c.position)
    return list(map(Correction.model_validate_json, tx.db.scalars(query)))


def recent_results(tx: Tx, since: float, repo: str | None = None) -> list[tuple[Work, Fate, bool]]:
    """List each chain's result whose edits are not noted, with its fate and whether it is suspended.

    A run that is opening names its `repo`, and waits only for the newest. The worker's look covers them all.
    """
    noted = select(results.c.run).where(_CORRECTIONS, results.c.name == "edits-0")
    among = [runs.c.updated >= since, runs.c.continued_by.is_(None), runs.c.key.not_in(noted)]
    found = works(tx, *among, runs.c.repo == repo, limit=_MOST_BEFORE_A_RUN) if repo else works(tx, *among)
    fates = Fates(tx, whole=not repo, expected=[each.key for each in found])
    rows = tx.db.execute(select(results.c.run, results.c.content).filter_by(kind=Suspensions.stored_kind))
    suspended = {key for key, text in rows if Suspensions.model_validate_json(text).is_in_force}
    return [(it, fates.of(fates.work(it.key) or it).fate, it.key in suspended) for it in reversed(found)]
