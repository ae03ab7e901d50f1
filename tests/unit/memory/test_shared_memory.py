"""Memory in clones of one repository, merged by plain git."""

import pytest
from harness import commit, git, make_repo

from loopwright.adapters.store.database import Store
from loopwright.features.memory.io.branch import BRANCH
from loopwright.features.memory.io.folding import fold
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.screenshots import accepted_screenshots, keep_screenshot
from loopwright.features.memory.schema.entries import ARCHIVE, MemoryEdit, MemoryEntry, MemoryLocation

NOTES = ".claude/memory/notes"
CI = ".claude/skills/ci/SKILL.md"
RULES = "# Memory\n\n## General rules\n\n- Use tabs.\n"
CONFLICT = "<<<<<<< HEAD\n- Ours.\n||||||| base\n- Old.\n=======\n- Theirs.\n>>>>>>> main\n"


class Clone:
    def __init__(self, path, shelf):
        self.path, self.shelf = path, shelf
        self.place = MemoryLocation(repo=str(path), notes="auto")

    async def learn(self, *edits):
        changes = await self.shelf.apply(self.place, edits, "run", repr(edits))
        assert [change.state for change in changes] == ["applied"] * len(edits), changes
        return changes

    def git(self, *words):
        return git(self.path, *words)

    def commit(self):
        self.git("add", "-A")
        self.git("commit", "-qm", "Learn")

    def put(self, file, text):
        (self.path / file).parent.mkdir(parents=True, exist_ok=True)
        (self.path / file).write_text(text)

    @property
    def reader(self):
        return MemoryReader(self.place)

    @property
    def texts(self):
        return [entry.text for entry in self.reader.memory().all_entries]

    @property
    def changed(self):
        return self.git("status", "--porcelain", "-uall").splitlines()


@pytest.fixture
async def clone(tmp_path):
    (tmp_path / "home").mkdir(exist_ok=True)
    store = Store(tmp_path / "home")
    await store.migrate()
    make_repo(tmp_path / "origin", {"STATE.md": RULES})

    def make(name, source="origin", *options):
        git(tmp_path, "clone", "-q", *options, source, name)
        return Clone(tmp_path / name, MemoryRepository(store))

    yield make
    store.close()


def add(text, section="rules", **more):
    return MemoryEdit(op="add", entry=MemoryEntry(section=section, text=text), **more)


def session(who):
    return add(f"Run {who} ended as succeeded after 1 iteration, and all of its checks passed.", "session")


def hang(who):
    return add(f"It hangs for {who}.", "failure_modes", file=CI, description=f"Use on CI: says {who}.")


async def test_two_teammates_each_finish_a_run_and_merge_with_no_conflict(clone):
    ann = clone("ann")
    stale, _ = await ann.learn(add("Stale."), session("first"))
    ann.commit()
    bob = clone("bob", "ann")
    for each, who in ((ann, "ann"), (bob, "bob")):
        await each.learn(session(f"earlier {who}"), add("Both know."), add(f"Ask {who}."), hang(who))
        await each.learn(MemoryEdit(op="retire", target=stale.after.id), session(who))
        keep_screenshot(each.place, "home.png", b"\0old")
        keep_screenshot(each.place, "home.png", b"\0" + who.encode())
        assert [line[:2] for line in each.changed] == ["??"] * 7
    ann.commit()
    bob.git("pull", "-q", "--rebase")  # It refuses if any tracked file has changed.
    bob.git("reset", "-q", "--hard", "HEAD^")
    bob.commit()
    bob.git("pull", "-q", "--no-rebase", "--no-edit")

    eve = clone("eve", "bob", "-c", "core.autocrlf=true")
    rules = ["Use tabs.", "Both know.", "Ask ann.", "Ask bob."]
    expected = [*rules, session("bob").entry.text, "It hangs for ann.", "It hangs for bob."]
    for folded in (False, True):
        assert eve.texts == expected and eve.reader.lint() == eve.reader.lint_skills(False) == []
        assert eve.reader.skill("ci").description == "Use on CI: says ann."
        assert accepted_screenshots(eve.place, {"home"}) == {"home": b"\0bob"}
        assert {each.source for each in eve.reader.documents()} == {"STATE.md", CI, ARCHIVE}
        assert eve.reader.texts().keys() == {"STATE.md", CI, ARCHIVE} and "Stale." in eve.reader.text(ARCHIVE)
        assert bool(fold(eve.place).files) != folded
    assert "Ask bob." in (eve.path / "STATE.md").read_text() and not [*eve.path.glob(f"{NOTES}/*.md")]
    at_commit = MemoryLocation(repo=str(eve.path), at="HEAD")
    assert [entry.text for entry in MemoryReader(at_commit).memory().all_entries] == expected


async def test_notes_made_while_someone_folds_still_apply(clone):
    ann = clone("ann")
    long = add("It hangs. " + "There is much to say about it. " * 30, "failure_modes", file=CI)
    (first,) = await ann.learn(long)
    ann.commit()
    bob = clone("bob", "ann")
    fold(ann.place)  # git sees the one note as renamed to SKILL.md.
    ann.commit()
    shorter = MemoryEntry(section="failure_modes", text="It hangs.")
    await bob.learn(MemoryEdit(op="amend", file=CI, target=first.after.id, entry=shorter))
    bob.commit()
    bob.git("pull", "-q", "--no-rebase", "--no-edit")
    assert bob.texts == ["Use tabs.", "It hangs."]


