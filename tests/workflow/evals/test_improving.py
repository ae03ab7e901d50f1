"""Edits that are tried on a suite. The model is scripted: this shows the plumbing only."""

import re

import pytest
from eval_suites import (
    HARMFUL,
    HELPFUL,
    SKILL,
    analyst,
    evaluate,
    improving,
    outcomes,
    questions,
    suite,
    with_skill,
)
from harness import FIX, STRUGGLE, commit, until

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.testing import answer, bash, by_turn, call, verdict


async def test_a_helpful_edit_is_promoted_by_cases_that_the_improver_never_saw(real_flow, two_suffice):
    with_skill(real_flow, [*questions(1, "train"), *questions(2, "held_out", start=1)])
    real_flow.script(
        maker=analyst, improver=lambda r: improving(HELPFUL, "none" if "cost most" in r.last else "add")
    )

    status = await evaluate(real_flow, target="sums", job="improve", least_cases=2, learn=True)

    (tried,) = status.evaluation.edits
    assert (tried.decision, tried.state, tried.gain.cases) == ("promoted", "applied", 2)
    assert HELPFUL in (real_flow.repo / SKILL).read_text() and "nothing more to study" in status.reason
    asked, for_a_saving = real_flow.requests("improver")
    assert re.findall(r"item \d|Cost: \$", for_a_saving.last)[:2] == ["item 0", "Cost: $"]
    assert re.findall(r"item \d", asked.text) == ["item 0"] and "0.5" not in asked.text
    assert (await Home().memory(real_flow.repo).log())[0].gain == tried.gain


async def test_a_distilled_edit_waits_for_the_gate_and_a_harmful_one_is_dropped_for_good(
    real_flow, two_suffice
):
    with_skill(real_flow, questions(2, "held_out"), f"- {HELPFUL}")
    edits = [
        {"kind": "anti_pattern", "skill": skill, "skill_description": "Other", "text": HARMFUL}
        for skill in ("sums", "untested")
    ]
    learning = {"distiller": answer({"proposals": edits}), "confirmer": verdict}
    memory, before = Home().memory(real_flow.repo), (real_flow.repo / SKILL).read_text()

    async def changes():
        return [change for change in reversed(await memory.log()) if change.file != "STATE.md"]

    real_flow.script(maker=by_turn(STRUGGLE, FIX, "Done."), **learning)
    await real_flow.run(learn=True)
    waiting, applied = await changes()
    assert (waiting.state, applied.state) == ("candidate", "applied") and "Not evaluated" in applied.summary
    await memory.revert(applied.id)

    real_flow.script(maker=analyst)
    status = await evaluate(real_flow, target="sums", job="improve", rounds=0, least_cases=2, learn=True)
    assert [(tried.decision, tried.gain.difference) for tried in status.evaluation.edits] == [("dropped", -1)]

    real_flow.script(maker=by_turn(STRUGGLE, FIX, "Done."), **learning)
    await real_flow.run(learn=True)
    (dropped,) = (change for change in await changes() if change.file == SKILL)
    assert (dropped.state, dropped.gain.finding, (real_flow.repo / SKILL).read_text()) == (
        "dropped",
        "loss",
        before,
    )


async def test_a_candidate_waits_unpaid_for_enough_cases_that_its_proposer_did_not_read(real_flow):
    """Once it is tried, it is promoted for being no worse and cheaper."""
    with_skill(real_flow, questions(6, "held_out"))
    edit = {"kind": "failure_mode", "skill": "sums", "text": HELPFUL}
    peek = bash("head -1 .claude/skills/sums/cases.jsonl")
    real_flow.script(
        maker=by_turn(STRUGGLE, FIX, "Done."),
        distiller=by_turn(peek, answer({"proposals": [edit]})),
        confirmer=verdict,
    )
    await real_flow.run(learn=True)

    def maker(request):
        reply = call("submit", answer=re.search(r"item (\d+)", request.last)[1] + ".5")
        reply.usage = {"output_tokens": 100 if HELPFUL in request.text else 2000}
        return reply

    async def gate():
        options = {"job": "improve", "rounds": 0, "least_cases": 6, "learn": True}
        return await evaluate(real_flow, target="sums", **options)

    real_flow.script(maker=maker)
    waiting = await gate()
    assert waiting.cost_usd == 0 and re.search("not tried.*and has 5.*eval mine", waiting.reason)
    with_skill(real_flow, questions(7, "held_out"))
    (tried,) = (await gate()).evaluation.edits
    assert (tried.state, tried.gain.cases, tried.gain.difference) == ("applied", 6, 0)
    assert tried.cost.finding == "lower" and "no worse" in tried.reason


