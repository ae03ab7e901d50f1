"""The inputs of the memory tools."""

from loopwright.domain.base import Model, Words
from loopwright.domain.memory.proposals import Kind


class SearchMemory(Model):
    query: Words


class ReadSkill(Model):
    name: Words
    file: str | None = None


class Remember(Model):
    text: Words
    kind: Kind = "fact"
    command: str = ""
    shows: str = ""
    skill: str = ""


MemoryCall = SearchMemory | ReadSkill | Remember
