"""Publishing as a run ends, with a scripted model and a fake GitHub."""

import pytest
from harness import CHECK, FIX, commit, reaches

from loopwright import Client
from loopwright.domain.runs.status import announcement
from loopwright.testing import bash, by_turn

PR = {"pull_request": True}


def warnings(status):
    return " ".join(event.text for event in status.events if event.kind == "warning")


async def test_an_unverified_branch_is_not_pushed_but_the_comment_says_why(real_flow, github):
    real_flow.script(maker=by_turn(bash("echo 43 > answer.txt"), "Done."))
    github.add_issue()
    status = await real_flow.run(max_iterations=1, publish=PR | {"comment_on": 1})

    assert status.branch and list(github.branches()) == ["main"] and not github.pulls
    assert "# max_iterations" in github.comments[0]["body"]


async def test_a_result_that_was_not_published_is_verified_but_no_success(real_flow, github):
    github.faults = [(502, b"", {})] * 2 + [(403, {"message": "Resource not accessible"}, {})]
    status = await real_flow.run(id="lost", publish=PR)

    assert (status.status, status.pull_request, status.succeeded) == ("verified", None, False)
    assert "Resource not accessible" in status.unpublished[0] and "502" not in warnings(status)
    assert status.unpublished[0] in status.reason and "loopwright land lost --pr" in status.next_step
    assert announcement(status)[0] == "loopwright lost: verified, but not published"
    assert [(await real_flow.cli("wait", "lost", *flag)).returncode for flag in ([], ["--json"])] == [1, 1]
    assert "lost" in (await real_flow.cli("list", "--unmerged")).stdout
    assert (await real_flow.cli("land", "lost", "--pr")).returncode == 0 and len(github.pulls) == 1


async def test_with_no_change_there_is_nothing_to_publish(real_flow, github):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    status = await real_flow.run(publish=PR)
    assert status.succeeded and "nothing to publish" in status.reason and not github.pulls


@pytest.mark.parametrize(
    "source", ["await keep(await agent('Fix it', isolated=True))\n'done'", "[await goal('Make it 42')]"]
)
async def test_a_script_that_ends_on_no_verified_result_cannot_publish(real_flow, github, tmp_path, source):
    real_flow.script(assistant=by_turn(FIX, "Done."), maker=by_turn(FIX, "Done."))
    (script := tmp_path / "script.py").write_text(source)
    status = await (await Client().run(script, repo=real_flow.repo, checks=[CHECK], publish=PR)).result()
    assert (status.status, status.succeeded, github.pulls) == ("completed", False, [])
    assert "ends on a verified result" in status.reason


async def test_a_closed_pull_request_stays_closed(real_flow, github):
    github.add_pull("loopwright/shut", state="closed", html_url="its-url")
    status = await real_flow.run(id="shut", publish=PR)

    assert "is closed" in warnings(status) and len(github.pulls) == 1 and list(github.branches()) == ["main"]


async def test_a_cancel_ends_the_wait_for_a_rate_limit_and_keeps_the_result(real_flow, github):
    github.faults = [(429, {"message": "Slow down"}, {"Retry-After": 3000})]
    run = await real_flow.start(publish=PR)
    await reaches(run, lambda status: status.step.startswith("publish again in 50m"))
    status = await run.cancel()

    assert status.status == "verified" and "rate limit" in warnings(status) and len(github.requests) == 1
    assert not status.succeeded


async def test_a_triage_proposes_each_fix_and_files_each_flake(real_flow, github):
    real_flow.script(maker=by_turn(FIX, "Done."))
    commit(real_flow.repo, {"flaky.sh": "if [ -e seen ]; then rm seen; else touch seen; exit 1; fi\n"})
    run = await Client().triage(
        repo=real_flow.repo, checks=[CHECK, "sh flaky.sh"], publish=PR | {"issues": True}
    )
    status = await run.result()

    by_kind = {finding.kind: finding for finding in status.failures}
    assert [pull["head"]["ref"] for pull in github.pulls] == [by_kind["bug"].branch], status.answer
    assert [issue["title"] for issue in github.issues] == ["Flaky: `sh flaky.sh`"], status.answer
    assert status.status == "blocked" and status.pull_request in status.next_step
    assert by_kind["flake"].next_step in status.next_step

    real_flow.script(maker=by_turn(bash("touch more"), "Done."))
    revised = await (await (await Client().get(by_kind["bug"].run)).continue_("Add more")).result()
    assert (len(github.pulls), github.branches()[by_kind["bug"].branch]) == (1, revised.commit)


async def test_a_fan_out_gets_one_pull_request_for_all_its_pieces(real_flow, github, tmp_path):
    plan = tmp_path / "plan.json"
    plan.write_text('{"pieces": [{"id": "answer", "goal": "Make the answer 42"}]}')
    real_flow.script(maker=by_turn(FIX, "Done."))
    status = await real_flow.json("fanout", "Do it all", "--plan", plan, "--check", CHECK, "--pr")

    (pull,) = github.pulls
    assert status["pull_request"] == pull["html_url"]
    assert github.branches()[pull["head"]["ref"]] == status["commit"]


async def test_with_no_token_nothing_is_spent(real_flow, github, monkeypatch):
    monkeypatch.setenv("GITHUB_TOKEN", "")
    done = await real_flow.cli("goal", "Make the answer 42", "--check", CHECK, "--pr")
    assert done.returncode == 2 and "GITHUB_TOKEN" in done.stderr and not real_flow.model.requests
