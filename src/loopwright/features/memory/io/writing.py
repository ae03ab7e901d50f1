"""Write edits, archived entries and screenshots to memory's files. Every call blocks."""

from collections.abc import Sequence
from dataclasses import dataclass

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.evals.logic.suites import named_suite
from loopwright.features.memory.io.folders import Folder, check_size
from loopwright.features.memory.io.reading import MemoryReader, errors_about, starter_text
from loopwright.features.memory.logic.skills import new_skill, skill_slug
from loopwright.features.memory.logic.state_file import apply_edit, read_entries
from loopwright.features.memory.logic.upkeep import SCREENSHOTS
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import ARCHIVE, STATE, MemoryEdit, MemoryEntry, MemoryLocation

TRIES = 20
"""How often an edit is redone because its file changed under it."""


@dataclass(frozen=True)
class PendingWrite:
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
        """Return False if the file has changed since it was read."""
        with errors_about(self.file):
            return self.folder.swap(self.path, self.old, self.new, message)


def draft(place: MemoryLocation, edits: Sequence[MemoryEdit], as_person: bool = False) -> PendingWrite:
    """Prepare edits to one file. `before`, `after` and `skipped` describe the last edit."""
    file = edits[0].file
    skill = schema.SKILL_FILE.fullmatch(file)
    if not schema.takes_entries(file):
        raise LoopwrightError(f"{file!r} is neither {STATE} nor a Skill's SKILL.md. Name one of those.")
    with errors_about(file):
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
        # Reverting this change must not remove a lesson that was there already.
        after = None if any(entry.id == after.id for entry in read_entries(earlier, file)) else after
    return PendingWrite(file, folder, path, old, decoded.encode(text), before, after, skipped)


def archive(place: MemoryLocation, change: schema.MemoryChange) -> None:
    """Archive a retired or resolved entry once, for search. The user's own Skills are left out."""
    entry = change.before
    if not entry or change.op not in ("retire", "resolve") or change.file.startswith(schema.USER_PREFIX):
        return
    section = schema.SECTION_NAMES[entry.section]
    heading = f"## {change.at:%Y-%m-%d}: {change.op}d from {change.file}, {section}"
    why = f"{one_line(change.reason, 400)} (change {change.id})".strip()
    for _ in range(TRIES):
        with errors_about(ARCHIVE):
            folder, path = MemoryReader(place).locate(ARCHIVE)
            old = folder.read(path)
            decoded = decode(old or b"# Archive\n")
            if f"(change {change.id})" in decoded.text:
                return
            block = f"\n{heading}\n\n{entry.raw.rstrip()}\n\n{why}\n"
            block = block.replace("\n", "\r\n") if "\r\n" in decoded.text else block
            if folder.swap(path, old, decoded.encode(decoded.text + block), f"Archive entry {entry.id}"):
                return
    raise keeps_changing(ARCHIVE)


def keeps_changing(file: str) -> LoopwrightError:
    return LoopwrightError(f"{file} keeps changing. Stop whatever is writing it, then try again.")


def keep_screenshot(place: MemoryLocation, name: str, data: bytes) -> None:
    file = f"{SCREENSHOTS}/{name}"
    with errors_about(file):
        check_size(len(data))
        for _ in range(TRIES):
            folder, path = MemoryReader(place).locate(file)
            old = folder.read(path)
            if old == data or folder.swap(path, old, data, f"Accept {file}"):
                return
    raise keeps_changing(file)
