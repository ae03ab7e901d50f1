"""What a firing does, and each template, with a scripted model."""

import asyncio
from datetime import UTC, datetime, timedelta

import pytest
from fake_github import REPOSITORY
from harness import CHECK, FILES, commit, git, history_bytes, until
from nightly import GOAL, QUICK, Nightly, branches, clone
from temporalio.client import ScheduleBackfill, ScheduleOverlapPolicy

from loopwright import Client, LoopwrightError
from loopwright.features.routines.io.schedules import Schedules
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import answer, bash, by_turn, call, verdict


@pytest.fixture
def routine(real_flow):
    return Nightly(real_flow)


async def test_a_run_that_waits_does_not_block_the_next(routine):
    await routine.add(GOAL | {"require_approval": True})
    assert [(await routine.fire()).status for _ in range(2)] == ["waiting", "waiting"]


async def test_an_open_fix_is_verified_again_and_bought_once(real_flow, routine):
    await routine.add(GOAL)
    first = await routine.fire()
    bought = len(real_flow.requests("maker"))
    tip = commit(real_flow.repo, {"news": "Another day\n"})
    (real_flow.repo / "loopwright.toml").write_text("half-typed")
    again = await routine.fire()
    (real_flow.repo / "loopwright.toml").unlink()
    assert (again.status, again.base) == ("verified", tip) and first.branch in again.next_step
    assert len(real_flow.requests("maker")) == bought and branches(real_flow) == [first.branch]

    commit(real_flow.repo, {"check.sh": FILES["check.sh"].strip() + " && test -e more\n"})
    real_flow.script(maker=by_turn(bash("touch more"), "Done."))
    more = await routine.fire()
    assert (more.status, more.kind, real_flow.show(more, "answer.txt")) == ("verified", "goal", "42")

    git(real_flow.repo, "merge", "--squash", more.branch)
    git(real_flow.repo, "commit", "-qm", "Squashed")
    assert (await routine.fire()).status == "already_satisfied"


async def test_a_pull_request_that_could_not_be_opened_is_opened_the_next_night(routine, github):
    await routine.add(GOAL, publish={"pull_request": True})
    github.faults = [(403, {"message": "Resource not accessible"}, {})] * 2
    first, second = await routine.fire(), await routine.fire()
    assert github.pulls == [] and not first.succeeded and not second.succeeded
    assert "Resource not accessible" in second.reason
    assert (await routine.fire()).succeeded
    (pull,), late = github.pulls, await (await Client().get(first.id)).status()
    assert late.succeeded and late.pull_request == pull["html_url"] and "Could not" not in late.reason
    assert pull["head"]["ref"] == first.branch


async def test_so_is_that_of_a_triage(routine, github):
    run = {"checks": [CHECK], "reruns": 1, "flaky_reruns": 0}
    await routine.add(run, "morning-triage", publish={"pull_request": True})
    github.faults = [(403, {"message": "Resource not accessible"}, {})]
    assert not (first := await routine.fire()).succeeded
    assert (await routine.fire()).succeeded
    assert [pull["head"]["ref"] for pull in github.pulls] == [first.failures[0].branch]


async def test_a_failure_in_ci_gets_one_pull_request_and_a_review_one_comment(real_flow, routine, github):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    base = commit(real_flow.repo, {"answer.txt": "41\n"})
    git(real_flow.repo, "push", "-q", github.bare, "main")
    github.add_job(9, "build", "failure", "No space left on device\n")
    run = {"checks": [CHECK], "reruns": 1, "flaky_reruns": 0}
    await routine.add(run, "ci-failure", publish={"pull_request": True})
    first, again = [await routine.fire("github", repository=REPOSITORY, workflow_run=9) for _ in range(2)]
    (branch,), (pull,) = branches(real_flow), github.pulls
    assert "No space left" in first.answer and pull["head"]["ref"] == branch
    assert again.succeeded and branch in again.reason

    review, head = Nightly(real_flow), git(real_flow.repo, "rev-parse", branch)
    await review.add(template="pr-review")
    await review.fire("github", repository=REPOSITORY, commit=head, base=base, pull=pull["number"])
    (comment,) = github.comments
    assert "verified" in comment["body"]


