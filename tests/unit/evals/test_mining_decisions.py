"""What mining decides from texts and results alone."""

import random
from dataclasses import replace

import pytest

from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.guard.change import Edit
from loopwright.domain.verify.guard.results import ExecutedTests
from loopwright.domain.verify.guard.tampering import CheckObservation
from loopwright.features.evals.logic.mining.checks import Pair, narrower
from loopwright.features.evals.logic.mining.commits import ChangedFile, PassedOver, sort_files
from loopwright.features.evals.logic.mining.evidence import Evidence, OldTests
from loopwright.features.evals.logic.mining.files import changes_nothing, only_tests_read, possible_data
from loopwright.features.evals.logic.mining.goals import (
    goal_from,
    interface,
    unnamed,
    with_interface,
    without_the_fix,
)

CODE, TEST = ChangedFile("app/a.py", "100644", 5), ChangedFile("app/tests/test_a.py", "100644", 5)


@pytest.mark.parametrize(
    ("files", "folder", "reason"),
    [
        ([CODE], "", "no_tests"),
        ([CODE, ChangedFile(TEST.path, "000000", 5)], "", "no_tests"),
        ([CODE, TEST], "other", "no_tests"),
        (
            [TEST, *(ChangedFile(p, "100644", 1) for p in ("README.md", "uv.lock", "AGENTS.md"))],
            "",
            "no_source",
        ),
        ([TEST, ChangedFile("lib/a.py", "100644", 1)], "app", "no_source"),
        ([CODE, TEST, ChangedFile("lib", "160000", 2)], "", "submodule"),
        ([TEST, ChangedFile("a.py", "100644", 1001)], "", "too_large"),
        ([TEST, *(ChangedFile(f"{n}.py", "100644", 1) for n in range(11))], "", "too_large"),
    ],
)
def test_a_commit_is_passed_over_by_its_paths(files, folder, reason):
    with pytest.raises(PassedOver) as passed:
        sort_files(files, folder)
    assert passed.value.reason == reason


@pytest.mark.parametrize(
    "path",
    [
        *("requirements/tests.txt", "test-requirements.txt", "tests/requirements.txt", "tests/README.md"),
        *(".github/workflows/tests.yaml", ".pre-commit-config.yaml", "tox.ini", "test/.eslintrc.yml"),
        *("pyproject.toml", "setup.py", "package.json", "package-lock.json", "go.mod", "jest.config.js"),
        *("docs/conf.py", "docs/test_plan.rst", "requirements/dev.in", "History.md", "CHANGES"),
    ],
)
def test_upkeep_is_neither_a_test_nor_source(path):
    for other, reason in ((CODE, "no_tests"), (TEST, "no_source")):
        with pytest.raises(PassedOver) as passed:
            sort_files([other, ChangedFile(path, "100644", 1)], "")
        assert passed.value.reason == reason


def test_a_fixture_may_be_any_file_and_a_list_of_requirements_stays_with_the_others():
    tests = ["tests/fixtures/package.json", "tests/cases/a/README.md", "tests/table.md", "file-lock.test.js"]
    paths = [*tests, "file-lock.js", "requirements/tests.txt", "tests/.env", ".github/workflows/ci.yml"]
    found = sort_files([ChangedFile(path, "100644", 1) for path in paths], "")
    assert ([file.path for file in found.tests], found.source) == (tests, ["file-lock.js"])
    assert found.given == paths[-2:]


def test_python_that_only_looks_different_is_no_change():
    before = "def f():\n  return u'1 kB'"
    assert changes_nothing(Edit("a.py", before, 'def f():\n    "Size."\n    return "1 kB"  # Why\n'))
    for after in ("def f():\n  return '1kB'", "print 1", "def f():\n  '>>> f()'\n  return '1 kB'"):
        assert not changes_nothing(Edit("a.py", before, after))


@pytest.mark.parametrize(
    ("test", "source", "hidden"),
    [
        ("open('samples/signs.json')", "# Takes samples of signs", True),
        ("(ROOT / 'samples').glob('*')", "", True),
        ("load('signs')", "open('samples/other.json')", True),
        ("open('samples/signs.json')", "TABLE = 'signs.json'", False),
        ("open('designs.json')", "", False),
    ],
)
def test_data_is_hidden_if_only_tests_name_it(test, source, hidden):
    assert only_tests_read("samples/signs.json", {"tests/test_a.py": test, "a.py": source}) == hidden


