"""What the readers of reports and of logs share, so that they agree on a test's id."""

import re
from collections import Counter
from collections.abc import Iterable

from pydantic import BaseModel, Field

DOC_TESTS = "doc-tests"
_DOC_TEST = re.compile(r"(\S+) - (.*?) ?\(line (\d+)\)")


class GoEvent(BaseModel):
    """One line of `go test -json`."""

    action: str = Field(alias="Action")
    package: str = Field("", alias="Package")
    test: str = Field("", alias="Test")
    output: str = Field("", alias="Output")
    building: str = Field("", alias="ImportPath")
    failed_build: str = Field("", alias="FailedBuild")


def join_id(*parts: str) -> str:
    return "::".join(filter(None, parts))


def go_test_id(package: str, name: str) -> str:
    """A subtest is written like a parameter, `package::TestSum[of_none]`, since its name is often data."""
    function, _, subtest = name.partition("/")
    return join_id(package, f"{function}[{subtest}]" if subtest else function)


def cargo_test_ids(target: str, names: Iterable[str], numbered: bool = True) -> dict[str, str]:
    """Return the id of each test of one program. Doc tests can be `numbered` only if all are given."""
    ids, seen = {}, Counter[str]()
    for name in sorted(names, key=lambda name: int(doc[3]) if (doc := _DOC_TEST.fullmatch(name)) else 0):
        if doc := _DOC_TEST.fullmatch(name):
            # Rust names a doc test by its line, which any edit moves, so those of one item are numbered.
            item = join_id(DOC_TESTS, doc[1], doc[2])
            seen[item] += 1
            ids[name] = f"{item}[{seen[item]}]" if numbered else item
        else:
            ids[name] = join_id(target, name)
    return ids
