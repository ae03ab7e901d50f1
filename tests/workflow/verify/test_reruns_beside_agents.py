"""Whole goals whose slow checks are rerun while the maker and the verifier work."""

import asyncio

import pytest
from harness import CHECK, FIXER, commit, reaches

from loopwright import Client
from loopwright.domain.verify.checks import CheckResult
from loopwright.testing import after_trying, bash, steps, verdict

pytestmark = pytest.mark.usefixtures("real_flow", "slow_checks", "bwrap")

NEEDS_A_BUILD = """
- It is small (measured via: echo 1 > built; wc -c built)
- It was built (run: test -e built)
- It is quick (measured via: echo 1)
"""


class Reruns:
    """Holds each rerun back until its side is released, and can change how one ends."""

    def __init__(self, flow):
        self._flow, self.endings = flow, {}
        self.released = {"base": asyncio.Event(), "result": asyncio.Event()}
        flow.fake(run_check=self._run_check)

    def release(self, *sides):
        for side in sides or self.released:
            self.released[side].set()

    async def _run_check(self, call):
        side, activities = "base" if call.checking.baseline else "result", self._flow.activities
        if call.checking.rerun:
            await self.released[side].wait()
        output = await activities.call("run_check", call)
        if ending := self.endings.pop((side, call.checking.rerun), None):
            check = await activities.store.load(output.result, CheckResult)
            output.result = await activities.store.put(check.model_copy(update=ending))
        return output


@pytest.fixture
def reruns(real_flow):
    real_flow.script(maker=FIXER, verifier=after_trying(verdict))
    real_flow.local_activities = False  # A local activity that is held would hold up its whole workflow.
    return Reruns(real_flow)


async def start(flow, **options):
    return await Client().goal(
        "Mend it", **{"repo": flow.repo, "checks": [CHECK], "flaky_reruns": 1} | options
    )


async def judged(flow, run):
    await reaches(run, lambda status: status.ended or flow.calls("weigh_judgement"))
    assert not (await run.status()).ended


async def test_the_maker_and_the_verifier_wait_for_no_rerun_but_the_ending_does(real_flow, reruns):
    run = await start(real_flow, flaky_reruns=2)
    await judged(real_flow, run)
    reruns.release()
    result = await run.result()

    assert result.status == "verified" and result.criteria[0].check.reruns == [True, True]
    assert real_flow.worktrees() == []


async def test_a_rerun_repeats_a_measurement_whose_build_a_later_check_needs(real_flow, reruns):
    commit(real_flow.repo, {"done.md": NEEDS_A_BUILD})
    reruns.release()
    result = await (
        await start(real_flow, rubric=real_flow.repo / "done.md", flaky_reruns=2, max_iterations=1)
    ).result()

    assert result.status == "verified" and result.criteria[2].check.reruns == [True, True]
    assert {call.criterion for call in real_flow.calls("run_check") if call.checking.rerun} == {
        each.id for each in result.criteria[:3]
    }


async def test_a_rerun_that_fails_overrules_the_verifiers_pass(real_flow, reruns):
    reruns.endings["result", 1] = {"exit_code": 1}
    run = await start(real_flow, max_iterations=1)
    await judged(real_flow, run)
    reruns.release()
    result = await run.result()

    assert result.status == "max_iterations" and "flaky: passed 1 of 2 runs" in result.reason


async def test_a_base_that_is_found_flaky_late_is_still_a_doubt(real_flow, reruns):
    reruns.endings["base", 1] = {"exit_code": 0}
    reruns.release("result")
    run = await start(real_flow)
    await reaches(run, lambda _: any(tally.judged for tally in real_flow.calls("tally_checks")))
    reruns.release()
    result = await run.result()

    assert result.status == "verified" and "was flaky in this run" in result.proof.doubts[0]
    assert len(result.criteria[0].check.reruns) == 5


async def test_a_rerun_that_was_crowded_out_is_a_doubt_and_no_failure(real_flow, reruns):
    reruns.endings["result", 1] = {"exit_code": 1, "crowded_out": 1}
    reruns.release()
    result = await (await start(real_flow)).result()

    assert result.status == "verified" and "while the machine was busy" in result.proof.doubts[0]
    of_the_result = [call.checking for call in real_flow.calls("run_check") if not call.checking.baseline]
    assert [each.alone for each in of_the_result][-5:] == [True] * 5
    assert "while the machine was busy" in real_flow.requests("verifier")[-1].text


async def test_a_base_is_never_verified_by_kept_results(real_flow, reruns):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    reruns.release()
    for _ in range(2):
        result = await (await start(real_flow)).result()
        check = result.criteria[0].check
        assert (result.status, check.kept, check.reruns) == ("already_satisfied", False, [True])
    assert len(list(real_flow.home.glob("checks/*"))) == 1


async def test_a_goal_that_ends_first_stops_the_reruns_of_its_base(real_flow, reruns):
    real_flow.script(maker=steps(bash("sleep 600")))
    run = await start(real_flow)
    await reaches(run, lambda _: real_flow.requests("maker") and len(real_flow.calls("run_check")) == 3)
    await run.cancel()

    assert (await run.result()).status == "cancelled" and real_flow.worktrees() == []


async def test_checks_that_reach_outside_are_rerun_before_any_agent_works(real_flow, reruns):
    result = await (await start(real_flow, forward_ports=[9])).result()

    assert result.status == "verified" and result.criteria[0].check.reruns == [True]
    assert not any(call.checking.rerun for call in real_flow.calls("run_check"))


async def test_rounds_that_reach_outside_do_not_interleave(real_flow, reruns):
    work = "echo 42 > answer.txt; echo 'x = 1' > code.py; mkdir -p tests; echo 'assert 1' > tests/test_new.py"
    real_flow.script(maker=steps(bash(work)), verifier=after_trying(verdict))
    options = {"checks": [CHECK, "true"], "forward_ports": [9], "flaky_reruns": 0, "max_iterations": 1}
    await (await start(real_flow, **options)).result()

    labels = [call.checking.label for call in real_flow.calls("run_check")][4:]
    assert labels == ["with the base's tests"] * 2 + ["with the base's code"] * 2
