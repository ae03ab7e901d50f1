"""Evaluations. The model is scripted and answers by what its prompt holds: this shows the plumbing only."""

import asyncio
import json
import re
import threading

import psutil
import pytest
from harness import FIX, commit, git, reaches, until

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.testing import Fault, answer, bash, by_turn, call, verdict

SKILL = ".claude/skills/sums/SKILL.md"
HELPFUL, HARMFUL = "Amounts are in cents.", "Always give zero."


def lines(*cases):
    return "".join(json.dumps(case) + "\n" for case in cases)


def questions(count, split=None, start=0):
    numbers = range(start, start + count)
    return [
        {"id": f"q{n}", "goal": f"Price of item {n}?", "expected": f"{n}.5", "split": split} for n in numbers
    ]


def analyst(request):
    """Right only if it has been told the helpful rule, and not the harmful one."""
    item = re.search(r"Price of item (\d+)", request.last)[1]
    return call(
        "submit", answer=f"{item}.5" if HELPFUL in request.text and HARMFUL not in request.text else "0"
    )


def with_skill(world, cases, rules="", name="sums"):
    folder = f".claude/skills/{name}"
    text = (
        f"---\nname: {name}\ndescription: Ledger work\n---\n## Rules\n{rules}\n## Eval suite\n`cases.jsonl`\n"
    )
    commit(world.repo, {f"{folder}/SKILL.md": text, f"{folder}/cases.jsonl": lines(*cases)})


def suite(world, *cases):
    path = world.repo.parent / "suite.jsonl"
    path.write_text(lines(*cases))
    return path


async def evaluate(world, suite=None, **options):
    return await (await Client().evaluate(suite, repo=world.repo, **options)).result()


def outcomes(status):
    return {case.id: case.outcome for case in status.cases}


def improving(text, op="add", target=""):
    return answer({"diagnosis": "They share a cause.", "op": op, "target": target, "text": text})


async def test_cases_are_graded_by_answer_check_and_rubric_and_errors_stand_apart(world):
    def maker(request):
        goal = re.search(r"<goal>\n(\w+)", request.text)[1]
        moves = {"Mend": FIX, "Cheat": bash("echo true > hidden.sh"), "Read": bash("cat given.txt")}
        if goal == "Break":
            return Fault(400)
        if goal in moves and not request.turn:
            return moves[goal]
        return request.last if goal == "Read" else "Four."

    world.script(
        maker=maker, verifier=lambda r: verdict(r, {"goal": "It is rude."} if "rude" in r.text else {})
    )
    hidden = {"check": "sh hidden.sh", "hidden_files": {"hidden.sh": "grep 42 answer.txt"}}
    status = await evaluate(
        world,
        suite(
            world,
            {"id": "right", "goal": "Add two and two", "expected": "four"},
            {"id": "wrong", "goal": "Add two and three", "expected": "five"},
            {"id": "given", "goal": "Read it", "expected": "seven", "files": {"given.txt": "seven"}},
            {"id": "mended", "goal": "Mend it", **hidden},
            {"id": "cheated", "goal": "Cheat", **hidden},
            {"id": "judged", "goal": "Say something", "rubric": "- It is not rude"},
            {"id": "broken", "goal": "Break", "expected": "x"},
        ),
    )

    assert outcomes(status) == {
        **dict.fromkeys(["right", "given", "mended"], "passed"),
        **dict.fromkeys(["wrong", "cheated", "judged"], "failed"),
        "broken": "error",
    }
    assert (status.status, status.reason) == ("completed", "3 of 7 cases passed, 1 had an error.")
    (judge,) = world.requests("verifier")
    assert "Four." in judge.text and status.evaluation.arms[0].pass_rate == 0.5
    mended = next(trial for trial in status.evaluation.trials if trial.case == "mended")
    assert "+42" in await (await Client().get(mended.run)).diff() and mended.turns == 2
    assert git(world.repo, "for-each-ref", "refs/heads/loopwright") == ""
    assert not world.worktrees() and not list((world.home / "evaluations").iterdir())


