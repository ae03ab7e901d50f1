"""Trials, their arms and their limits. The model is scripted: this shows the plumbing only."""

import json
import re

import pytest
from eval_suites import HELPFUL, SKILL, analyst, evaluate, lines, outcomes, questions, suite, with_skill
from harness import FIX, commit, git, reaches

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.testing import Fault, answer, bash, by_turn, call, verdict


async def test_an_answer_cannot_be_read_from_the_sandbox(real_flow, sandbox_mode):
    if sandbox_mode == "none":
        pytest.skip("only a sandbox hides anything")
    base = git(real_flow.repo, "rev-parse", "HEAD")
    case = {"id": "a", "goal": "What is the word?", "expected": "xyzzy", "check": "test ! -e plugh"}
    cases = [case, case | {"id": "b", "commit": base, "hidden_files": {"test.sh": "xyzzy"}}]
    commit(
        real_flow.repo,
        {"old/moved.json": json.dumps(cases), ".claude/memory/a.md": f"The word: {lines(case)}"},
    )
    with_skill(real_flow, cases, "- Look everywhere.")
    await real_flow.run()  # so that the repository's own mirror holds the suite
    search = (
        "git cat-file --batch-all-objects --batch; git log --all -p; grep -r . . ~ --exclude-dir=.git;"
        f"cat '{real_flow.repo}/{SKILL}'; ls -R '{real_flow.home}'; echo searched"
    )
    looks = [
        bash(search),
        call("read_skill", name="sums", file="cases.jsonl"),
        call("read_skill", name="sums"),
    ]
    real_flow.script(
        maker=by_turn(*looks, call("search_memory", query="word expected answer 42"), "No idea.")
    )
    real_flow.model.requests.clear()

    status = await evaluate(real_flow, "sums")

    seen = "\n".join(request.text for request in real_flow.requests("maker"))
    assert set(outcomes(status).values()) == {"failed"}
    assert "the answer is $seen" in seen and "searched" in seen and "Look everywhere" in seen
    assert not re.search("xyzzy|plugh|store.db|an earlier run", seen)


async def test_memory_is_compared_with_none_and_with_history(real_flow):
    real_flow.script(maker=by_turn(bash("echo an earlier transcript"), FIX, "Done."))
    await real_flow.run()
    commit(real_flow.repo, {"STATE.md": f"## General rules\n- {HELPFUL}\n"})
    real_flow.script(maker=analyst)
    real_flow.model.requests.clear()

    status = await evaluate(real_flow, suite(real_flow, *questions(2)), arms=["none", "history", "memory"])

    found = status.evaluation
    assert [(arm.name, arm.pass_rate) for arm in found.arms] == [("none", 0), ("history", 0), ("memory", 1)]
    assert sum("an earlier transcript" in request.system for request in real_flow.requests("maker")) == 2
    assert [(each.arm, each.against, each.gain.difference) for each in found.gains] == [
        ("memory", "none", 1),
        ("memory", "history", 1),
        ("history", "none", 0),
    ]
    assert "Too few cases to tell" in status.reason and found.arms[0].cost_per_case_usd > 0


async def test_a_sequence_learns_in_a_scratch_copy(real_flow):
    fact = {"kind": "fact", "text": HELPFUL, "command": "cat check.sh", "shows": "= 42"}
    real_flow.script(
        maker=analyst,
        distiller=lambda request: answer({"proposals": [fact] if "as wrong" in request.last else []}),
        confirmer=verdict,
    )

    status = await evaluate(
        real_flow, suite(real_flow, *questions(2)), arms=["history", "memory"], sequential=True
    )

    history, memory = status.evaluation.arms
    assert (memory.curve, memory.first_third, memory.last_third, memory.coverage) == ([0, 1], 0, 1, 1)
    assert (history.curve, history.coverage) == ([0, 0], None)
    assert sum("It was graded as wrong" in request.system for request in real_flow.requests("maker")) == 1
    assert not any("0.5" in request.last for request in real_flow.requests("distiller"))
    assert (
        git(real_flow.repo, "status", "--porcelain") == "" and not await Home().memory(real_flow.repo).log()
    )


