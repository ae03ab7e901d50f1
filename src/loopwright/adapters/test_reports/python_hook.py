"""Every Python process of a check loads this as `sitecustomize`.

It writes unittest's results in the shape of Jest's JSON, and marks a run of pytest until it has finished.
It runs in the project's interpreter, which may be old, and imports little, since every process pays for that.
"""

from __future__ import annotations

import atexit
import os
import sys

TYPE_CHECKING = False
if TYPE_CHECKING:
    from collections.abc import Iterator
    from typing import Any

_FOLDER, _ONLY = "LOOPWRIGHT_REPORTS", "LOOPWRIGHT_ONLY"
_TEST_FILE = r"(?:^|/)(?:test[^/]*|[^/]*_tests?)\.py$"
_RUNS_NO_TESTS = {"-h", "--help", "-V", "--version", "--markers", "--fixtures", "--cache-show"}


class _Report:
    """The file of the run that is under way in this process. It is empty until that run ends."""

    def __init__(self) -> None:
        self.folder = self.path = ""
        self.runs = 0
        self.running = False

    def begin(self) -> bool:
        """Return False inside a test. Taking the variable away also keeps child processes from reporting."""
        if not self.path and os.environ.get(_FOLDER) and "PYTEST_CURRENT_TEST" not in os.environ:
            self.runs += 1
            path = f"{os.environ[_FOLDER]}/out/{os.getpid()}-{self.runs}.json"
            try:
                open(path, "w").close()
            except OSError:
                return False
            self.path, self.folder = path, os.environ.pop(_FOLDER)
        return bool(self.path) and not self.running

    def end(self, results: list[dict[str, Any]] | None, interrupted: bool = False) -> None:
        import json

        if results is None:
            os.remove(self.path)
        else:
            with open(self.path, "w") as file:
                json.dump({"testResults": results, "wasInterrupted": interrupted}, file)
        os.environ[_FOLDER], self.path, self.running = self.folder, "", False


_report = _Report()


def _watch_pytest(plugin: Any) -> None:
    """Add hooks to pytest's JUnit plugin, which writes nothing unless the session reaches its end."""
    ours: list[bool] = []

    def pytest_load_initial_conftests(args: list[str]) -> None:
        ours.append(not _RUNS_NO_TESTS.intersection(args) and _report.begin())
        _report.running |= ours[-1]

    def pytest_sessionfinish() -> None:
        if ours and ours.pop():
            _report.end(None)

    def pytest_collection_modifyitems(items: list[Any]) -> None:
        if "PYTEST_CURRENT_TEST" not in os.environ:
            items[:] = [item for item in items if _is_selected(item.name)]

    plugin.pytest_collection_modifyitems = pytest_collection_modifyitems
    plugin.pytest_load_initial_conftests = pytest_load_initial_conftests
    plugin.pytest_sessionfinish = pytest_sessionfinish


def _watch_unittest(unittest: Any) -> None:
    program, runner = unittest.TestProgram, unittest.TextTestRunner
    create_tests, run_tests, run = program.createTests, program.runTests, runner.run

    def create(*args: Any, **options: Any) -> Any:
        _report.begin()
        return create_tests(*args, **options)

    def run_with_any_runner(self: Any) -> Any:
        try:
            return run_tests(self)
        finally:
            if _report.path and not _report.running:  # The runner was of another kind.
                _report.end(None)

    def run_and_report(self: Any, suite: Any) -> Any:
        if not _report.begin():
            return run(self, suite)
        _report.running = True
        if _ONLY in os.environ:
            tests = _tests_in(suite, unittest)
            suite = unittest.TestSuite(test for test in tests if _is_selected(_place(test)[2]))
        planned = {test.id(): _place(test) for test in _tests_in(suite, unittest)}
        result = run(self, suite)
        _report.end(*_results(planned, result))
        return result

    program.createTests, program.runTests, runner.run = create, run_with_any_runner, run_and_report


def _is_selected(name: str) -> bool:
    """A module that was not loaded has no name, and stays so that it is reported."""
    import re

    return not name or bool(re.search(os.environ.get(_ONLY, ""), name.partition("[")[0]))


def _tests_in(suite: Any, unittest: Any) -> Iterator[Any]:
    if isinstance(suite, unittest.BaseTestSuite):
        for each in suite:
            yield from _tests_in(each, unittest)
    elif isinstance(suite, unittest.TestCase):
        yield suite


def _place(test: Any) -> tuple[str, str, str]:
    """Return the test's file, class and name."""
    kind = type(test)
    if kind.__module__ == "unittest.loader":  # It stands for a module that was not loaded.
        return _module_file(test._testMethodName, str(getattr(test, "_exception", ""))), "", ""
    if hasattr(test, "_dt_test"):
        return _absolute(test._dt_test.filename), "", test.id()
    name = test.id() if hasattr(test, "_testFunc") else test._testMethodName
    return _absolute(getattr(sys.modules.get(kind.__module__), "__file__", "")), kind.__name__, name


