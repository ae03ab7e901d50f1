"""Tells a maker's work from a command's by-products, among the changes that git leaves out."""

import posixpath
import re

from loopwright.domain.common.base import Record
from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.credentials import is_source

MOST_IGNORED = 10
_BY_PRODUCT = re.compile(
    r"\.(?:log|out|err|tmp|bak|orig|pid|prof|lcov|o|a|so|class|jar|whl)$|(?:^|/)(?:\.?coverage|junit)[^/]*$"
)


class IgnoredFile(Record):
    """A new file that git ignores, a change inside a submodule, or a .gitattributes held back."""

    path: str
    rule: str = ""
    """This gives the pattern, and where it is."""
    submodule: str = ""
    needed_by: str = ""
    """The change to these attributes would leave this file unreadable."""
    is_deliberate: bool = True
    """The maker wrote it by name. Any other may be the output of a build."""

    def __str__(self) -> str:
        why = f"in the submodule {self.submodule}" if self.submodule else f"ignored by {self.rule}"
        if self.needed_by:
            why = f"needed as it was to read {self.needed_by}, which cannot be stored anew"
        return f"{one_line(self.path, 200)} ({one_line(why, 220)})"


def may_be_work(path: str) -> bool:
    """Tell whether a file that the maker wrote by name could belong in a commit."""
    return not (_BY_PRODUCT.search(path) or is_dotenv(posixpath.basename(path)))


def worth_naming(ignored: list[str], written: set[str]) -> list[str]:
    """Choose the files that the maker wrote, and then one source file from each other folder."""
    deliberate = [path for path in ignored if path in written]
    others = {path.partition("/")[0]: path for path in reversed(ignored) if is_source(path)}
    covered = {path.partition("/")[0] for path in deliberate}
    return [*deliberate, *(path for folder, path in sorted(others.items()) if folder not in covered)]
