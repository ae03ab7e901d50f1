"""When a run learns, and how little a failure to learn matters to its result."""

import asyncio
import threading

import pytest
from activity_steps import distill, distill_task, note_session, proposing
from fake_activities import OUT_OF_BUDGET
from harness import FIX, FIXER, until
from memory_entries import entries

from loopwright.features.memory.schema.distill import DistillRequest, GatheredProposals, ProofOutput
from loopwright.testing import Fault, bash, by_turn, steps, verdict


def noted(flow):
    return [task.ending.status for task in flow.calls("note_session")]


@pytest.mark.parametrize(
    ("maker", "distiller", "ending"),
    [
        ("No.", Fault(401), "max_iterations"),
        (OUT_OF_BUDGET, OUT_OF_BUDGET, "out_of_budget"),
        (FIXER, Fault(529), "verified"),
    ],
    ids=["no key", "no budget", "overloaded"],
)
async def test_every_ending_is_noted_with_no_budget_or_no_model(flow, maker, distiller, ending):
    flow.script(maker=maker, distiller=distiller)
    result = await flow.run(learn=True, max_iterations=1)

    assert result.status == ending and noted(flow) == [ending]
    assert any("Distilling ended" in event.text for event in result.events)


async def test_a_cancelled_run_is_noted_and_spends_nothing_more(flow):
    flow.script(maker=bash("sleep 600"))
    run = await flow.start(learn=True)
    await until(lambda: flow.calls("use_tool"))
    await run.cancel()
    assert noted(flow) == ["cancelled"] and len(flow.calls("reply")) == 1


async def test_unwritable_memory_leaves_the_result_alone(flow):
    flow.fail("note_session", "STATE.md is a folder.")
    result = await flow.run(learn=True)
    assert result.status == "verified" and any("STATE.md is a folder" in e.text for e in result.events)


async def test_a_proposal_alone_is_new_work_that_the_verifier_is_shown(flow):
    proposals = flow.fakes.put("A lesson for STATE.md.")

    def save_work(request):
        work = flow.fakes.save_work(request)
        work.proposals = proposals if request.label == "iteration 2" else None
        return work

    def demands_an_update(request):
        shown = request.prompts[0].texts["proposals"] == proposals
        return verdict(request, failing={} if shown else {"goal": "STATE.md is not updated"})

    flow.fake(save_work=save_work)
    flow.script(maker=by_turn(FIX, "Done."), verifier=demands_an_update)
    result = await flow.run()
    assert (result.status, result.iterations) == ("verified", 2)


async def test_evidence_is_run_where_the_distiller_staged_nothing_and_a_dream_comes_when_it_is_due(flow):
    nothing, proofs_saw = flow.fakes.put("Nothing."), []

    def run_proofs(call):
        proofs_saw.append(sorted(flow.fakes.files(call.workspace)))
        return ProofOutput(runs=nothing)

    flow.fake(
        gather_proposals=lambda asked: GatheredProposals(
            proposals=nothing, count=1, has_proofs=asked.with_the_makers
        ),
        run_proofs=run_proofs,
        claim_dream=lambda _: True,
        gather_facts=lambda _: GatheredProposals(proposals=nothing, count=0, has_proofs=False),
        **dict.fromkeys(["state_claims", "write_proposals", "write_recheck", "tidy_memory"], lambda _: None),
    )
    flow.script(maker=FIXER, distiller=steps(bash("touch staged"), proposing()))
    await flow.run(learn=True)

    assert proofs_saw == [["answer.txt", "check.sh"]] * 2
    jobs = [request.prompts[0].values["job"] for request in flow.requests("distiller") if not request.turn]
    assert jobs == ["distill", "dream"] and flow.calls("tidy_memory")


async def test_runs_a_slow_dream_and_a_person_all_write_at_once(real_flow):
    activities = real_flow.activities
    repo, state, wake = activities.repo, activities.repo / "STATE.md", threading.Event()

    def distiller(request):
        if "periodic review" in request.text:
            wake.wait(150)
            return proposing({"op": "amend", "target": early.id, "kind": "rule", "text": "Now a rule."})
        own = request.text.split("\nGoal: ")[1][:2]  # Memory's Last session may name another run's goal.
        return proposing({"kind": "lesson", "text": f"Lesson {own}."})

    async def learn(goal):
        run = await activities.open(goal)
        await run.converse()
        await note_session(activities, run)
        await distill(activities, distill_task(run))
        await run.close("verified")

    activities.script(
        maker="Done.", distiller=proposing({"kind": "lesson", "text": "An early lesson."}), confirmer=verdict
    )
    await learn("Begin")
    activities.script(maker="Done.", distiller=distiller, confirmer=verdict)
    (early,) = entries(repo, "lessons")
    dream = await real_flow.start("Dream", kind=DistillRequest, job="dream", learn=True)
    await until(lambda: any("periodic review" in request.text for request in activities.model.requests))
    runs = asyncio.gather(*(learn(f"n{number} is the goal") for number in range(8)))
    with state.open("a") as file:
        file.write("\n## My notes\n- By hand.\n")
    await runs
    wake.set()

    assert (await dream.result()).status == "completed"
    assert sorted(entry.text for entry in entries(repo, "lessons")) == [f"Lesson n{n}." for n in range(8)]
    assert [entry.text for entry in entries(repo, "rules")] == ["Now a rule."]
    assert "- By hand." in state.read_text()
