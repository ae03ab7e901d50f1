"""Builds commands that run some of a check's tests. Test names are untrusted."""

import posixpath
import re
import shlex
from collections.abc import Collection

from loopwright.domain.verify.guard.files import FileTree
from loopwright.domain.verify.guard.results import file_of
from loopwright.domain.verify.runners import RUNNERS
from loopwright.domain.workspace.check_folders import in_folder, split_folder
from loopwright.domain.workspace.evident_checks import evident_checks

MOST_NAMED = 50


def usual_checks(runners: list[str], files: FileTree, folder: str) -> list[str]:
    """Guess the checks. Never take them from the log, where any pull request's author can write."""
    evident = evident_checks(files, folder)
    checks = [] if runners else [each.command for each in evident]
    for runner in (each for each in RUNNERS if each.name in runners and each.usual_check):
        # Python's two runners name their tests differently, while `npm test` starts whichever Node has.
        own = [each.command for each in evident if each.language == runner.language]
        fitting = [check for check in own if runner.language != "Python" or re.search(runner.command, check)]
        checks += fitting or [in_folder(runner.usual_check, folder)]
    return list(dict.fromkeys(checks))


def without_fail_fast(check: str) -> str:
    """Keep pytest and cargo from stopping early, so that one failure does not hide the others."""
    folder, command = split_folder(check)
    words = _words(command)
    if list(map(posixpath.basename, words[:2])) == ["cargo", "test"] and "--no-fail-fast" not in words:
        return in_folder(shlex.join([*words[:2], "--no-fail-fast", *words[2:]]), folder)
    is_pytest = "pytest" in map(posixpath.basename, words)
    stops = is_pytest and re.search(r" (?:-[qvs]*x|--maxfail|--exitf)", check)
    return f"{check} --maxfail=0" if stops else check


def with_pytest_options(check: str, options: list[str]) -> str:
    """Set options in the environment, so that they reach a pytest behind make or a script."""
    return f'export PYTEST_ADDOPTS="$PYTEST_ADDOPTS "{shlex.quote(shlex.join(options))}; {check}'


def only(check: str, tests: list[str], known: Collection[str]) -> str | None:
    """Return a command for just these tests, if one is known. `known` holds all the check's tests."""
    folder, command = split_folder(check)
    tests, words = tests[:MOST_NAMED], _words(command)
    if not tests or not all(test.isprintable() and re.match(r"\w", test) for test in tests):
        return None
    selections = (runner.select(words, tests, known) for runner in RUNNERS if runner.select)
    return next((in_folder(shlex.join(each), folder) for each in selections if each), None)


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
