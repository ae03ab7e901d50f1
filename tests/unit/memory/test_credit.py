"""Credit by outcome: the decisions first, and then real runs. The model is scripted."""

import time
from collections import Counter
from datetime import date, timedelta

import pytest
from activity_steps import distill, distill_task, make, proposing, run_agent
from harness import commit, git
from in_process import json_here, run_here
from memory_entries import entries

from loopwright import Client
from loopwright.client.home import Home
from loopwright.domain.agent.schema import Prompt
from loopwright.domain.runs.outcomes import outcome_of_chain, outcome_of_run
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.workspace.obstacles import CANNOT_PASS
from loopwright.features.memory.logic.credit import credits_of
from loopwright.features.memory.logic.entry_text import write_entry
from loopwright.features.memory.logic.stats import costs_of
from loopwright.features.memory.schema.credit import Attempt, Spending
from loopwright.features.memory.schema.distill import DistillRequest
from loopwright.features.memory.schema.entries import MemoryEntry
from loopwright.testing import by_turn, call, refusal, verdict

BILLING = ".claude/skills/billing/SKILL.md"
SKILL = """\
---
name: billing
description: Use when adding, removing or repricing a billing plan
---
Prices are in cents.

## Eval suite

`cases.jsonl`

## Anti-patterns

"""


@pytest.mark.parametrize(
    ("status", "reason", "judged", "outcome"),
    [
        ("verified", "", "", "passed"),
        ("running", "", "passed", "passed"),
        ("running", "", "gaps", None),
        ("stalled", "", "", "failed"),
        ("rejected", "", "", "failed"),
        ("blocked", "The maker is blocked: no idea.", "", "failed"),
        ("blocked", f"The maker is blocked: {CANNOT_PASS}", "", None),
        ("blocked", "The request for approval expired unanswered.", "", None),
        ("unverified", "", "gaps", "failed"),
        ("unverified", "The API is overloaded.", "unverified", None),
        *((status, "", "gaps", None) for status in ("cancelled", "error", "timed_out", "refused")),
    ],
)
def test_only_an_ending_that_judges_the_work_is_evidence(status, reason, judged, outcome):
    assert outcome_of_run(RunStatus(id="a", status=status, reason=reason), judged) == outcome


@pytest.mark.parametrize(
    ("outcomes", "fates", "by_command", "outcome"),
    [
        (["failed", "passed", None], ["open"], False, "passed"),
        (["failed"], ["edited"], False, "merged"),
        (["passed"], ["discarded", "merged"], False, "merged"),
        (["passed"], ["discarded"], True, "discarded"),
        (["passed"], ["discarded"], False, "vanished"),
        ([None], ["discarded"], True, None),
    ],
)
def test_a_chain_has_one_outcome(outcomes, fates, by_command, outcome):
    assert outcome_of_chain(outcomes, fates, by_command) == outcome


def credit_after(*history):
    """Each step is an outcome, a goal, and the rule's part: named, given or absent."""
    attempts = [
        Attempt(
            goal,
            outcome,
            time.time() + n,
            {"rule"} if part else set(),
            {"rule"} if part == "named" else set(),
        )
        for n, (outcome, goal, part) in enumerate(history)
    ]
    return credits_of(attempts)["rule"]


def losses(goals, part="named", outcome="failed"):
    return [(outcome, goal, part) for goal in goals]


@pytest.mark.parametrize(
    ("history", "is_archived"),
    [
        (losses("abc"), True),
        (losses("aaaaaaaa"), False),
        ([*losses("ab"), ("passed", "c", "given"), *losses("de")], False),
        ([*[("merged", "z", "named")] * 3, *losses("abc")], False),
        (losses("abcdefgh", "given"), False),
        ([("merged", "z", ""), *losses("abcde", "given")], False),
        ([("merged", "z", ""), *losses("abcdef", "given", "discarded")], True),
    ],
)
def test_an_entry_keeps_losing_only_if_the_losses_point_at_it(history, is_archived):
    assert credit_after(*history).keeps_losing(date.min) == is_archived


