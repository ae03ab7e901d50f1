"""A fork's code sees only what is public, and nothing that it printed is posted."""

import httpx2
import pytest
from fake_github import REPOSITORY
from harness import CHECK, commit, git, until
from nightly import Nightly

from loopwright import Client
from loopwright.client.home import Home
from loopwright.features.routines.gateway.app import make_app
from loopwright.settings import load_settings
from loopwright.testing import bash, by_turn, call, steps, verdict

# The words are put together as it runs, so that the fork's own files hold none of them.
PRINT_ALL = """\
echo "PRINTED"-BY-THE-FORK
git cat-file --batch-all-objects --batch | grep -a 'OWNERS[-]'
cat .env notes.txt; env
"""


@pytest.fixture
def fork(real_flow, github, tmp_path):
    """Returns a function that opens a pull request from a fork, and gives its trigger's fields."""

    def open_pull(files):
        git(tmp_path, "clone", "-q", github.bare, "theirs")
        base, head = git(tmp_path / "theirs", "rev-parse", "HEAD"), commit(tmp_path / "theirs", files)
        git(tmp_path / "theirs", "push", "-q", "origin", "HEAD:refs/pull/1/head")
        github.add_issue()
        return {"repository": REPOSITORY, "commit": head, "base": base, "fork": True, "pull": 1, "text": "PR"}

    return open_pull


def all_that_models_saw(flow, since):
    return "".join(request.system + request.text for request in flow.model.requests[since:])


async def test_a_fork_prints_nothing_of_the_owners_and_what_it_prints_is_not_posted(
    real_flow, github, fork, monkeypatch
):
    repo, review = real_flow.repo, Nightly(real_flow)
    commit(repo, {"plan.txt": "OWNERS-UNPUSHED\n", ".gitignore": ".env\nnotes.txt\n"})
    await real_flow.run()
    (repo / ".env").write_text("NOTE=OWNERS-DOTENV\n")
    (repo / "notes.txt").write_text("OWNERS-MOUNT\n")
    monkeypatch.setenv("DEPLOY", "OWNERS-VARIABLE")
    grants = {"mounts": [".env", "notes.txt"], "pass_env": ["DEPLOY"]}
    await review.add({"checks": [CHECK]} | grants, "pr-review")

    status = await review.fire("github", **fork({"check.sh": f"{PRINT_ALL}exit 1\n"}))
    handle = await Client().get(status.id)
    printed = (await handle.receipt()).outputs["check-1"]
    assert "PRINTED-BY-THE-FORK" in printed and "OWNERS-" not in printed and "DEPLOY" not in printed
    (comment,) = (each["body"] for each in github.comments)
    assert "PRINTED" not in comment and "# unverified" in comment
    assert f"`` `{CHECK}` passes `` | NOT MET | Failed, as it does at the base |" in comment
    assert f"loopwright receipt {status.id}" in comment

    tokens = {"Authorization": f"Bearer {await Home().tokens().issue(review.name)}"}
    async with httpx2.AsyncClient(transport=httpx2.ASGITransport(make_app(load_settings()))) as http:
        shown = await http.get(f"http://127.0.0.1/routines/{review.name}/runs/{status.id}", headers=tokens)
    assert status.reason and (shown.json()["status"], shown.json()["reason"]) == ("unverified", "")

    # The owner's settings apply to a run that goes on from another, but not to this code.
    monkeypatch.setenv("LOOPWRIGHT_PASS_ENV", '["DEPLOY"]')
    again = await (await handle.recheck()).result()
    printed = (await (await Client().get(again.id)).receipt()).outputs["check-1"]
    assert "PRINTED-BY-THE-FORK" in printed and "OWNERS-" not in printed and "DEPLOY" not in printed

    since = len(real_flow.model.requests)
    real_flow.script(maker=by_turn(bash(f"{PRINT_ALL}touch more"), call("report_blocked", reason="PRINTED")))
    more = await (await handle.continue_()).result()
    seen = all_that_models_saw(real_flow, since)
    assert "PRINTED-BY-THE-FORK" in seen and "OWNERS-" not in seen and "DEPLOY" not in seen
    assert more.status == "blocked" and real_flow.show(more, "more") == ""
    assert len(github.comments) == 2 and "PRINTED" not in github.comments[1]["body"]
    await until(lambda: not list((real_flow.home / "mirrors").glob("stranger-*.git")))


async def test_a_forks_reviewer_knows_only_published_memory_and_its_words_are_not_posted(
    real_flow, github, fork
):
    repo, review = real_flow.repo, Nightly(real_flow)
    commit(repo, {"STATE.md": "## General rules\n- PUBLISHED-RULE\n", "answer.txt": "42\n"})
    git(repo, "push", "-q", github.bare, "main")
    await (await real_flow.activities.open("A rule for OWNERS-RUN")).close()
    commit(repo, {"STATE.md": "## General rules\n- OWNERS-UNPUSHED rule\n"})
    skill = "---\nname: rules\ndescription: OWNERS-SKILL rule\n---\nOWNERS-SKILL\n"
    for file, text in {".claude/skills/rules/SKILL.md": skill, ".claude/memory/a.md": "OWNERS- rule"}.items():
        (repo / file).parent.mkdir(parents=True)
        (repo / file).write_text(text)
    await review.add({"checks": [CHECK]}, "pr-review")

    def quoting(request):
        return verdict(request, failing={"goal": "new.py:3 and /etc/passwd printed QUOTED-OUTPUT"})

    looks = call("search_memory", query="rule"), call("read_skill", name="rules")
    real_flow.script(verifier=steps(*looks, quoting))
    status = await review.fire("github", **fork({"new.py": "1\n", "other.py": "2\n"}))

    seen, (comment,) = all_that_models_saw(real_flow, 0), (each["body"] for each in github.comments)
    assert "PUBLISHED-RULE" in seen and "OWNERS-" not in seen
    assert "QUOTED-OUTPUT" in status.reason and "QUOTED" not in comment and "passwd" not in comment
    assert "| NOT MET | See `new.py` |" in comment and "other.py" not in comment
