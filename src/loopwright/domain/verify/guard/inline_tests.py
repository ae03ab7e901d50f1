"""Separates code from tests in Rust, where one file usually holds both."""

import re

from loopwright.domain.verify.guard.files import is_test

_TEST_ITEM = re.compile(r"^(?:#\[[^\]\n]*\]\s*){0,9}#\[(?:cfg\(test\)|(?:\w+::)?test\b[^\]\n]*)\]", re.M)
# Comments and literals are matched too, since they can hold braces.
_TOKEN = re.compile(r"""//[^\n]*|/\*.*?\*/|\bb?r(#*)".*?"\1|"(?:\\.|[^"\\])*"|'(?:\\.|[^'\\])'|[{};]""", re.S)


def has_inline_tests(path: str) -> bool:
    """Tell whether this is a source file of a language that may keep tests in it."""
    return path.endswith(".rs") and not is_test(path)


def split_inline_tests(text: str) -> tuple[str, str]:
    """Return a source file's code, and the test modules and test functions at its top level."""
    code, tests, position = [], [], 0
    while item := _TEST_ITEM.search(text, position):
        code.append(text[position : item.start()])
        position = _end_of_item(text, item.end())
        tests.append(f"\n{text[item.start() : position]}\n")
    return "".join(code) + text[position:], "".join(tests)


def _end_of_item(text: str, start: int) -> int:
    depth = 0
    for token in _TOKEN.finditer(text, start):
        depth += {"{": 1, "}": -1}.get(token[0], 0)
        if depth <= 0 and token[0] in ("}", ";"):
            return token.end()
    return len(text)
