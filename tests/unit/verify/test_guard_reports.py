"""Reading reports, and getting them out of real runners."""

import json
import shutil
from collections import Counter
from xml.sax.saxutils import quoteattr

import pytest
from harness import SAMPLES, make_repo
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.test_reports.formats import read_jest, read_junit
from loopwright.adapters.test_reports.wrapping import pytest_refused

PASSES = "def test_a(): pass\n"
JUNIT = '<testsuite><testcase classname="k" name="n"/></testsuite>'


@pytest.mark.skipif(not SAMPLES.is_dir(), reason="there are no samples beside the checkout")
def test_other_runners_reports_are_counted_by_case():
    rows = [line.split("\t") for line in (SAMPLES / "SOURCES.tsv").read_text().splitlines()]
    expected = {row[0]: json.loads(row[-1]) for row in rows if row[0].startswith("junit/")}
    assert expected
    for name, counts in expected.items():
        cases = read_junit((SAMPLES / name).read_bytes()).cases
        seen = Counter(case.outcome for case in cases) + Counter(tests=len(cases))
        assert {key: seen[key] for key in counts} == counts, name


@given(st.lists(st.lists(st.text("aé <&\"'[", min_size=1), max_size=3), min_size=1, max_size=3))
def test_documents_in_a_row_are_all_read(runs):
    cases = ("".join(f"<testcase name={quoteattr(name)}/>" for name in run) for run in runs)
    data = "".join(f'<?xml version="1.0"?><testsuite tests="9">{each}</testsuite>' for each in cases)
    assert [case.id for case in read_junit(data.encode()).cases] == [name for run in runs for name in run]


@given(st.binary() | st.sampled_from([b"<project/>", b"[]", b'<?xml version="1.0" encoding="no"?><a/>']))
def test_what_is_not_a_report_is_not_counted(data):
    assert read_junit(data).cases is None and read_jest(data, "/r").cases is None


def test_a_jest_file_that_cannot_load_is_a_failure():
    tests = [{"ancestorTitles": ["g"], "title": "t", "status": "pending"}]
    files = [
        {"name": "/r/a.js", "status": "failed", "assertionResults": []},
        {"name": "/r/b.js", "status": "passed", "assertionResults": tests},
    ]
    cases = read_jest(json.dumps({"testResults": files}).encode(), "/r").cases
    assert cases == [("a.js", "errored"), ("b.js::g::t", "skipped")]


@pytest.fixture
def run(wrapped):
    def run(*args, **options):
        check = wrapped(*args, **options)
        return check.result.exit_code, check.output, check.cases

    run.repo = wrapped.repo
    return run


def test_a_plain_command_keeps_its_output_and_status(run):
    assert run('printf "it\'s $0"; exit 7', {"a": ""}) == (7, "it's bash", None)


def test_every_pytest_of_a_script_reports_but_not_one_that_a_test_starts(run):
    files = {
        "run.sh": "PYTHONPATH=src pytest -q a/test_a.py; python -m pytest -q test_b.py",
        "a/test_a.py": "import pytest\nclass TestA:\n  @pytest.mark.skip\n  def test_a(self): pass",
        "test_b.py": "import os\ndef test_b(): assert os.system('pytest inner.py') == 256",
        "pytest.ini": "",
        "inner.py": "def test_inner(): assert 0",
    }
    status, output, cases = run("sh run.sh", files)
    assert (status, cases) == (
        0,
        [("a/test_a.py::TestA::test_a", "skipped"), ("test_b.py::test_b", "passed")],
    )
    assert "loopwright" not in output


def test_pytest_without_its_junit_plugin_is_recognised(run):
    assert pytest_refused(run("pytest -p no:junitxml", {"test_a.py": PASSES})[1])
    assert run("pytest -p no:junitxml", pytest=False)[::2] == (0, None)


@pytest.mark.skipif(not shutil.which("node"), reason="Node is not installed")
@pytest.mark.parametrize("flags", ["", "--test-reporter=tap"])
def test_node_reports_tests_and_not_empty_files(run, flags):
    tests = 'const {describe, it} = require("node:test"); describe("g", () => { it("a"); it.skip("b"); });'
    files = {"a.test.js": tests, "empty.test.js": "", "broken.test.js": "throw 1"}
    status, output, cases = run(f"NODE_OPTIONS= node --test {flags}", files)
    assert status == 1 and "broken.test.js" in output
    assert sorted(cases) == [
        ("a.test.js::g::a", "passed"),
        ("a.test.js::g::b", "skipped"),
        ("broken.test.js", "errored"),
    ]


@pytest.mark.parametrize("pattern", ["my out/*.xml", "my out"])
def test_only_a_report_that_this_run_wrote_counts(run, pattern):
    assert run("true", {"my out/old.xml": JUNIT}, pattern=pattern)[2] is None
    assert run("cp 'my out/old.xml' 'my out/new.xml'", pattern=pattern)[2] == [("k::n", "passed")]


def test_a_secret_in_a_tests_name_is_masked(run):
    cases = run("cp old new.xml", {"old": JUNIT.replace('"n"', '"hunter2"')}, pattern="*.xml")[2]
    assert cases == [("k::[masked TOKEN]", "passed")]


def test_a_rerun_loses_what_the_last_run_made_and_keeps_what_was_lent(run):
    make_repo(run.repo, {".gitignore": "build\n"})
    (run.repo / "lent [1]").touch()
    assert run("mkdir build")[0] == 0
    assert run("mkdir build")[0] == 1
    assert run("mkdir build && test -e 'lent [1]'", afresh=True)[0] == 0