async def test_a_verifiers_prompt_is_tuned_alike_but_needs_approval(real_flow, two_suffice):
    file = ".claude/agents/safety.md"
    commit(
        real_flow.repo,
        {file: "---\nname: safety\n---\nBe careful.\n", "done.md": "## Safety (verifier)\n- Safe\n"},
    )
    real_flow.script(
        assistant=lambda r: analyst(r).content[0]["input"]["answer"],
        improver=lambda _: improving(HELPFUL, "none" if real_flow.requests("improver")[1:] else "add"),
    )
    cases = suite(real_flow, *questions(1, "train"), *questions(2, "held_out", start=1))

    status = await evaluate(
        real_flow, cases, target="safety", job="improve", least_cases=2, rounds=2, learn=True
    )

    assert [(tried.decision, tried.state) for tried in status.evaluation.edits] == [("promoted", "pending")]
    # By the second round, held-out cases have failed too, and the improver must not see them.
    assert re.findall(r"item \d", real_flow.requests("improver")[1].text) == ["item 0"]
    assert HELPFUL not in (real_flow.repo / file).read_text()
    await Home().memory(real_flow.repo).approve()
    assert HELPFUL in (real_flow.repo / file).read_text()


async def test_ablation_tells_the_rules_apart(real_flow, two_suffice):
    with_skill(real_flow, questions(2), f"- Be brief.\n- {HELPFUL}")
    real_flow.script(maker=analyst)

    status = await evaluate(real_flow, target="sums", job="ablate")

    assert [(rule.text, rule.gain.difference) for rule in status.evaluation.rules] == [
        ("Be brief.", 0),
        (HELPFUL, 1),
    ]


async def test_a_night_learns_from_the_cases_that_moved_but_never_for_themselves(real_flow):
    cases, knows = suite(real_flow, *questions(2)), {"0"}

    def maker(request):
        item = re.search(r"Price of item (\d+)", request.last)[1]
        return f"{item}.5" if item in knows or f"Item {item} costs" in request.text else "0"

    def distiller(request):
        item = re.search(r"Price of item (\d+)", request.last)[1]
        return answer({"proposals": [{"kind": "lesson", "text": f"Item {item} costs {item}.5"}]})

    real_flow.script(maker=maker, distiller=distiller, confirmer=verdict)
    await evaluate(real_flow, cases, job="compound", learn=True)
    assert not real_flow.requests("distiller")
    knows = {"1"}
    second = await evaluate(real_flow, cases, job="compound", learn=True)

    moved, state = second.evaluation.shift, (real_flow.repo / "STATE.md").read_text()
    assert (moved.newly_passing, moved.newly_failing) == (["q1"], ["q0"]) and "1 newly fail" in second.reason
    assert "The case q0 of the suite suite.jsonl fails" in state and "Item 1 costs" in state
    knows = set()
    assert set(outcomes(await evaluate(real_flow, cases)).values()) == {"failed"}


async def test_an_improver_leaves_nothing_if_cancelled(real_flow):
    real_flow.local_activities = False
    with_skill(real_flow, [*questions(1, "train"), *questions(8, "held_out", start=1)])
    mirrors = set((real_flow.home / "mirrors").glob("*.git"))
    real_flow.script(maker=analyst, improver=bash("sleep 600"))
    run = await Client().evaluate(target="sums", job="improve", learn=True, repo=real_flow.repo)
    await until(lambda: real_flow.requests("improver"))

    await run.cancel()

    assert not real_flow.worktrees() and len(set((real_flow.home / "mirrors").glob("*.git")) - mirrors) == 1


async def test_what_could_not_finish_is_refused_before_any_spend(real_flow):
    with_skill(real_flow, questions(11, "held_out"))
    with pytest.raises(LoopwrightError, match="sequential evaluation takes at most 1,000"):
        await evaluate(real_flow, "sums", sequential=True, repeats=100)
    with pytest.raises(LoopwrightError, match=r"needs 12 held-out cases, and the suite has 11.*eval mine"):
        await evaluate(real_flow, target="sums", job="improve", least_cases=12, learn=True)
    with pytest.raises(LoopwrightError, match="needs 6 cases, and the suite has 5"):
        await evaluate(real_flow, suite(real_flow, *questions(5)), target="sums", job="ablate")
    mistyped = {"id": "typo", "goal": "Mend it", "check": "pytset", "split": "held_out"}
    cases = suite(real_flow, *questions(1, "train"), *questions(7, "held_out", start=1), mistyped)
    short = await evaluate(real_flow, cases, target="sums", job="improve", learn=True)
    assert short.status == "error" and "has 7, since the check of typo cannot run" in short.reason
    with pytest.raises(LoopwrightError, match="`learn` is off"):
        await evaluate(real_flow, target="sums", job="improve", learn=False)
    unstudied = await evaluate(real_flow, target="sums", job="improve", learn=True)
    assert unstudied.status == "blocked" and "Every case is held out" in unstudied.reason
    assert not real_flow.model.requests
