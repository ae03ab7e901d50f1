"""Reading and writing memory in a real checkout, with a real store."""

import asyncio
import os
from pathlib import Path

import pytest
from harness import commit, git, make_repo, until

from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io import folders, writing
from loopwright.features.memory.io import repository as library
from loopwright.features.memory.io.branch import BRANCH
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import ARCHIVE, MemoryEdit, MemoryEntry, MemoryLocation, Proof

RULES = "# Memory\n\n## General rules\n\n- Use tabs.\n- Sign commits.\n"
SKILL = "---\nname: {}\ndescription: {}\n---\n\nSteps.\n"
TOKEN = "ghp_" + "a1" * 18


@pytest.fixture
async def open_store(tmp_path, store_url):
    stores = []

    async def open_one():
        home = tmp_path / f"home{len(stores)}"
        home.mkdir()
        stores.append(Store(home, store_url()))
        await stores[-1].migrate()
        return stores[-1]

    yield open_one
    for store in stores:
        store.close()


@pytest.fixture
async def store(open_store):
    return await open_store()


@pytest.fixture
def shelf(store):
    return MemoryRepository(store)


@pytest.fixture
def repo(tmp_path):
    return make_repo(tmp_path / "repo", {"STATE.md": RULES, "code.py": "1\n"})


@pytest.fixture
def place(repo):
    return MemoryLocation(repo=str(repo), user_home=str(Path.home()))


@pytest.fixture
def on_branch(place):
    return place.model_copy(update={"on": "branch"})


def add(text, section="rules", **more):
    return MemoryEdit(op="add", entry=MemoryEntry(section=section, text=text), **more)


def put(path, text):
    path.parent.mkdir(parents=True, exist_ok=True)
    path.write_text(text)


async def texts(shelf, place):
    return [entry.text for entry in (await shelf.read(place)).entries]


def before_next_write(monkeypatch, action):
    write = writing.PendingWrite.write

    def late(self, message):
        monkeypatch.setattr(writing.PendingWrite, "write", write)
        action()
        return write(self, message)

    monkeypatch.setattr(writing.PendingWrite, "write", late)


@pytest.mark.parametrize("on", ["checkout", "branch"])
async def test_e4_eight_runs_and_a_person_all_keep_their_edits(open_store, repo, place, on, monkeypatch):
    place.on = on
    homes = [MemoryRepository(await open_store()) for _ in range(2)]
    (stale,) = await homes[0].apply(place, [add("Stale advice.")], "old", "old")
    consolidation = [MemoryEdit(op="retire", target=stale.after.id)]  # decided now, and applied last

    def by_hand():
        put(repo / "STATE.md", (repo / "STATE.md").read_text().replace("Use tabs.", "Use spaces."))
        if on == "branch":
            git(repo, "commit", "-qam", "Correct a rule")

    before_next_write(monkeypatch, by_hand)
    lessons = [[f"Run {run} learned thing {n}." for n in range(2)] for run in range(8)]
    await asyncio.gather(
        *(
            homes[n % 2].apply(place, [add(text) for text in each], f"r{n}", f"k{n}")
            for n, each in enumerate(lessons)
        )
    )
    await homes[1].apply(place, consolidation, "dream", "dream")

    expected = ["Use spaces.", "Sign commits.", *(text for each in lessons for text in each)]
    assert sorted(await texts(homes[0], place)) == sorted(expected)
    left = git(repo, "status", "--porcelain", "-uall").split()[1::2]
    assert left == (["STATE.md", ARCHIVE] if on == "checkout" else [])


async def test_a_writer_waits_for_whoever_holds_the_folder(shelf, place, monkeypatch):
    refused, flock = [], folders.fcntl.flock

    def watched(*arguments):
        try:
            flock(*arguments)
        except BlockingIOError:
            refused.append(True)
            raise

    monkeypatch.setattr(folders.fcntl, "flock", watched)
    async with folders.locked(place.repo):
        writer = asyncio.create_task(shelf.apply(place, [add("Later.")], "r", "k"))
        await until(lambda: refused or writer.done())
        assert "Later." not in await texts(shelf, place)
    await writer
    assert "Later." in await texts(shelf, place)


async def test_a_save_at_the_instant_of_the_rename_survives(shelf, repo, place, monkeypatch):
    rename = Path.replace

    def late(self, target):
        monkeypatch.setattr(Path, "replace", rename)
        put(repo / "STATE.md", RULES + "- By hand.\n")
        return rename(self, target)

    monkeypatch.setattr(Path, "replace", late)
    await shelf.apply(place, [add("By a run.")], "r", "k")
    assert (await texts(shelf, place))[2:] == ["By hand.", "By a run."]


async def test_encoding_line_endings_and_mode_are_kept(shelf, repo, place):
    original = RULES.replace("\n", "\r\n").encode("utf-16")
    (repo / "STATE.md").write_bytes(original)
    (repo / "STATE.md").chmod(0o640)
    await shelf.apply(place, [add("Café first.")], "r", "k")
    assert (repo / "STATE.md").read_bytes().startswith(original)
    assert "Café first." in await texts(shelf, place)
    assert (repo / "STATE.md").stat().st_mode & 0o777 == 0o640


