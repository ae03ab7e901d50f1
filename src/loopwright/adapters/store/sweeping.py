"""Deletes old transcripts. Run records and their evidence stay."""

import re
from collections.abc import Collection, Iterator
from dataclasses import dataclass

from sqlalchemy import ColumnElement, Select, delete, func, select

from loopwright.adapters.store.database import Tx
from loopwright.adapters.store.schema import blobs, conversations, effects, messages, results, runs
from loopwright.domain.runs.status import LIVE

_REF = re.compile(r'"([0-9a-f]{24})"')
_REF_IN_PROSE = re.compile(r"(?<![0-9a-f])[0-9a-f]{24}(?![0-9a-f])")


@dataclass(frozen=True)
class Swept:
    runs: list[str]
    size: int


def has_expired(tx: Tx, before: float, spared: Collection[str]) -> bool:
    return tx.db.scalar(_expired(before, spared).limit(1)) is not None


def _old(before: float) -> ColumnElement[bool]:
    return runs.c.status.not_in(LIVE) & (runs.c.updated < before) & (runs.c.key == runs.c.root)


def _roots_of(keys: Collection[str]) -> Select[str]:
    run = runs.alias()
    return select(run.c.root).where(run.c.key.in_(keys)).distinct()


def _expired(before: float, spared: Collection[str]) -> Select[str, str]:
    has_transcript = runs.c.key.in_(select(conversations.c.root))
    is_due = _old(before) & runs.c.key.not_in(_roots_of(spared))
    return select(runs.c.key, runs.c.id).where(is_due, has_transcript)


def _messages_of(root: str) -> ColumnElement[bool]:
    return messages.c.conversation.in_(select(conversations.c.key).where(conversations.c.root == root))


def sweep(tx: Tx, before: float, dry_run: bool, spared: Collection[str] = ()) -> Swept:
    """Delete the transcripts and unused blobs of the runs that ended before this time.

    The whole tree of each run whose key is `spared` keeps its transcripts, and the blobs that they name.
    """
    db, old = tx.db, _old(before)
    expired = db.execute(_expired(before, spared)).all()
    # A run's workflow and transcript may name any blob that was stored or reused since it started.
    oldest_kept = db.scalar(select(func.min(runs.c.started)).where(~old, runs.c.key == runs.c.root))
    sizes = select(blobs.c.hash, func.length(blobs.c.data))
    candidates = dict(db.execute(sizes.where(blobs.c.used < min(before, oldest_kept or before))).all())
    unused = candidates.keys() - _referenced_blobs(tx, spared)
    size = sum(candidates[ref] for ref in unused)
    for key, _ in expired:
        theirs = _messages_of(key)
        size += db.scalar(select(func.sum(func.length(messages.c.content))).where(theirs)) or 0
        if not dry_run:
            db.execute(delete(messages).where(theirs))
            db.execute(delete(conversations).where(conversations.c.root == key))
            db.execute(delete(effects).where(effects.c.key.startswith(key)))
    for ref in () if dry_run else unused:
        db.execute(delete(blobs).where(blobs.c.hash == ref))
    return Swept([run_id for _, run_id in expired], size)


def _named_in_transcripts(tx: Tx, spared: Collection[str]) -> Iterator[str]:
    """A spared run may stay for ever, so it keeps what it names, and not all that was stored since."""
    for root in tx.db.scalars(_roots_of(spared)).all():
        for texts in (
            select(conversations.c.preamble).where(conversations.c.root == root),
            select(messages.c.content).where(_messages_of(root)),
            select(effects.c.result).where(effects.c.key.startswith(root)),
        ):
            for text in tx.db.scalars(texts):
                yield from _REF_IN_PROSE.findall(text or "")


def _referenced_blobs(tx: Tx, spared: Collection[str]) -> set[str]:
    stored = set(tx.db.scalars(select(blobs.c.hash)))
    rows = tx.db.execute(select(runs.c.spec, runs.c.baseline, runs.c.evidence, runs.c.submission))
    reached: set[str] = set()
    found = {ref for row in rows for ref in row} | set(_named_in_transcripts(tx, spared))
    found |= {ref for text in tx.db.scalars(select(results.c.content)) for ref in _REF.findall(text)}
    while found := (found & stored) - reached:
        reached |= found
        found = {inner for ref in found for inner in _REF.findall(tx.blobs.bytes(ref).decode("latin-1"))}
    return reached
