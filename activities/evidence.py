"""Putting a commit's evidence together. It stays in the store; workflows get the verdict."""

from __future__ import annotations

from typing import TYPE_CHECKING

from loopwright.activities.support import durable
from loopwright.domain.base import Ref
from loopwright.domain.routing import Route, read_route
from loopwright.domain.steps import Combine, Weigh
from loopwright.domain.verdicts import Verdict, Verification, after_judgement, combined

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store, Tx


class Evidence:
    def __init__(self, store: Store) -> None:
        self._store = store

    @durable
    async def weigh_judgement(self, request: Weigh) -> Verdict:
        def weigh(tx: Tx) -> Verdict:
            answer = tx.blobs.text(request.answer) if request.answer else ""
            return file_verification(
                tx, after_judgement(tx.blobs.load(request.evidence, Verification), answer, request.verifier)
            )

        return await self._store.write(weigh)

    @durable
    async def combine_verdicts(self, request: Combine) -> Verdict:
        def combine(tx: Tx) -> Verdict:
            parts = [(each, tx.blobs.load(each.evidence, Verification)) for each in request.verdicts]
            verdict = file_verification(tx, combined(tx.blobs.load(request.evidence, Verification), parts))
            verdict.out_of_budget = any(each.out_of_budget for each in request.verdicts)
            return verdict

        return await self._store.write(combine)

    @durable
    async def read_route(self, answer: Ref | None) -> Route:
        return read_route(await self._store.read(lambda tx: tx.blobs.text(answer)) if answer else "")


def file_verification(tx: Tx, verification: Verification) -> Verdict:
    return verification.verdict(tx.blobs.put(verification))
