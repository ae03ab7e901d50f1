"""What the owner does with a result's branch, and the fate that git shows for it."""

import dataclasses
import os
import shutil
import subprocess

import pytest
from harness import commit, git, make_repo

from loopwright import LoopwrightError
from loopwright.adapters.git.command import Git
from loopwright.adapters.git.fates import FateFinder
from loopwright.domain.runs.fates import FateRecord, Result

FILLER = "".join(f"x{n} = {n}\n" for n in range(12))
CODE = f"{FILLER}def add(a, b):\n    return a - b\n"
FIXED = CODE.replace("a - b", "a + b")
SUB = "def sub(a, b):\n    return a - b\n"
MESSAGE = "Mend the sum\n\nLoopwright-Run: sum"
SHELL = """set -e
upstream() { sed -i "1i top$1 = 0" calc.py; echo "$1" > "up$1"; git add -A; git commit -qm "Upstream $1"; }
edit() { echo "mine = 1" > mine.py; git add -A; }
on() { git checkout -q "$1"; }
gone() { git branch -qD result; }
prune() { git reflog expire --expire=now --all; git gc -q --prune=now; }
squash() { git merge -q --squash "${1:-result}"; }
on_top() { on result; edit; git commit -qm Mine; on main; }
"""


class Owner:
    """A repository with one result on the branch `result`, which a mirror has too."""

    def __init__(self, folder):
        self.repo, self.mirror = folder / "repo", folder / "mirror"
        self.others = []

    def begin(self, *commits, message=MESSAGE):
        make_repo(self.repo, {"calc.py": CODE})
        base = git(self.repo, "rev-parse", "HEAD")
        git(self.repo, "checkout", "-qb", "result")
        tips = [commit(self.repo, files, f"{message}{n or ''}") for n, files in enumerate(commits)]
        git(self.repo, "checkout", "-q", "main")
        git(self.repo, "clone", "-q", "--bare", "--no-hardlinks", "--template=", ".", str(self.mirror))
        self.result = Result("key", "", "sum", base, tips[-1], "result", None, FateRecord())
        return self

    def does(self, script):
        names = {
            f"GIT_{who}_{what}": "ann@x" for who in ("AUTHOR", "COMMITTER") for what in ("NAME", "EMAIL")
        }
        environ = os.environ | names | {"GIT_EDITOR": "true"}
        done = subprocess.run(["sh", "-c", SHELL + script], cwd=self.repo, env=environ, capture_output=True)
        assert done.returncode == 0, done

    def look(self):
        """Returns the fate, and the lines that any new edits add."""
        finder, edits = FateFinder(str(self.repo), self.mirror, is_current=True), b""
        if outdated := finder.outdated([self.result]):
            ((_, record, edits),) = finder.decide(outdated, self.others)
            self.result = dataclasses.replace(self.result, last=record)
        added = [line[1:] for line in edits.decode().split("\n") if line[:1] == "+" and line[:3] != "+++"]
        return self.result.last.fate, added


@pytest.fixture(scope="module")
def template(tmp_path_factory):
    return Owner(tmp_path_factory.mktemp("template")).begin({"calc.py": FIXED})


@pytest.fixture
def owner(template, tmp_path):
    owner = Owner(tmp_path)
    shutil.copytree(template.repo, owner.repo)
    owner.mirror, owner.result = template.mirror, template.result
    return owner


OPEN, MERGED, DISCARDED, EDITED = ("open", []), ("merged", []), ("discarded", []), ("edited", ["mine = 1"])
STORIES = {
    "upstream 1": OPEN,
    "sed -i 's/a - b/a * b/' calc.py; git commit -qam Other": OPEN,
    "git checkout -q --detach result": OPEN,
    "git checkout -qb try result; edit; git commit -qm Mine": OPEN,
    "git checkout -qb try result; gone": OPEN,
    "git branch -m result mine; on mine; edit; git commit -q --amend -m Mine; on main": OPEN,
    "git update-ref refs/remotes/origin/result result; gone": OPEN,
    "upstream 1; gone; prune": DISCARDED,
    "git merge -q result; upstream 1; gone": MERGED,
    "git merge -q result; upstream 1; git branch -f result main": MERGED,
    "upstream 1; git merge -q result; upstream 2": MERGED,
    "upstream 1; squash; git commit -qm Reworded; upstream 2; gone; prune": MERGED,
    "squash; echo note > STATE.md; git add -A; git commit -qm Squash": MERGED,
    "upstream 1; git cherry-pick result; echo > calc.py; git commit -qam Later": MERGED,
    "upstream 1; on result; git rebase -q main; on main; git merge -q result; gone": MERGED,
    "upstream 1; on result; git merge -q main; on main; git merge -q result": MERGED,
    "git checkout -qb develop; squash; git commit -qm Squash; on main; gone": MERGED,
    "git checkout -qb work; upstream 1; git merge -q result": MERGED,
    "git checkout -qb work; upstream 1; git merge -q result; on main; gone": MERGED,
    "git update-ref refs/remotes/upstream/trunk result": MERGED,
    "git checkout -qb dev; edit; git commit -qm Theirs; on main; git merge -q result; upstream 1;"
    "on dev; git merge -q main; on main; git merge -q dev; gone; prune": MERGED,
    "on_top; git merge -q result; upstream 1; gone": EDITED,
    "on_top; upstream 1; git merge -q result; gone; prune": EDITED,
    "on_top; upstream 1; on result; git merge -q main; on main; git merge -q result": EDITED,
    "on_top; upstream 1; git cherry-pick main..result; upstream 2; gone": EDITED,
    "on_top; upstream 1; on result; git rebase -q main; on main; git merge -q result; gone": EDITED,
    "on result; edit; git commit -q --amend -m Mine; on main; upstream 1; git merge -q result": EDITED,
    "upstream 1; squash; edit; git commit -qm Reworded; upstream 2; gone; prune": EDITED,
    "squash; sed -i 's/a + b/sum((a, b))/' calc.py; git commit -qa; gone": (
        "edited",
        ["    return sum((a, b))"],
    ),
    "squash; sed -i 's/a + b/int(a + b)/' calc.py; git commit -qam Sum": (
        "edited",
        ["    return int(a + b)"],
    ),
    "sed -i 's/a - b/b/' calc.py; git commit -qam 'Mend the sum (#7)'": ("edited", ["    return b"]),
}