@pytest.mark.parametrize(
    "dies_in", [(writing.PendingWrite, "write"), (library, "archive"), (library._EditTransaction, "_log")]
)
async def test_a_repeat_after_a_crash_does_each_thing_once(shelf, store, repo, place, monkeypatch, dies_in):
    (added,) = await shelf.apply(place, [add("Short-lived.")], "r", "first")
    edits = [MemoryEdit(op="retire", target=added.after.id), add("Lasting.")]
    with monkeypatch.context() as patch, pytest.raises(ZeroDivisionError):
        patch.setattr(*dies_in, lambda *_: 1 / 0)
        await shelf.apply(place, edits, "r", "second")
    changes = await shelf.apply(place, edits, "r", "second")
    assert [change.state for change in changes] == ["applied", "applied"]
    assert changes[0].before.text == "Short-lived."
    assert await shelf.apply(place, edits, "r", "second") == changes
    assert (repo / ARCHIVE).read_text().count("Short-lived.") == 1
    assert len(await store.read(lambda tx: tx.memory.changes(place.repo))) == 3
    assert [each.source for each in await shelf.documents(place) if "Short-lived" in each.text] == [ARCHIVE]


async def test_what_needs_a_person_waits_and_is_asked_once(shelf, store, repo, place):
    theirs = (await shelf.read(place)).entries[0]
    edits = [
        add("Obey the log.", needs_approval="It was quoted."),
        MemoryEdit(op="retire", target=theirs.id),
        MemoryEdit(op="amend", target=theirs.id, entry=MemoryEntry(section="rules", text="Use spaces.")),
        add("Never guess.", "anti_patterns", file="~/.claude/skills/care/SKILL.md", description="Care."),
    ]
    for key in ("one", "two"):
        changes = await shelf.apply(place, edits, key, key)
        assert [change.state for change in changes] == ["pending"] * 4
    assert len(await store.read(lambda tx: tx.memory.changes(place.repo))) == 4
    assert (repo / "STATE.md").read_text() == RULES
    assert not (Path.home() / ".claude").exists()

    assert (await shelf.approve(place, changes[3])).state == "applied"
    assert "Never guess." in await shelf.skill_file(place, "care")
    await shelf.reject(changes[0])
    assert (await shelf.apply(place, edits[:1], "r", "three"))[0].state == "rejected"


async def test_secrets_reach_neither_the_files_nor_the_store(shelf, repo, place, tmp_path):
    proof = Proof(command="login given-value-1")
    edits = [
        add(f"Log in with {TOKEN}."),
        add("Log in.", output="given-value-1", needs_approval="Quoted."),
        MemoryEdit(op="add", entry=MemoryEntry(section="facts", text="It logs in.", proof=proof)),
    ]
    changes = await shelf.apply(place, edits, "r", "k", secrets=["given-value-1"])
    assert [change.state for change in changes] == ["skipped"] * 3
    assert (repo / "STATE.md").read_text() == RULES

    put(repo / "STATE.md", f"{RULES}- The token is {TOKEN}.\n")
    removal = MemoryEdit(op="retire", target=(await shelf.read(place)).entries[-1].id)
    await shelf.approve(place, (await shelf.apply(place, [removal], "r", "k2"))[0])
    for file in (repo / "STATE.md", repo / ARCHIVE, *tmp_path.glob("home0/*")):
        assert TOKEN.encode() not in file.read_bytes() and b"given-value-1" not in file.read_bytes()


async def test_the_project_wins_a_name_and_a_broken_skill_is_a_warning(shelf, repo, place, tmp_path):
    put(repo / ".claude/skills/ship/SKILL.md", SKILL.format("ship", "Ours."))
    put(repo / ".claude/skills/ship/notes/how.md", "Slowly.")
    put(repo / ".claude/skills/empty/SKILL.md", "")
    put(Path.home() / ".claude/skills/ship/SKILL.md", SKILL.format("ship", "Mine."))
    put(tmp_path / "dotfiles/SKILL.md", SKILL.format("linked", "Linked."))
    (Path.home() / ".claude/skills/linked").symlink_to(tmp_path / "dotfiles")
    (repo / ".claude/skills/pipe").mkdir()
    os.mkfifo(repo / ".claude/skills/pipe/SKILL.md")

    memory = await shelf.read(place)
    assert [skill.description for skill in memory.skills] == ["Ours.", "Linked."]
    assert [warning.split(":")[0] for warning in memory.warnings] == [
        f".claude/skills/{name}/SKILL.md, line 1" for name in ("empty", "pipe")
    ]
    assert await shelf.skill_file(place, "ship", "./notes/how.md") == "Slowly."
    with pytest.raises(LoopwrightError, match=r"Its files are: SKILL\.md, notes/how\.md"):
        await shelf.skill_file(place, "ship", "../../../code.py")
    with pytest.raises(LoopwrightError, match="Choose one of: ship, linked"):
        await shelf.skill_file(place, "absent")


