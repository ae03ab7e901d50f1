"""A routine of the kind `backlog` reads its list anew at each firing."""

import pytest
from harness import CHECK, commit, git
from nightly import Nightly
from owners_page import owner

from loopwright import LoopwrightError
from loopwright.client.home import Home


async def test_each_firing_reads_the_list_as_it_is_then(real_flow):
    routine, todo = Nightly(real_flow), real_flow.repo / "TODO.md"
    with pytest.raises(LoopwrightError, match=r"TODO\.md does not exist"):
        await routine.add({"checks": [CHECK]}, "nightly-backlog")
    commit(real_flow.repo, {"TODO.md": "- [x] Done long ago\n"})
    await routine.add({"checks": [CHECK]}, "nightly-backlog")

    todo.write_text("- [ ] Make the answer 42\n")
    edited = await routine.fire()
    assert [(task.title, task.status) for task in edited.tasks] == [("Make the answer 42", "verified")]
    (real_flow.repo / "web").mkdir()
    from_a_folder = await Home().backlogs().preview(todo, repo=real_flow.repo / "web", checks=[])
    assert [task.status for task in from_a_folder.tasks] == ["open"]

    git(real_flow.repo, "switch", "-qc", "someone-elses")
    commit(real_flow.repo, {"TODO.md": "- [ ] Not the owner's wish\n"})
    idle = await routine.fire()
    assert (idle.status, idle.tasks) == ("completed", [])

    git(real_flow.repo, "switch", "-q", "main")
    todo.write_text("- [ ] One (after: Zebra)\n")
    async with owner() as client:
        assert "is stuck" not in (await client.get("")).text
        assert (await routine.fire()).status == "error"
        inbox = (await client.get("")).text
    assert "1 routine is stuck" in inbox and "Zebra" in inbox.partition("started no run")[2]
