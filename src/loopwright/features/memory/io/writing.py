"""One edit, applied to its file as it is now. Every call blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.evals.logic.suites import named_suite
from loopwright.features.memory.io.folders import Folder, check_size
from loopwright.features.memory.io.reading import MemoryReader, naming, starter_text
from loopwright.features.memory.logic.skills import new_skill, skill_slug
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.logic.upkeep import SCREENSHOTS
from loopwright.features.memory.schema.entries import (
    ARCHIVE,
    SECTION_NAMES,
    SKILL_FILE,
    STATE,
    USER_PREFIX,
    MemoryChange,
    MemoryEdit,
    MemoryEntry,
    MemoryLocation,
    takes_entries,
)

TRIES = 20
"""How often an edit is redone because its file changed under it."""


@dataclass(frozen=True)
class PendingWrite:
    """A file's next content, not yet written."""

    file: str
    folder: Folder
    path: str
    old: bytes | None
    new: bytes
    before: MemoryEntry | None
    after: MemoryEntry | None
    skipped: str

    @property
    def has_suite(self) -> bool:
        return self.file != STATE and named_suite(decode(self.old or b"").text) is not None

    def write(self, message: str) -> bool:
        """False if the file has changed since it was read."""
        with naming(self.file):
            return self.folder.swap(self.path, self.old, self.new, message)


def draft(place: MemoryLocation, edits: Sequence[MemoryEdit], as_person: bool = False) -> PendingWrite:
    """Of edits to one file. `before`, `after` and `skipped` tell of the last."""
    file = edits[0].file
    skill = SKILL_FILE.fullmatch(file)
    if not takes_entries(file):
        raise LoopwrightError(f"{file!r} is neither {STATE} nor a Skill's SKILL.md. Name one of those.")
    with naming(file):
        folder, path = MemoryReader(place).locate(file)
        old = folder.read(path)
        decoded = decode(old or b"")
    text = decoded.text
    if skill and not text.strip() and edits[0].op == "add":
        if skill_slug(skill[1]) != skill[1]:
            raise LoopwrightError(f"{skill[1]!r} cannot name a Skill. Use `{skill_slug(skill[1])}`.")
        text = starter_text(skill[1]) or new_skill(skill[1], edits[0].description)
    for edit in edits:
        earlier = text
        text, before, after, skipped = apply_edit(text, edit, as_person)
    if edit.op == "resolve" and before and after and after.id != before.id:
        # A lesson that was there already is not this change's to take back.
        after = None if any(entry.id == after.id for entry in read_entries(earlier, file)) else after
    return PendingWrite(file, folder, path, old, decoded.encode(text), before, after, skipped)


def archive(place: MemoryLocation, change: MemoryChange) -> None:
    """Keep what was retired or resolved where search finds it, once. The user's own Skills stay theirs."""
    entry = change.before
    if not entry or change.op not in ("retire", "resolve") or change.file.startswith(USER_PREFIX):
        return
    heading = f"## {change.at:%Y-%m-%d}: {change.op}d from {change.file}, {SECTION_NAMES[entry.section]}"
    why = f"{one_line(change.reason, 400)} (change {change.id})".strip()
    for _ in range(TRIES):
        with naming(ARCHIVE):
            folder, path = MemoryReader(place).locate(ARCHIVE)
            old = folder.read(path)
            decoded = decode(old or b"# Archive\n")
            if f"(change {change.id})" in decoded.text:
                return
            block = f"\n{heading}\n\n{entry.raw.rstrip()}\n\n{why}\n"
            block = block.replace("\n", "\r\n") if "\r\n" in decoded.text else block
            if folder.swap(path, old, decoded.encode(decoded.text + block), f"Archive entry {entry.id}"):
                return
    raise restless(ARCHIVE)


def restless(file: str) -> LoopwrightError:
    return LoopwrightError(f"{file} keeps changing. Stop whatever is writing it, then try again.")


def keep_screenshot(place: MemoryLocation, name: str, data: bytes) -> None:
    file = f"{SCREENSHOTS}/{name}"
    with naming(file):
        check_size(len(data))
        for _ in range(TRIES):
            folder, path = MemoryReader(place).locate(file)
            old = folder.read(path)
            if old == data or folder.swap(path, old, data, f"Accept {file}"):
                return
    raise restless(file)
