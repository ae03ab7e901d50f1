"""The test runners that loopwright knows. To add one, add a row to RUNNERS.

To have its tests counted, also make it write a report, in the `around.sh` script that wraps each check.
A new file beside that script must be listed in `wrapping.py`, and a report that is neither JUnit XML nor
Jest's JSON needs a reader in `formats.py`. If `failure_start` and `failure_end` cannot find its failures in a
log, triage needs a reader too, in `features/triage/logic/logs`.
"""

import posixpath
import re
from collections.abc import Callable, Collection, Iterable
from typing import NamedTuple

from loopwright.domain.verify.naming import DOC_TESTS


class Runner(NamedTuple):
    """Only the name is required. Each field from `command` on is a regular expression."""

    name: str
    writes_report: bool = False  # `around.sh` makes it write a report, which names its passing tests too.
    language: str = ""
    marker: str = ""  # A folder with this file is tested with `usual_check`. Python and Node need more.
    usual_check: str = ""
    # Given a command's words, some tests and all tests, `select` returns the words that run only the former.
    select: Callable[[list[str], list[str], Collection[str]], list[str] | None] | None = None
    test_files: tuple[str, ...] = ()  # The guard treats what matches these gitignore patterns as tests.
    config_files: tuple[str, ...] = ()  # The guard treats what matches these as the runner's settings.
    sections: tuple[str, ...] = ()  # Its settings have these names in pyproject.toml and setup.cfg.
    package_keys: tuple[str, ...] = ()  # Its settings have these keys in package.json.
    modules: tuple[str, ...] = ()  # A new Python module of such a name would be imported in its place.
    frames: tuple[str, ...] = ()  # These packages are in all its tracebacks, so triage does not blame them.
    command: str = ""  # This matches the part of a check that starts the runner.
    in_script: str = ""  # This matches a script that starts the runner, which the guard then protects.
    bail_flag: str = ""  # This matches an option that stops the run at the first failure.
    stopped_early: str = ""  # This matches the output of a run that stopped so.
    announcement: str = ""  # This starts the line that says where the report went, which is hidden.
    failure_start: str = ""  # This starts a failure in a log. Group 1 is the test.
    failure_end: str = ""  # This starts the first line after a failure.


def _select_pytest(words: list[str], tests: list[str], known: Collection[str]) -> list[str] | None:
    def selects(word: str) -> bool:
        path = posixpath.normpath(word)
        return path == "." or any(
            test == path or test.startswith((f"{path}/", f"{path}::")) for test in known
        )

    if not (start := _up_to("pytest", words)):
        return None
    take_a_path = ("--cov", "--ignore", "--deselect", "--rootdir", "--confcutdir", "-c", "-p", "-k", "-m")
    pairs = zip(words[len(start) - 1 :], words[len(start) :], strict=False)
    return [*start, *(word for before, word in pairs if before in take_a_path or not selects(word)), *tests]


def _select_unittest(words: list[str], tests: list[str], known: Collection[str]) -> list[str] | None:
    dotted = (re.sub(r"::|/", ".", re.sub(r"(?:/__init__)?\.py(?=::|$)", "", test)) for test in tests)
    return [*start, *dotted] if (start := _up_to("unittest", words)) else None


def _select_cargo(words: list[str], tests: list[str], known: Collection[str]) -> list[str] | None:
    fits = list(map(posixpath.basename, words[:2])) == ["cargo", "test"] and "--" not in words
    if fits and all(test.startswith(f"{DOC_TESTS}::") for test in tests):
        # rustdoc splits a filter at its spaces, so a doc test is selected by its item, or else by its file.
        places = (re.sub(r"\[\d+\]$", "", test).split("::", 2)[-1] for test in tests)
        filters = dict.fromkeys(place.partition(" ")[0] for place in places)
        only_docs = [] if "--doc" in words else ["--doc"]
        return (
            [*words, *only_docs, "--", *filters] if all(re.match(r"\w", each) for each in filters) else None
        )
    # A package that does not compile, or a program that crashes, has no name to select it by.
    whole = any(test.endswith(".rs") or (test in known and "::" not in test) for test in tests)
    named = not whole and not any(test.startswith(f"{DOC_TESTS}::") for test in tests)
    names = dict.fromkeys(test.rpartition(".rs::")[2] for test in tests)
    return [*words, "--", "--exact", *names] if fits and named else None


def _select_node(words: list[str], tests: list[str], known: Collection[str]) -> list[str] | None:
    """Select files that cannot load. Jest takes a path for a pattern, so it must be a plain one."""
    if not all(re.fullmatch(r"[\w./@-]+\.[cm]?[jt]sx?", test) for test in tests):
        return None
    start = _up_to("jest", words) or _up_to("vitest", words) or (words if words[-1:] == ["--test"] else [])
    at = len(start) + (words[len(start) : len(start) + 1] == ["run"])
    return [*words[:at], *tests, *words[at:]] if start else None


