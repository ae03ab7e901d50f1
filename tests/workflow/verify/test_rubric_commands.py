"""Drafting a rubric, and judging any branch by one."""

from harness import CHECK, commit, git

from loopwright.testing import answer, bash, by_turn


async def test_anyones_branch_can_be_judged(real_flow):
    commit(real_flow.repo, {"done.md": f"- The check passes (run: {CHECK})\n- Only the answer changed"})
    for branch, text in (("right", "42\n"), ("wrong", "43\n")):
        git(real_flow.repo, "checkout", "-qb", branch, "main")
        commit(real_flow.repo, {"answer.txt": text})
    git(real_flow.repo, "checkout", "-q", "main")
    commit(real_flow.repo, {"unrelated": "x"})

    assert (await real_flow.cli("verify", "--ref", "right", "--rubric", "done.md")).returncode == 0
    assert (await real_flow.cli("verify", "--ref", "wrong", "--rubric", "done.md")).returncode == 1
    judged, _ = real_flow.model.requests
    assert judged.criteria == ["r1", "r2"] and "+42" in judged.text and "unrelated" not in judged.text


async def test_a_drafted_rubric_reads_back(real_flow, tmp_path):
    criteria = [
        {"group": "Works", "text": "The check passes", "command": "test $(cat answer.txt) = 42"},
        {"group": "Docs", "text": "README.md names\nthe answer", "command": None},
    ]
    real_flow.script(drafter=by_turn(bash("ls"), answer({"criteria": criteria})))
    (tmp_path / "draft.md").write_text((await real_flow.cli("rubric", "draft", "Make it 42")).stdout)

    read = (await real_flow.json("rubric", "check", tmp_path / "draft.md"))["criteria"]
    assert [criterion["command"] for criterion in read] == ["test $(cat answer.txt) = 42", None]
    assert "check.sh" in real_flow.requests("drafter")[1].last