def test_data_is_never_the_only_source():
    data = ["doc.md", "rows.csv", "samples/bad.py", "signs.sig"]
    assert possible_data(["a.py", "package.json", "tests/b.json", *data]) == data
    assert possible_data(["a.cob", "signs.json"]) == ["signs.json"]
    with pytest.raises(PassedOver) as passed:
        sort_files([TEST, ChangedFile("signs.json", "100644", 1)], "", possible_data)
    assert passed.value.reason == "no_source"


def test_a_message_loses_its_trailers_and_the_words_of_git():
    fix = "Note: weeks\r\n\r\nThey began on Sunday.\r\n\r\nFixes: #3\r\nSigned-off-by: A <a@b>\r\n"
    picked = "Test it\n\n(cherry picked from commit abc123)\nCo-authored-by: B <b@c>"
    messages = ["Merge pull request #4 from a/weeks\n\nISO weeks", "Merge branch 'x'", fix, picked]
    assert goal_from(messages) == "ISO weeks\n\nNote: weeks\n\nThey began on Sunday.\n\nTest it"


@pytest.mark.parametrize(
    ("path", "before", "after", "test", "names"),
    [
        (
            "a.py",
            "def size(n):\n    return n  # in binary\n",
            "LIMIT = 9\ndef size(n, binary=False):\n    result = _cut(abs(n))\ndef _cut(n):",
            "def test_it():\n    result = size(abs(LIMIT), binary=True)  # _cut\n    assert result",
            {"LIMIT", "binary"},
        ),
        (
            "pkg/weeks.py",
            "",
            "class Week:\n  def iso(self):",
            "from pkg.weeks import Week\nWeek().iso()",
            {"weeks", "Week", "iso"},
        ),
        (
            "a.go",
            "type O struct {\n}",
            "type O struct {\n\tDepth int\n}\nfunc (o *O) Walk() {\n\tgot := 1",
            "got := O{Depth: 1}.Walk()",
            {"Depth", "Walk"},
        ),
        (
            "a.js",
            "function f(options) {",
            "function f(options) {\n  var u = options.unit",
            "f({unit: 'kb'})",
            {"unit"},
        ),
        (
            "cli.py",
            "add('--old')",
            "add('--old')\nadd('--dry-run')",
            "run('--old', '--dry-run')",
            {"--dry-run"},
        ),
        ("a.py", "def f(x):\n  return x", "def f(x):\n  if len(x):\n    return x", "assert len(f(x))", set()),
    ],
)
def test_the_interface_is_what_the_tests_call_and_the_fix_makes_up(path, before, after, test, names):
    assert interface([Edit(path, before, after)], [Edit("test", "", test)]) == dict.fromkeys(names, path)


def test_a_goal_loses_the_lines_of_the_fix_and_gains_the_names_that_it_lacks():
    source = [Edit("a.py", "", "def cents(amount):\n    return round(amount * 100)\n")]
    tests = [Edit("test_a.py", "", "assert cents(1.1) == 110")]
    said = "Prices are off.\nJust use `round( amount*100 )`.\nSo cents(1.1) == 110, for def cents(amount):"
    assert without_the_fix(said, source, tests) == "Prices are off.\n" + said.split("\n")[-1]
    assert with_interface("Add percents", {"cents": "a.py"}).endswith("new names:\n- `cents`, in a.py")
    assert with_interface("Add `cents`", {"cents": "a.py"}) == "Add `cents`"


@pytest.mark.parametrize(
    ("fix", "line", "kept"),
    [
        ("return x / 2", "Change x // 2 to x / 2 in half().", False),
        ("if n<0:", "Test `n < 0` first", False),
        ("return a - b", "It is a-b", False),
        ("return x / 2", "It gave max / 20, or x // 2", True),
        ("return -1", "It should give -1", True),
        ("return half(1)", "half(1) was 0", True),
    ],
)
def test_a_short_line_of_the_fix_is_a_quote_too(fix, line, kept):
    source, tests = [Edit("a.py", "return x // 2", fix)], [Edit("test_a.py", "", "assert half(1) == .5")]
    assert without_the_fix(line, source, tests) == line * kept