def _select_go(words: list[str], tests: list[str], known: Collection[str]) -> list[str] | None:
    names = dict.fromkeys(re.split(r"[/\[]", test.split("::", 1)[-1])[0] for test in tests)
    named = all(re.fullmatch(r"(?:Test|Example|Fuzz)\w*", name) for name in names)
    fits = list(map(posixpath.basename, words[:2])) == ["go", "test"]
    return [*words, "-run", f"^({'|'.join(names)})$"] if fits and named else None


def _up_to(program: str, words: list[str]) -> list[str]:
    return next((words[: at + 1] for at, word in enumerate(words) if posixpath.basename(word) == program), [])


RUNNERS = (
    Runner(
        "pytest",
        writes_report=True,
        language="Python",
        usual_check="python3 -m pytest",
        select=_select_pytest,
        test_files=("conftest.py",),
        config_files=("pytest.ini", ".pytest.ini", "pytest.toml", ".pytest.toml"),
        sections=("pytest",),
        modules=("pytest", "_pytest", "pluggy", "py"),
        frames=("pytest", "python"),
        command=r"\bpytest\b",
        in_script=r"\bpytest\b",
        stopped_early=r"^!+ (?:stopping after|Interrupted:|xdist\.\S*Interrupted)",
        announcement=r"-* ?generated xml file:",
        failure_start=r"_+ (?:ERROR (?:collecting|at \w+ of) )?([^_ ].*?|_\w.*?) _+$",
        failure_end=r"=+ .* =+$",
    ),
    Runner(
        "unittest",
        writes_report=True,
        language="Python",
        usual_check="python3 -m unittest",
        select=_select_unittest,
        command=r"\bunittest\b|\bmanage\.py +test\b|\bpython[\d.]* +(?:\S*/)?test\w*\.py",
        in_script=r"\bunittest\b",
        failure_start=r"(?:FAIL|ERROR): (\w+) \(([\w.]+)\)",
        failure_end=r"Ran \d+ tests? in ",
    ),
    Runner(
        "node",  # Jest, Vitest and `node --test` share a row, since `npm test` can start any of them.
        writes_report=True,
        language="Node",
        usual_check="npm test",
        select=_select_node,
        config_files=("jest.*", "vitest.*", "vite.config.*", "setupTests.*", "node.config.json"),
        package_keys=("jest",),
        frames=("jest", "vitest", "node"),
        command=r"\b(?:jest|vitest)\b|--test\b",
        in_script=r"\b(?:jest|vitest)\b|--test\b",
        bail_flag=r"--bail\b",
        announcement=r"Test results written to:|JSON report written to",
        failure_start=r" *(?:● (?!Console)|not ok \d+ - (?!.* # TODO\b)"
        r"| FAIL  (?=\S+ [>\[] ))(.+)",
        failure_end=r"Test Suites: |(?:not )?ok \d+ - ",
    ),
    Runner(
        "mocha",
        writes_report=True,
        language="Node",
        usual_check="npm test",
        config_files=(".mocharc*",),
        package_keys=("mocha",),
        command=r"\bmocha\b",
        in_script=r"\bmocha\b",
    ),
    Runner(
        "cargo",
        writes_report=True,
        marker="Cargo.toml",
        language="Rust",
        usual_check="cargo test",
        select=_select_cargo,
        config_files=("**/.cargo/config*", "nextest.toml"),
        command=r"\bcargo +test\b",
        failure_start=r"---- (.+) stdout ----",
        failure_end=r"failures:$",
    ),
    Runner(
        "go",
        writes_report=True,
        marker="go.mod",
        language="Go",
        usual_check="go test ./...",
        select=_select_go,
        command=r"\bgo +test\b",
        bail_flag=r"-failfast\b",
        failure_start=r" *--- FAIL: (\S+) \(",
        failure_end=r"FAIL\b|--- PASS",
    ),
    Runner("rspec", test_files=("/spec/", "*_spec.*"), config_files=(".rspec",), bail_flag=r"--fail-fast\b"),
    Runner("phpunit", config_files=("phpunit.xml*",)),
    Runner("karma", config_files=("karma.conf.*",)),
    Runner("playwright", config_files=("playwright.config.*",)),
    Runner("ava", package_keys=("ava",)),
)


def any_runner(pattern: Callable[[Runner], str]) -> re.Pattern[str]:
    """Compile an expression that matches wherever one runner's `pattern` does."""
    return re.compile("|".join(filter(None, map(pattern, RUNNERS))), re.MULTILINE)


def of_all_runners(names: Callable[[Runner], Iterable[str]]) -> list[str]:
    return [name for runner in RUNNERS for name in names(runner)]
