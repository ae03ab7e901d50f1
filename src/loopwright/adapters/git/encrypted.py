"""The values in encrypted files, which nothing that leaves a run may show. Every call blocks.

A commit holds a maker's values only as ciphertext, and posts are written after its worktree is gone.
So their fingerprints are noted in the mirror's folder, which no command sees.
"""

import contextlib
import os
import tempfile
import time
from collections.abc import Iterable
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.secrets import words_in
from loopwright.adapters.host.scanner import text_blocks
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.fingerprints import Fingerprint
from loopwright.domain.common.text import digest
from loopwright.domain.workspace.credentials import encrypts, values_in

_NOTES, _NOTES_IN_THE_CLEAR = "fingerprints", "encrypted-values"
_KEPT_SECONDS = 30 * 24 * 3600
_MOST_VALUES = 5000


def note_values(mirror: Path, file: Path, checkout: Path, name: str, shown: str = "") -> None:
    """Note the values of a worktree's file that neither the owner's copy nor its stored form has `shown`."""
    owners = _values_of(checkout / name) if (checkout / name).is_file() else ()
    new = {value for value in set(_values_of(file)).difference(owners) if value not in shown}
    _note(mirror, new - _public(checkout, new))


def encrypted_values(repo: str, mirror: Path) -> list[str]:
    """Return the lines, or their values, of a checkout's encrypted files, and its runs' fingerprints."""
    _replace_notes_in_the_clear(mirror.parent)
    git, values = Git.as_user(Path(repo)), set()
    with contextlib.suppress(LoopwrightError):  # There is no longer a checkout.
        keys = (git.attempt("config", "--name-only", "--get-regexp", r"^filter\.") or "").split("\n")
        names = {key.removeprefix("filter.").rpartition(".")[0] for key in keys}
        patterns = [f":(attr:filter={name})" for name in names if encrypts(name)]
        for name in git.entries("ls-files", "-z", "--", *patterns) if patterns else ():
            values.update(_values_of(git.folder / os.fsdecode(name)))
    return [*sorted(values - _public(git.folder, values)), *_noted(mirror)]


def _public(checkout: Path, values: set[str]) -> set[str]:
    """A word that other files show is no secret."""
    with contextlib.suppress(LoopwrightError):
        return words_in(Git.as_user(checkout), ["HEAD"], values)
    return set()


def _note(mirror: Path, values: Iterable[str]) -> None:
    # With one salt for a mirror, the same values renew their note instead of adding another.
    if lines := sorted(Fingerprint.of(value, salt=digest(mirror)) for value in values):
        (mirror / _NOTES).mkdir(exist_ok=True)
        with tempfile.NamedTemporaryFile(dir=mirror / _NOTES, delete=False) as draft:
            draft.write("\n".join(lines).encode())
        Path(draft.name).replace(mirror / _NOTES / digest(lines))


def _noted(mirror: Path) -> set[Fingerprint]:
    """Read the notes, and delete those that no run has renewed for long."""
    found: set[Fingerprint] = set()
    for note in mirror.glob(f"{_NOTES}/*"):
        with contextlib.suppress(FileNotFoundError):
            if note.stat().st_mtime < time.time() - _KEPT_SECONDS:
                note.unlink()
            else:
                found.update(Fingerprint.all_in(note.read_text(errors="replace")))
    return found


def _replace_notes_in_the_clear(mirrors: Path) -> None:
    """Earlier versions noted the values themselves, also for repositories that have no more runs."""
    for note in mirrors.glob(f"*/{_NOTES_IN_THE_CLEAR}/*"):
        with contextlib.suppress(FileNotFoundError):  # Another run has replaced it.
            _note(note.parents[1], filter(None, note.read_bytes().decode(errors="replace").split("\n")))
            note.unlink()


def _values_of(file: Path) -> list[str]:
    with contextlib.suppress(OSError), file.open("rb") as stream:
        return values_in(next(text_blocks(stream), ""))[:_MOST_VALUES]
    return []
