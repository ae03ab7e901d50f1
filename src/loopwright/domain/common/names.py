"""Names that workflow histories and stored rows hold. They are written out, so Python names can change."""

from functools import cached_property
from typing import Any, ClassVar, Generic, TypeVar, get_args

from loopwright.domain.common.base import Record

A = TypeVar("A")
R = TypeVar("R")

EDITOR = "str_replace_based_edit_tool"
"""Transcripts hold the tool that reads and edits files under this name."""

ACTIVITY_PREFIX = "loopwright."


class Activity(Generic[A, R]):
    """An activity's name, input type and result type: `Activity[Input, Result]("name")`.

    Workflows call it and `activities/` implements it, so workflows never import code that does I/O.
    """

    def __init__(self, name: str) -> None:
        self.name = ACTIVITY_PREFIX + name

    @cached_property
    def result_type(self) -> Any:
        return get_args(self.__orig_class__)[1]  # type: ignore[attr-defined]


class StoredResult(Record):
    """A row of the `results` table, which finds it by `stored_kind`."""

    stored_kind: ClassVar[str]
