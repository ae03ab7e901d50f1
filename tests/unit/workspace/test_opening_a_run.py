from loopwright.domain.llm.models import to_nanos
from loopwright.domain.runs.control import Control
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import OpenRunInput


async def test_opening_stores_the_limits_and_a_late_attempt_undoes_no_pause(activities):
    request = GoalRequest(goal="Make it so", repo=str(activities.repo), settings={"budget": 3})
    opening, store = OpenRunInput(id="once", execution="once", request=request), activities.store

    context = await activities.call("open_run", opening)
    key = context.run.key
    assert context.limits_are_stored
    assert (await store.read(lambda tx: tx.controls.get(key))).budget == to_nanos(3)

    paused = Control.at_first(context.limits).model_copy(update={"paused": True})
    await store.write(lambda tx: tx.controls.put(key, paused, []))
    assert not (await activities.call("open_run", opening)).limits_are_stored
    assert (await store.read(lambda tx: tx.controls.get(key))).paused
