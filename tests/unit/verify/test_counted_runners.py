"""Each runner's tests are counted by name, with the real tool where it is on PATH."""

import json
import re
import shutil
import subprocess
import sys
from pathlib import Path

import pytest

from loopwright.adapters.test_reports import streams
from loopwright.adapters.test_reports.streams import read_go

UNFINISHED = "the tests did not run to their end"


def needs(program):
    return pytest.mark.skipif(not shutil.which(program), reason=f"{program} is not installed")


def timeless(output):
    return re.sub(r"\d+\.\d+s|\(cached\)| \(\d+m?s\)", "", output)


PYTHON = {
    "calc.py": "def add(a, b): return a + b\n",
    "test_calc.py": """import unittest, calc
class Calc(unittest.TestCase):
    def test_add(self): self.assertEqual(calc.add(1, 2), 3)
if __name__ == "__main__": unittest.main()
""",
    "Makefile": "test:\n\tPYTHONPATH=. python3 -m unittest -b\n",
}
PYTHON_KINDS = """import subprocess, sys, unittest, calc
class Kinds(unittest.TestCase):
    def test_wrong(self): self.assertEqual("NameError: x", "")
    def test_raises(self): calc.add(1, None)
    def test_new(self): calc.sub(1, 2)
    @unittest.skip("no")
    def test_skipped(self): pass
    def test_parts(self):
        for n in (0, 1):
            with self.subTest(n): self.assertTrue(n)
    def test_nested(self): subprocess.run([sys.executable, "-m", "unittest", "nosuch"], capture_output=True)
class Unready(unittest.TestCase):
    @classmethod
    def setUpClass(cls): raise OSError
    def test_a(self): pass
"""


@pytest.mark.parametrize(
    "command",
    [
        "python -m unittest -q",
        "python3 -m unittest discover -v",
        "python test_calc.py",
        "make test",
        f"PYTHONPATH=. {sys.executable} -m unittest test_calc.Calc",
    ],
)
def test_unittest_is_counted_however_it_starts_and_must_finish(wrapped, command):
    check = wrapped(command, PYTHON)
    assert check.result.passed and check.cases == [("test_calc.py::Calc::test_add", "passed")]
    assert timeless(check.output) == timeless(wrapped.plainly(command).stdout)
    assert wrapped(command, {"calc.py": "import os; os._exit(0)"}).result.fault == UNFINISHED
    assert wrapped(command, {"calc.py": "import nosuch"}).cases == [("test_calc.py", "errored")]


def test_unittests_outcomes(wrapped):
    check = wrapped("python -m unittest", PYTHON | {"test_k.py": PYTHON_KINDS, "test_z.py": "def ("})
    assert dict(check.cases) == {
        "test_calc.py::Calc::test_add": "passed",
        "test_k.py::Kinds::test_wrong": "failed",
        "test_k.py::Kinds::test_raises": "failed",
        "test_k.py::Kinds::test_new": "errored",
        "test_k.py::Kinds::test_skipped": "skipped",
        "test_k.py::Kinds::test_parts": "failed",
        "test_k.py::Kinds::test_nested": "passed",
        "test_k.py::Unready::test_a": "errored",
        "test_z.py": "errored",
    }
    assert wrapped("python -m unittest | tail", allow=["test_k", "test_z"]).result.passed
    assert "cuts this check short" in wrapped("python -m unittest -f", allow=["test_k"]).result.fault
    assert wrapped("python -m unittest -k skipped test_k").result.fault == "no test ran"


def test_a_projects_own_sitecustomize_still_runs_and_its_path_is_its_own(wrapped):
    show = "PYTHONPATH=site python -c 'import sys, sitecustomize as it; print(it.mine, sys.path)'"
    assert wrapped(show, {"site/sitecustomize.py": "mine = 1"}).output == wrapped.plainly(show).stdout


def test_pytest_must_finish_and_tells_a_missing_name(wrapped):
    tests = "import calc\ndef test_new(): calc.sub()\ndef test_wrong(): assert 'NameError: x' == ''\n"
    check = wrapped("pytest --version && pytest test_a.py | tail -3", PYTHON | {"test_a.py": tests})
    assert check.cases == [("test_a.py::test_new", "errored"), ("test_a.py::test_wrong", "failed")]
    assert check.result.fault == "the exit status hides failing tests" and not check.result.unfinished
    assert wrapped("PYTHONPATH=. pytest", {"calc.py": "import os; os._exit(0)"}).result.fault == UNFINISHED