async def test_a_note_is_changed_and_reverted_in_either_mode(clone):
    ann = clone("ann")
    kept, undone = await ann.learn(add("Kept."), add("Undone."))
    assert kept.summary.startswith(f"Added in {NOTES}/") and (ann.path / kept.written_to).exists()
    entry = ann.reader.memory().entries[1]
    assert (ann.path / entry.note).read_text().splitlines()[entry.line - 1] == "- Kept."
    await ann.shelf.revert(ann.place, undone)
    assert ann.texts == ["Use tabs.", "Kept."] and (ann.path / "STATE.md").read_text() == RULES

    ann.git("remote", "remove", "origin")
    (retired,) = await ann.learn(MemoryEdit(op="retire", target=kept.after.id))
    assert retired.summary.startswith("Retired in STATE.md") and ann.texts == ["Use tabs."]
    ann.place.notes = "always"
    assert (await ann.learn(add("Again.")))[0].written_to


async def test_a_change_that_a_note_would_lose_is_refused(clone):
    ann = clone("ann")
    repeat = MemoryEntry(section="rules", text="", raw="- Use tabs!")
    (change,) = await ann.shelf.apply(ann.place, [MemoryEdit(op="add", entry=repeat)], "run", "key")
    assert change.state == "pending" and "by hand" in change.summary and not ann.changed


async def test_where_git_ignores_the_claude_folder_state_is_still_shared(clone):
    ann = clone("ann")
    commit(ann.path, {".gitignore": ".claude/\n"})
    shared, private = await ann.learn(add("Shared."), hang("ann"))
    assert ann.changed == [f"?? {shared.written_to}"] and not private.written_to
    ann.commit()
    assert clone("bob", "ann").texts == ["Use tabs.", "Shared."]


async def test_notes_on_the_memory_branch_merge_and_fold(clone):
    ann, bob = clone("ann"), clone("bob")
    for each in (ann, bob):
        each.place.on = "branch"
        await each.learn(add(f"Ask {each.path.name}."))
    ann.git("pull", "-q", str(bob.path), BRANCH)
    assert ann.texts == ["Use tabs.", "Ask ann.", "Ask bob."]
    assert fold(ann.place).files == {"STATE.md": 2}
    ann.git("merge", "-q", "--no-edit", BRANCH)
    assert ann.git("ls-files").split() == [f"{NOTES}/.gitkeep", "STATE.md"] and len(ann.texts) == 3


async def test_a_bad_note_is_a_warning_and_the_users_own_text_stays_knowledge(clone):
    ann = clone("ann")
    good, _ = await ann.learn(add("Good."), hang("ann"))
    text = (ann.path / good.written_to).read_text().replace("Good", "Bad")
    bad = {
        "20260101-000000000-00000000.md": "Bad.",
        "conflict.md": text + CONFLICT,
        "huge.md": text + "Bad. " * 30_000,
        "orphan.md": text.replace("STATE.md", ".claude/skills/gone/SKILL.md"),
        "outside.md": text.replace("STATE.md", "../STATE.md"),
    }
    for name, content in (bad | {"meeting.md": "We met."}).items():
        ann.put(f"{NOTES}/{name}", content)
    ann.put("elsewhere.md", text)
    (ann.path / NOTES / "link.md").symlink_to(ann.path / "elsewhere.md")
    faulty = {f"{NOTES}/{name}" for name in (*bad, "link.md")}

    assert ann.texts == ["Use tabs.", "Good.", "It hangs for ann."]
    assert {warning.split(",")[0] for warning in ann.reader.memory().warnings} == faulty
    assert {problem.file for problem in ann.reader.lint()} == faulty
    assert {each.source for each in ann.reader.documents()} == {"STATE.md", CI, f"{NOTES}/meeting.md"}
    assert len(fold(ann.place).left) == len(faulty) and all((ann.path / file).exists() for file in faulty)


async def test_conflict_markers_fail_lint_reach_no_agent_and_are_not_written_over(clone):
    ann = clone("ann")
    await ann.learn(add("Noted."))
    beside = CI.replace("SKILL", "more")
    ann.put(CI, "---\nname: ci\ndescription: On CI.\n---\n" + CONFLICT)
    for file in ("STATE.md", ARCHIVE, beside):
        ann.put(file, RULES + CONFLICT)

    assert [problem[:2] for problem in ann.reader.lint()] == [(ARCHIVE, 6), (CI, 5), ("STATE.md", 6)]
    assert [problem[:2] for problem in ann.reader.lint_skills(False)] == [(CI, 5), (beside, 6)]
    memory = ann.reader.memory()
    assert len(memory.warnings) == 3 and ann.texts == ["Use tabs.", "Ours.", "Theirs.", "Noted."]
    given = repr([memory.skills, ann.reader.documents(), ann.reader.texts()])
    assert not [marker for marker in ("<<<<", "||||", "====", ">>>>", "Old.") if marker in given]

    assert "merge conflict" in fold(ann.place).left[0]
    ann.place.notes = "never"
    (waiting,) = await ann.shelf.apply(ann.place, [add("Later.")], "run", "later")
    assert waiting.state == "pending" and (ann.path / "STATE.md").read_text() == RULES + CONFLICT
