"""What the inbox, the digest and `list` make of stored trees of runs, with the real store and git."""

import itertools
import shutil
from datetime import UTC, datetime, timedelta
from unittest import mock

import pytest
from harness import commit, git, make_repo
from in_process import json_here, run_here
from owners_page import owner
from rich.text import Text
from sqlalchemy import event

from loopwright import LoopwrightError
from loopwright.adapters.host.repositories import repos_meant
from loopwright.adapters.store.listing import Selection
from loopwright.client.home import Home
from loopwright.domain.llm.accounts import Account
from loopwright.domain.llm.budget import shortfall_reply
from loopwright.domain.runs.context import Run
from loopwright.domain.runs.repositories import short_names
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.domain.runs.standings import NEEDS
from loopwright.domain.runs.status import LIVE, ApprovalRequest
from loopwright.features.fanout.schema import FanOutRequest
from loopwright.features.following.schema.follower import Follower, Following, follower_key
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEntry
from loopwright.features.publishing.schema.posts import Post
from loopwright.features.reports.io.digests import read_digest
from loopwright.features.reports.logic.digest_text import PAGE, as_text
from loopwright.features.scripting.schema import ScriptRequest

QUESTION = "Which database should it use?"


class Stored:
    """Writes records as workflows would, from the spec of one real run. A run's key is its id."""

    def __init__(self, activities, spec):
        self.store, self.repo, self._spec, self.home = activities.store, activities.repo, spec, Home()
        self._numbers = itertools.count()

    async def add(self, *arguments, **fields):
        await self.store.write(self.put, *arguments, **fields)

    def put(self, tx, name, status, kind=GoalRequest, *, goal=None, request=None, revises="", **fields):
        root, spec = name.partition("/")[0], self._spec.model_copy(deep=True)
        spec.request = kind(goal=goal or f"Do {name}", repo=str(self.repo), **request or {})
        spec.revises, spec.depth = revises, int(root != name)
        spec.site.repo = fields.pop("repo", spec.site.repo)
        run = Run(key=name, id=name, root_key=root, root_id=root, queue="", base=spec.base, history_events=0)
        tx.records.create(run, name, spec, "")
        tx.records.amend(name, **self._as(status) | fields)

    async def end(self, name, status, **fields):
        await self.store.amend_run(name, **self._as(status) | fields)

    def _as(self, status):
        return {"status": status, "ended_at": None if status in LIVE else datetime.now(UTC)}

    def work(self, branch):
        """Make a branch with one commit, and return the fields of a run that left it."""
        git(self.repo, "checkout", "-qb", branch)
        commit(self.repo, {f"file-{next(self._numbers)}": branch})
        git(self.repo, "checkout", "-q", "main")
        return {"branch": branch, "commit": git(self.repo, "rev-parse", branch)}

    async def inbox(self, **options):
        found = await self.home.reports().inbox(**options)
        listed = {need: sorted(item.id for item in getattr(found, need).items) for need in NEEDS}
        return {need: ids for need, ids in listed.items() if ids}

    async def discard(self, name, reason=""):
        with mock.patch.object(self.home._session, "newest", mock.AsyncMock(return_value=name)):
            return await (await self.home.get(name)).discard(reason)


@pytest.fixture
async def stored(activities):
    opened = await activities.open()
    await opened.close("already_satisfied")
    await activities.store.write(lambda tx: tx.records.mark_reported(opened.key))
    return Stored(activities, await opened.spec())


