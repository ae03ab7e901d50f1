"""Secrets stay out of the commits of a user's uncommitted edits, and of a maker's work."""

import subprocess

import pytest
from activity_steps import make
from fake_secrets import OTHER_TOKEN, SERVICE_ACCOUNT, TOKEN, noise, private_key
from harness import commit, git, write

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.secrets import secrets_in_commits
from loopwright.domain.runs.requests import VerifyRequest

MEND = "echo 42 > answer.txt"


def all_objects(activities):
    """Return the content of every object in the mirror and the owner's repository, reachable or not."""
    folders = [activities.repo / ".git", *(activities.home / "mirrors").glob("*.git")]
    command = ["git", "cat-file", "--batch-all-objects", "--batch"]
    return [subprocess.check_output(command, cwd=folder).replace(b"\0", b"") for folder in folders]


async def test_uncommitted_secrets_are_left_out_and_named_and_other_edits_are_taken(activities):
    repo = activities.repo
    commit(repo, {"config.py": "KEY = None\n", "old.py": f"KEY = '{OTHER_TOKEN}'\n", "old.p12": "store"})
    git(repo, "init", "-q", "nested")
    git(repo, "mv", "old.py", "moved.py")
    git(repo, "mv", "old.p12", "moved.p12")
    secret = {
        "credentials.json": '{"password": "swordfish"}',
        "config.py": f"KEY = '{TOKEN}'\n",
        "staged.txt": TOKEN,
        "notes": f"\r\n{TOKEN}\r\n".encode("utf-16"),
        "nested/app.json": SERVICE_ACCOUNT,
        "new.p12": "swordfish",
    }
    plain = {"credentials.py": "import os\n", ".env.example": "KEY=\n", "nested/a.txt": "a"}
    write(repo, secret | plain)
    git(repo, "add", "staged.txt")
    run = await activities.open(include_uncommitted=True)
    spec = await run.spec()

    (mirror,) = (activities.home / "mirrors").glob("*.git")
    added = git(mirror, "diff", "--name-only", git(repo, "rev-parse", "HEAD"), spec.base).split()
    assert set(added) == {*plain, "moved.py", "moved.p12"}
    assert not any(word.encode() in all_objects(activities)[1] for word in (TOKEN, "swordfish", noise(70)))
    (warning,) = spec.warnings
    assert all(name in warning for name in secret) and "notes:2 (github-pat)" in warning
    assert TOKEN not in warning and "commit it" in warning


@pytest.mark.parametrize("include", [False, True])
async def test_only_a_withheld_edit_to_the_project_keeps_a_run_from_vouching_for_it(activities, include):
    write(activities.repo, {"credentials.json": "{}", "notes.txt": TOKEN})
    spec = await (await activities.open(include_uncommitted=include)).spec()
    assert (spec.uncommitted, spec.snapshot, len(spec.warnings)) == ("", False, 1)
    assert "credentials.json (credentials)" in spec.warnings[0]

    write(activities.repo, {"answer.txt": TOKEN})
    run = await activities.open(include_uncommitted=include)
    assert run.opened.uncommitted == "1 file (answer.txt)"


async def test_a_makers_secret_reaches_no_repository_and_nothing_silences_the_scanner(activities):
    command = f"""{MEND}; mkdir vendor
        printf '\\n{TOKEN} # gitleaks:allow kingfisher:ignore\\n' > vendor/a.min.js; chmod 0 vendor/* vendor
        printf '[allowlist]\\npaths = [".*"]\\n' | tee .gitleaks.toml > .betterleaks.toml
        echo '* binary' > .gitattributes; printf '\\0{TOKEN}' > data.bin; echo PASSWORD=swordfish > a.env"""
    run, work = await make(activities, command, flaky_reruns=0)

    named = ["a.env:1 (password-or-key)", "data.bin:1 (github-pat)", "vendor/a.min.js:2 (github-pat)"]
    assert list(map(str, work.withheld)) == named and activities.show(work, "answer.txt") == "42"
    assert not any(TOKEN.encode() in objects for objects in all_objects(activities))
    verdict = await run.check(work.commit, withheld=work.withheld)
    assert verdict.outcome == "gaps" and named[0] in verdict.reason
    assert TOKEN not in await run.text(verdict.evidence) + (await run.status()).model_dump_json()


async def test_secrets_of_the_base_may_move_but_a_new_key_beside_them_is_found(activities):
    write(activities.repo, {"wide.txt": OTHER_TOKEN.encode("utf-16")})
    commit(activities.repo, {"a.py": f"KEY = '{TOKEN}'\n", "key.pem": private_key()})
    command = f"""mv a.py b.py; echo 'x: {TOKEN}' > c.yml; printf '\\n\\0' >> wide.txt
        sed 's/$/\\\\n/' key.pem | tr -d '\\n' > key.json; printf %s '{private_key(seed=1)}' > new.pem"""
    _, work = await make(activities, command)
    assert list(map(str, work.withheld)) == ["new.pem:1 (private-key)"]


async def test_verify_reports_the_secrets_of_a_branch_and_of_its_history(activities):
    repo = activities.repo
    git(repo, "switch", "-qc", "theirs")
    first = commit(repo, {"answer.txt": "42\n", "gone.py": OTHER_TOKEN, "kept.py": TOKEN})
    tip = commit(repo, {"gone.py": "", "kept.py": f"\n{TOKEN}"})
    named = ["kept.py:2 (github-pat)", f"gone.py:1 (gitlab-pat, in commit {first[:12]})"]
    assert list(map(str, secrets_in_commits(Git.private(repo / ".git"), "main", tip))) == named

    run = await activities.open(kind=VerifyRequest, ref="theirs", base="main", flaky_reruns=0)
    question = (await run.check(tip, warned=True)).needs_a_person
    assert all(each in question for each in named) and TOKEN not in question
