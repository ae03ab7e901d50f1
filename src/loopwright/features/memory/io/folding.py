"""Write the notes into STATE.md, the Skills and the archive, and delete them. Every call blocks."""

from loopwright.domain.common.base import Record
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.memory.io.notes import is_ignored, is_shared
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.screenshots import fold_screenshots
from loopwright.features.memory.io.writing import TRIES, keeps_changing, write_whole
from loopwright.features.memory.logic.overlay import signposted
from loopwright.features.memory.schema.entries import STATE, MemoryLocation


class Folded(Record):
    files: dict[str, int] = {}
    """How many notes went into each file."""
    left: list[str] = []
    """What could not be folded, and why."""


def fold(place: MemoryLocation) -> Folded:
    notes = MemoryReader(place).notes
    folded = Folded(left=[str(fault) for fault in notes.faults])
    for file in sorted(notes.by_file):
        try:
            folded.files[file] = _fold_file(place, file)
        except LoopwrightError as error:
            folded.left.append(str(error))
    folded.files |= fold_screenshots(place)
    return folded


def _fold_file(place: MemoryLocation, file: str) -> int:
    if is_shared(place) and is_ignored(place, file):
        raise LoopwrightError(f"git ignores {file}, so other clones would lose its notes. Stop ignoring it.")
    for _ in range(TRIES):
        reader = MemoryReader(place)
        old = reader.file(file)
        if old.orphaned:
            raise LoopwrightError(str(old.faults[0]))
        text = signposted(old.text, old.notes) if file == STATE else old.text
        if write_whole(reader, old, text, f"Fold the notes into {file}"):
            return len(old.notes)
    raise keeps_changing(file)