async def test_a_scripts_goals_are_shown_with_their_branches_and_question_until_each_is_decided(stored):
    await stored.add("five", "running", ScriptRequest, request={"script": "pass"})
    for name in ("one", "two", "three"):
        await stored.add(f"five/{name}", "verified", **stored.work(f"for-{name}"))
    await stored.add("five/asks", "blocked", reason=QUESTION)
    await stored.add("five/fails", "stalled", reason="No progress.")
    needs = {
        "waiting": ["five/asks"],
        "ready": ["five/one", "five/three", "five/two"],
        "failed": ["five/fails"],
    }
    assert await stored.inbox() == needs | {"running": ["five"]}

    await stored.end("five", "completed", reason="The script ran to its end.")
    terminal = (
        mock.patch("rich.console.Console.is_terminal", True),
        mock.patch("rich.console.Console.width", 80),
    )
    with terminal[0], terminal[1]:
        shown = [Text.from_ansi(run_here(stored.repo, "list").stdout).plain]
    assert max(map(len, shown[0].splitlines())) <= 80
    shown += [run_here(stored.repo, *words.split()).stdout for words in ("list", "list --json", "digest")]
    for text in shown:
        assert all(part in text for part in ("for-one", "for-three", QUESTION, "No progress.", "my r")), text
    (root,) = json_here(stored.repo, "digest")["waiting"]
    assert (root["id"], root["repo"], len(root["tasks"])) == ("five", str(stored.repo), 5)
    assert shown[-1].index(QUESTION) < shown[-1].index("for-one") < shown[-1].index("No progress.")

    (run,) = await stored.home.runs(status="failed")
    assert [task.id for task in run.tasks] == ["five/asks", "five/fails"]
    assert not await stored.home.runs(status=["error", "running"])
    only = run_here(stored.repo, "digest", "--status", "blocked").stdout
    assert QUESTION in only and "for-one" not in only and "ran to its end" not in only
    refused = run_here(stored.repo, "list", "--status", "verifed")
    assert refused.returncode == 2 and "no status 'verifed'" in refused.stderr

    git(stored.repo, "merge", "-q", "for-one")
    git(stored.repo, "branch", "-D", "for-two")
    git(stored.repo, "tag", "kept", "for-three")  # The test made its commit, which counts as a person's.
    await stored.discard("five/three", "Not needed")
    await stored.add("answered", "already_satisfied", revises="five/asks")
    assert (await stored.discard("five/fails")).fate is None
    assert await stored.inbox() == {}
    assert (await stored.home.reports().trend()).results.discarded == 2
    assert len((await stored.home.memory(stored.repo).read()).entries) == 1


async def test_a_question_counts_for_the_task_that_asks_and_a_pause_for_the_root(stored):
    await stored.add("tree", "running", ScriptRequest, request={"script": "pass"})
    for name in ("tree/goal-1", "tree/goal-10"):
        await stored.add(name, "running")
    asked = {"question": "May I?", "commit": None, "expires_at": datetime.now(UTC)}
    requests = [ApprovalRequest(id="abc", asked_by="tree/goal-10/maker", **asked)]
    await stored.end("tree", "waiting", reason="May I?", requests=requests)
    assert await stored.inbox() == {"waiting": ["tree/goal-10"], "running": ["tree", "tree/goal-1"]}
    (item,) = (await stored.home.reports().inbox()).waiting.items
    assert (item.root, item.requests[0].id, item.detail) == ("tree", "abc", "May I?")
    (root,) = (await stored.home.reports().digest(status=["waiting"])).waiting
    assert [task.details[0] for task in root.tasks] == ["May I?"]

    await stored.end("tree", "waiting", reason="May I? The daily budget is used up.", requests=requests)
    assert await stored.inbox() == {"waiting": ["tree", "tree/goal-10"]}
    await stored.end("tree", "paused", requests=[])
    assert await stored.inbox() == {"waiting": ["tree"]}


