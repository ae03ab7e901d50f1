"""The names of result branches."""

import re
from collections.abc import Collection
from dataclasses import dataclass
from typing import Annotated

from pydantic import AfterValidator

from loopwright.domain.common.base import Record

PREFIX = "loopwright/"


def _checked(prefix: str) -> str:
    is_well_formed = (
        re.fullmatch(r"(?:\w[\w.-]*/)*(?:\w[\w.-]*[/_-])", prefix, re.ASCII) and len(prefix) <= 60
    )
    if not is_well_formed or re.search(r"\.\.|\.lock/|^(?:refs|heads|remotes|tags|origin|HEAD)/", prefix):
        raise ValueError('it must begin a branch\'s name and end in "/", "-" or "_", as "bot/" does')
    return prefix


BranchPrefix = Annotated[str, AfterValidator(_checked)]


class BranchTip(Record):
    name: str
    commit: str
    """This is empty if the branch is gone, or must stay where it is."""


@dataclass(frozen=True)
class ResultBranch:
    """The branch that a run wants. If that is someone else's, it takes the next with a number."""

    prefix: str
    name: str
    adds_to: BranchTip | None = None

    @property
    def stem(self) -> str:
        return self.adds_to.name if self.adds_to else self.prefix + self.name

    @property
    def found_at(self) -> list[str]:
        """A revision may move the branch from this commit."""
        return [self.adds_to.commit] if self.adds_to and self.adds_to.commit else []

    def beside(self, refs: Collection[str]) -> str:
        """Return the stem. Git cannot keep branches under a/ beside one that is called just a."""
        is_blocked = any(f"refs/heads/{self.stem}".startswith(f"{ref}/") for ref in refs)
        return self.stem.replace("/", "-") if is_blocked else self.stem


def numbered(stem: str, number: int) -> str:
    return stem if number == 1 else f"{stem}-{number}"