def test_a_deleted_branch_is_a_loss_only_where_merges_can_be_seen():
    unseen = credit_after(*losses("abc", outcome="vanished"))
    assert unseen.renewed and not unseen.keeps_losing(date.min)
    seen = credit_after(("merged", "z", ""), *losses("abc", outcome="vanished"))
    assert not seen.renewed and seen.keeps_losing(date.min)


def test_the_cost_of_learning_is_told_from_work_and_from_measuring():
    costs = costs_of(
        Spending(*each)
        for each in [
            ("goal", "", "maker", 80),
            ("goal", "", "distiller", 1),
            ("distill", "corrections", "confirmer", 2),
            ("distill", "dream", "distiller", 3),
            ("evaluate", "improve", "maker", 10),
            ("evaluate", "compound", "distiller", 4),
            ("evaluate", "compound", "maker", 100),
            ("evaluate", "run", "distiller", 200),
        ]
    )
    assert (costs.work_usd, costs.learning_usd, costs.evals_usd, costs.learning_share) == (80, 20, 300, 0.2)
    assert costs.learning_parts_usd == {"distiller": 5, "confirmer": 2, "upkeep": 3, "skill_improvement": 10}


def old_entries(section, *ids):
    day = date.fromisoformat(time.strftime("%F")) - timedelta(90)
    old = (MemoryEntry(id=name, section=section, text=f"Mind the {name}.", date=day) for name in ids)
    return "".join(f"{line}\n" for entry in old for line in write_entry(entry))


async def records(activities):
    stats = await Home().memory(activities.repo).stats()
    found = (*stats.consulted, *stats.skills_consulted)
    return {each.id: (each.merged, each.failed, each.discarded) for each in found if "Run " not in each.text}


async def tidy(activities):
    await activities.call("tidy_memory", (await activities.open(kind=DistillRequest)).key)


async def test_a_rule_followed_into_a_failed_run_ranks_last_and_is_not_renewed(activities):
    repo, spent = activities.repo, Counter()
    (repo / "STATE.md").write_text(f"## General rules\n{old_entries('rules', 'bad', 'good', 'idle')}")
    for rule, status in (("bad", "max_iterations"), ("good", "verified")):
        run, _ = await make(activities, f"touch {rule}")
        activities.script(distiller=proposing(used=[rule]))
        await distill(activities, distill_task(run, "max_iterations"))
        spent.update({cost.role: cost.cost_usd for cost in (await run.close(status)).costs})

    stats = json_here(repo, "memory", "stats")
    assert [(each["id"], each["failed"]) for each in stats["consulted"]] == [
        ("good", 0),
        ("idle", 0),
        ("bad", 1),
    ]
    assert stats["costs"]["learning_usd"] == pytest.approx(spent["distiller"])
    assert stats["costs"]["work_usd"] == pytest.approx(spent["maker"])
    assert "Learning cost $" in run_here(repo, "memory", "stats").stdout
    await tidy(activities)
    assert [entry.id for entry in entries(repo, "rules")] == ["good"]


async def test_a_later_merge_or_discard_counts_by_itself_and_a_chain_counts_once(activities):
    repo = activities.repo
    (repo / "STATE.md").write_text(f"## General rules\n{old_entries('rules', 'rule')}")

    async def ended(status, **options):
        run, _ = await make(activities, f"touch {time.time()}", **options)
        return await run.close(status)

    first = await ended("stalled")
    second, unwanted = await ended("verified", continues=first.id), await ended("verified")
    await ended("stalled", context="An outsider's text.")
    await (await activities.open()).close("out_of_budget")
    assert await records(activities) == {"rule": (0, 0, 0)}

    git(repo, "merge", "-q", second.branch)
    await (await Client().get(unwanted.id)).discard("Too bold")
    assert (await records(activities))["rule"] == (1, 0, 1)


