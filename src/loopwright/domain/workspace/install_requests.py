"""A maker's request for new dependencies."""

import posixpath
import re
from typing import Annotated, Literal

from pydantic import AfterValidator, Field

from loopwright.domain.common.base import NonBlank, Record
from loopwright.domain.common.text import one_line

Manager = Literal["pip", "uv", "poetry", "npm", "pnpm", "yarn", "cargo", "go"]

_PACKAGE = re.compile(r"@?[A-Za-z0-9][A-Za-z0-9_./@\[\],=<>!~^*+-]{0,199}")


def _package(name: str) -> str:
    if not _PACKAGE.fullmatch(name) or ".." in name:
        raise ValueError(f"{name[:80]!r} is not a package; give a name, and a version if need be")
    return name


def _folder(path: str) -> str:
    path = posixpath.normpath(path)
    if path.split("/")[0] in ("", "..") or len(path) > 200 or not path.isprintable():
        raise ValueError("give a folder of the repository, relative to its root")
    return path


class InstallRequest(Record):
    packages: Annotated[list[Annotated[str, AfterValidator(_package)]], Field(min_length=1, max_length=20)]
    reason: NonBlank
    manager: Manager | None = None
    folder: Annotated[str, AfterValidator(_folder)] = "."

    @property
    def question(self) -> str:
        """Name every package in full, since the person approves exactly these."""
        how = f" with {self.manager}" if self.manager else ""
        where = f" in {self.folder}" if self.folder != "." else ""
        return (
            f"Install {' '.join(self.packages)}{how}{where}, for this run only? "
            f"The maker's reason: {one_line(self.reason, 200)}"
        )
