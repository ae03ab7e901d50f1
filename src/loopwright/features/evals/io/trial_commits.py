"""Make the commits that a trial starts from and is graded on, in the mirror. Every call blocks."""

import os
import tempfile
from collections.abc import Mapping
from pathlib import Path

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.git.reading import file_tree
from loopwright.features.evals.logic.copies import is_copy_of
from loopwright.features.evals.logic.suites import EvalCase, Suite
from loopwright.features.memory.schema.entries import is_memory

# With fixed dates, the same files always make the same commit.
_FIXED_DATES = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


def starting_commit(mirror: Path, suite: Suite, case: EvalCase) -> str:
    """Commit the case's tree and files, with no history, memory or suite."""
    git, commit = Git.private(mirror), case.commit or ""
    tree = file_tree(git, commit)
    copies = [path for path, text in _graded_json(git, commit).items() if is_copy_of(suite.cases, text)]
    # At an earlier commit, a test that grading replaces is just the project's old test.
    graded = [p for p, text in case.hidden_files.items() if not case.memory_before or tree.read(p) == text]
    hidden = {*suite.hidden, *copies, *graded, suite.target}
    removed = dict.fromkeys(path for path in tree.entries if path in hidden or is_memory(path))
    return _rewrite(git, commit, case.files, removed)


def with_hidden_files(mirror: Path, case: EvalCase, start: str, work: str) -> tuple[str, str]:
    """Return both commits with the files that only grading sees, the second on top of the first."""
    if not (case.hidden_files or case.hidden_paths):
        return start, work
    git = Git.private(mirror)
    real = file_tree(git, case.fix_commit or "").entries if case.hidden_paths else {}
    entries = {path: real.get(path) for path in case.hidden_paths}
    base = _rewrite(git, start, case.hidden_files, entries)
    return base, _rewrite(git, work, case.hidden_files, entries, parent=base)


def _rewrite(
    git: Git, commit: str, files: Mapping[str, str], entries: Mapping[str, str | None], parent: str = ""
) -> str:
    """Commit `commit`'s tree with these texts, and with these modes and objects. None removes a path."""
    old = file_tree(git, commit).entries
    # Removals go first, since a file may have taken a folder's place.
    lines = sorted(f"{entry or '0 ' + '0' * len(commit)}\t{path}\0" for path, entry in entries.items())
    for path, text in files.items():
        blob = git("hash-object", "-w", "--stdin", stdin=text.encode())
        mode = "100755" if old.get(path, "").startswith("100755") or text.startswith("#!") else "100644"
        lines.append(f"{mode} {blob}\t{path}\0")
    with tempfile.TemporaryDirectory() as folder:
        git = git.using(GIT_INDEX_FILE=Path(folder) / "index", **_FIXED_DATES)
        git("read-tree", "--end-of-options", commit)
        git("update-index", "-z", "--replace", "--index-info", stdin=os.fsencode("".join(lines)))
        parents = ("-p", parent) if parent else ()
        return git("commit-tree", git("write-tree"), *parents, "-m", "The project as it stands")


def _graded_json(git: Git, commit: str) -> dict[str, str]:
    """Return the JSON files that could be a suite."""
    words = ("-iE", '"(expected|checks?|rubric)" *:', commit, "--", "*.jsonl", "*.json", "*.ndjson")
    names = (git.attempt("grep", "-lz", *words) or "").split("\0")[:-1]
    return {name.partition(":")[2]: readable(git.raw("cat-file", "blob", name)) for name in names}
