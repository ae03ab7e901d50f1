"""Read memory's files. Every call blocks."""

import contextlib
import os
from collections.abc import Container, Iterator
from functools import cached_property
from importlib.resources import files
from pathlib import Path

from loopwright.adapters.host.files import decode
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip
from loopwright.features.memory.io.branch import Branch
from loopwright.features.memory.io.folders import Disk, Folder
from loopwright.features.memory.logic.lint import Problem, lint_skill
from loopwright.features.memory.logic.search import Document, passages
from loopwright.features.memory.logic.skills import is_tokens_file, read_skill, tokens_in
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.logic.upkeep import SCREENSHOTS
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import ARCHIVE, SKILLS, STATE, USER_PREFIX, Memory, Skill

_MOST_LISTED_FILES = 200
_MOST_KNOWLEDGE_BYTES = 32_000_000
_KNOWLEDGE_SUFFIXES = (".md", ".markdown", ".mdx", ".txt", ".rst", ".adoc", ".org")
_MOST_NAMED = 30

_MOST_SOURCES, _LONGEST_TOKENS = 5, 12_000


class FileFault(LoopwrightError):
    def __init__(self, file: str, message: str) -> None:
        super().__init__(f"{file}, line 1: {message}")
        self.problem = Problem(file, 1, message)


@contextlib.contextmanager
def errors_about(file: str) -> Iterator[None]:
    try:
        yield
    except LoopwrightError as error:
        raise FileFault(file, str(error)) from None


class MemoryReader:
    """Each `file` is a path from the repository's root, or from `~/`."""

    def __init__(self, place: schema.MemoryLocation) -> None:
        self._place = place

    def locate(self, file: str) -> tuple[Folder, str]:
        if file.startswith(f"{schema.AGENTS}/"):  # The user writes these, so they are always on disk.
            return Disk(self._place.repo, confined=True), file
        if not file.startswith(USER_PREFIX):
            return self._project, file
        if not self._place.user_home:
            raise LoopwrightError("There is no home folder for the user's own Skills. Set HOME.")
        return Disk(self._place.user_home, confined=False), file.removeprefix(USER_PREFIX)

    def text(self, file: str) -> str | None:
        with errors_about(file):
            folder, path = self.locate(file)
            data = folder.read(path)
            return None if data is None else decode(data).text

    def memory(self) -> Memory:
        memory = Memory()
        try:
            memory.state = self.text(STATE) or ""
            memory.entries = read_entries(memory.state, STATE)
        except LoopwrightError as error:
            memory.warnings.append(str(error))
        memory.skills, warnings = self._skills()
        memory.warnings += warnings
        return memory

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
        return [problem for file in files for problem in self.lint_skill(file)]

    def lint_skill(self, file: str) -> list[Problem]:
        try:
            text = self.text(file)
        except FileFault as fault:
            return [fault.problem]
        return [] if text is None else lint_skill(text, file)

    def documents(self) -> list[Document]:
        memory = self.memory()
        found = [Document(entry.id, entry.file, entry.raw or entry.text) for entry in memory.all_entries]
        for skill in memory.skills:
            found.append(Document(f"skill:{skill.name}", skill.file, f"{skill.name}: {skill.description}"))
            found += passages(skill.file, skill.body)
        with contextlib.suppress(LoopwrightError):
            found += passages(ARCHIVE, self.text(ARCHIVE) or "")
        room = _MOST_KNOWLEDGE_BYTES
        for source, (disk, path) in self._knowledge().items():
            with contextlib.suppress(LoopwrightError):
                data = disk.read(path) or b""
                if len(data) <= room:
                    room -= len(data)
                    found += passages(source, decode(data).text)
        return found

    def texts(self, also: str = "") -> dict[str, str]:
        """Return every text file that an agent could see, with knowledge moved to its usual folder."""
        files = [STATE, ARCHIVE, *filter(None, [also])]
        for skill in self._skills()[0]:
            files += [skill.file, *(skill.file.removesuffix("SKILL.md") + name for name in skill.files)]
        sources = {file: self.locate(file) for file in files}
        for source, at in self._knowledge().items():
            inside = source.removeprefix(f"{schema.KNOWLEDGE}/").replace("..", "_").lstrip("/")
            sources[f"{schema.KNOWLEDGE}/{inside}"] = at
        found, room = {}, _MOST_KNOWLEDGE_BYTES
        for file, (folder, path) in sources.items():
            with contextlib.suppress(LoopwrightError):  # It is not text.
                if (data := folder.read(path)) is not None and len(data) <= room:
                    found[file], room = decode(data).text, room - len(data)
        return found

    @cached_property
    def _project(self) -> Folder:
        repo, at = self._place.repo, self._place.at
        return Branch(repo, at) if at or self._place.on == "branch" else Disk(repo, confined=True)

    def _skills(self) -> tuple[list[Skill], list[str]]:
        skills: dict[str, Skill] = {}
        warnings = []
        for prefix in ("", USER_PREFIX) if self._place.user_home else ("",):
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
                first = skill and skills.setdefault(skill.name, skill)
                if first and first is not skill and first.file.startswith(f"{prefix}{SKILLS}"):
                    warnings.append(f"{file}, line 1: {first.file} has the same name. Rename one of them.")
        return list(skills.values()), warnings

    def _skill_files(self, prefix: str) -> list[str]:
        with errors_about(f"{prefix}{SKILLS}"):
            folder, path = self.locate(f"{prefix}{SKILLS}")
            paths = [f"{path}/{name}/SKILL.md" for name in folder.children(path) if not name.startswith(".")]
            folder.preload(paths)
        return [prefix + path for path in paths]

    def _skill(self, file: str) -> Skill | None:
        text = self.text(file)
        if text is None:
            return None
        folder, path = self.locate(file)
        with errors_about(file):
            beside = [name for name in folder.files(path.removesuffix("/SKILL.md")) if name != "SKILL.md"]
        root = self._place.user_home if file.startswith(USER_PREFIX) else self._place.repo
        return read_skill(text, file, str(Path(root, path)), beside[:_MOST_LISTED_FILES])

    def _knowledge(self) -> dict[str, tuple[Disk, str]]:
        """Find the knowledge files. The user writes them, so they are never read from memory's branch."""
        found: dict[str, tuple[Disk, str]] = {}
        for folder in self._place.knowledge:
            if folder.startswith(USER_PREFIX) and self._place.user_home:
                folder = str(Path(self._place.user_home, folder.removeprefix(USER_PREFIX)))
            disk = Disk(self._place.repo, confined=not Path(folder).is_absolute())
            with contextlib.suppress(LoopwrightError):
                for path in (f"{folder}/{name}" for name in disk.files(folder)):
                    if path.lower().endswith(_KNOWLEDGE_SUFFIXES):
                        found[os.path.normpath(path)] = disk, path
        return {source: at for source, at in found.items() if source not in (STATE, ARCHIVE)}


def starter_text(name: str) -> str | None:
    file = files("loopwright.prompts").joinpath("skills", name, "SKILL.md")
    return file.read_text(encoding="utf-8") if file.is_file() else None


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


def accepted_screenshots(place: schema.MemoryLocation, names: Container[str]) -> dict[str, bytes]:
    with errors_about(SCREENSHOTS):
        folder, path = MemoryReader(place).locate(SCREENSHOTS)
        files = {file.rpartition(".")[0]: f"{path}/{file}" for file in folder.files(path)}
        return {name: folder.read(file) or b"" for name, file in files.items() if name in names}
