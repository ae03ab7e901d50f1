"""Copies of memory, as folders that read and take edits like the real one. Every call blocks."""

import tempfile
from pathlib import Path

from loopwright.adapters.git.disk import delete
from loopwright.domain.evals.copies import MemoryCopy
from loopwright.domain.memory.entries import USER_PREFIX, Place


class Copies:
    def __init__(self, home: Path) -> None:
        self._root = home.resolve() / "evaluations"

    def place(self, run: str, name: str) -> Place:
        folder = self._root / run / name
        return Place(repo=str(folder / "project"), user_home=str(folder / "user"))

    def lay_out(self, run: str, name: str, copy: MemoryCopy) -> Place:
        """A folder that is there already is left as it is."""
        folder = self._root / run / name
        if not folder.exists():
            folder.parent.mkdir(parents=True, exist_ok=True)
            draft = Path(tempfile.mkdtemp(dir=folder.parent))
            for part in ("project", "user"):
                (draft / part).mkdir()
            for file, text in copy.files.items():
                path = draft / ("user" if file.startswith(USER_PREFIX) else "project")
                path /= file.removeprefix(USER_PREFIX)
                path.parent.mkdir(parents=True, exist_ok=True)
                path.write_text(text, encoding="utf-8", newline="")
            try:
                draft.rename(folder)
            except OSError:  # another trial laid the same version out meanwhile
                delete(draft)
        return self.place(run, name)

    def remove(self, run: str) -> None:
        delete(self._root / run)
