"""Design tokens and accepted screenshots, wherever a place's memory is. Every call blocks."""

import contextlib
from collections.abc import Container

from loopwright.adapters.memory.folders import check_size
from loopwright.adapters.memory.reading import Shelf, naming
from loopwright.adapters.memory.writing import TRIES, restless
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.memory.entries import USER_PREFIX, Place
from loopwright.domain.text import clip
from loopwright.domain.visual.standards import SCREENSHOTS, is_tokens_file, tokens_in

_MOST_SOURCES, _LONGEST_TOKENS = 5, 12_000


def design_tokens(place: Place) -> dict[str, str]:
    """By file. The user's own Skills are left out: they are not about this project's design."""
    shelf, found = Shelf(place), {}
    for skill in shelf.memory().skills:
        if not skill.file.startswith(USER_PREFIX):
            found[skill.file] = tokens_in(skill.body)
            for name in filter(is_tokens_file, skill.files):
                file = skill.file.removesuffix("SKILL.md") + name
                with contextlib.suppress(LoopwrightError):  # not text
                    found[file] = shelf.text(file) or ""
    filled = [(file, clip(text, _LONGEST_TOKENS)) for file, text in found.items() if text.strip()]
    return dict(filled[:_MOST_SOURCES])


def accepted_screenshots(place: Place, names: Container[str]) -> dict[str, bytes]:
    with naming(SCREENSHOTS):
        folder, path = Shelf(place).locate(SCREENSHOTS)
        files = {file.rpartition(".")[0]: f"{path}/{file}" for file in folder.files(path)}
        return {name: folder.read(file) or b"" for name, file in files.items() if name in names}


def keep_screenshot(place: Place, name: str, data: bytes) -> None:
    file = f"{SCREENSHOTS}/{name}"
    with naming(file):
        check_size(len(data))
        for _ in range(TRIES):
            folder, path = Shelf(place).locate(file)
            old = folder.read(path)
            if old == data or folder.swap(path, old, data, f"Accept {file}"):
                return
    raise restless(file)
