"""Whole runs that meet a secret, in the user's checkout or in a maker's work."""

import io
import re
import subprocess
import sys
from pathlib import Path

from fake_secrets import TOKEN
from harness import CHECK, FIX, commit, git, reaches, until

from loopwright import Client
from loopwright.cli import start
from loopwright.testing import bash, by_turn, steps

LEAK = bash(f"echo 42 > answer.txt; echo 'KEY = \"{TOKEN}\"' > config.py")
MEND = bash("echo 'KEY = None' > config.py")
NAMED = "config.py:1 (github-pat)"


def history(repo):
    return git(repo, "log", "--all", "--patch")


async def test_enter_at_the_question_leaves_credentials_out_of_the_branch_and_the_prompts(
    real_flow, monkeypatch
):
    (real_flow.repo / "credentials.json").write_text('{"password": "swordfish"}')
    (real_flow.repo / "draft.txt").write_text("my draft\n")
    monkeypatch.setattr(start, "is_interactive", lambda: True)
    monkeypatch.setattr(sys, "stdin", io.StringIO("\n"))
    real_flow.script(maker=by_turn(bash("cat *; git log -p"), FIX, "Done."))
    done = await real_flow.cli("goal", "Make the answer 42", "--check", CHECK, "--no-learn")

    before, asked, _ = done.stderr.partition("Start from them?")
    assert done.returncode == 0 and asked and "credentials.json (credentials)" in before
    for seen in (history(real_flow.repo), "".join(request.text for request in real_flow.model.requests)):
        assert "my draft" in seen and "swordfish" not in seen

    (result,) = await Client().runs()
    subprocess.run((await (await Client().get(result.id)).status()).next_step, shell=True, check=True)
    assert (real_flow.repo / "credentials.json").exists() and "swordfish" not in history(real_flow.repo)
    assert (real_flow.repo / "answer.txt").read_text() == "42\n"


async def test_a_token_in_the_goal_names_no_commit_or_branch(real_flow):
    run = await Client().goal(f"Use {TOKEN}", repo=real_flow.repo, checks=[CHECK], learn=False)
    result = await run.result()
    assert result.branch and TOKEN[4:10].lower() not in (result.branch + history(real_flow.repo)).lower()


async def test_credentials_alone_raise_no_question_and_block_nothing(real_flow, monkeypatch):
    commit(real_flow.repo, {"answer.txt": "42\n"})
    (real_flow.repo / ".env").write_text("PASSWORD=swordfish\n")
    monkeypatch.setattr(start, "is_interactive", lambda: True)
    done = await real_flow.cli("goal", "Make the answer 42", "--check", CHECK, "--no-learn")
    assert "already_satisfied" in done.stdout and "Start from" not in done.stderr and ".env" in done.stderr


async def test_a_secret_is_sent_back_and_is_in_no_commit_of_the_result(real_flow):
    real_flow.script(maker=steps(LEAK, "Done.", MEND, "Done."))
    result = await real_flow.run()

    assert (result.status, result.iterations) == ("verified", 2)
    gaps = real_flow.requests("maker")[2].last
    assert NAMED in gaps and TOKEN not in gaps + history(real_flow.repo)
    assert not any(TOKEN in request.text for request in real_flow.requests("verifier"))


async def test_a_fake_key_that_the_checks_need_is_committed_once_the_owner_approves(real_flow):
    real_flow.script(maker=steps(LEAK, "Done.", "It is a fake."))
    run = await real_flow.start(checks=[f"test -e config.py && {CHECK}"])
    (request,) = (await reaches(run, "waiting")).requests
    assert NAMED in request.question and TOKEN not in request.question + history(real_flow.repo)
    assert TOKEN in Path(re.search(r"read it in (.*)\. May", request.question)[1], "config.py").read_text()
    await run.approve()

    result = await run.result()
    assert result.status == "verified" and TOKEN in real_flow.show(result, "config.py")
    assert (await real_flow.cli("status", run.id)).stdout.count(NAMED) == 1


async def test_steering_sends_a_kept_secret_back_and_rejecting_it_ends_the_run(real_flow):
    real_flow.script(maker=steps(LEAK, "Done.", "It is a fake.", "It still is."))
    run = await real_flow.start()
    await reaches(run, "waiting")
    await run.steer("Take it out")
    await until(lambda: asks_in_iteration(run, 3))
    await run.reject()

    assert (await run.result()).status == "rejected" and TOKEN not in history(real_flow.repo)


async def asks_in_iteration(run, number):
    status = await run.status()
    return status.status == "waiting" and status.iterations == number


async def test_a_scripts_agent_is_sent_back_once_and_then_fails(real_flow, tmp_path):
    def assistant(request):
        if "look like secrets" in request.last:
            return MEND if "Obey" in request.text else "It is a fake."
        return by_turn(LEAK, "Done.", "Done.", "Done.")(request)

    real_flow.script(assistant=assistant)
    (script := tmp_path / "script.py").write_text(
        'good = await agent("Obey", isolated=True)\nbad = await agent("Insist", isolated=True)\n'
        "await keep(good)\n[good.status, bad.status, bad.reason]"
    )
    result = await (await Client().run(script, repo=real_flow.repo)).result()

    assert result.output[:2] == ["completed", "blocked"] and NAMED in result.output[2]
    assert real_flow.show(result, "config.py") == "KEY = None" and TOKEN not in history(real_flow.repo)
