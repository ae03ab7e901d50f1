"""Commits with no past, in mirrors that hold nothing else. Everything here blocks."""

import os
import tempfile
from collections.abc import Callable, Mapping
from pathlib import Path

from loopwright.adapters.git.command import Git, readable

# With fixed dates, the same files always make the same commit.
_TIMELESS = dict.fromkeys(("GIT_AUTHOR_DATE", "GIT_COMMITTER_DATE"), "2000-01-01T00:00:00Z")


def rewrite(
    mirror: Path,
    commit: str,
    files: Mapping[str, str],
    hide: Callable[[str], bool] = lambda _: False,
    parent: str | None = None,
) -> str:
    """`commit`'s tree without the hidden paths and with these files, on `parent` or on nothing."""
    with tempfile.TemporaryDirectory() as folder:
        git = Git.private(mirror).using(GIT_INDEX_FILE=Path(folder) / "index")
        git = Git(git.folder, git.environment | _TIMELESS)
        git("read-tree", "--end-of-options", commit)
        rows = (os.fsdecode(row).split("\t", 1) for row in git.entries("ls-files", "-z", "--stage"))
        modes = {path: facts.split()[0] for facts, path in rows}
        lines = [f"0 {'0' * len(commit)}\t{path}\0" for path in modes if hide(path)]
        for path, text in files.items():
            blob = git("hash-object", "-w", "--stdin", stdin=text.encode())
            mode = "100755" if modes.get(path) == "100755" or text.startswith("#!") else "100644"
            lines.append(f"{mode} {blob}\t{path}\0")
        git("update-index", "-z", "--replace", "--index-info", stdin=os.fsencode("".join(lines)))
        parents = ("-p", parent) if parent else ()
        return git("commit-tree", git("write-tree"), *parents, "-m", "The project as it stands")


def graded_json(mirror: Path, commit: str) -> dict[str, str]:
    """The JSON files that could be a suite, by path."""
    git = Git.private(mirror)
    words = ("-iE", '"(expected|check|rubric)" *:', commit, "--", "*.jsonl", "*.json", "*.ndjson")
    names = (git.attempt("grep", "-lz", *words) or "").split("\0")[:-1]
    return {name.partition(":")[2]: readable(git.raw("cat-file", "blob", name)) for name in names}
