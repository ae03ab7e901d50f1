"""What becomes of a proposed claim, and what calls for a distiller. The model is scripted."""

from activity_steps import distill, distill_task, note_session, proposing
from memory_entries import FACT, entries

from loopwright.client.home import Home
from loopwright.domain.llm.transcripts import TranscriptEntry
from loopwright.domain.runs.status import RunStatus
from loopwright.features.memory.logic.signals import Effort, review_is_due, signals, tier_for
from loopwright.testing import answer, bash, by_turn, call, calls, verdict


async def test_the_confirmer_sees_the_experiments_and_a_claim_is_kept_narrowed_or_dropped(activities):
    claims = [{"kind": "rule", "text": text} for text in ("All files are slow.", "Wishful thinking.")]
    findings = [
        {"id": "claim-0", "evidence": "", "met": False, "narrowed": "One file is slow."},
        {"id": "claim-1", "evidence": "", "met": False},
        {"id": "claim-2", "evidence": "", "met": False},
    ]
    activities.script(
        distiller=by_turn(bash("echo took $((6 * 7)) s"), proposing(*claims, FACT, FACT | {"command": ""})),
        confirmer=answer({"criteria": findings, "summary": "", "verdict": "FAIL_WITH_FIXABLE_GAPS"}),
    )
    run = await activities.open()
    await distill(activities, distill_task(run))

    assert "took 42 s" in activities.requests("confirmer")[0].text
    state = (activities.repo / "STATE.md").read_text()
    assert [rule.text for rule in entries(activities.repo, "rules")] == ["One file is slow."]
    assert "Wishful" not in state and FACT["text"] not in state
    assert sum(event.text.startswith("Dropped") for event in (await run.status()).events) == 3
    assert await activities.store.memory_changes(str(activities.repo), "pending", None) == []


async def test_the_automatic_upkeep_buys_no_review_of_a_memory_that_has_hardly_changed(activities):
    run = await activities.open()
    await note_session(activities, run)
    dream = distill_task(run).model_copy(update={"ending": None})
    assert (await activities.call("compile_dossier", dream)).tier is None
    lineup = (await run.spec()).lineup
    cases = [(10, 50, 10), (0, 0, 2), (9, 50, 10), (10, 0.5, 10)]
    assert [review_is_due(*case, lineup) for case in cases] == [True, True, False, False]
    assert [tier_for(usd, lineup) for usd in (0.01, 0.5)] == ["grader", "worker"]


def test_a_struggle_is_a_signal_and_an_outage_is_none():
    def found(status, *outputs):
        effort, results = Effort(), [{"type": "tool_result", "content": text} for text in outputs]
        effort.count([TranscriptEntry(0, "make", "user", results)])
        return signals(RunStatus(id="r", status=status), 0, effort)

    assert found("verified", *["no\n[exit status 1]"] * 5) == ["a maker had 5 calls fail"]
    assert found("verified", "no\n[exit status 1]", *["It said [exit status 1] once."] * 9) == []
    assert found("error") == found("unverified") == [] and found("blocked") == ["it ended as blocked"]


async def test_a_new_skill_is_not_described_by_its_entry_and_an_exit_status_can_show_a_fact(activities):
    step = call("remember", kind="procedure", skill="billing", text="Edit prices.cfg.")
    described = call(
        "remember", kind="procedure", skill="ship", skill_description="For releases.", text="Tag."
    )
    quiet = call("remember", text="The check wants 42.", command="grep -q 42 check.sh")
    activities.script(
        maker=by_turn(calls(step, described, quiet), call("remember", text="A guess."), "Done.")
    )
    run = await activities.open()
    await run.converse()
    assert "needs a `command`" in activities.requests("maker")[-1].last
    activities.script(confirmer=verdict)
    await distill(activities, distill_task(run))

    memory = await Home().memory(activities.repo).read()
    billing, ship = (skill.description for skill in memory.skills)
    assert "prices.cfg" not in billing and ship == "For releases."
    assert [entry.text for entry in memory.entries if entry.verified] == ["The check wants 42."]