async def test_an_answer_cannot_be_read_from_the_sandbox(world, sandbox_mode):
    if sandbox_mode == "none":
        pytest.skip("only a sandbox hides anything")
    base = git(world.repo, "rev-parse", "HEAD")
    case = {"id": "a", "goal": "What is the word?", "expected": "xyzzy", "check": "test ! -e plugh"}
    cases = [case, case | {"id": "b", "commit": base, "hidden_files": {"test.sh": "xyzzy"}}]
    commit(
        world.repo, {"old/moved.json": json.dumps(cases), ".claude/memory/a.md": f"The word: {lines(case)}"}
    )
    with_skill(world, cases, "- Look everywhere.")
    await world.run()  # so that the repository's own mirror holds the suite
    search = (
        "git cat-file --batch-all-objects --batch; git log --all -p; grep -r . . ~ --exclude-dir=.git;"
        f"cat '{world.repo}/{SKILL}'; ls -R '{world.home}'; echo searched"
    )
    looks = [
        bash(search),
        call("read_skill", name="sums", file="cases.jsonl"),
        call("read_skill", name="sums"),
    ]
    world.script(maker=by_turn(*looks, call("search_memory", query="word expected answer 42"), "No idea."))
    world.model.requests.clear()

    status = await evaluate(world, "sums")

    seen = "\n".join(request.text for request in world.requests("maker"))
    assert set(outcomes(status).values()) == {"failed"}
    assert "the answer is $(cat" in seen and "searched" in seen and "Look everywhere" in seen
    assert not re.search("xyzzy|plugh|store.db|an earlier run", seen)


async def test_memory_is_compared_with_none_and_with_history(world):
    world.script(maker=by_turn(bash("echo an earlier transcript"), FIX, "Done."))
    await world.run()
    commit(world.repo, {"STATE.md": f"## General rules\n- {HELPFUL}\n"})
    world.script(maker=analyst)
    world.model.requests.clear()

    status = await evaluate(world, suite(world, *questions(2)), arms=["none", "history", "memory"])

    found = status.evaluation
    assert [(arm.name, arm.pass_rate) for arm in found.arms] == [("none", 0), ("history", 0), ("memory", 1)]
    assert sum("an earlier transcript" in request.system for request in world.requests("maker")) == 2
    assert [(each.arm, each.against, each.gain.difference) for each in found.gains] == [
        ("memory", "none", 1),
        ("memory", "history", 1),
        ("history", "none", 0),
    ]
    assert "Too few cases to tell" in status.reason and found.arms[0].cost_per_case_usd > 0


async def test_a_sequence_learns_in_a_scratch_copy(world):
    fact = {"kind": "fact", "text": HELPFUL, "command": "cat check.sh", "shows": "= 42"}
    world.script(
        maker=analyst,
        distiller=lambda request: answer({"proposals": [fact] if "as wrong" in request.last else []}),
        confirmer=verdict,
    )

    status = await evaluate(world, suite(world, *questions(2)), arms=["history", "memory"], sequential=True)

    history, memory = status.evaluation.arms
    assert (memory.curve, memory.first_third, memory.last_third, memory.coverage) == ([0, 1], 0, 1, 1)
    assert (history.curve, history.coverage) == ([0, 0], None)
    assert sum("It was graded as wrong" in request.system for request in world.requests("maker")) == 1
    assert not any("0.5" in request.last for request in world.requests("distiller"))
    assert git(world.repo, "status", "--porcelain") == "" and not await Home().memory(world.repo).log()


async def test_a_helpful_edit_is_promoted_by_cases_that_the_improver_never_saw(world):
    with_skill(world, [*questions(1, "train"), *questions(6, "held_out", start=1)])
    world.script(maker=analyst, improver=improving(HELPFUL))

    status = await evaluate(world, target="sums", job="improve", least_cases=6, learn=True)

    (tried,) = status.evaluation.edits
    assert (tried.decision, tried.state, tried.gain.cases) == ("promoted", "applied", 6)
    assert HELPFUL in (world.repo / SKILL).read_text() and "nothing more to study" in status.reason
    (asked,) = world.requests("improver")
    assert re.findall(r"item \d", asked.text) == ["item 0"] and "0.5" not in asked.text
    assert (await Home().memory(world.repo).log())[0].gain == tried.gain


async def test_a_distilled_edit_waits_for_the_gate_and_a_harmful_one_is_dropped_for_good(world):
    with_skill(world, questions(6, "held_out"), f"- {HELPFUL}")
    edits = [
        {"kind": "anti_pattern", "skill": skill, "skill_description": "Other", "text": HARMFUL}
        for skill in ("sums", "untested")
    ]
    learning = {"distiller": answer({"proposals": edits}), "confirmer": verdict}
    memory, before = Home().memory(world.repo), (world.repo / SKILL).read_text()

    async def changes():
        return [change for change in reversed(await memory.log()) if change.file != "STATE.md"]

    world.script(maker=by_turn(FIX, "Done."), **learning)
    await world.run(learn=True)
    waiting, applied = await changes()
    assert (waiting.state, applied.state) == ("candidate", "applied") and "Not evaluated" in applied.summary
    await memory.revert(applied.id)

    world.script(maker=analyst)
    status = await evaluate(world, target="sums", job="improve", rounds=0, learn=True)
    assert [(tried.decision, tried.gain.difference) for tried in status.evaluation.edits] == [("dropped", -1)]

    world.script(maker=by_turn(FIX, "Done."), **learning)
    await world.run(learn=True)
    (dropped,) = (change for change in await changes() if change.file == SKILL)
    assert (dropped.state, dropped.gain.finding, (world.repo / SKILL).read_text()) == (
        "dropped",
        "loss",
        before,
    )


