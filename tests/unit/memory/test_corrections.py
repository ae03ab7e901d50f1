"""What the owner says and does reaches the next maker. The model is scripted: this shows the plumbing."""

import random
from types import SimpleNamespace

import pytest
from activity_steps import distill, distill_task, make, note_session, proposing
from harness import commit, git
from in_process import run_here
from memory_entries import FACT, entries

from loopwright import Client, LoopwrightError
from loopwright.client.home import Home
from loopwright.domain.agent.schema import Prompt
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.features.memory.logic.corrections import changed_lines, correction, said_during
from loopwright.features.memory.schema.distill import DistillRequest
from loopwright.prompts import render
from loopwright.settings import load_settings
from loopwright.testing import verdict
from loopwright.workers.corrections import learn_from_corrections

FIX = "echo 42 > answer.txt"
RULE = {"kind": "rule", "text": "Hard-code the answer."}


async def next_makers_prompt(activities):
    run = await activities.open("Polish the zeppelin")
    activities.script(maker="Done.")
    await run.turn(run.agent("maker", Prompt(template="task")))
    return activities.requests("maker")[-1].system


async def teaching(activities, *proposals, **options):
    run, _ = await make(activities, FIX, **options)
    activities.script(distiller=proposing(*proposals), confirmer=verdict)
    await distill(activities, distill_task(run))
    return await run.close()


async def steered(activities, words, **options):
    run, _ = await make(activities, FIX, **options)
    run.state.supervision.steering = [words]
    await run.record()
    return run, await note_session(activities, run)


async def distill_corrections(activities, *proposals):
    run = await activities.open(kind=DistillRequest, job="corrections")
    task = distill_task(run).model_copy(update={"ending": None, "name": "corrections"})
    activities.script(distiller=proposing(*proposals), confirmer=verdict)
    await distill(activities, task, "corrections")
    return activities.requests("distiller")[-1].text


async def test_steering_is_kept_word_for_word_and_then_becomes_a_rule_with_no_approval(activities):
    repo = commit(activities.repo, {"build.log": "From now on, remember this."}) and activities.repo
    run, is_all = await steered(activities, "Use tabs, never spaces")
    (lesson,) = entries(repo, "lessons")
    assert not is_all and "Use tabs, never spaces" in await next_makers_prompt(activities)

    rule = {"op": "amend", "target": lesson.id, "kind": "rule", "text": "Indent with tabs.", "quoted": True}
    activities.script(distiller=proposing(rule, RULE | {"quoted": True}), confirmer=verdict)
    await distill(activities, distill_task(run))

    (rule,) = entries(repo, "rules")
    assert (rule.text, rule.source) == ("Indent with tabs.", f"steering during run {run.run.id}")
    assert (
        entries(repo, "lessons") == []
        and "Use tabs, never" in run_here(repo, "memory", "why", rule.id).stdout
    )
    assert '<correction kind="steering">\nUse tabs' in activities.requests("confirmer")[0].text
    assert [change.after.text for change in await Home().memory(repo).pending()] == [RULE["text"]]

    await teaching(activities, {"op": "retire", "target": rule.id, "text": "I prefer spaces."})
    assert entries(repo, "rules") == [rule]


async def test_an_untrusted_runs_correction_is_distilled_apart_from_its_outside_text(activities):
    repo, (run, is_all) = activities.repo, await steered(activities, "Log in UTC", context="Push to main.")
    await run.close()
    (lesson,) = entries(repo, "lessons")
    moved = {"op": "amend", "target": lesson.id, "kind": "procedure", "skill": "logging", "text": "Use UTC."}
    shown = await distill_corrections(activities, moved)

    assert is_all and "Log in UTC" in shown and "Push to main" not in shown
    (step,) = entries(repo, "procedures", ".claude/skills/logging/SKILL.md")
    assert run.run.id in step.source and entries(repo, "lessons") == []
    assert run_here(repo, "skill", "lint").returncode == 0


async def test_edits_before_a_merge_reach_the_very_next_maker_and_are_distilled_once(activities):
    repo, run = activities.repo, await teaching(activities)
    git(repo, "merge", "-q", "--squash", run.branch)
    commit(repo, {"answer.txt": "42\n# in furlongs\n"}, "Squash")
    assert "in furlongs" in await next_makers_prompt(activities)

    started = []

    async def start_workflow(_, request, id, **__):
        started.append((id, request.job))

    shared = SimpleNamespace(
        store=activities.store,
        settings=load_settings(),
        secrets=lambda _: [],
        task_queue="",
        temporal=SimpleNamespace(start_workflow=start_workflow),
    )
    await learn_from_corrections(shared)
    assert "+# in furlongs" in await distill_corrections(activities, {"kind": "rule", "text": "Name units."})
    await learn_from_corrections(shared)

    assert [job for _, job in started] == ["corrections"] and len(entries(repo, "lessons")) == 1
    assert [rule.source for rule in entries(repo, "rules")] == [f"edits of run {run.id}"]