async def test_pieces_landed_results_and_replaced_or_old_failures_give_way(stored):
    await stored.add("fan", "running", FanOutRequest)
    await stored.add("fan/good", "verified", commit=stored.work("piece")["commit"])
    await stored.add("fan/bad", "stalled")
    await stored.end("fan", "stalled")
    await stored.add("first", "error", goal="The same")
    await stored.add("old", "error", ended_at=datetime.now(UTC) - timedelta(days=8))
    await stored.add("one", "verified", **stored.work("one"))
    await stored.add("lost", "verified", unpublished=["No token."], **stored.work("lost"))
    assert await stored.inbox() == {"ready": ["one"], "failed": ["fan", "fan/bad", "first", "lost"]}
    assert "No token." in as_text(await stored.home.reports().digest()).partition("Failed")[2]

    await stored.discard("fan")
    await stored.add("second", "error", goal="The same")
    await stored.add(
        "both", "verified", VerifyRequest, request={"lands": ["one", "lost"]}, **stored.work("b")
    )
    assert await stored.inbox() == {"ready": ["both"], "failed": ["second"]}
    git(stored.repo, "branch", "-D", "b")
    assert await stored.inbox() == {"ready": ["one"], "failed": ["lost", "second"]}
    shutil.rmtree(stored.repo)
    await stored.discard("one", "It has gone")
    assert "ready" not in await stored.inbox()


async def test_the_page_offers_what_helps_and_acts_only_on_what_it_showed(stored):
    cap = shortfall_reply("daily_cap", 0, none := Account(0, 0, 0), none, datetime.now(UTC)).hold.reason
    asks = ApprovalRequest(
        id="abc", question="May I?", commit="", asked_by="paused", expires_at=datetime.now(UTC)
    )
    await stored.add("capped", "waiting", reason=cap)
    await stored.add("paused", "paused", requests=[asks])
    await stored.add("asks", "blocked", reason="Which?\n1. This\n2. That")
    await stored.add("old", "verified", **stored.work("for-old"))
    await stored.add("new", "verified", revises="old", **stored.work("for-new"))
    await stored.add("fan", "stalled", FanOutRequest)
    await stored.add("fan/piece", "verified", commit=stored.work("for-piece")["commit"])
    await stored.add("landing", "stalled", VerifyRequest, goal="Land new", request={"lands": ["new"]})
    await stored.add("satisfied", "already_satisfied")

    with mock.patch("loopwright.client.session.Session.newest", mock.AsyncMock(side_effect=str)):
        async with owner() as client:
            inbox = (await client.get("")).text
            assert inbox.count("do/resume") == inbox.count("do/extend") == 1 and "Which?\n1. This" in inbox
            offers = {"fan": "do/land", "satisfied": "do/send_back", "landing": '"run?id=new">Do new<'}
            for name, offer in offers.items():
                assert offer in (await client.get(f"run?id={name}")).text, name
            for action, fields in (("discard", {"run": "old", "reason": "No"}), ("land", {"ids": "old"})):
                assert "new has revised it" in (await client.post(f"do/{action}", data=fields)).text


async def test_a_follower_in_trouble_waits_and_a_later_push_makes_up_for_a_failed_one(stored):
    post, now = Post(kind="pull_request", url="https://x/pull/1", branch="it"), datetime.now(UTC)
    await stored.add("outrun", "verified", unpublished=["Moved"])
    for text in ("Could not publish it", "Could not notify target 1", "Could not notify target 1"):
        await stored.store.note("outrun", "warning", text)
    assert len((await stored.home.reports().digest()).undelivered) == 2

    await stored.add("redone", "verified", revises="outrun", published=[post], **stored.work("it"))
    status = Following(
        pull_request=post.url, max_rounds=1, budget=1, until=now, workflow_id="", problem="No access"
    )
    place = {"repository": "x", "number": 1, "branch": "it", "quiet_since": now, "not_before": now}
    follower = Follower(key=follower_key(post), status=status, root="outrun", run="outrun", **place)
    await stored.store.put_result(follower.key, follower)
    assert "No access" in (await stored.home.reports().inbox()).waiting.items[0].detail
    follower.status.problem = ""
    await stored.store.put_result(follower.key, follower)
    assert await stored.inbox() == {"ready": ["redone"]}
    digest = await stored.home.reports().digest()
    assert "The stack is not running" in digest.waiting[0].details[0]
    assert (digest.failed, digest.undelivered) == ([], ["outrun: Could not notify target 1"])


