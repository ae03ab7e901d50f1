"""Which commits take the place of drafts, with real git."""

import itertools
import os
import subprocess
from unittest import mock

import pytest
from harness import commit, git

from loopwright.adapters.git import owner
from loopwright.adapters.git.mirror import Mirrors
from loopwright.domain.commits.messages import unverified
from loopwright.domain.runs.requests import Fired
from loopwright.domain.runs.schema import FinishInput, Unfinished
from loopwright.domain.runs.status import Stage

_NUMBERS = itertools.count()
FORK = Fired(routine="review", fork=True)


class Graph:
    """Makes drafts in the mirror, as runs would, and finishes them."""

    def __init__(self, activities, folder):
        self.activities, self.repo, self.index = activities, activities.repo, folder / "index"
        self.mirrors = Mirrors(activities.home)

    async def open(self, **options):
        self.run = await self.activities.open(**options)
        self.place = (await self.run.spec()).site.repo
        self.mirror, self.base = self.mirrors.path(self.place), self.run.run.base
        return self.base

    def draft(self, parent, run="maker", **files):
        def plumb(*arguments, text=""):
            who = ("-c", "user.name=loopwright", "-c", "user.email=loopwright@localhost")
            variables = {"PATH": os.environ["PATH"], "GIT_INDEX_FILE": str(self.index)}
            line = ["git", *who, *arguments]
            return subprocess.check_output(
                line, cwd=self.mirror, env=variables, input=text, text=True
            ).strip()

        plumb("read-tree", parent)
        for name, text in files.items():
            blob = plumb("hash-object", "-w", "--stdin", text=f"{text}\n")
            plumb("update-index", "--add", "--cacheinfo", f"100644,{blob},{name}")
        message = unverified(f"Try {next(_NUMBERS)}", "A draft.", run)
        return plumb("commit-tree", plumb("write-tree"), "-p", parent, text=message)

    async def merge(self, into, other):
        return (await self.mirrors.merge(self.place, into, other, "Merge it\n"))[0]

    async def finish(self, tip, summary="", status="verified", **more):
        work = Unfinished(id=self.run.run.id, commit=tip, status=status, summary=summary, **more)
        done = await self.activities.call("finish", FinishInput(run=self.run.key, work=work, may_ask=False))
        assert git(self.mirror, "diff", tip, done.commit) == ""
        self.run.state.status.commit = done.commit
        await self.run.record()
        return done

    async def piece(self, parent, summary, **files):
        """Return a finished commit that no branch holds."""
        done = await self.finish(self.draft(parent, **files), summary)
        git(self.repo, "branch", "-D", done.branch)
        return done.commit

    def log(self, done, form="%s"):
        commits = f"{self.base}..{done.commit}"
        return git(self.mirror, "log", "--reverse", "--first-parent", f"--format={form}", commits).split("\n")


@pytest.fixture
async def graph(activities, tmp_path):
    git(activities.repo, "config", "user.name", "Ada Owner")
    git(activities.repo, "config", "user.email", "ada@example.org")
    return Graph(activities, tmp_path)


async def test_pieces_are_flattened_and_no_commit_holds_markers(graph):
    base = await graph.open()
    one, two = await graph.piece(base, "One", notes="1"), await graph.piece(base, "Two", notes="2")
    three = await graph.piece(two, "Three", more="3")
    four = await graph.piece(base, "Four", last="4")
    conflicted = await graph.merge(one, two)
    resolved = graph.draft(graph.draft(conflicted, "resolver", x="x"), "resolver", notes="12")
    whole = await graph.merge(await graph.merge(resolved, three), four)

    done = await graph.finish(graph.draft(whole, after="5"), "Five")

    assert graph.log(done) == ["One", "Two", "Three", "Four", "Five"]
    assert graph.log(done, "%H")[0] == one and set(graph.log(done, "%ce")) == {"ada@example.org"}
    assert not git(graph.mirror, "log", "--merges", done.commit)
    assert not git(graph.mirror, "log", "-G<<<<", done.commit)
    failed = await graph.finish(whole, status="unverified")
    assert graph.log(failed) == ["One", *["Unverified: Merge it"] * 3]
    assert not git(graph.mirror, "log", "-m", "-G<<<<", failed.commit)


async def test_a_merge_of_a_persons_commit_stays_a_merge(graph):
    base = await graph.open()
    ours, theirs = await graph.piece(base, "Ours", notes="1"), commit(graph.repo, {"notes": "2\n"})
    await graph.mirrors.fetch(graph.place, theirs)

    done = await graph.finish(graph.draft(await graph.merge(ours, theirs), notes="12"))

    assert graph.log(done, "%s %P %ae")[1:] == [f"Merge it {ours} {theirs} ada@example.org"]


async def test_a_fault_leaves_the_drafts_on_the_branch(graph, monkeypatch):
    draft = graph.draft(await graph.open(), a="1")
    monkeypatch.setattr(owner.Owner, "commit", mock.Mock(side_effect=OSError("No room")))

    done = await graph.finish(draft)

    assert git(graph.repo, "rev-parse", done.branch) == done.commit == draft
    assert "No room" in (await graph.run.status()).events[-1].text


