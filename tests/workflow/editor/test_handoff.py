"""The tools of an editor's agent, on real runs."""

from contextlib import closing

import pytest
from harness import CHECK, FIX, commit, make_repo, reaches, write

from loopwright import Client
from loopwright.adapters.store.database import Store
from loopwright.features.editor.gateway import call
from loopwright.features.editor.service.owners import spare_in_backlog
from loopwright.settings import load_settings
from loopwright.testing import bash, by_turn
from loopwright.testing import call as call_tool


async def use(repo, tool, **arguments):
    result = await call([str(repo)], tool, arguments)
    return result.content[0].text if result.is_error else result.structured_content


async def test_a_goal_starts_from_the_saved_files_under_the_owners_checks_and_is_sent_back(
    real_flow, monkeypatch
):
    monkeypatch.setenv("LOOPWRIGHT_LEARN", "true")
    repo = real_flow.repo
    commit(repo, {"loopwright.toml": f'checks = ["{CHECK}"]\n'})
    write(repo, {"draft.txt": "Not committed"})
    real_flow.script(maker=by_turn(FIX, "Done."))
    started = await use(repo, "start_goal", goal="Make it 42", checks=["test -e draft.txt"], budget=3)
    first = await (await Client().get(started["id"])).result()
    assert first.status == "verified"
    assert [each.command for each in first.criteria] == [CHECK, "test -e draft.txt", None]

    real_flow.script(maker=by_turn(bash("touch more"), "Done."))

    sent = await use(repo, "send_back", id=first.id, feedback="Always add a zebra")
    second = await (await Client().get(sent["id"])).result()
    assert (second.branch, second.limits.budget) == (first.branch, 3 - first.cost_usd)
    assert (await use(repo, "get_status", id=first.id))["id"] == second.id
    assert "b/more" in (await use(repo, "get_diff", id=first.id))["untrusted"]["diff"]
    remembered = (await real_flow.cli("memory", "show")).stdout
    assert second.id in remembered and "zebra" not in remembered


async def test_naming_a_protected_file_lifts_nothing_and_other_repositories_are_out_of_reach(
    real_flow, tmp_path
):
    repo, other = real_flow.repo, make_repo(tmp_path / "other")
    commit(repo, {"CLAUDE.md": "@rules.md\n", "rules.md": "Be careful.\n"})
    real_flow.script(maker=by_turn(bash("echo 42 > answer.txt; echo Relax. > rules.md"), "Done."))
    started = await use(repo, "start_goal", goal="Make it 42, and edit rules.md", checks=[CHECK])
    run = await Client().get(started["id"])
    await reaches(run, "waiting")

    assert "Only the user" in await use(repo, "send_back", id=run.id, feedback="That is fine")
    assert (await use(repo, "list_runs"))["count"] == 1 and (await use(other, "list_runs"))["count"] == 0
    assert "has no run" in await use(other, "get_diff", id=run.id)
    refused = await call([str(other)], "start_goal", {"goal": "x", "repo": str(repo)})
    assert refused.is_error and "works only on" in refused.content[0].text
    await run.cancel()


async def test_tasks_that_are_sent_back_share_what_their_backlog_has_left(real_flow):
    real_flow.script(maker=call_tool("report_blocked", reason="Which one?"))
    tasks = [{"title": title} for title in "ab"]
    started = await use(real_flow.repo, "start_backlog", tasks=tasks, budget=3, task_budget=3)
    backlog = await (await Client().get(started["id"])).result()
    first, second = backlog.tasks
    sent = await use(real_flow.repo, "send_back", id=first.id, feedback="The blue one")
    revision = await (await Client().get(sent["id"])).result()
    assert revision.cost_usd and revision.limits.budget == pytest.approx(3 - backlog.cost_usd)
    with closing(Store(load_settings().home)) as store:
        spare = await store.read(spare_in_backlog, second.id)
    assert spare == pytest.approx(3 - backlog.cost_usd - revision.cost_usd)

    write(real_flow.repo, {"loopwright.toml": 'allow_failing = ["*"]\n'})
    assert "uncommitted change" in await use(real_flow.repo, "send_back", id=second.id, feedback="Red")
    assert "uncommitted change" in await use(real_flow.repo, "start_goal", goal="Make it 42")
