"""An issue that a run is for, and the ways to name one."""

import re
from typing import NamedTuple

from loopwright.domain.common.base import Record
from loopwright.features.publishing.schema.posts import REPOSITORY_NAME

_NUMBER = r"(?P<number>0*[1-9][0-9]{0,9})"
_SHORT = re.compile(rf"(?:(?P<repository>{REPOSITORY_NAME})?#)?{_NUMBER}")
_URL = re.compile(
    rf"(?:https?://)?(?:www\.)?(?P<host>[\w.:\[\]-]+)/(?P<repository>{REPOSITORY_NAME})/(?:issues|pull)/{_NUMBER}"
    r"(?:[/?#]\S*)?"
)


class Issue(Record):
    """Anyone may have written its title and body, so they describe the work and never set a criterion."""

    repository: str
    number: int
    title: str
    body: str = ""
    in_part: bool = False
    """Whether the run does only a part of it, and so must not close it."""

    @property
    def text(self) -> str:
        return f"{self.title}\n\n{self.body}"


class IssueName(NamedTuple):
    number: int
    repository: str | None
    host: str | None


def issue_name(given: object) -> IssueName | None:
    """Read 12, #12, owner/name#12 or an issue's URL."""
    text = str(given).strip()
    if not (found := _SHORT.fullmatch(text) or _URL.fullmatch(text)):
        return None
    return IssueName(int(found["number"]), found["repository"], found.groupdict().get("host"))
