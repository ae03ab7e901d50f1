"""The task that every harness gets: read a 2 KB page a turn, and write the answer with the last."""

import random
import re
import secrets
from dataclasses import dataclass, field
from typing import Self

MODEL = "claude-sonnet-5-6"
PAGE_BYTES = 2048
_WORDS = ("parser", "branch", "commit", "worker", "passed", "failed", "in", "the", "line", "test", "of", "a")
_PATTERN = re.compile(r"Task (\w+): read (\d+) pages, with (\d+) setbacks, then (stop|hold)( with a test)?")


@dataclass(frozen=True)
class Task:
    """Its text holds all of it, so the scripted model needs no other briefing."""

    turns: int
    setbacks: int = 0  # failed verifications
    holds: bool = False  # the last reply never ends, so the run stays live
    adds_test: bool = False
    name: str = field(default_factory=lambda: secrets.token_hex(6))

    @property
    def text(self) -> str:
        ending = ("hold" if self.holds else "stop") + " with a test" * self.adds_test
        return f"Task {self.name}: read {self.turns} pages, with {self.setbacks} setbacks, then {ending}."

    @classmethod
    def within(cls, text: str) -> Self:
        if not (found := _PATTERN.search(text)):
            raise LookupError("the conversation names no task")
        return cls(int(found[2]), int(found[3]), found[4] == "hold", bool(found[5]), found[1])

    @property
    def stops(self) -> list[int]:
        """The pages after which the model says that it is done."""
        return [self.turns * part // (self.setbacks + 1) for part in range(1, self.setbacks + 2)]

    def command(self, number: int) -> str:
        """The first of several setbacks fails the check. Any other is the verifier's doing."""
        read = f"dd if=pages.txt bs={PAGE_BYTES} skip={number - 1} count=1 status=none"
        if number not in self.stops:
            return read
        answer = 40 if self.setbacks > 1 and number == self.stops[0] else 42
        test = "cat new_test.txt >> test_it.py; " * self.adds_test
        return f"echo {answer} > answer.txt; echo {number} > read.txt; {test}{read}"


def page(number: int) -> str:
    words = " ".join(random.Random(number).choices(_WORDS, k=PAGE_BYTES // 2))
    return f"Page {number}: {words}"[: PAGE_BYTES - 1] + "."


def pages(count: int) -> str:
    return "".join(page(number) for number in range(1, count + 1))