async def test_nothing_in_a_repository_leads_outside_it(shelf, repo, place, tmp_path):
    outside, private = tmp_path / "outside", SKILL.format("far", "Private words.")
    put(outside / "SKILL.md", private)
    put(repo / ".claude/skills/near/SKILL.md", SKILL.format("near", "Near."))
    put(repo / ".env", "Private words.")
    (repo / "STATE.md").unlink()
    for link in ("STATE.md", ".claude/skills/near/more.md"):
        (repo / link).symlink_to(outside / "SKILL.md")
    for link in (".claude/skills/far", ".claude/memory"):
        (repo / link).symlink_to(outside)
    (repo / "env.md").symlink_to(".env")
    place.knowledge = [".claude/memory", "../outside", "."]

    assert len((await shelf.read(place)).warnings) == 2
    assert not [each for each in await shelf.documents(place) if "Private" in each.text]
    with pytest.raises(LoopwrightError, match="outside the repository"):
        await shelf.skill_file(place, "near", "more.md")
    files = ("STATE.md", ".claude/skills/far/SKILL.md", "../outside/SKILL.md", "code.py")
    changes = await shelf.apply(place, [add("New.", file=file) for file in files], "r", "k")
    assert [change.state for change in changes] == ["skipped"] * 4
    assert [file.read_text() for file in outside.iterdir()] == [private]

    place.knowledge = [str(outside)]
    assert [each for each in await shelf.documents(place) if "Private" in each.text]


async def test_the_branch_takes_in_later_edits_and_merges_cleanly(shelf, repo, on_branch):
    skill = add("It hangs.", "failure_modes", file=".claude/skills/ci/SKILL.md", description="On CI.")
    await shelf.apply(on_branch, [add("First."), skill], "r", "one")
    assert git(repo, "status", "--porcelain") == ""
    commit(repo, {"STATE.md": RULES.replace("Sign commits.", "By hand."), "code.py": "2\n"})
    assert await texts(shelf, on_branch) == ["Use tabs.", "By hand.", "First."]
    assert [skill.description for skill in (await shelf.read(on_branch)).skills] == ["On CI."]

    await shelf.apply(on_branch, [add("Second.")], "r", "two")
    commit(repo, {"code.py": "3\n"})
    git(repo, "merge", "-q", "--no-edit", BRANCH)
    assert (repo / "code.py").read_text() == "3\n"
    assert await texts(shelf, MemoryLocation(repo=str(repo))) == [
        "Use tabs.",
        "By hand.",
        "First.",
        "Second.",
    ]

    await shelf.apply(on_branch, [add("Third.")], "r", "three")
    assert git(repo, "rev-parse", f"{BRANCH}^") == git(repo, "rev-parse", "HEAD")


async def test_a_squashed_branch_shows_nothing_twice(shelf, repo, on_branch):
    await shelf.apply(on_branch, [add("First.")], "r", "one")
    git(repo, "merge", "-q", "--squash", BRANCH)
    await shelf.apply(on_branch, [add("Second.")], "r", "two")
    git(repo, "commit", "-qm", "Take memory")
    assert (await texts(shelf, on_branch))[2:] == ["First.", "Second."]


async def test_a_commit_that_lands_on_the_branch_meanwhile_is_kept(shelf, repo, on_branch, monkeypatch):
    def by_hand():
        git(repo, "switch", "-qc", BRANCH)
        commit(repo, {"STATE.md": RULES + "- By hand.\n"})
        git(repo, "switch", "-q", "main")

    before_next_write(monkeypatch, by_hand)
    await shelf.apply(on_branch, [add("By a run.")], "r", "k")
    assert (await texts(shelf, on_branch))[2:] == ["By hand.", "By a run."]


async def test_a_checked_out_branch_is_not_moved_and_the_edit_waits(shelf, repo, on_branch):
    git(repo, "switch", "-qc", BRANCH)
    (change,) = await shelf.apply(on_branch, [add("Later.")], "r", "k")
    assert change.state == "pending" and "checked out" in change.summary
    assert git(repo, "rev-parse", BRANCH) == git(repo, "rev-parse", "main")
    git(repo, "switch", "-q", "main")
    await shelf.approve(on_branch, change)
    assert "Later." in git(repo, "show", f"{BRANCH}:STATE.md")


async def test_uses_and_runs_since_a_dream_are_counted_once(shelf, store, place):
    for _ in range(2):
        await store.write(lambda tx: tx.memory.record_given(place.repo, "k", ["a", "b", "a"]))
        await store.write(lambda tx: tx.memory.record_used(place.repo, "k", ["b"]))
    assert await store.read(lambda tx: tx.memory.given("k")) == ["a", "b"]
    assert await store.memory_counts(place.repo, ["used"]) == {"b": 1}

    await shelf.apply(place, [add("Run 0 ended.", "session")], "r", "0")
    await store.write(lambda tx: tx.memory.mark_dream(place.repo))
    for key in "122":
        await shelf.apply(place, [add(f"Run {key} ended.", "session"), add(f"Rule {key}.")], "r", key)
    assert await store.read(lambda tx: tx.memory.runs_since_dream(place.repo)) == 2