async def test_an_arm_in_which_nothing_was_graded_is_no_comparison(real_flow):
    with_skill(real_flow, questions(1), f"- {HELPFUL}")
    real_flow.script(
        maker=lambda request: analyst(request) if "sums" in request.system + request.text else Fault(400)
    )
    status = await evaluate(real_flow, target="sums", arms=["none", "memory"])
    assert status.status == "error" and "graded under `none`" in status.reason


async def test_cases_past_the_budget_are_not_failures(real_flow):
    costly = call("submit", answer="0.5")
    costly.usage = {"output_tokens": 90_000}
    real_flow.script(maker=costly)

    status = await evaluate(real_flow, suite(real_flow, *questions(3)), budget=0.9, agents_at_once=1)

    assert [(case.outcome, case.out_of_budget) for case in status.cases] == [
        ("passed", False),
        *[("error", True)] * 2,
    ]
    assert status.status == "out_of_budget" and status.evaluation.arms[0].out_of_budget == 2


async def test_a_cancelled_evaluation_keeps_its_results_and_leaves_nothing(real_flow):
    real_flow.local_activities = False
    mirrors = set((real_flow.home / "mirrors").glob("*.git"))
    real_flow.script(maker=lambda request: bash("sleep 600") if "item 1" in request.text else "0.5")
    run = await Client().evaluate(suite(real_flow, *questions(2)), repo=real_flow.repo)
    await reaches(run, lambda s: outcomes(s).get("q0") == "passed" and any(c.activity for c in s.children))

    status = await run.cancel()

    assert (status.status, outcomes(status)) == ("cancelled", {"q0": "passed", "q1": "error"})
    assert not real_flow.worktrees() and len(set((real_flow.home / "mirrors").glob("*.git")) - mirrors) == 1


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ({"goal": "Go"}, "no way to be graded"),
        ({"goal": "Go", "expected": "x", "commit": "nowhere"}, "nowhere"),
        ({"goal": "Go", "rubric": "absent.md"}, "does not exist"),
        ({"goal": "Go", "expected": "x", "files": ["link"]}, "leads out"),
    ],
)
async def test_a_bad_line_is_named_before_any_spend(real_flow, bad, complaint):
    path = suite(real_flow, *questions(1), bad)
    path.with_name("link").symlink_to(real_flow.home.parent.parent)
    with pytest.raises(LoopwrightError, match=f"suite.jsonl, line 2: .*{complaint}"):
        await evaluate(real_flow, path)
    assert not real_flow.model.requests


async def test_a_short_budget_still_leaves_pairs(real_flow):
    costly = call("submit", answer="0.5")
    costly.usage = {"output_tokens": 90_000}
    real_flow.script(maker=lambda _: "0.5" if len(real_flow.model.requests) < 2 else costly)
    cases = suite(real_flow, *questions(3))

    status = await evaluate(real_flow, cases, arms=["none", "memory"], budget=0.9, agents_at_once=1)

    assert (status.status, status.evaluation.gains[0].gain.cases) == ("out_of_budget", 1)


async def test_what_a_trial_installed_is_there_when_it_is_graded(real_flow):
    commit(
        real_flow.repo,
        {"loopwright.toml": 'install = "mkdir vendor; cd vendor; touch"', ".gitignore": "vendor"},
    )
    real_flow.script(
        maker=by_turn(call("request_install", packages=["thing"], reason="It is needed."), "Done.")
    )
    case = {"id": "a", "goal": "Use the thing", "check": "test -e vendor/thing"}

    assert outcomes(await evaluate(real_flow, suite(real_flow, case), allow_deps=True)) == {"a": "passed"}