@pytest.mark.parametrize("story", STORIES)
def test_the_fate_follows_from_what_the_owner_did(owner, story):
    owner.does(story)
    objects = git(owner.repo, "count-objects")
    assert owner.look() == STORIES[story]
    assert git(owner.repo, "count-objects") == objects


def test_a_wrong_guess_heals(owner):
    assert owner.look() == OPEN
    owner.does("git tag kept result; gone; upstream 1")
    assert owner.look() == DISCARDED
    owner.does("squash kept; git commit -qm Squash")
    assert owner.look() == MERGED
    owner.does("edit; git commit -q --amend -m Squash")
    assert owner.look() == EDITED
    owner.does("git reset -q --hard HEAD~; git branch result kept")
    assert owner.look() == OPEN


def test_a_result_is_merged_into_the_branch_that_the_run_began_on(owner):
    owner.result.last.target = "refs/heads/release"
    owner.does("git checkout -qb release; squash; git commit -qm Squash; on main")
    assert owner.look() == MERGED


def test_a_look_asks_only_for_the_refs_while_none_has_moved(owner, monkeypatch):
    owner.does("upstream 1")
    owner.look()
    commands, raw = [], Git.raw
    monkeypatch.setattr(Git, "raw", lambda git, *a, **k: commands.append(a[0]) or raw(git, *a, **k))
    assert owner.look() == OPEN and commands == ["for-each-ref"]


def test_another_repository_in_its_place_or_around_it_changes_nothing(owner):
    shutil.rmtree(owner.repo)
    make_repo(owner.repo, {"other": "1"})
    assert owner.look() == OPEN
    shutil.move(owner.repo / ".git", owner.repo.parent)
    with pytest.raises(LoopwrightError):
        owner.look()


def test_a_result_of_several_commits_is_open_until_all_are_picked(tmp_path):
    owner = Owner(tmp_path).begin({"calc.py": FIXED}, {"calc.py": FIXED + SUB})
    owner.does("upstream 1; git cherry-pick result~")
    assert owner.look() == OPEN
    owner.does("upstream 2; git cherry-pick result")
    assert owner.look() == MERGED


def test_an_edit_to_the_first_of_several_rebased_commits_is_found(tmp_path):
    owner = Owner(tmp_path).begin({"calc.py": FIXED}, {"calc.py": FIXED + SUB})
    owner.does("upstream 1; git cherry-pick result~; edit; git commit -q --amend; git cherry-pick result")
    assert owner.look() == EDITED


def test_a_function_of_the_same_shape_is_not_the_result(tmp_path):
    owner = Owner(tmp_path).begin({"calc.py": CODE + SUB})
    commit(owner.repo, {"calc.py": CODE + SUB.replace("sub", "mul").replace("-", "*")})
    assert owner.look() == OPEN


def test_a_fix_that_is_taken_without_its_tests_is_edited(tmp_path):
    tests = "".join(f"def test_{n}():\n    assert add({n}, 0) == {n}\n" for n in range(9))
    owner = Owner(tmp_path).begin({"calc.py": FIXED, "test_calc.py": tests})
    commit(owner.repo, {"calc.py": FIXED})
    assert owner.look() == ("edited", [])


@pytest.mark.parametrize(
    ("other", "story", "fate"),
    [
        ("edit", "squash; git commit -qm One; squash other; git commit -q --amend -m Both", MERGED),
        ("sed -i 's/a - b/(a + b)/' calc.py", "squash other; git commit -qm Rival; gone", DISCARDED),
    ],
)
def test_another_result_is_neither_an_edit_nor_an_edited_copy(owner, other, story, fate):
    owner.does(f"git checkout -qb other; {other}; git commit -qam Other; on main; {story}")
    tip = git(owner.repo, "rev-parse", "other")
    owner.others = [dataclasses.replace(owner.result, commit=tip, branch="other")]
    assert owner.look() == fate