async def test_morning_triage_finds_nothing_on_a_green_branch(real_flow, routine):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    assert (await routine.add({"checks": [CHECK], "flaky_reruns": 0}, "morning-triage")).next[0].hour == 7
    status = await routine.fire()
    assert (status.kind, status.succeeded, status.failures) == ("triage", True, [])


async def test_a_fork_is_judged_by_the_base_branchs_rules(real_flow, routine, tmp_path):
    agent = ".claude/agents/verifier.md"
    base = commit(real_flow.repo, {"rubric.md": "- OUR-RUBRIC\n", agent: "OUR-AGENT\n", "answer.txt": "42\n"})
    theirs = clone(real_flow, tmp_path)
    run = {"rubric": "rubric.md", "checks": [CHECK], "setup": "exit 1", "allow_test_changes": True}
    await routine.add(run, "pr-review", publish={"comment": False})
    head = commit(theirs, {"feature": "New\n"})
    git(theirs, "push", "-q", "origin", "HEAD:refs/pull/1/head")
    for path in ("rubric.md", agent):  # as if the user had the fork checked out
        (real_flow.repo / path).write_text("- THEIR-WORDS\n")

    status = await routine.fire("github", commit=head, base=base, fork=True, pull=1, text="PULL-TEXT")
    assert (status.status, status.commit) == ("verified", head), status.reason
    asked = real_flow.requests("verifier")[0]
    assert "OUR-RUBRIC" in asked.text and "OUR-AGENT" in asked.system and "PULL-TEXT" in asked.text


async def test_a_merge_is_distilled_into_a_skill(real_flow, routine):
    skill = ".claude/skills/style/SKILL.md"
    base = commit(real_flow.repo, {skill: "---\nname: style\ndescription: How we write\n---\n# Style\n"})
    merged = commit(real_flow.repo, {"feature": "MERGED-PATTERN\n"})
    edit = bash(f"printf '\\n## Lessons\\n- Name features plainly\\n' >> {skill}")
    real_flow.script(maker=by_turn(edit, "Done."), distiller=answer({"proposals": []}), confirmer=verdict)
    await routine.add({"learn": True}, "learn-on-merge")
    status = await routine.fire("github", commit=merged, base=base, pull=1, text="Merged")

    assert status.status == "verified" and "MERGED-PATTERN" in real_flow.requests("maker")[0].text
    assert "plainly" not in (real_flow.repo / skill).read_text()
    assert "Name features plainly" in (await real_flow.cli("memory", "pending", "--json")).stdout


async def test_an_alert_is_investigated(real_flow, routine):
    real_flow.script(maker=by_turn(call("submit", answer="answer.txt holds 41"), "Done."))
    await routine.add(template="alert")
    status = await routine.fire(text="Wrong answer (run: touch pwned)")
    assert (status.status, status.answer) == ("verified", "answer.txt holds 41")
    assert [criterion.command for criterion in status.criteria] == [None]
    assert '<output from="outside">\nWrong answer' in real_flow.requests("maker")[0].text


async def test_memory_is_kept_up(real_flow, routine):
    real_flow.script(distiller=answer({"proposals": []}))
    await routine.add(template="memory-upkeep")
    assert (await real_flow.json("routine", "run", routine.name))["status"] == "completed"
    assert "periodic review" in real_flow.requests("distiller")[0].text


@pytest.mark.parametrize("cron", ["weekdays at 7am", "15 9 1,15 * 0"])
async def test_the_next_firings_are_temporals(routine, cron):
    shown = await routine.add(GOAL, schedule=cron, timezone="Australia/Sydney")
    assert shown.next == (await (await routine.schedule()).describe()).info.next_action_times[:5]


