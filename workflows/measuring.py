"""Measurements: each in a fresh worktree, and in turn with the commit that it is compared with."""

from loopwright.activities.experimenting import Experimenting
from loopwright.domain.experiments.log import Result
from loopwright.domain.experiments.noise import Duel, baseline_is_known, figure
from loopwright.domain.experiments.readings import Reading, is_foreign, usual_shape
from loopwright.domain.experiments.search import Search
from loopwright.workflows.calls import call
from loopwright.workflows.root import Root
from loopwright.workflows.throwaway import throwaway

_RETRIES_OF_THE_OLD = 2
_FOREIGN = "The metric's output changed in form, so the number may not be the metric's own:"


async def measure_baseline(root: Root, search: Search) -> str:
    """What went wrong, or nothing."""
    readings: list[Reading] = []
    values: list[float] = []
    while not baseline_is_known(values, search.terms.measurements):
        readings.append(await _measure(root, f"baseline-{len(values) + 1}", search.base))
        if readings[-1].value is None:
            return readings[-1].fault
        if len(readings) == 1:
            root.note("verdict", f"The metric is {figure(readings[0].value or 0)}, in: {readings[0].line}")
        search.shape = usual_shape(readings)
        values = [reading.in_unit_of(search.shape) for reading in readings]
    search.take_baseline(values)
    return ""


async def fight(
    root: Root, search: Search, duel: Duel, name: str, old: str, new: str
) -> tuple[Result, str] | None:
    """Fill the duel with measurements. Returns why that could not be done."""
    count = faults = 0
    while side := duel.next_side():
        count += 1
        reading = await _measure(root, f"{name}-{count}", old if side == "old" else new)
        if side == "new" and is_foreign(reading, search.shape):
            return "disqualified", f"{_FOREIGN} {reading.line}"
        if reading.value is not None:
            duel.add(side, reading.in_unit_of(search.shape))
        elif side == "new":
            return "failed", reading.fault
        elif (faults := faults + 1) > _RETRIES_OF_THE_OLD:
            return "failed", f"What it is compared with could not be measured. {reading.fault}"
    return None


async def _measure(root: Root, name: str, commit: str) -> Reading:
    await root.unpaused()
    async with throwaway(root.state.opened.run, f"measure-{name}", commit) as workspace:
        return await call(
            Experimenting.measure, workspace, f"measure: {name.replace('-', ' ')}", workspace.queue
        )