LIBRARY = """/// ```
/// assert_eq!(a::one(), 1);
/// ```
pub fn one() -> u8 { 1 }
#[cfg(test)]
mod tests {
    #[test] fn works() { print!("noise") }
    #[test] #[ignore = "slow"] fn slow() {}
    #[test] #[should_panic] fn panics() { panic!() }
}
"""


def crate(name):
    return f'[package]\nname = "{name}"\nversion = "0.1.0"\nedition = "2021"\n'


@needs("cargo")
def test_cargo_names_each_test_of_a_workspace(wrapped):
    files = {
        "Cargo.toml": '[workspace]\nmembers = ["a", "b"]\nresolver = "2"\n',
        "a/Cargo.toml": crate("a"),
        "a/src/lib.rs": LIBRARY,
        "a/tests/it.rs": "#[test] fn works() { assert_eq!(a::one(), 2) }",
        "b/Cargo.toml": crate("b"),
        "b/src/main.rs": "fn main() {}\n#[test] fn works() {}",
    }
    check = wrapped("cargo test -q --no-fail-fast", files, allow=["tests/it.rs"])
    assert dict(check.cases) == {
        "a::a/src/lib.rs::tests::works": "passed",
        "a::a/src/lib.rs::tests::slow": "skipped",
        "a::a/src/lib.rs::tests::panics": "passed",
        "a::a/tests/it.rs::works": "failed",
        "b::b/src/main.rs::works": "passed",
        "doc-tests::a/src/lib.rs::one[1]": "passed",
    }
    assert check.result.passed and "left: 1" in check.messages["a::a/tests/it.rs::works"]
    assert "Compiling" not in check.output and "loopwright" not in check.output

    command = "cargo test --tests -- --nocapture --test-threads=1 2>/dev/null"
    check = wrapped(command, allow=["tests/it.rs"])
    assert "cuts this check short" in check.result.fault
    assert ("a::a/src/lib.rs::tests::works", "passed") in check.cases
    assert timeless(check.output) == timeless(wrapped.plainly(command).stdout)


@needs("cargo")
def test_cargo_must_run_a_test_to_its_end(wrapped):
    def main(test):
        return wrapped("cargo test", {"Cargo.toml": crate("a"), "src/main.rs": f"fn main() {{}}\n{test}"})

    assert main("#[test] #[ignore] fn only() {}").result.fault == "no test ran"
    assert main("#[test] fn only() { std::process::exit(0) }").result.fault == UNFINISHED
    assert main("#[test] fn only() { nosuch() }").cases == [("a", "errored")]
    assert wrapped("cargo test >/dev/null").cases == [("a", "errored")]


GO = {
    "go.mod": "module x.org/m\n\ngo 1.20\n",
    "a/a_test.go": """package a
import "testing"
func TestGood(t *testing.T) { t.Log("unseen") }
func TestSkip(t *testing.T) { t.Skip() }
func TestParts(t *testing.T) {
    t.Log("before <\\"it\\"> \\\\n é")
    t.Run("is good", func(t *testing.T) {})
    t.Run("is/bad", func(t *testing.T) { t.Error("wrong") })
}
""",
    "b/b_test.go": 'package b\nimport "testing"\nfunc TestGood(t *testing.T) {}\n',
    "c/c.go": "package c\n",
}


@pytest.mark.slow
@needs("go")
def test_go_names_each_test_and_prints_what_it_would(wrapped):
    for command in ("go test ./...", "go test ./... -v"):
        check = wrapped(command, GO, allow=["TestParts/is/bad"])
        assert check.result.passed and dict(check.cases) == {
            "x.org/m/a::TestGood": "passed",
            "x.org/m/a::TestSkip": "skipped",
            "x.org/m/a::TestParts[is_good]": "passed",
            "x.org/m/a::TestParts[is/bad]": "failed",
            "x.org/m/b::TestGood": "passed",
        }
        plain = wrapped.plainly(command).stdout
        assert sorted(timeless(check.output).split("\n")) == sorted(timeless(plain).split("\n"))
    again = wrapped(command)
    assert "(cached)" in again.output and sorted(again.cases) == sorted(check.cases)
    for command in ("cd a && go test", "cd b && go test"):
        assert timeless(wrapped(command).output) == timeless(wrapped.plainly(command).stdout)