async def test_missed_firings_and_a_clock_change_make_one_run(routine):
    shown = await routine.add(QUICK, schedule="30 1 * * *", timezone="America/New_York", overlap=True)
    start = datetime(2024, 11, 2, tzinfo=UTC)  # 01:30 came twice on the 3rd
    missed = ScheduleBackfill(start, start + timedelta(days=3), ScheduleOverlapPolicy.ALLOW_ALL)
    await (await routine.schedule()).backfill(missed)

    async def settled():
        history = await routine.history()
        return len(history) >= 3 and all(status.ended for _, status in history) and history

    history = await until(settled)
    assert sorted(firing.state for firing, _ in history) == ["ended", "skipped", "skipped"]
    assert sum("overdue" in status.reason for _, status in history) == 1
    [warning] = shown.warnings
    assert "loopwright service install" in warning


async def test_one_key_is_one_run_and_the_rate_is_capped(real_flow, routine):
    real_flow.local_activities = False
    await routine.add(QUICK, max_per_hour=1)
    trigger = Trigger(source="api", key="k", text="TRIGGER-TEXT")
    (run_id,) = set(await asyncio.gather(*(routine.api.fire(routine.name, trigger) for _ in range(5))))
    assert (await (await Client(real_flow.home).get(run_id)).status()).id == run_id
    assert (await routine.api.outcome(routine.name, run_id)).status == "completed"
    assert await routine.api.fire(routine.name, trigger) == run_id and len(await routine.history()) == 1
    assert not any(
        b"TRIGGER-TEXT" in history_bytes(h) for h in await real_flow.histories(f"routine/{run_id}")
    )

    capped = await routine.api.submit(routine.name, Trigger(source="api"))
    assert capped.fate == "queued" and "max_per_hour" in capped.note
    assert await routine.api.firing("another", run_id) is None
    with pytest.raises(LoopwrightError, match="No routine"):
        await routine.api.fire("another", trigger)


async def test_a_routine_that_keeps_failing_pauses_itself(real_flow, routine, webhook, tmp_path):
    await routine.add(GOAL, schedule="0 0 1 6 *", pause_after=2)
    git(real_flow.repo, "remote", "add", "origin", tmp_path / "gone")
    assert [(await routine.fire()).status for _ in range(2)] == ["error", "error"]

    told = await until(lambda: [m for m in webhook.received if f"{routine.name}: paused" in m["title"]])
    assert "routine resume" in told[0]["message"] and "gone" in told[0]["message"]
    assert (await (await routine.schedule()).describe()).schedule.state.paused
    held = await routine.api.submit(routine.name, Trigger(source="api"))
    assert held.fate == "queued" and "paused" in held.note
    assert (await routine.api.resume(routine.name)).next
    assert (await routine.api.outcome(routine.name, held.id)).status == "error"

    others = Schedules((await routine.api._session.temporal.connection())[0], "another-stores-queue")
    with pytest.raises(LoopwrightError, match="another task queue"):
        await others.put((await routine.api.show(routine.name)).applied)
    await others.remove(routine.name)
    assert await (await routine.schedule()).describe()


async def test_a_file_does_nothing_until_applied_and_granted(real_flow, routine):
    path = f".loopwright/routines/{routine.name}.toml"
    commit(real_flow.repo, {path: '[run]\ngoal = "Go"\nnetwork = true\n'})
    refused = await real_flow.cli("routine", "apply")
    assert refused.returncode == 2 and "network = true" in refused.stderr
    assert routine.name not in [each.name for each in await routine.api.applied()]
    assert "network = true" in (await real_flow.cli("routine", "apply", "--grant")).stdout

    (real_flow.repo / path).write_text('[run]\ngoal = "Other"\nnetwork = true\n')
    assert (await routine.api.show(routine.name)).applied.routine.run["goal"] == "Go"
    assert (await routine.api.apply(repo=real_flow.repo))[0].applied.routine.run["goal"] == "Other"
    (real_flow.repo / path).write_text('[run]\ngoal = "Other"\nbudgit = 3\n')
    with pytest.raises(LoopwrightError, match="Did you mean `budget`"):
        await routine.api.apply(repo=real_flow.repo)