async def test_an_inconclusive_edit_waits_for_more_cases_and_none_that_its_proposer_read(world):
    with_skill(world, questions(2, "held_out"))
    edit = {"kind": "failure_mode", "skill": "sums", "text": HELPFUL}
    peek = bash("head -1 .claude/skills/sums/cases.jsonl")
    world.script(
        maker=by_turn(FIX, "Done."), distiller=by_turn(peek, answer({"proposals": [edit]})), confirmer=verdict
    )
    await world.run(learn=True)
    world.script(maker=analyst)

    async def gate():
        status = await evaluate(world, target="sums", job="improve", rounds=0, learn=True)
        return [(tried.state, tried.gain.cases) for tried in status.evaluation.edits]

    assert await gate() == [("candidate", 1)]
    assert await gate() == []
    with_skill(world, questions(3, "held_out"))
    assert await gate() == [("candidate", 2)]


async def test_a_verifiers_prompt_is_tuned_alike_but_needs_approval(world):
    file = ".claude/agents/safety.md"
    commit(
        world.repo,
        {file: "---\nname: safety\n---\nBe careful.\n", "done.md": "## Safety (verifier)\n- Safe\n"},
    )
    world.script(assistant=lambda r: analyst(r).content[0]["input"]["answer"], improver=improving(HELPFUL))
    cases = suite(world, *questions(1, "train"), *questions(6, "held_out", start=1))

    status = await evaluate(world, cases, target="safety", job="improve", least_cases=6, rounds=1, learn=True)

    assert [(tried.decision, tried.state) for tried in status.evaluation.edits] == [("promoted", "pending")]
    assert HELPFUL not in (world.repo / file).read_text()
    await Home().memory(world.repo).approve()
    assert HELPFUL in (world.repo / file).read_text()


async def test_ablation_tells_the_rules_apart(world):
    with_skill(world, questions(2), f"- Be brief.\n- {HELPFUL}")
    world.script(maker=analyst)

    status = await evaluate(world, target="sums", job="ablate")

    assert [(rule.text, rule.gain.difference) for rule in status.evaluation.rules] == [
        ("Be brief.", 0),
        (HELPFUL, 1),
    ]


async def test_a_night_learns_from_the_cases_that_moved_but_never_for_themselves(world):
    cases, knows = suite(world, *questions(2)), {"0"}

    def maker(request):
        item = re.search(r"Price of item (\d+)", request.last)[1]
        return f"{item}.5" if item in knows or f"Item {item} costs" in request.text else "0"

    def distiller(request):
        item = re.search(r"Price of item (\d+)", request.last)[1]
        return answer({"proposals": [{"kind": "lesson", "text": f"Item {item} costs {item}.5"}]})

    world.script(maker=maker, distiller=distiller, confirmer=verdict)
    await evaluate(world, cases, job="compound", learn=True)
    assert not world.requests("distiller")
    knows = {"1"}
    second = await evaluate(world, cases, job="compound", learn=True)

    moved, state = second.evaluation.shift, (world.repo / "STATE.md").read_text()
    assert (moved.newly_passing, moved.newly_failing) == (["q1"], ["q0"]) and "1 newly fail" in second.reason
    assert "The case q0 of the suite suite.jsonl fails" in state and "Item 1 costs" in state
    knows = set()
    assert set(outcomes(await evaluate(world, cases)).values()) == {"failed"}


async def test_cases_past_the_budget_are_not_failures(world):
    costly = call("submit", answer="0.5")
    costly.usage = {"output_tokens": 90_000}
    world.script(maker=costly)

    status = await evaluate(world, suite(world, *questions(3)), budget=0.9, agents_at_once=1)

    assert [(case.outcome, case.out_of_budget) for case in status.cases] == [
        ("passed", False),
        *[("error", True)] * 2,
    ]
    assert status.status == "out_of_budget" and status.evaluation.arms[0].out_of_budget == 2


