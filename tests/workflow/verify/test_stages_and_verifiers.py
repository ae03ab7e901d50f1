"""A rubric's stages and its several verifiers, and a result that is checked again."""

import threading

from harness import FIXER

from loopwright.domain.runs.requests import VerifyRequest
from loopwright.domain.verify.verdicts import Verification
from loopwright.testing import Fault, bash, by_turn, verdict

STAGED = """\
---
staged: true
---
## Draft
- There is a draft (run: grep -q yes draft)

## Final
- There is a final copy (run: test -e final)
"""
DRAFT = bash("echo yes > draft")


async def test_groups_have_verifiers_of_their_own_in_parallel_and_all_must_pass(flow):
    both = threading.Barrier(2, timeout=60)

    def judge(request):
        both.wait()
        return verdict(request, failing={"r1": "It leaks"} if "r1" in request.criteria else {})

    flow.script(maker=FIXER, verifier=judge)
    rubric = "## Security (verifier: security)\n- Nothing leaks\n\n## Docs\n- It is documented"

    def open_run(opening):
        opened = flow.fakes.open_run(opening)
        opened.verifiers["security"] = (0, "claude-sonnet-5-6")  # as if its agent file said so
        return opened

    flow.fake(open_run=open_run)
    result = await flow.run(rubric_text=rubric, max_iterations=1)

    assert result.status == "max_iterations" and "It leaks" in result.reason
    assert [criterion.met for criterion in result.criteria] == [True, False, True, True]
    assert sorted((request.model, request.criteria) for request in flow.requests("verifier")) == [
        ("claude-haiku-5-5", ["check-1", "r2", "goal"]),
        ("claude-sonnet-5-6", ["r1"]),
    ]


async def test_one_broken_verifier_among_several_leaves_it_unverified(flow):
    flow.script(
        maker=FIXER, verifier=lambda request: Fault(400) if "r1" in request.criteria else verdict(request)
    )
    result = await flow.run(rubric_text="## Security (verifier)\n- Nothing leaks")
    assert (result.status, result.criteria[1].met) == ("unverified", None)


async def test_stages_are_met_in_order_and_earlier_ones_must_hold(flow):
    spoil, finish = bash("echo no > draft; touch final"), bash("echo yes > draft; echo 42 > answer.txt")
    flow.script(maker=by_turn(DRAFT, "1", spoil, "2", finish, "3"))
    result = await flow.run(rubric_text=STAGED)

    assert (result.status, result.iterations) == ("verified", 3)
    assert [stage.name for stage in result.stages] == ["Draft", "Final"]
    files = flow.fakes.commits
    assert files[result.stages[0].commit] == files[result.base] | {"draft": "yes\n"}
    assert flow.requests("verifier")[0].criteria == ["r1"]
    second, third = (flow.requests("maker")[turn].prompts[-1] for turn in (2, 4))
    assert second.values["stage"] == 2
    assert ("r1", False) in [(c.id, c.met) for c in flow.fakes.load(third.evidence, Verification).criteria]


async def test_a_failed_stage_leaves_the_last_good_one_intact(flow):
    flow.script(maker=by_turn(DRAFT, "1", bash("echo no > draft"), "2"))
    result = await flow.run(rubric_text=STAGED, max_iterations=2)

    (good,) = result.stages
    assert (result.status, flow.show(result, "draft")) == ("max_iterations", "no")
    assert flow.fakes.commits[good.commit]["draft"] == "yes\n"


async def test_checking_again_does_not_accept_what_was_never_accepted(flow):
    result = await flow.run(kind=VerifyRequest, rerun="an-unverified-run", checks=["true"])
    assert result.status == "unverified" and "never accepted" in result.reason