async def test_the_parts_of_a_run_count_once_and_their_skills_reach_the_verifier_of_the_whole(activities):
    commit(activities.repo, {BILLING: SKILL})
    activities.script(maker=by_turn(call("read_skill", name="billing"), "Done."), verifier="Fine.")
    root = await activities.open()
    request = await root.put(AgentRequest(goal="A part", repo=str(activities.repo), role="maker"))
    for name in "ab":
        await run_agent(activities, root.run, ChildTask(name=name, kind="agent", request=request))
    await root.turn(root.agent("verifier", Prompt(template="task")))
    await root.close("stalled")
    assert "in cents" in activities.requests("verifier")[-1].system
    assert await records(activities) == {"skill:billing": (0, 1, 0)}


async def test_the_maker_chooses_a_skill_and_what_it_read_reaches_the_verifier_and_the_record(activities):
    commit(activities.repo, {BILLING: SKILL + old_entries("anti_patterns", "trap")})
    activities.script(maker="Done.", verifier=by_turn(call("read_skill", name="billing"), verdict))
    unrelated = await activities.open("Make `schedule(plan: Plan, billing: bool)` add retries")
    await unrelated.converse()
    await unrelated.converse(unrelated.agent("verifier", Prompt(template="task")))
    await unrelated.close("stalled")
    assert not any("in cents" in request.system for request in activities.model.requests)

    activities.script(maker=by_turn(call("read_skill", name="billing"), "Done."), verifier="Fine.")
    run = await activities.open("Pro should cost $35")
    await run.converse()
    await run.turn(run.agent("verifier", Prompt(template="task")))
    assert "- billing: Use when adding, removing or repricing" in activities.requests("maker")[-1].system
    assert "in cents" in activities.requests("verifier")[-1].system
    await run.close("stalled")
    assert "Read the Skill billing" in [event.text for event in (await run.status()).events]
    assert await records(activities) == {"trap": (0, 1, 0), "skill:billing": (0, 1, 0)}


async def test_a_refusal_under_a_skill_sends_the_next_run_that_reads_it_to_the_fallback(activities):
    commit(activities.repo, {BILLING: SKILL})

    async def models_asked(goal, *turns):
        activities.script(maker=by_turn(*turns))
        run, before = await activities.open(goal), len(activities.requests("maker"))
        await run.converse()
        return [request.model for request in activities.requests("maker")[before:]]

    read, replies = call("read_skill", name="billing"), iter([refusal(), "Done."])
    usual, _, fallback = await models_asked("One", read, lambda _: next(replies))
    assert await models_asked("Two", read, "Done.") == [usual, fallback]
    assert await models_asked("Three", "Done.") == [usual]


async def test_a_removal_from_a_skill_with_a_suite_needs_no_gate(activities):
    repo = activities.repo
    commit(repo, {BILLING: SKILL + old_entries("anti_patterns", "stale", "wrong")})
    activities.script(distiller=proposing({"op": "retire", "target": "wrong", "text": "It misled."}))
    await distill(activities, distill_task(await activities.open(), "stalled"))
    assert [entry.id for entry in entries(repo, "anti_patterns", BILLING)] == ["stale"]
    await tidy(activities)
    assert entries(repo, "anti_patterns", BILLING) == []


def test_a_suspended_entry_is_marked_and_counted(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
    git(tmp_path, "init", "-q")
    entry = MemoryEntry(id="rule", section="rules", text="Be bold.", suspended="run a was discarded")
    (tmp_path / "STATE.md").write_text("\n".join(["## General rules", *write_entry(entry)]))
    assert "Be bold. [suspended]" in run_here(tmp_path, "memory", "show").stdout
    assert json_here(tmp_path, "memory", "show")["entries"][0]["suspended"] == entry.suspended
    assert json_here(tmp_path, "memory", "stats")["suspended"] == 1
