"""Putting a commit's evidence together. It stays in the store; workflows get the verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.activities.support import durable
from loopwright.domain.base import Ref
from loopwright.domain.criteria import CheckResult
from loopwright.domain.routing import Route, read_route
from loopwright.domain.steps import Tally, Weigh
from loopwright.domain.text import one_line
from loopwright.domain.verdicts import Verdict, Verification, after_checks, after_judgement

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx


class Evidence:
    def __init__(self, store: Store) -> None:
        self._store = store

    @durable
    async def tally_checks(self, request: Tally) -> Verdict:
        spec = await self._store.spec(request.run)

        def tally(tx: Tx) -> Verdict:
            checks = {name: tx.blobs.load(ref, CheckResult) for name, ref in request.checks.items()}
            return _file(tx, after_checks(request.commit, spec.criteria, checks))

        return await self._store.write(tally)

    @durable
    async def weigh_judgement(self, request: Weigh) -> Verdict:
        def weigh(tx: Tx) -> Verdict:
            answer = tx.blobs.text(request.answer) if request.answer else ""
            return _file(tx, after_judgement(tx.blobs.load(request.evidence, Verification), answer))

        return await self._store.write(weigh)

    @durable
    async def read_route(self, answer: Ref | None) -> Route:
        return read_route(await self._store.read(lambda tx: tx.blobs.text(answer)) if answer else "")


def _file(tx: Tx, verification: Verification) -> Verdict:
    reason = one_line(verification.summary, 600)
    return Verdict(outcome=verification.outcome, reason=reason, evidence=tx.blobs.put(verification))
