"""Builds commands that run some of a check's tests. Test names are untrusted."""

import posixpath
import re
import shlex
from collections.abc import Collection

from loopwright.domain.verify.guard.results import file_of
from loopwright.domain.verify.runners import RUNNERS

MOST_NAMED = 50


def usual_check(runner: str, files: Collection[str]) -> str | None:
    """Guess the check. Never take it from the log, where any pull request's author can write."""
    # The last marker wins, since a Go or Rust project often has a package.json for its tools.
    fitting = [each for each in RUNNERS if (each.name == runner if runner else each.marker in files)]
    return (fitting[-1].usual_check or None) if fitting else None


def without_fail_fast(check: str) -> str:
    """Keep pytest and cargo from stopping early, so that one failure does not hide the others."""
    words = _words(check)
    if list(map(posixpath.basename, words[:2])) == ["cargo", "test"] and "--no-fail-fast" not in words:
        return shlex.join([*words[:2], "--no-fail-fast", *words[2:]])
    is_pytest = "pytest" in map(posixpath.basename, words)
    stops = is_pytest and re.search(r" (?:-[qvs]*x|--maxfail|--exitf)", check)
    return f"{check} --maxfail=0" if stops else check


def with_pytest_options(check: str, options: list[str]) -> str:
    """Set options in the environment, so that they reach a pytest behind make or a script."""
    return f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{shlex.quote(shlex.join(options))}; {check}'


def only(check: str, tests: list[str], known: Collection[str]) -> str | None:
    """Return a command for just these tests, if one is known. `known` holds all the check's tests."""
    tests, words = tests[:MOST_NAMED], _words(check)
    if not tests or not all(test.isprintable() and re.match(r"\w", test) for test in tests):
        return None
    selections = (runner.select(words, tests, known) for runner in RUNNERS if runner.select)
    return next(map(shlex.join, filter(None, selections)), None)


def without(check: str, tests: list[str], kept: list[str]) -> str | None:
    """Return the check without these tests, or None. Only pytest supports this."""
    if not tests:
        return check
    if any(each.command and re.search(each.command, check) for each in RUNNERS if each.name != "pytest"):
        return None
    if not all(file_of(test).endswith(".py") and test.isprintable() for test in tests):
        return None
    # --deselect matches by prefix, so `test_a` would take `test_ab` with it.
    shadowing = [test for test in tests if "::" in test and any(each.startswith(test) for each in kept)]
    options = [f"--deselect={test}" if "::" in test else f"--ignore={test}" for test in tests]
    return None if shadowing or len(tests) > 10 * MOST_NAMED else with_pytest_options(check, options)


def _words(check: str) -> list[str]:
    """Split one plain command into words. Return none if quoting them would change its meaning."""
    if re.search(r"[;&|<>()$`*?~#{\n]|^\s*\w+=", check):
        return []
    try:
        return shlex.split(check)
    except ValueError:
        return []
