"""The accepted screenshots. In a shared repository each has a stamp in its name. Every call blocks."""

import re
from collections.abc import Container

from loopwright.features.memory.io.folders import check_size
from loopwright.features.memory.io.notes import is_ignored, is_shared, new_stamp, uncommitted
from loopwright.features.memory.io.reading import MemoryReader, errors_about
from loopwright.features.memory.io.writing import keep_file, remove
from loopwright.features.memory.logic.notes import STAMP, stamp_in
from loopwright.features.memory.logic.upkeep import SCREENSHOTS
from loopwright.features.memory.schema.entries import MemoryLocation


def accepted_screenshots(place: MemoryLocation, names: Container[str]) -> dict[str, bytes]:
    with errors_about(SCREENSHOTS):
        reader = MemoryReader(place)
        newest = {_unstamped(file).rpartition(".")[0]: file for file in _files(reader)}
        wanted = {name: file for name, file in newest.items() if name in names}
        return {name: reader.project.read(f"{SCREENSHOTS}/{file}") or b"" for name, file in wanted.items()}


def keep_screenshot(place: MemoryLocation, name: str, data: bytes) -> None:
    file = f"{SCREENSHOTS}/{name}"
    with errors_about(file):
        check_size(len(data))
        versions = _versions(MemoryReader(place), name)
        if [*versions.values()][-1:] == [data]:
            return
        stamped = {path: old for path, old in versions.items() if stamp_in(path)}
        if is_shared(place) and (stamped or not is_ignored(place, file)):
            stem, _, suffix = file.rpartition(".")
            file = f"{stem}.{new_stamp(map(stamp_in, stamped))}.{suffix}"
            stamped = uncommitted(place, stamped)
        keep_file(place, file, data, f"Accept {file}")
    remove(place, stamped, f"Drop the older versions of {name}")


def fold_screenshots(place: MemoryLocation) -> dict[str, int]:
    """Give the newest of each its plain name. Return how many stamped files each took the place of."""
    folded = {}
    for name in sorted({_unstamped(file) for file in _files(MemoryReader(place)) if stamp_in(file)}):
        file = f"{SCREENSHOTS}/{name}"
        with errors_about(file):
            stamped = {
                path: data for path, data in _versions(MemoryReader(place), name).items() if path != file
            }
            keep_file(place, file, [*stamped.values()][-1], f"Fold {file}")
        remove(place, stamped, f"Drop the older versions of {name}")
        folded[file] = len(stamped)
    return folded


def _versions(reader: MemoryReader, name: str) -> dict[str, bytes]:
    paths = (f"{SCREENSHOTS}/{file}" for file in _files(reader) if _unstamped(file) == name)
    return {path: reader.project.read(path) or b"" for path in paths}


def _files(reader: MemoryReader) -> list[str]:
    """Return the oldest first."""
    return sorted(reader.project.files(SCREENSHOTS), key=stamp_in)


def _unstamped(file: str) -> str:
    return re.sub(rf"\.{STAMP}(?=\.\w+$)", "", file)