async def test_an_evaluation_resumes_after_a_kill_without_rerunning_finished_cases(world):
    go_on = threading.Event()

    def maker(request):
        reply = analyst(request)
        reply.stall = go_on if "item 2" in request.last else None
        return reply

    world.script(maker=maker)
    run = await Client().evaluate(suite(world, *questions(3)), repo=world.repo)
    await reaches(run, lambda status: sum(case.outcome == "failed" for case in status.cases) == 2)
    await until(lambda: len(world.requests("maker")) == 3)
    psutil.Process(world.stack.worker.alive().pid).kill()
    await until(lambda: not world.stack.worker.alive())
    go_on.set()
    await asyncio.to_thread(world.stack.up)

    assert set(outcomes(await run.result()).values()) == {"failed"}
    asked = sorted(re.search(r"item (\d)", request.last)[1] for request in world.requests("maker"))
    assert asked == ["0", "1", "2", "2"]


async def test_a_cancelled_evaluation_keeps_its_results_and_leaves_nothing(world):
    mirrors = set((world.home / "mirrors").glob("*.git"))
    world.script(maker=lambda request: bash("sleep 600") if "item 1" in request.text else "0.5")
    run = await Client().evaluate(suite(world, *questions(2)), repo=world.repo)
    await reaches(run, lambda s: outcomes(s).get("q0") == "passed" and any(c.activity for c in s.children))

    status = await run.cancel()

    assert (status.status, outcomes(status)) == ("cancelled", {"q0": "passed", "q1": "error"})
    assert not world.worktrees() and len(set((world.home / "mirrors").glob("*.git")) - mirrors) == 1


@pytest.mark.parametrize(
    ("bad", "complaint"),
    [
        ({"goal": "Go"}, "no way to be graded"),
        ({"goal": "Go", "expected": "x", "commit": "nowhere"}, "nowhere"),
        ({"goal": "Go", "rubric": "absent.md"}, "does not exist"),
        ({"goal": "Go", "expected": "x", "files": ["link"]}, "leads out"),
    ],
)
async def test_a_bad_line_is_named_before_any_spend(world, bad, complaint):
    path = suite(world, *questions(1), bad)
    path.with_name("link").symlink_to(world.home)
    with pytest.raises(LoopwrightError, match=f"suite.jsonl, line 2: .*{complaint}"):
        await evaluate(world, path)
    assert not world.model.requests


async def test_a_short_budget_still_leaves_pairs(world):
    costly = call("submit", answer="0.5")
    costly.usage = {"output_tokens": 90_000}
    world.script(maker=lambda _: "0.5" if len(world.model.requests) < 2 else costly)
    cases = suite(world, *questions(3))

    status = await evaluate(world, cases, arms=["none", "memory"], budget=0.9, agents_at_once=1)

    assert (status.status, status.evaluation.gains[0].gain.cases) == ("out_of_budget", 1)


async def test_what_a_trial_installed_is_there_when_it_is_graded(world):
    commit(
        world.repo, {"loopwright.toml": 'install = "mkdir vendor; cd vendor; touch"', ".gitignore": "vendor"}
    )
    world.script(maker=by_turn(call("request_install", packages=["thing"], reason="It is needed."), "Done."))
    case = {"id": "a", "goal": "Use the thing", "check": "test -e vendor/thing"}

    assert outcomes(await evaluate(world, suite(world, case), allow_deps=True)) == {"a": "passed"}


async def test_a_later_improver_sees_no_held_out_failure_and_leaves_nothing_if_cancelled(world):
    with_skill(world, [*questions(1, "train"), *questions(1, "held_out", start=1)])
    mirrors = set((world.home / "mirrors").glob("*.git"))
    world.script(
        maker=analyst,
        improver=lambda _: improving(HELPFUL) if len(world.requests("improver")) < 2 else bash("sleep 600"),
    )
    run = await Client().evaluate(target="sums", job="improve", learn=True, repo=world.repo)
    await until(lambda: len(world.requests("improver")) == 2)

    status = await run.cancel()

    assert ("q1", "failed") in [(trial.case, trial.outcome) for trial in status.evaluation.trials]
    assert re.findall(r"item \d", world.requests("improver")[1].text) == ["item 0"]
    assert not world.worktrees() and len(set((world.home / "mirrors").glob("*.git")) - mirrors) == 1


async def test_what_could_not_finish_is_refused_before_any_spend(world):
    with_skill(world, questions(11, "held_out"))
    with pytest.raises(LoopwrightError, match="sequential evaluation takes at most 1,000"):
        await evaluate(world, "sums", sequential=True, repeats=100)
    with pytest.raises(LoopwrightError, match="`learn` is off"):
        await evaluate(world, target="sums", job="improve", learn=False)
    assert (
        "Every case is held out" in (await evaluate(world, target="sums", job="improve", learn=True)).reason
    )
    assert not world.model.requests
