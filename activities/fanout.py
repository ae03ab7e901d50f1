"""Writing the requests for a run's children."""

from __future__ import annotations

import shlex
from typing import TYPE_CHECKING, Any

from loopwright.activities.runtime.defining import durable
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.requests import MOST_CHECKS, AgentRequest, GoalRequest, VerifyRequest
from loopwright.domain.runs.schema import VerificationRefs
from loopwright.domain.runs.spec import Spec
from loopwright.features.fanout.logic import all_checks
from loopwright.features.fanout.schema import (
    Conflict,
    MergedPieces,
    PieceTask,
    Plan,
    PlanTasks,
    ReadPlanInput,
)
from loopwright.features.scripting.schema import ConfirmResultInput
from loopwright.prompts import render

if TYPE_CHECKING:
    from loopwright.adapters.git.mirror import Mirrors
    from loopwright.adapters.store.database import Store, Tx


class FanOutActivities:
    def __init__(self, store: Store, mirrors: Mirrors) -> None:
        self._store, self._mirrors = store, mirrors

    @durable
    async def ask_for_a_plan(self, run: str) -> Ref:
        request = AgentRequest(role="planner", **_whole_goal(await self._store.spec(run)))
        return await self._store.write(lambda tx: tx.blobs.put(request))

    @durable
    async def read_plan(self, reading: ReadPlanInput) -> PlanTasks:
        spec = await self._store.spec(reading.run)

        def read(tx: Tx) -> PlanTasks:
            plan = spec.plan or Plan.model_validate_json(
                tx.records.status(reading.planner or "").answer or ""
            )
            steps = []
            for piece in plan.ordered():
                request = _part(
                    spec, piece.goal, checks=piece.checks, rubric_text=piece.rubric, tier=piece.tier
                )
                steps.append(PieceTask(id=piece.id, request=tx.blobs.put(request), after=piece.after))
            return PlanTasks(plan=tx.blobs.put(plan.model_dump_json(indent=2)), steps=steps)

        return await self._store.write(read)

    @durable
    async def ask_to_resolve(self, conflict: Conflict) -> Ref:
        spec = await self._store.spec(conflict.run)
        files = shlex.join(f"./{name}" for name in conflict.files)
        no_markers = f"! cat {files} 2>/dev/null | grep -E '^(<{{7}}|>{{7}}) '"

        def ask(tx: Tx) -> Ref:
            piece = next(p for p in tx.blobs.load(conflict.plan, Plan).pieces if p.id == conflict.piece)
            goal = render("conflict", piece=piece.id, files=conflict.files)
            return tx.blobs.put(_part(spec, goal, checks=all_checks([no_markers], [piece], MOST_CHECKS)))

        return await self._store.write(ask)

    @durable
    async def ask_to_verify(self, whole: MergedPieces) -> VerificationRefs:
        spec = await self._store.spec(whole.run)

        def ask(tx: Tx) -> VerificationRefs:
            merged = [piece for piece in tx.blobs.load(whole.plan, Plan).pieces if piece.id in whole.pieces]
            checks = all_checks(spec.options.checks, merged, MOST_CHECKS)
            answers = {name: tx.records.status(key).answer for name, key in whole.pieces.items()}
            answer = "\n\n".join(f"## {name}\n\n{text}" for name, text in answers.items() if text)
            request = VerifyRequest(**_whole_goal(spec) | {"checks": checks})
            return VerificationRefs(
                request=tx.blobs.put(request), submission=tx.blobs.put(answer) if answer else None
            )

        return await self._store.write(ask)

    @durable
    async def ask_to_confirm(self, confirming: ConfirmResultInput) -> VerificationRefs | None:
        """A goal that began on other work was guarded only from there on, and maybe by other checks."""
        spec, child = await self._store.spec(confirming.run), await self._store.spec(confirming.child)
        checks = list(dict.fromkeys([*spec.options.checks, *child.options.checks]))
        if child.request.kind != "goal" or (child.base == spec.base and {*checks} == {*child.options.checks}):
            return None
        request = VerifyRequest(**_whole_goal(child) | {"checks": all_checks(checks, [], MOST_CHECKS)})
        return await self._store.write(
            lambda tx: VerificationRefs(
                request=tx.blobs.put(request), submission=tx.records.legacy(confirming.child).submission
            )
        )

    @durable
    async def ask_for_a_rival(self, run: str) -> Ref:
        spec = await self._store.spec(run)
        request = GoalRequest(**_whole_goal(spec), **spec.request.model_dump(include={"tier"}))
        return await self._store.write(lambda tx: tx.blobs.put(request))

    @durable
    async def pick_best(self, rivals: list[str]) -> int:
        """The one that passed with the smallest change, or else the one that met the most criteria."""
        ranks = []
        for index, key in enumerate(rivals):
            if not await self._store.read(lambda tx, key=key: tx.records.exists(key)):  # type: ignore[misc]
                continue
            run = await self._store.read(lambda tx, key=key: tx.records.status(key))  # type: ignore[misc]
            diff = await self._mirrors.diff(run.repo, run.base, run.commit) if run.base and run.commit else ""
            unmet = sum(not criterion.met for criterion in run.criteria)
            ranks.append((not run.succeeded, unmet, diff.count("\n"), run.cost_usd, index))
        return min(ranks)[-1] if ranks else 0


def _whole_goal(spec: Spec) -> dict[str, Any]:
    asked = spec.request.model_dump(include={"goal", "context", "rubric_text", "visual"})
    return asked | {"repo": spec.site.repo, "checks": spec.options.checks}


def _part(spec: Spec, goal: str, **fields: Any) -> GoalRequest:
    """Edited tests are asked about once, when the whole is verified against the true base."""
    return GoalRequest(
        goal=goal,
        repo=spec.site.repo,
        context=spec.request.context,
        part=True,
        allow_test_changes=True,
        **fields,
    )
