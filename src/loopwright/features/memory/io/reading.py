"""Read memory's files. Every call blocks."""

import contextlib
import os
from collections.abc import Iterator
from functools import cached_property
from pathlib import Path

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.features.memory.io.branch import Branch
from loopwright.features.memory.io.folders import Disk, Folder
from loopwright.features.memory.io.knowledge import knowledge_files, text_at
from loopwright.features.memory.io.memory_file import MemoryFile, starter_text, with_notes
from loopwright.features.memory.io.notes import Notes, read_notes
from loopwright.features.memory.logic.conflicts import without_markers
from loopwright.features.memory.logic.lint import Problem, lint_memory, lint_skill
from loopwright.features.memory.logic.notes import takes_notes
from loopwright.features.memory.logic.overlay import placed
from loopwright.features.memory.logic.search import Document, passages
from loopwright.features.memory.logic.skills import is_tokens_file, read_skill, tokens_in
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import ARCHIVE, SKILLS, STATE, USER_PREFIX, Memory, Skill

_MOST_LISTED_FILES = 200
_MOST_KNOWLEDGE_BYTES = 32_000_000
_MOST_NAMED = 30

_MOST_SOURCES, _LONGEST_TOKENS = 5, 12_000


class FileFault(LoopwrightError):
    def __init__(self, file: str, message: str, line: int = 1) -> None:
        self.problem = Problem(file, line, message)
        super().__init__(str(self.problem))


@contextlib.contextmanager
def errors_about(file: str) -> Iterator[None]:
    try:
        yield
    except LoopwrightError as error:
        raise FileFault(file, str(error)) from None