def _absolute(path: str | None) -> str:
    return os.path.abspath(path) if path else ""


def _module_file(module: str, traceback: str) -> str:
    endings = (f"/{module.replace('.', '/')}.py", f"/{module.replace('.', '/')}/__init__.py")
    named = [path for path in traceback.split('"') if path.endswith(endings)]
    on_the_path = [_absolute(folder or ".") + ending for folder in sys.path for ending in endings]
    return next((_absolute(path) for path in named + on_the_path if os.path.isfile(path)), "")


def _results(planned: dict[str, tuple[str, str, str]], result: Any) -> tuple[list[dict[str, Any]], bool]:
    import re

    found = dict.fromkeys(planned, ("passed", ""))

    def mark(test: Any, status: str, text: str) -> None:
        name = getattr(test, "test_case", test).id()  # A subtest counts for its test.
        fixture = re.fullmatch(r"(?:setUp|tearDown)\w+ \((.*)\)", name)
        if fixture and status == "failed":
            status = "errored"
        for each in [each for each in planned if each.startswith(f"{fixture[1]}.")] if fixture else [name]:
            found[each] = status, text

    for test, _ in result.skipped + result.expectedFailures:
        if not hasattr(test, "test_case"):
            mark(test, "skipped", "")
    for test, text in result.errors:
        error = re.search(r"^\S.*", text.rpartition('\n  File "')[2].partition("\n")[2], re.MULTILINE)
        unready = type(test).__module__ == "unittest.loader" or re.search(r", in (?:async)?[sS]etUp\n", text)
        mark(test, "errored" if unready else "failed", f"{error[0] if error else ''}\n{text}")
    for test, text in result.failures + [(each, "Unexpected success") for each in result.unexpectedSuccesses]:
        mark(test, "failed", text)

    # Nothing says which tests a stopped run left out, so its passes are not believed.
    stopped = bool(result.shouldStop)
    kept = {name: each for name, each in found.items() if not (stopped and each[0] == "passed")}
    results = []
    for name, (status, text) in kept.items():
        file, group, title = planned.get(name, ("", "", name))
        test = {"ancestorTitles": [group], "title": title, "status": status, "failureMessages": [text]}
        if file or title:
            results.append({"name": file, "assertionResults": [test]})
    return results, stopped or len(results) < len(kept)


def _at_exit() -> None:
    error = getattr(sys, "last_value", None)
    if _report.path and not _report.running and error:
        _report_unloaded(error)
    elif sys.argv[:1] == ["-m"] and not error and hasattr(sys, "orig_argv") and os.environ.get(_FOLDER):
        # Python replaces the "-m" once it has found the module.
        module = sys.orig_argv[-len(sys.argv)]
        if module.partition(".")[0] not in sys.modules and os.path.isdir(os.environ[_FOLDER]):
            with open(f"{os.environ[_FOLDER]}/out/not-found", "a") as file:
                file.write(f"{module}\n")


def _report_unloaded(error: BaseException) -> None:
    import re
    import traceback

    text = "".join(traceback.format_exception(type(error), error, error.__traceback__))
    files = [path for path in re.findall(r'File "(.*)", line', text) if re.search(_TEST_FILE, path)]
    failed = {"status": "failed", "message": text, "assertionResults": []}
    _report.end([{"name": _absolute(path), **failed} for path in files[:1]], interrupted=True)


def _is_a_test_script(path: str) -> bool:
    """Such a script imports the code, which could end the process, before unittest has a say."""
    if not (path.endswith(".py") and "test" in path and os.path.isfile(path)):
        return False
    import re

    with open(path, "rb") as file:
        return bool(re.search(_TEST_FILE, path) and re.search(rb"(?m)^[^#\n]*unittest\.main\(", file.read()))


class _Finder:
    """Watches each runner as it is imported."""

    def __init__(self) -> None:
        self._watchers = {"unittest": _watch_unittest, "_pytest.junitxml": _watch_pytest}

    def find_spec(self, name: str, path: Any = None, target: Any = None) -> Any:
        watch = self._watchers.pop(name, None)
        if watch is None:
            return None
        import importlib.util

        spec: Any = importlib.util.find_spec(name)
        self._watchers[name] = watch
        if spec and hasattr(spec.loader, "path"):  # Only a loader of one file may be changed.
            load = spec.loader.exec_module

            def load_and_watch(module: Any) -> None:
                load(module)
                watch(module)

            spec.loader.exec_module = load_and_watch
        return spec


def _install() -> None:
    sys.meta_path.insert(0, _Finder())
    atexit.register(_at_exit)
    if _is_a_test_script(getattr(sys, "argv", [""])[0]):
        _report.begin()

    # The installation or the project may have a module of this name, which this one has hidden.
    sys.path[:] = [folder for folder in sys.path if folder != os.path.dirname(__file__)]
    this = sys.modules.pop(__name__)
    try:
        __import__(__name__)
    except ImportError as error:
        if error.name != __name__:
            raise
    finally:
        sys.modules.setdefault(__name__, this)


if __name__ == "sitecustomize":
    _install()
