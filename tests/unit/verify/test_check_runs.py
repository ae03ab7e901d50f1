"""What a check sees, and when it cannot run at all."""

import pytest
from harness import CHECK, commit

from loopwright.domain.verify.schema import CheckCall, CheckContext
from loopwright.testing import bash, by_turn


async def test_checks_see_only_the_commit(activities):
    commit(activities.repo, {".gitignore": "flag\n"})
    activities.script(maker=by_turn(bash("touch flag other"), "Done."))
    run = await activities.open(checks=["test -e flag"])
    await run.converse()
    assert (await run.check((await run.save()).commit)).outcome == "gaps"


async def test_one_checks_edits_do_not_satisfy_the_next(activities):
    run = await activities.open(checks=["echo 42 > answer.txt; touch built", "test -e built", CHECK])
    criteria = (await run.evidence(await run.baseline())).criteria

    assert [criterion.met for criterion in criteria[:3]] == [True, True, False]
    assert "rewriting answer.txt" in criteria[0].evidence


@pytest.mark.parametrize(
    ("check", "named"), [("pytset -q", "`pytset`"), ("pytest --bogus", "--bogus"), ("echo 'open", "valid")]
)
async def test_a_check_that_cannot_run_is_told_from_one_that_fails(activities, check, named):
    run = await activities.open(checks=[check])
    call = CheckCall(checking=CheckContext(workspace=run.workspace, baseline=True), criterion="check-1")
    assert named in (await activities.call("run_check", call)).unrunnable
