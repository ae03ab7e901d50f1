"""Each activity has a fixed cost, so a short goal's small steps share them."""

from harness import CHECK, FIXER

from loopwright import Client
from loopwright.testing import after_trying, verdict


async def test_an_instant_check_needs_no_step_of_its_own_to_tally_diff_or_clean_up(real_flow):
    real_flow.script(maker=FIXER, verifier=after_trying(verdict))

    status = await (await Client().goal("Mend it", repo=real_flow.repo, checks=[CHECK])).result()

    assert status.status == "verified" and real_flow.worktrees() == []
    steps = ("confirm_checks", "tally_checks", "read_changes", "release")
    assert [len(real_flow.calls(name)) for name in steps] == [2, 0, 0, 1]
    assert "+42" in next(each for each in real_flow.model.requests if each.role == "verifier").task