class MemoryReader:
    """Each `file` is a path from the repository's root, or from `~/`."""

    def __init__(self, place: schema.MemoryLocation) -> None:
        self.place = place
        self._files: dict[str, MemoryFile] = {}

    def locate(self, file: str) -> tuple[Folder, str]:
        if file.startswith(f"{schema.AGENTS}/"):  # The user writes these, so they are always on disk.
            return Disk(self.place.repo, confined=True), file
        if not file.startswith(USER_PREFIX):
            return self.project, file
        if not self.place.user_home:
            raise LoopwrightError("There is no home folder for the user's own Skills. Set HOME.")
        return Disk(self.place.user_home, confined=False), file.removeprefix(USER_PREFIX)

    @cached_property
    def notes(self) -> Notes:
        return read_notes(self.project)

    def file(self, file: str) -> MemoryFile:
        if file not in self._files:
            with errors_about(file):
                folder, path = self.locate(file)
                notes = self.notes.by_file.get(file, []) if takes_notes(file) else []
                self._files[file] = with_notes(file, folder.read(path), notes)
        return self._files[file]

    def text(self, file: str) -> str | None:
        found = self.file(file)
        return None if found.data is None and not found.text else found.text

    def memory(self) -> Memory:
        memory = Memory()
        with contextlib.suppress(FileFault):  # It is among the faults.
            state = self.file(STATE)
            memory.state, memory.entries = state.text, placed(read_entries(state.text, STATE), state.places)
        memory.skills, warnings = self._skills()
        own = [skill.file for skill in memory.skills if skill.file.startswith(USER_PREFIX)]
        faults = [*self._faults(), *(fault for file in own for fault in self.file(file).faults)]
        memory.warnings = list(dict.fromkeys([*map(str, faults), *warnings]))
        return memory

    def lint(self) -> list[Problem]:
        return sorted([*self._faults(), *lint_memory(self.memory())])

    def skill_file(self, name: str, file: str | None) -> str:
        skill = self.skill(name)
        wanted = os.path.normpath(file or "SKILL.md")
        home = skill.file.removesuffix("/SKILL.md")
        folder, path = self.locate(home)
        text = self.text(f"{home}/{wanted}") if wanted in ("SKILL.md", *folder.files(path)) else None
        if text is None:
            others = ", ".join(["SKILL.md", *skill.files[:_MOST_NAMED]])
            raise LoopwrightError(f"The Skill {skill.name} has no file {file!r}. Its files are: {others}.")
        return text

    def skill(self, name: str) -> Skill:
        skills, warnings = self._skills()
        named = [skill for skill in skills if skill.name == name]
        if found := named or [skill for skill in skills if skill.file.split("/")[-2] == name]:
            return found[0]
        if broken := [warning for warning in warnings if f"{SKILLS}/{name}/SKILL.md, " in warning]:
            raise LoopwrightError(broken[0])
        some = ", ".join(skill.name for skill in skills[:_MOST_NAMED])
        more = ", …" if len(skills) > _MOST_NAMED else "."
        others = f"Choose one of: {some}{more}" if skills else "None has been written yet."
        raise LoopwrightError(f"There is no Skill {name!r}. {others}")

    def lint_skills(self, user: bool) -> list[Problem]:
        try:
            files = self._skill_files(USER_PREFIX if user else "")
        except FileFault as fault:
            return [fault.problem]
        # A note that cannot be read may be about any Skill.
        unread = [] if user else self.notes.faults
        return [*unread, *(problem for file in files for problem in self.lint_skill(file))]

    def lint_skill(self, file: str) -> list[Problem]:
        try:
            found = self.file(file)
        except FileFault as fault:
            return [fault.problem]
        if self.text(file) is None:
            return found.faults
        return [*found.faults, *self._conflicts_beside(file), *lint_skill(found.text, file, found.places)]

    def documents(self) -> list[Document]:
        memory = self.memory()
        found = [Document(entry.id, entry.file, entry.raw or entry.text) for entry in memory.all_entries]
        for skill in memory.skills:
            found.append(Document(f"skill:{skill.name}", skill.file, f"{skill.name}: {skill.description}"))
            found += passages(skill.file, skill.body)
        with contextlib.suppress(LoopwrightError):
            found += passages(ARCHIVE, self.text(ARCHIVE) or "")
        room = _MOST_KNOWLEDGE_BYTES
        for source, (disk, path) in knowledge_files(self.place).items():
            with contextlib.suppress(LoopwrightError):
                data = disk.read(path) or b""
                if len(data) <= room:
                    room -= len(data)
                    found += passages(source, without_markers(decode(data).text))
        return found

    def texts(self, also: str = "") -> dict[str, str]:
        """Return every text file that an agent could see, with knowledge moved to its usual folder."""
        files = [STATE, ARCHIVE, *filter(None, [also])]
        for skill in self._skills()[0]:
            files += [skill.file, *(skill.file.removesuffix("SKILL.md") + name for name in skill.files)]
        knowledge = {}
        for source, at in knowledge_files(self.place).items():
            inside = source.removeprefix(f"{schema.KNOWLEDGE}/").replace("..", "_").lstrip("/")
            knowledge[f"{schema.KNOWLEDGE}/{inside}"] = at
        found, room = {}, _MOST_KNOWLEDGE_BYTES
        for file in dict.fromkeys([*files, *knowledge]):
            with contextlib.suppress(LoopwrightError):  # It is not text.
                text = text_at(*knowledge[file]) if file in knowledge else self.text(file)
                if text is not None and (size := len(text.encode("utf-8", "replace"))) <= room:
                    found[file], room = text, room - size
        return found

    @cached_property
    def project(self) -> Folder:
        repo, at = self.place.repo, self.place.at
        return Branch(repo, at) if at or self.place.on == "branch" else Disk(repo, confined=True)

    def _faults(self) -> list[Problem]:
        """Return what keeps the project's memory from being read as its writers meant it."""
        faults, skills = list(self.notes.faults), []
        with contextlib.suppress(FileFault):  # `_skills` and `lint_skills` report it.
            skills = self._skill_files("")
        for file in (STATE, ARCHIVE, *skills):
            try:
                faults += self.file(file).faults
            except FileFault as fault:
                faults += [fault.problem] if file == STATE or file in self.notes.by_file else []
        return faults

    def _conflicts_beside(self, file: str) -> list[Problem]:
        home, problems = file.removesuffix("/SKILL.md"), []
        with contextlib.suppress(LoopwrightError):
            folder, path = self.locate(home)
            for name in folder.files(path):
                with contextlib.suppress(FileFault):  # It is not text.
                    problems += self.file(f"{home}/{name}").faults if name != "SKILL.md" else []
        return problems

    def _skills(self) -> tuple[list[Skill], list[str]]:
        skills: dict[str, Skill] = {}
        warnings = []
        for prefix in ("", USER_PREFIX) if self.place.user_home else ("",):
            try:
                files = self._skill_files(prefix)
            except LoopwrightError as error:
                files = []
                warnings.append(str(error))
            for file in files:
                try:
                    skill = self._skill(file)
                except LoopwrightError as error:
                    warnings.append(str(error))
                    continue
                if skill and schema.HANDOFF_SKILL in (skill.name, file.split("/")[-2]):
                    continue
                first = skill and skills.setdefault(skill.name, skill)
                if first and first is not skill and first.file.startswith(f"{prefix}{SKILLS}"):
                    warnings.append(f"{file}, line 1: {first.file} has the same name. Rename one of them.")
        return list(skills.values()), warnings

    def _skill_files(self, prefix: str) -> list[str]:
        with errors_about(f"{prefix}{SKILLS}"):
            folder, path = self.locate(f"{prefix}{SKILLS}")
            paths = [f"{path}/{name}/SKILL.md" for name in folder.children(path) if not name.startswith(".")]
            folder.preload(paths)
        noted = () if prefix else filter(schema.SKILL_FILE.fullmatch, self.notes.by_file)
        return sorted({*(prefix + path for path in paths), *noted}, key=lambda file: file.split("/"))

    def _skill(self, file: str) -> Skill | None:
        text = self.text(file)
        if text is None:
            return None
        folder, path = self.locate(file)
        with errors_about(file):
            beside = [name for name in folder.files(path.removesuffix("/SKILL.md")) if name != "SKILL.md"]
        root = self.place.user_home if file.startswith(USER_PREFIX) else self.place.repo
        skill = read_skill(text, file, str(Path(root, path)), beside[:_MOST_LISTED_FILES])
        skill.entries = placed(skill.entries, self.file(file).places)
        return skill


def add_starter(memory: Memory, name: str) -> None:
    """Add a bundled Skill, unless the project or the user has one of that name."""
    if all(skill.name != name for skill in memory.skills) and (text := starter_text(name)):
        memory.skills.append(read_skill(text, f"{SKILLS}/{name}/SKILL.md", "", []))


def design_tokens(place: schema.MemoryLocation) -> dict[str, str]:
    """Return the design tokens by file, leaving out the user's own Skills as not this project's."""
    reader, found = MemoryReader(place), {}
    for skill in reader.memory().skills:
        if not skill.file.startswith(USER_PREFIX):
            found[skill.file] = tokens_in(skill.body)
            for name in filter(is_tokens_file, skill.files):
                file = skill.file.removesuffix("SKILL.md") + name
                with contextlib.suppress(LoopwrightError):  # It is not text.
                    found[file] = reader.text(file) or ""
    filled = [(file, clip(text, _LONGEST_TOKENS)) for file, text in found.items() if text.strip()]
    return dict(filled[:_MOST_SOURCES])
