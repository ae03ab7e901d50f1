"""The values in encrypted files, which nothing that leaves a run may show. Every call blocks.

A commit holds a maker's values only as ciphertext, and posts are written after its worktree is gone.
So they are noted in the mirror's folder, which no command sees.
"""

import contextlib
import os
import tempfile
import time
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.secrets import words_in
from loopwright.adapters.host.scanner import text_blocks
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import digest
from loopwright.domain.workspace.credentials import encrypts, values_in

_NOTES = "encrypted-values"
_KEPT_SECONDS = 30 * 24 * 3600
_MOST_VALUES = 5000


def note_values(mirror: Path, file: Path, owners: Path, shown: str = "") -> None:
    """Note the values of a worktree's file that neither the `owners` copy nor its stored form has `shown`."""
    new = set(_values_of(file)).difference(_values_of(owners) if owners.is_file() else ())
    if values := sorted(value for value in new if value not in shown):
        (mirror / _NOTES).mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=mirror / _NOTES, delete=False) as draft:
            draft.write("\n".join(values).encode())
        Path(draft.name).replace(mirror / _NOTES / digest(values))


def encrypted_values(repo: str, mirror: Path) -> list[str]:
    """Return the lines, or their values, of the encrypted files of a checkout and of its recent runs."""
    git, values = Git.as_user(Path(repo)), _noted(mirror)
    with contextlib.suppress(LoopwrightError):  # There is no longer a checkout.
        keys = (git.attempt("config", "--name-only", "--get-regexp", r"^filter\.") or "").split("\n")
        names = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
        patterns = [f":(attr:filter={name})" for name in names if encrypts(name)]
        for name in git.entries("ls-files", "-z", "--", *patterns) if patterns else ():
            values += sorted(_values_of(git.folder / os.fsdecode(name)))
        public = words_in(git, ["HEAD"], set(values))  # A word that other files show is no secret.
        values = [value for value in values if value not in public]
    return list(dict.fromkeys(values))


def _noted(mirror: Path) -> list[str]:
    """Read the notes, and delete those that no run has renewed for long."""
    values: list[str] = []
    for note in mirror.glob(f"{_NOTES}/*"):
        with contextlib.suppress(FileNotFoundError):
            if note.stat().st_mtime < time.time() - _KEPT_SECONDS:
                note.unlink()
            else:
                values += filter(None, note.read_bytes().decode(errors="replace").split("\n"))
    return values


def _values_of(file: Path) -> list[str]:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return values_in(next(text_blocks(stream), ""))[:_MOST_VALUES]
    return []