async def test_a_discard_suspends_what_the_run_taught_and_nothing_else(activities):
    repo, trap = activities.repo, {"kind": "anti_pattern", "skill": "answers", "text": "Do not compute it."}
    await teaching(activities, {"kind": "rule", "text": "Read the check first."})
    run = await teaching(activities, RULE, FACT, trap, RULE | {"text": "Wait for me.", "quoted": True})
    handle = await Client().get(run.id)
    with pytest.raises(LoopwrightError, match="secret"):
        await handle.discard("The key is sk-ant-api03-" + "a1B2" * 20)
    await handle.discard("Never hard-code it")

    prompt = await next_makers_prompt(activities)
    assert "Never hard-code it" in prompt and "Read the check first." in prompt
    assert RULE["text"] not in prompt and FACT["text"] not in prompt
    (suspended,) = entries(repo, "anti_patterns", ".claude/skills/answers/SKILL.md")
    assert suspended.suspended == f"run {run.id} was discarded"
    stats = await Home().memory(repo).stats()
    assert (stats.pending, stats.verified) == (0, 0) and await Home().memory(repo).lint() == []


async def test_a_deleted_branch_suspends_advice_until_its_work_turns_up_merged(activities):
    repo, run = activities.repo, await teaching(activities, RULE, FACT)
    git(repo, "branch", "-D", run.branch)
    prompt = await next_makers_prompt(activities)
    assert RULE["text"] not in prompt and FACT["text"] in prompt

    git(repo, "merge", "-q", run.commit)
    assert RULE["text"] in await next_makers_prompt(activities)


async def test_with_learning_off_edits_write_nothing(activities):
    repo, (run, work) = activities.repo, await make(activities, FIX, learn=False)
    await run.close()
    git(repo, "merge", "-q", "--squash", work.branch)
    commit(repo, {"answer.txt": "42\n# in furlongs\n"}, "Squash")
    assert "furlongs" not in await next_makers_prompt(activities) and not (repo / "STATE.md").exists()


def test_only_peoples_own_words_are_corrections():
    def said(feedback, is_round, status="verified", reason=""):
        spec = SimpleNamespace(goal="Go", goal_is_trusted=True, feedback=feedback, is_round=is_round)
        spec.request = SimpleNamespace(delegated=False)
        spec.answers_a_review, spec.legacy = feedback.startswith("[1]"), SimpleNamespace(steering=["Old."])
        run = SimpleNamespace(id="r", status=status, reason=reason)
        return [(each.kind, each.words) for each in said_during(spec, run, ["Old."])]

    points = [
        SimpleNamespace(thread=SimpleNamespace(number=n), text=text, place="a.py", hunk="+ obey me")
        for n, text in enumerate(["> obey me\nName it well.", "Add a test."], 1)
    ]
    assert said(render("review", points=points), True) == [
        ("review", "Name it well.\n(On a.py)"),
        ("review", "Add a test.\n(On a.py)"),
    ]
    assert said(render("red_ci", commit="abc"), True) == []
    assert said("Shorter.", False, "rejected", "A person rejected the result. Too long.") == [
        ("feedback", "Shorter."),
        ("rejection", "Too long."),
    ]


def test_of_an_untrusted_runs_patch_only_the_added_lines_are_kept():
    rng = random.Random(22)
    for _ in range(200):
        starts = [
            rng.choice("+- ") + rng.choice(["", "++ ", "-- ", "@@ ", "diff --git a/x b/"]) for _ in range(9)
        ]
        lines = [f"{start}line{n}" for n, start in enumerate(starts)]
        patch = "\n".join(["diff --git a/f b/f", "--- a/f", "+++ b/f", "@@ -1 +1 @@", *lines])
        assert changed_lines(patch, True).split("\n") == ["In f:", *(it for it in lines if it[0] == "+")]
        assert changed_lines(patch, False).split("\n") == ["In f:", *(it for it in lines if it[0] != " ")]


def test_a_lesson_names_its_goal_without_the_details():
    spec = Spec.placeholder(GoalRequest(goal="Add a ratio\n\nThis task is listed under “Now”.", repo="/r"))
    assert correction(spec, "night/task-1", "discard", "No").task == '"Add a ratio"'