async def test_each_verified_stage_is_a_commit_and_the_rest_is_marked(graph):
    rubric = "# Dates (staged)\n## Parse\n- It parses\n## Print\n- It prints\n"
    first = graph.draft(graph.draft(await graph.open(rubric_text=rubric), a="0"), a="1")
    stages = [Stage(name="Parse", commit=first)]

    done = await graph.finish(graph.draft(graph.draft(first, b="1"), b="2"), status="stalled", stages=stages)

    assert graph.log(done) == ["Make the answer 42 (Parse)", "Unverified: Make the answer 42"]
    assert done.stages[0].commit == graph.log(done, "%H")[0]


@pytest.mark.parametrize("ref", ["refs/remotes/origin/mine", "refs/heads/mine"])
async def test_a_draft_that_was_pushed_or_taken_is_not_rewritten(graph, ref):
    taken = graph.draft(await graph.open(), a="1")
    git(graph.repo, "fetch", graph.mirror, f"{taken}:{ref}")

    done = await graph.finish(graph.draft(graph.draft(taken, a="2"), a="3"))

    assert graph.log(done, "%H") == [taken, done.commit]


async def test_a_url_gets_a_branch_only_for_the_finished_commit(graph, tmp_path, monkeypatch):
    git(tmp_path, "clone", "-q", "--bare", graph.repo, "remote.git")
    monkeypatch.setenv("GIT_AUTHOR_NAME", "In Shell")
    monkeypatch.setenv("GIT_AUTHOR_EMAIL", "shell@example.org")
    await graph.open(repo=(tmp_path / "remote.git").as_uri())
    monkeypatch.delenv("GIT_AUTHOR_NAME")
    await graph.run.converse()
    draft = await graph.run.save()
    assert git(tmp_path / "remote.git", "branch") == "* main"

    done = await graph.finish(draft.commit)

    assert (
        git(tmp_path / "remote.git", "log", "--format=%H %an", f"main..{done.branch}")
        == f"{done.commit} In Shell"
    )


def sign_with(repo, **settings):
    for name, value in {"commit.gpgSign": "true", **settings}.items():
        git(repo, "config", name.replace("_", "."), str(value))


@pytest.mark.parametrize("passphrase", ["", "locked away"])
async def test_an_ssh_key_signs_unless_it_would_have_to_ask(graph, tmp_path, passphrase):
    key = tmp_path / "key"
    subprocess.run(["ssh-keygen", "-qt", "ed25519", "-a", "1", "-N", passphrase, "-f", key], check=True)
    sign_with(graph.repo, gpg_format="ssh", user_signingKey=key)

    done = await graph.finish(graph.draft(await graph.open(), a="1"))

    is_signed = "SSH SIGNATURE" in git(graph.repo, "cat-file", "commit", done.branch)
    unsigned = (await graph.run.status()).unsigned
    assert (is_signed, "passphrase" in unsigned) == (not passphrase, bool(passphrase))
    assert not any("not signed" in event.text for event in (await graph.run.status()).events)


def test_the_identity_is_that_of_the_starting_shells_home(tmp_path, monkeypatch):
    for name in ("worker", "shell", "empty"):
        (tmp_path / name).mkdir()
        person = f"name = {name}\nemail = {name}@example.org" if name != "empty" else "useConfigOnly = true"
        (tmp_path / name / ".gitconfig").write_text(f"[user]\n{person}\n")
    monkeypatch.setenv("GIT_CONFIG_GLOBAL", str(tmp_path / "worker/.gitconfig"))

    for home, name in {"shell": "shell", "empty": "loopwright", "on-another-host": "worker"}.items():
        assert owner.Owner(str(tmp_path), tmp_path, {"HOME": str(tmp_path / home)}).author.name == name


async def test_a_signer_is_asked_once_not_waited_for_and_never_for_a_fork(graph, tmp_path, monkeypatch):
    monkeypatch.setattr(owner, "_SIGNING_SECONDS", 2)
    (signer := tmp_path / "signer").write_text(f'#!/bin/sh\necho "$*" >> {tmp_path}/asked\nsleep 60\n')
    signer.chmod(0o755)
    sign_with(graph.repo, gpg_program=signer)
    draft = graph.draft(await graph.open(), a="1")

    assert await graph.finish(draft) == await graph.finish(draft)
    assert "had not finished" in (await graph.run.status()).unsigned
    await graph.finish(graph.draft(await graph.open(fired=FORK), a="1"))
    assert "fork" in (await graph.run.status()).unsigned
    (asked,) = (tmp_path / "asked").read_text().splitlines()
    assert asked.startswith("--batch --pinentry-mode=loopback")


async def test_an_answer_does_not_title_the_commit_as_feedback_on_a_result_does(graph):
    async def subject(status, name, **options):
        await graph.open(**options)
        done = await graph.finish(graph.draft(graph.run.opened.start.commit, **{name: "x"}), status=status)
        graph.run.state.status.branch = done.branch
        return (await graph.run.close(status)).id, graph.log(done)[-1]

    run, _ = await subject("blocked", "a", goal="Paint the shed")
    assert (await subject("verified", "b", continues=run, feedback="The blue one"))[1] == "Paint the shed"
    await subject("blocked", "c", continues=run, feedback="Paint the door too")
    assert (await subject("verified", "d", continues=run, feedback="In red"))[1] == "Paint the door too"
