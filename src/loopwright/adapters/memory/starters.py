"""The Skills that come with loopwright. A project gets its own copy when a run first adds to one."""

from importlib.resources import files

from loopwright.domain.memory.entries import SKILLS, Memory
from loopwright.domain.memory.skills import read_skill


def starter_text(name: str) -> str | None:
    file = files("loopwright.prompts").joinpath("skills", name, "SKILL.md")
    return file.read_text(encoding="utf-8") if file.is_file() else None


def add_starter(memory: Memory, name: str) -> None:
    """Unless the project or the user has a Skill of that name."""
    if all(skill.name != name for skill in memory.skills) and (text := starter_text(name)):
        memory.skills.append(read_skill(text, f"{SKILLS}/{name}/SKILL.md", "", []))
