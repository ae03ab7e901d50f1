"""The short cuts that keep a worktree cheap to restore, commit and remove, and what each must still see."""

import mmap
import os
import subprocess
import tempfile
from concurrent.futures import Future
from pathlib import Path

import pytest

from loopwright.adapters.git import stamps
from loopwright.adapters.git.command import Git, GitError
from loopwright.adapters.host import trash

NAMES = ["a.txt", "src/deep/b.txt"]


@pytest.fixture
def tree(tmp_path):
    for name in NAMES:
        (tmp_path / "tree" / name).parent.mkdir(parents=True, exist_ok=True)
        (tmp_path / "tree" / name).write_text("one\n")
    return tmp_path / "tree"


@pytest.fixture
def patient_clock(monkeypatch):
    """Stamps are made on a busy machine too, and where the tests' folder is a tmpfs."""
    monkeypatch.setattr(stamps, "_dates_mapped_writes", lambda _: True)
    monkeypatch.setattr(stamps, "_LONGEST_TICK", 30)


@pytest.fixture
def started(monkeypatch):
    """The command line of each process."""
    lines, real = [], subprocess.Popen.__init__

    def noting(self, line, *arguments, **options):
        lines.append(line)
        real(self, line, *arguments, **options)

    monkeypatch.setattr(subprocess.Popen, "__init__", noting)
    return lines


@pytest.mark.parametrize(
    "change",
    [
        "cp -p a.txt was; echo two > a.txt; touch -r was a.txt",
        "chmod +x a.txt",
        "rm src/deep/b.txt",
        "mv src elsewhere; ln -s elsewhere src",
        "cp -a src/deep copy; rm -r src/deep; mv copy src/deep",
    ],
)
def test_a_stamp_outlasts_new_files_but_no_change(tree, patient_clock, change):
    stamp = stamps.new_stamp(tree, NAMES)
    (tree / "src/deep/new.pyc").touch()
    assert stamps.is_untouched(tree, NAMES, stamp)

    subprocess.run(["sh", "-ec", change], cwd=tree, check=True)
    assert not stamps.is_untouched(tree, NAMES, stamp)


def test_a_clock_that_would_hide_a_change_gives_no_stamp(tree, patient_clock, monkeypatch):
    monkeypatch.setattr(stamps, "_LONGEST_TICK", 0)
    monkeypatch.setattr(stamps, "_now", lambda _: max((tree / name).stat().st_ctime_ns for name in NAMES))
    assert not stamps.is_untouched(tree, NAMES, stamps.new_stamp(tree, NAMES))


@pytest.mark.skipif(not os.access("/dev/shm", os.W_OK), reason="it needs a tmpfs")
def test_a_write_through_a_memory_map_is_not_missed_on_a_tmpfs(monkeypatch):
    monkeypatch.setattr(stamps, "_LONGEST_TICK", 30)
    with tempfile.TemporaryDirectory(dir="/dev/shm") as folder:
        (tree := Path(folder, "tree")).mkdir()
        (tree / "a.txt").write_text("one")
        stamp = stamps.new_stamp(tree, ["a.txt"])
        with (tree / "a.txt").open("r+b") as file, mmap.mmap(file.fileno(), 0) as content:
            content[:] = content[:].upper()
        assert not stamps.is_untouched(tree, ["a.txt"], stamp)


async def test_restoring_starts_no_process_and_committing_one_sandbox(boxed, patient_clock, started):
    await boxed.sh("echo new > b.txt")
    started.clear()
    assert await boxed.worktrees.restore(*await boxed.handle()) == []
    assert started == []

    work = await boxed.worktrees.commit(*await boxed.handle(), "Work")
    assert [line[0] for line in started].count(str(boxed.bwrap)) == 1
    assert await boxed.changed(work) == ["b.txt"]

    await boxed.sh("echo other > b.txt")
    assert await boxed.worktrees.restore(*await boxed.handle()) == ["b.txt"]


@pytest.mark.skipif(not os.path.isdir("/proc/self/fd"), reason="only Linux confines git")  # noqa: PTH112
def test_commands_that_share_a_sandbox_keep_their_words_and_streams_apart(tmp_path):
    words = "'; touch taken #\n$(touch taken) é\udcff"
    with Git(tmp_path, wrapper=("env", "-C", str(tmp_path))).in_one_sandbox() as git:
        assert git.configured({"a.b": words})("config", "a.b") == words
        assert git("-c", f"a.b={words}", "config", "a.b") == words
        assert git.raw("stripspace", stdin=b"long\n" * 100_000) == b"long\n" * 100_000
        with pytest.raises(GitError, match="is not a git command"):
            git("no-such-command")
        assert git("stripspace") == ""
        assert git.attempt("config", "a.b") is None
        with pytest.raises(ValueError, match="null byte"):
            git("config", "a\0.b")
    assert not (tmp_path / "taken").exists()


@pytest.mark.skipif(not hasattr(os, "memfd_create"), reason="only Linux confines git")
def test_commands_that_share_a_sandbox_need_no_room_for_temporary_files(tmp_path, monkeypatch):
    monkeypatch.setattr("tempfile.tempdir", str(tmp_path / "unusable"))
    with Git(tmp_path, wrapper=("env", "-C", str(tmp_path))).in_one_sandbox() as git:
        assert git("stripspace", stdin=b"words") == "words"


def test_a_sandbox_that_does_not_start_says_why(tmp_path):
    broken = Git(tmp_path, wrapper=("sh", "-c", "echo no namespaces >&2; exit 1"))
    with broken.in_one_sandbox() as git, pytest.raises(GitError, match="no namespaces"):
        git("version")


def test_a_large_folder_is_gone_at_once_and_a_later_sweep_deletes_it(tree, tmp_path, monkeypatch):
    monkeypatch.setattr(trash, "_FEW_ENTRIES", 2)
    monkeypatch.setattr(trash._deleter, "submit", lambda *_: Future())  # As if the process were killed.
    (tree / "src").chmod(0o500)

    trash.discard(tree, tmp_path)
    assert not tree.exists() and len(list(tmp_path.glob("trash/*/a.txt"))) == 1

    trash.empty_trash(tmp_path)
    assert not list(tmp_path.glob("trash/*"))
