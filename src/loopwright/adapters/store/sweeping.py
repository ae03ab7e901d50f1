"""Deletes old transcripts. Run records and their evidence stay."""

import re
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, delete, func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.schema import blobs, conversations, effects, messages, results, runs
from loopwright.domain.runs.status import LIVE

_REF = re.compile(r'"([0-9a-f]{24})"')


@dataclass(frozen=True)
class Swept:
    runs: list[str]
    size: int


def has_expired(tx: Tx, before: float) -> bool:
    return tx.db.scalar(_expired(before).limit(1)) is not None


def _old(before: float) -> ColumnElement[bool]:
    return runs.c.status.not_in(LIVE) & (runs.c.updated < before) & (runs.c.key == runs.c.root)


def _expired(before: float) -> Select[str, str]:
    return select(runs.c.key, runs.c.id).where(_old(before), runs.c.key.in_(select(conversations.c.root)))


def sweep(tx: Tx, before: float, dry_run: bool) -> Swept:
    """Delete the transcripts and unused blobs of the runs that ended before this time."""
    db, old = tx.db, _old(before)
    expired = db.execute(_expired(before)).all()
    # A run's workflow and transcript may name any blob that was stored or reused since it started.
    oldest_kept = db.scalar(select(func.min(runs.c.started)).where(~old, runs.c.key == runs.c.root))
    sizes = select(blobs.c.hash, func.length(blobs.c.data))
    candidates = dict(db.execute(sizes.where(blobs.c.used < min(before, oldest_kept or before))).all())
    unused = candidates.keys() - _referenced_blobs(tx)
    size = sum(candidates[ref] for ref in unused)
    for key, _ in expired:
        theirs = messages.c.conversation.in_(select(conversations.c.key).where(conversations.c.root == key))
        size += db.scalar(select(func.sum(func.length(messages.c.content))).where(theirs)) or 0
        if not dry_run:
            db.execute(delete(messages).where(theirs))
            db.execute(delete(conversations).where(conversations.c.root == key))
            db.execute(delete(effects).where(effects.c.key.startswith(key)))
    for ref in () if dry_run else unused:
        db.execute(delete(blobs).where(blobs.c.hash == ref))
    return Swept([run_id for _, run_id in expired], size)


def _referenced_blobs(tx: Tx) -> set[str]:
    stored = set(tx.db.scalars(select(blobs.c.hash)))
    rows = tx.db.execute(select(runs.c.spec, runs.c.baseline, runs.c.evidence, runs.c.submission))
    reached: set[str] = set()
    found = {ref for row in rows for ref in row}
    found |= {ref for text in tx.db.scalars(select(results.c.content)) for ref in _REF.findall(text)}
    while found := (found & stored) - reached:
        reached |= found
        found = {inner for ref in found for inner in _REF.findall(tx.blobs.bytes(ref).decode("latin-1"))}
    return reached
