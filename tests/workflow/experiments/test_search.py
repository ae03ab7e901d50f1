"""How a search chooses, combines and confirms its experiments. The model and the metric are scripted."""

import re

import pytest
from experiment_scripts import idea, results, rounds

from loopwright.activities.experiments import ExperimentActivities
from loopwright.domain.workspace.environment import CommandResult
from loopwright.features.experiments.logic.readings import read_metric
from loopwright.features.experiments.schema.workflow import OptimizeRequest
from loopwright.testing import bash, by_turn

DOES_AS_TOLD = by_turn(lambda request: bash(re.search("The change: (.*)", request.goal)[1]), "Done.")


def size(files):
    return sum(int(files.get(name, 50)) for name in "ab")


async def optimize(flow, *ideas, metric=size, **options):
    def measure(workspace):
        printed = f"size {metric(flow.fakes.files(workspace))}"
        return read_metric(CommandResult(exit_code=0, output=printed, seconds=0), None, None)

    flow.add(ExperimentActivities(flow.fakes.store, effects=None, worktrees=None, mirrors=None))
    flow.fake(measure=measure)
    flow.script(maker=DOES_AS_TOLD, experimenter=rounds(*ideas))
    return await flow.run(
        "Shrink it", OptimizeRequest, checks=[], metric="m", direction="minimize", **options
    )


async def test_parallel_winners_are_combined_and_measured_again(flow):
    status = await optimize(flow, [idea("echo 40 > a"), idea("echo 30 > b")], parallel=2, target=70)

    assert results(status) == [("kept", 90), ("kept", 80), ("kept", 70)]
    assert (status.status, status.iterations, status.experiments[2].kind) == ("verified", 2, "combined")
    assert (flow.show(status, "a"), flow.show(status, "b")) == ("40", "30")


async def test_small_scalar_gains_force_a_structural_attempt(flow):
    tunings = [idea(f"echo {size} > a", "scalar") for size in (49, 50, 51)]
    status = await optimize(
        flow, tunings, tunings[0], idea("echo 9 > b"), parallel=3, experiments=4, target=5
    )

    assert [each.kind for each in status.experiments] == ["scalar"] * 3 + ["structural"]
    assert "was refused" in flow.requests("experimenter")[2].goal
    assert status.status == "max_iterations" and "misses the target of 5" in status.reason and status.branch


@pytest.mark.parametrize(("fresh", "ending"), [(100, "max_iterations"), (70, "verified")])
async def test_a_noisy_gain_is_reported_as_measured_afresh(flow, fresh, ending):
    calls = []

    def lucky_until_the_final(files):
        calls.append("n" if "a" in files else "o")
        return (100 if "a" not in files else 50 if len(calls) <= 9 else fresh) + len(calls) % 3

    status = await optimize(
        flow, idea("echo 1 > a"), metric=lucky_until_the_final, experiments=1, measurements=3
    )

    assert (status.status, status.metric.deterministic) == (ending, False)
    assert round(status.metric.baseline.deviation) == 1
    assert "".join(calls) == "ooo" + "noonno" + "noonnoon"
    assert round(status.metric.confirmation.after.mean, -1) == fresh and status.experiments[0].value < 53
    assert ("No gain was confirmed" in status.reason) == (ending != "verified")