async def test_what_is_read_and_printed_is_bounded_and_the_rest_is_counted(stored):
    def fill(tx, numbers):
        for n in numbers:
            for status in ("blocked", "error"):
                stored.put(tx, f"{status}-{n}", status, reason="Because. " * 9)
            for run, section in ((f"error-{n}/part", "facts"), ("", "facts"), (f"error-{n}", "session")):
                entry = MemoryEntry(section=section, text=f"Lesson {n}")
                made = {"id": f"{run}{n}", "at": datetime.now(UTC), "op": "add", "file": "STATE.md"}
                tx.memory.put(str(stored.repo), MemoryChange(run=run, state="applied", after=entry, **made))

    async def statements(reading):
        seen, engine = [], stored.home._session.store.engine
        event.listen(engine, "before_cursor_execute", listener := lambda *_: seen.append(1))
        await reading
        event.remove(engine, "before_cursor_execute", listener)
        return len(seen)

    reports, counts = stored.home.reports(), []
    await stored.add("open", "verified", **stored.work("open"))
    for numbers in (range(5), range(5, 14)):
        await stored.store.write(fill, numbers)
        await reports.inbox(limit=3)
        with mock.patch("subprocess.Popen", side_effect=AssertionError("Nothing has moved.")):
            repeated = await statements(reports.inbox(limit=3))
        counts.append((repeated, await statements(reports.digest(limit=4))))
    assert counts[0] == counts[1] and counts[0][0] < 15
    assert (await reports.inbox(limit=3)).failed.total == 14

    digest = await reports.digest(limit=20)
    text = as_text(digest)
    assert (digest.runs, digest.left_out, len(digest.learned)) == (29, {"failed": 9}, 14)
    assert PAGE - 5 < len(text.splitlines()) <= PAGE and text.endswith("--all` shows the rest.")
    assert text.count("- blocked-") > 10 and 2 <= text.count("- error-") < 4
    assert "Failed (14)" in text and "Learned (14)" in text


def test_a_repository_is_found_by_any_of_its_names(tmp_path):
    one, two = (make_repo(tmp_path / owner / "shop") for owner in ("ana", "bo"))
    git(one, "worktree", "add", "-q", str(linked := tmp_path / "linked"))
    (linked / "src").mkdir()
    known = [str(one), str(two), str(linked), str(gone := tmp_path / "gone"), "git@host:team/api.git"]
    assert list(short_names(known).values()) == ["ana/shop", "bo/shop", "linked", "gone", "api"]

    assert repos_meant(str(linked / "src"), known) == [str(one), str(linked)]
    assert repos_meant("bo/shop", known) == repos_meant(f"{two}/", known) == [str(two)]
    assert repos_meant(str(gone / "src"), known) == [str(gone)]
    assert repos_meant("https://host/team/api/", known) == known[-1:]
    with pytest.raises(LoopwrightError, match="not a git repository"):
        repos_meant(str(two / "typo"), known)


async def test_a_routines_digest_has_what_its_run_and_its_parts_proposed(stored):
    def read(tx):
        for run, state in (("r", "candidate"), ("r/improver-1", "dropped"), ("r2", "applied")):
            made = {"at": datetime.now(UTC), "op": "add", "file": "SKILL.md"}
            tx.memory.put(str(stored.repo), MemoryChange(id=state, run=run, state=state, **made))
        return read_digest(tx, Selection(roots=["r"]), 30, {})

    await stored.add("r", "cancelled", reason="A person did.")
    await stored.add("r2", "error")
    text = as_text(await stored.store.write(read))
    assert "--rounds 0` (1)\n- Candidate" in text and "Dropped by the gate (1)" in text
    assert "A person did." in text and "Learned" not in text and "r2" not in text