def test_any_text_gives_a_goal_with_every_name_and_no_control_character():
    dice, pieces = (
        random.Random(6),
        [*"\n\n\r\x1b\0#'\"(){}=:. ", "def ", "a", "Bc", "--d", "self.", "X-by: "],
    )
    for _ in range(300):
        message, code, test = ("".join(dice.choices(pieces, k=40)) for _ in range(3))
        names = interface([Edit("m.py", "", code)], [Edit("t.py", "", test)])
        goal = with_interface(goal_from([message]), names)
        assert not unnamed(goal, names) and not {*"\r\x1b\0"} & {*goal}


def seen(command, outcomes):
    status = int(any(each != "passed" for each in outcomes.values()))
    check = CheckResult(command=command, exit_code=status, timed_out=False, seconds=1, excerpt="", output="")
    return CheckObservation(check, ExecutedTests(outcomes=outcomes))


def test_a_rotten_test_that_the_base_cannot_even_load_is_left_out_of_the_check():
    def pair(command, file):
        after = {f"{file}::TestOld": "passed", f"{file}::TestRot": "failed", f"{file}::TestNew": "passed"}
        return Pair(seen(command, {file: "errored"}), seen(command, after))

    go, python = pair("go test ./...", "pkg"), pair("pytest", "test_a.py")
    assert go.passes([]) == (False, False)
    assert list(narrower(go, go.rotten, [], ["pkg::TestNew"])) == ["go test ./... -run '^(TestNew|TestOld)$'"]
    assert "--deselect=test_a.py::TestRot" in next(narrower(python, python.rotten, [], []))


OLD_TESTS = "def test_old():\n    assert old()\ndef test_sound():\n    pass\n"
NEW_TESTS = [Edit("t.py", OLD_TESTS, OLD_TESTS + "def test_new():\n    assert new()\n")]


def ran(failed, names=("old", "new", "sound")):
    return seen("pytest", {f"t.py::test_{n}": "failed" if n in failed.split() else "passed" for n in names})


def evidence(*pairs, parent=None, tests=NEW_TESTS, flaky=()):
    """Each pair names the tests that fail before, and those that fail after."""
    at_parent = None if parent is None else ran(parent, ("old", "sound"))
    runs = [Pair(ran(before), ran(after)) for before, after in pairs]
    return Evidence(runs, tests, OldTests(flaky={f"t.py::test_{name}" for name in flaky}), [], at_parent)


@pytest.mark.parametrize(
    ("found", "objection"),
    [
        (evidence(("new", ""), ("new", "")), None),
        (evidence(("old", ""), ("old", ""), parent="old"), "passes_before"),
        (evidence(("old", ""), ("", ""), parent=""), "passes_before"),
        (evidence(("old", ""), ("old", ""), parent="", flaky=["old"]), "passes_before"),
        (evidence(("old", ""), ("old", ""), parent=""), None),  # Its helper or its data has changed.
        (evidence(("", "old")), "passes_before"),
        (evidence(("new", "new")), "fails_after"),
        (evidence(("new", "old"), ("new old", "")), None),
        (evidence(("new", ""), ("new", "new")), "flaky"),
        (evidence(("old", ""), ("old", ""), tests=[]), None),
    ],
)
def test_only_a_commits_own_tests_make_it_a_case(found, objection):
    assert found.objection == objection


def test_an_old_test_that_fails_is_looked_into_and_decides_nothing():
    plain, unclear = evidence(("new", "")), evidence(("new old", ""))
    assert not (plain.needs_parent or plain.is_doubtful) and unclear.needs_parent and unclear.is_doubtful
    assert evidence(("new old", ""), parent="old").red_already == ["t.py::test_old"]
    assert evidence(("new", "old"), ("new", "")).flaky == ["t.py::test_old"]
    changed = [Edit("t.py", OLD_TESTS, OLD_TESTS.replace("assert old()", "assert old() == 2"))]
    assert evidence(("old", ""), parent="old", tests=changed).objection is None


def test_a_check_that_names_no_tests_must_have_passed_at_the_parent():
    good, bad = (replace(seen("sh check.sh", {"a": each}), tests=None) for each in ("passed", "failed"))
    found = Evidence([Pair(bad, good)], NEW_TESTS, OldTests(), [])
    assert found.needs_parent and found.is_doubtful
    assert [replace(found, parent=each).objection for each in (good, bad)] == [None, "already_failing"]
    assert replace(found, parent=bad, had_tests=False).objection is None
    assert replace(found, pairs=[Pair(bad, good), Pair(good, good)], parent=good).objection == "flaky"