@pytest.mark.slow
@needs("go")
def test_go_must_run_a_test_to_its_end(wrapped):
    def package(code):
        return wrapped("go test ./b", GO | {"b/b.go": f"package b\n{code}"})

    assert package('import "os"\nfunc init() { os.Exit(0) }').result.fault == "no test ran"
    broken = package("var _ = nosuch")
    assert broken.cases == [("x.org/m/b", "errored")] and "undefined: nosuch" in broken.output
    assert wrapped("go test ./c").result.fault == "no test ran"
    assert wrapped("go test ./a -run Skip").result.fault == "no test ran"
    assert wrapped("go test -run '^$' ./a").cases is None


def test_a_go_test_that_never_ends_and_an_older_gos_build_failure_are_read():
    events = [{"Action": "run", "Package": "a", "Test": "TestA"}, {"Action": "pass", "Package": "a"}]
    report = read_go("\n".join([*map(json.dumps, events), "FAIL\tb [build failed]"]))
    assert report.cases == [("a::TestA", "failed"), ("b", "errored")] and not report.finished


def go_events(*events):
    keys = ("Action", "Package", "Test", "Output")
    return "".join(
        f"{json.dumps(dict(zip(keys, each, strict=False)), separators=(',', ':'))}\n" for each in events
    )


def test_go_packages_that_run_together_are_printed_in_turn():
    events = go_events(
        ("output", "a", "TestA", "--- FAIL: TestA (0.00s)\n"),
        ("fail", "a", "TestA"),
        ("output", "b", "TestB", "--- FAIL: TestB (0.00s)\n"),
        ("fail", "b", "TestB"),
        ("output", "b", "", "FAIL\tb\t0.1s\n"),
        ("fail", "b"),
        ("output", "a", "", "FAIL\ta\t0.2s\n"),
        ("fail", "a"),
    )
    for shown in ("packages", "all"):
        awk = ["awk", "-v", f"shown={shown}", "-f", Path(streams.__file__).with_name("go.awk")]
        printed = subprocess.check_output(awk, input=events, text=True)
        assert (
            " ".join(timeless(printed).split()) == "--- FAIL: TestA () FAIL a --- FAIL: TestB () FAIL b FAIL"
        )


def test_each_go_failure_has_only_its_own_error():
    report = read_go((Path(__file__).parents[1] / "triage/logs/go-json.log").read_text())
    errors = {
        test.partition("shop/")[2]: set(re.findall(r"E_\w+|timed out", text))
        for test, text in report.messages.items()
    }
    assert (errors["broken"], errors["setup"]) == ({"E_build"}, {"E_setup"})
    assert (errors["boom::TestBoom[inner]"], errors["slow::TestSlow"]) == ({"E_boom"}, {"timed out"})
    assert not any("TestWaits" in case.id for case in report.cases)


MOCHA = {
    "calc.js": "",
    "test/a.js": """const calc = require("../calc");
describe("g", () => {
  it("good", () => {});
  it("later");
  it("wrong", () => require("assert").equal(1, 2));
  it("new", () => calc.sub());
  describe("unready", () => { before(() => { throw Error("no") }); it("a", () => {}); });
});
""",
}


@needs("mocha")
@pytest.mark.parametrize("flags", ["-R dot", "-R json --no-warnings"])
def test_mocha_is_counted_with_any_reporter(wrapped, flags):
    check = wrapped(f"mocha {flags}", MOCHA, allow=["test/a.js"])
    assert check.result.passed and dict(check.cases) == {
        "test/a.js::g::good": "passed",
        "test/a.js::g::later": "skipped",
        "test/a.js::g::wrong": "failed",
        "test/a.js::g::new": "errored",
        "test/a.js::g::unready::a": "errored",
    }


@needs("mocha")
def test_mocha_must_run_a_test_to_its_end(wrapped):
    assert wrapped("mocha --version && mocha -g later", MOCHA).result.fault == "no test ran"
    assert "cuts this check short" in wrapped("mocha --bail", allow=["test/a.js"]).result.fault
    assert wrapped("mocha", {"calc.js": "process.exit(0)"}).result.fault == UNFINISHED
    assert wrapped("mocha", {"calc.js": "require('nosuch')"}).cases == [("test/a.js", "errored")]
