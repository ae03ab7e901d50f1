"""Tells a maker's work from a command's by-products, among the new files that git ignores."""

import posixpath
import re

from loopwright.domain.common.base import Record
from loopwright.domain.common.secrets import is_dotenv
from loopwright.domain.common.text import one_line
from loopwright.domain.workspace.credentials import is_source

MOST_IGNORED = 10
_MOST_WORDS, _MOST_FOLDERS = 300, 5
_BY_PRODUCT = re.compile(
    r"\.(?:log|out|err|tmp|bak|orig|pid|prof|lcov|o|a|so|class|jar|whl)$|(?:^|/)(?:\.?coverage|junit)[^/]*$"
)
_WORD = re.compile(r"""'([^'\n]+)'|"([^"\n]+)"|([^\s'"<>|&;()=,]+)""")
_CHANGE_OF_FOLDER = re.compile(r"""\bcd\s+['"]?([^\s'";&|)]+)""")


class IgnoredFile(Record):
    path: str
    rule: str
    """This gives the pattern, and where it is."""
    is_deliberate: bool = True
    """The maker wrote it by name. Any other may be the output of a build."""

    def __str__(self) -> str:
        return f"{one_line(self.path, 200)} (ignored by {one_line(self.rule, 200)})"


def may_be_work(path: str) -> bool:
    """Tell whether a file that the maker wrote by name could belong in a commit."""
    return not (_BY_PRODUCT.search(path) or is_dotenv(posixpath.basename(path)))


def worth_naming(ignored: list[str], written: set[str]) -> list[str]:
    """Choose the files that the maker wrote, and then one source file from each other folder."""
    deliberate = [path for path in ignored if path in written]
    others = {path.partition("/")[0]: path for path in reversed(ignored) if is_source(path)}
    covered = {path.partition("/")[0] for path in deliberate}
    return [*deliberate, *(path for folder, path in sorted(others.items()) if folder not in covered)]


def paths_named(command: str) -> list[str]:
    """List what may be paths in a shell command, also as seen from each folder to which it changes."""
    quoted = ("".join(parts) for parts in _WORD.findall(command))
    words = dict.fromkeys((*quoted, *re.findall(r"[\w./@+-]+", command)))
    likely = sorted(words, key=lambda word: ("/" not in word, "." not in word))[:_MOST_WORDS]
    folders = ["", *_CHANGE_OF_FOLDER.findall(command)[:_MOST_FOLDERS]]
    return list(dict.fromkeys(posixpath.normpath(posixpath.join(f, w)) for f in folders for w in likely))
