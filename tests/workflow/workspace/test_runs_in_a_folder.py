"""Runs that are started in one project of a monorepo."""

import asyncio
import json

from harness import CHECK, FILES, commit
from in_process import run_here
from nightly import GOAL, Nightly

from loopwright.testing import bash, by_turn

MONOREPO = {"answer.txt": "42\n", **{f"pkg/api/{name}": text for name, text in FILES.items()}}
MAKER = by_turn(bash("echo 42 > pkg/api/answer.txt"), "Done.")


async def goal_in_the_folder(real_flow, *flags):
    ran = await asyncio.to_thread(
        run_here, real_flow.repo / "pkg/api", "goal", "Make it 42", *flags, "--json"
    )
    return json.loads(ran.stdout)


async def test_a_check_that_fails_only_in_the_folder_is_not_satisfied_at_the_root(real_flow):
    commit(real_flow.repo, MONOREPO)
    real_flow.script(maker=MAKER)
    result = await goal_in_the_folder(real_flow, "--check", CHECK)
    assert (result["status"], result["iterations"]) == ("verified", 1)
    assert "wrote it in the folder pkg/api" in str(real_flow.requests("maker")[0])


async def test_a_run_says_which_check_it_chose_and_can_do_without(real_flow):
    commit(real_flow.repo, MONOREPO | {"pkg/api/Makefile": "test:\n\ttrue\n"})
    chosen = await goal_in_the_folder(real_flow, "--budget", "0.0001")
    assert any("uses `cd pkg/api && make test`" in event["text"] for event in chosen["events"])
    without = await goal_in_the_folder(real_flow, "--budget", "0.0001", "--no-check")
    assert "make test" not in json.dumps(without)


async def test_a_routine_keeps_the_folder_in_which_it_was_added(real_flow):
    commit(real_flow.repo, MONOREPO)
    real_flow.script(maker=MAKER)
    routine = Nightly(real_flow)
    await routine.api.add(routine.name, {"run": GOAL}, repo=real_flow.repo / "pkg/api")
    assert (await routine.fire()).status == "verified"
