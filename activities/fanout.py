"""Writes the requests for a fan-out's children."""

from loopwright.activities.runtime.defining import implements
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.base import Ref
from loopwright.domain.runs.requests import AgentRequest, VerifyRequest, within_limit
from loopwright.domain.runs.schema import VerificationRefs
from loopwright.features.fanout import schema


class FanOutActivities:
    def __init__(self, store: Store) -> None:
        self._store = store

    @implements(schema.ASK_FOR_A_PLAN)
    async def ask_for_a_plan(self, run: str) -> Ref:
        request = AgentRequest(role="planner", **(await self._store.spec(run)).restated())
        return await self._store.put(request)

    @implements(schema.READ_PLAN)
    async def read_plan(self, reading: schema.ReadPlanInput) -> schema.PlanTasks:
        spec = await self._store.spec(reading.run)

        def read(tx: Tx) -> schema.PlanTasks:
            plan = spec.plan or schema.Plan.model_validate_json(
                tx.records.status(reading.planner or "").answer or ""
            )
            steps = []
            for piece in plan.ordered():
                request = spec.part(
                    piece.goal,
                    checks=piece.checks,
                    rubric_text=piece.rubric,
                    tier=piece.tier,
                    maker=piece.maker,
                )
                steps.append(schema.PieceTask(id=piece.id, request=tx.blobs.put(request), after=piece.after))
            return schema.PlanTasks(plan=tx.blobs.put(plan.model_dump_json(indent=2)), steps=steps)

        return await self._store.write_under(None, read)

    @implements(schema.ASK_TO_VERIFY)
    async def ask_to_verify(self, whole: schema.MergedPieces) -> VerificationRefs:
        spec = await self._store.spec(whole.run)

        def ask(tx: Tx) -> VerificationRefs:
            merged = [p for p in tx.blobs.load(whole.plan, schema.Plan).pieces if p.id in whole.pieces]
            checks = within_limit([*spec.options.checks, *(check for p in merged for check in p.checks)])
            answers = {name: tx.records.status(key).answer for name, key in whole.pieces.items()}
            answer = "\n\n".join(f"## {name}\n\n{text}" for name, text in answers.items() if text)
            request = tx.blobs.put(VerifyRequest(**spec.restated() | {"checks": checks}))
            return VerificationRefs(request=request, submission=tx.blobs.put(answer) if answer else None)

        return await self._store.write_under(None, ask)


def build_activities(shared: SharedAdapters) -> list[object]:
    return [FanOutActivities(shared.store)]
