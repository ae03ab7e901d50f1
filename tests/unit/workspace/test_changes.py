"""Diffstats, the diff that a model sees, and what is too large to commit."""

import tracemalloc

import pytest
from activity_steps import make
from harness import commit, git, make_repo
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_changes, file_tree, short_diff
from loopwright.domain.workspace.changes import DIFF_ROOM, fit_diff, too_large


@pytest.fixture
def compare(tmp_path):
    repo = make_repo(tmp_path / "repo", {"m/fix.py": "old\n", "z/fix.py": "old\n", "moved.py": "same\n" * 9})
    base = git(repo, "rev-parse", "HEAD")

    def compare(files):
        return Git.private(repo / ".git"), base, commit(repo, files)

    compare.repo = repo
    return compare


def test_a_diffstat_has_renames_binary_files_and_odd_names(compare):
    git(compare.repo, "mv", "moved.py", "né w\t.py")
    changes = file_changes(*compare({"m/fix.py": "a\nb\n", "image.png": "\0"}))
    assert list(map(str, changes)) == ["image.png  binary", "m/fix.py  +2 -1", "moved.py → né w .py  +0 -0"]


@pytest.mark.parametrize(
    "noise",
    [
        {"a/package-lock.json": "line\n" * 40_000, "zz.py": "line\n" * 40_000, "n.py": "x" * 300_000},
        {f"a/{number % 100}/{number}.py": f"{number}\n" * 500 for number in range(300)},
        {f"m/{number}.json": f"{number}\n" * 500 for number in range(300)},
    ],
    ids=["long files", "many folders", "many beside it"],
)
def test_no_generated_file_hides_a_change_to_the_source(compare, noise):
    diff = short_diff(*compare(noise | {"m/fix.py": "first fix\n", "z/fix.py": "second fix\n"}))
    assert "+first fix" in diff and "+second fix" in diff and "left out" in diff
    assert len(diff) < DIFF_ROOM + 10_000


def test_a_huge_file_is_never_held_in_memory(compare):
    mirror, base, huge = compare({"dump.sql": ("x" * 999 + "\n") * 8000})
    tracemalloc.start()
    try:
        diff, text = short_diff(mirror, base, huge), file_tree(mirror, huge).read("dump.sql")
        peak = tracemalloc.get_traced_memory()[1]
    finally:
        tracemalloc.stop()
    assert "dump.sql" in diff and len(text) < 100 and peak < 3_000_000


@given(st.lists(st.integers(1, 9000), max_size=8))
def test_the_room_is_shared_so_that_short_patches_are_whole(lengths):
    patches = {f"{number}.py": "ABCDEFGH"[number] * length for number, length in enumerate(lengths)}
    diff = fit_diff(patches, len(patches), room=12_000)
    assert sum(map(str.isupper, diff)) == min(sum(lengths), 12_000)
    assert all(patch in diff for patch in patches.values() if len(patch) <= 1500)


@given(st.dictionaries(st.from_regex(r"[ab]/[a-z]{3}\.[xy]", fullmatch=True), st.integers(1, 400)))
def test_a_commit_adds_little_once_it_was_found_too_large(growth):
    left_out = [path for paths in too_large(growth, 1000).values() for path in paths]
    kept = sum(size for path, size in growth.items() if path not in left_out)
    assert kept <= 100 if sum(growth.values()) > 1000 else not left_out


@pytest.mark.parametrize(
    ("command", "named"),
    [
        ("truncate -s 110M dump.sql", "dump.sql (115 MB)"),
        ("mkdir out; for n in $(seq 60); do truncate -s 200K out/$n.o; done", "out/*.o, 60 files (12.3 MB)"),
        ("truncate -s 20M big.csv", "big.csv (20.9 MB)"),
    ],
)
async def test_a_dump_never_reaches_the_owners_repository(activities, command, named):
    commit(activities.repo, {"big.csv": "x" * 100_000})
    run, work = await make(activities, f"echo 42 > answer.txt; {command}", flaky_reruns=0)

    assert git(activities.repo, "diff", "--name-only", "main", work.branch) == "answer.txt"
    first, second = [await run.check(work.commit, left_out=work.left_out) for _ in range(2)]
    assert first.outcome == "gaps" and f"{named} is too large" in first.reason
    assert second.outcome == "unverified" and f"lacks {named}" in second.needs_a_person


async def test_a_small_edit_to_a_large_file_is_committed(activities):
    commit(activities.repo, {"big.csv": "x" * 200_000})
    _, work = await make(activities, "echo more >> big.csv", max_commit_size=100_000)
    assert work.branch and work.left_out == []
