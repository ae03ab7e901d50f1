"""Cases that are made from runs, and results as they are exported and shown."""

from xml.etree.ElementTree import fromstring

import pytest
from hypothesis import example, given
from hypothesis import strategies as st

from loopwright import LoopwrightError, RunStatus
from loopwright.features.evals.logic.cases_from_runs import (
    BY_THE_GOAL,
    RunWork,
    appended,
    case_from,
    case_to_rehearse,
    naming_suite,
    replaced,
)
from loopwright.features.evals.logic.results import as_junit, case_results, compare, summarise_arm
from loopwright.features.evals.logic.suites import EvalCase, named_suite
from loopwright.features.evals.logic.terminal import evaluation_lines, sparkline
from loopwright.features.evals.schema.results import CaseResult, Evaluation, TrialResult

SKILL = "---\nname: units\ndescription: Units.\n---\nMind the units.\n"
SKILL_FILE = ".claude/skills/units/SKILL.md"
OLD = '{"id": "old", "goal": "Old?", "expected": "1"}'
NEW = EvalCase(id="new", goal="New?", expected="2", tags=["run:new"])
NEW_LINE = '{"id": "new", "goal": "New?", "expected": "2", "tags": ["run:new"]}'
FOUND = Evaluation(suite="suite.jsonl", memory_version="abc")


def work(status="verified", answer=None, **known):
    return RunWork(RunStatus(id="r", status=status, goal="Parse weeks", base="abc", answer=answer), **known)


# Export and rendering


@given(st.text(st.characters()))
@example("]]><x>&amp;\x00\x1b\ud800\uffff")
def test_junit_is_valid_whatever_the_text(text):
    cases = [CaseResult.model_construct(id=text, outcome="failed", reason=text)]
    assert [each.tag for each in fromstring(as_junit(text, cases, FOUND)).find(".//testcase")] == ["failure"]


def test_errors_and_unpaid_cases_stand_apart_from_failures():
    trials = [
        TrialResult(case="a", arm="memory", outcome="passed", cost_usd=0.5, turns=3),
        TrialResult(case="b", arm="memory", outcome="failed", reason="It said <b>", cost_usd=1.5, turns=4),
        TrialResult(case="c", arm="memory", outcome="error", reason="Overloaded"),
        TrialResult(case="d", arm="memory", outcome="error", out_of_budget=True),
    ]
    ids = list("abcde")
    cases, arms = case_results(ids, trials, "memory"), [summarise_arm(ids, trials, "memory")]
    found = FOUND.model_copy(update={"arms": arms, "trials": trials, "sequential": True})
    run = RunStatus(id="r", status="completed", cases=cases)
    shown = " ".join(" ".join(text for text, _ in evaluation_lines(run, found)).split())
    assert "Failed (1) ✗ b It said <b> Errors, which count as neither (1) ! c Overloaded" in shown
    assert "Out of budget (1) $ d Not run (1) · e" in shown
    assert "50% $1.00 3.5" in shown and "memory 100% - - █▁···" in shown

    suite = fromstring(as_junit("r", cases, found))[0]
    assert [suite.get(count) for count in ("tests", "failures", "errors")] == ["5", "1", "3"]
    assert suite.find(".//failure").text == "It said <b>"
    assert [error.get("type") for error in suite.iter("error")] == ["error", "out_of_budget", "error"]


def test_an_evaluation_that_graded_nothing_is_not_found_as_good_as_the_last():
    good = [CaseResult(id="a", outcome="passed", pass_rate=1)]
    with pytest.raises(LoopwrightError, match="No case was graded in both"):
        compare("monday", good, "tuesday", [CaseResult(id="a", outcome="error")])


def test_a_long_curve_fits_a_line():
    assert sparkline([0.0] * 300 + [1.0] * 300) == "▁" * 30 + "█" * 30


# Cases from runs


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("", "NEW\n"),
        ("OLD\r\n", "OLD\r\nNEW\r\n"),
        ("# mine\nOLD", "# mine\nOLD\nNEW"),
        ("[\r\n\tOLD\r\n]", "[\r\n\tOLD,\r\n\tNEW\r\n]"),
        ("[]\n", "[\n  NEW\n]\n"),
    ],
)
def test_a_suite_keeps_its_form(before, after):
    longer = appended(before.replace("OLD", OLD), NEW, "s")
    assert longer == after.replace("OLD", OLD).replace("NEW", NEW_LINE)
    assert replaced(longer, NEW, NEW.model_copy(update={"expected": "3"})) == longer.replace('"2"', '"3"')
    assert "".join(replaced(longer, NEW, None).split()) == "".join(before.replace("OLD", OLD).split())


@pytest.mark.parametrize(
    ("text", "problem"),
    [
        (OLD.replace("old", "new"), "Choose another --id"),
        (OLD.replace("Old", "New"), "has this case already"),
        (OLD.replace("}", ', "tags": "run:new"}'), "has this case already"),
        (f"{OLD}\n{{", "line 2"),
        ("Some notes\n", "line 1"),
    ],
)
def test_a_duplicate_or_a_broken_suite_is_refused(text, problem):
    with pytest.raises(LoopwrightError, match=problem):
        appended(text, NEW, "s")


@pytest.mark.parametrize("text", ["Body", "## Eval suite", "# Evals suite\r\nSoon.\r\n# More\r\n"])
def test_a_skill_comes_to_name_its_suite(text):
    named = naming_suite(text, "evals.jsonl")
    assert named_suite(named) == "evals.jsonl" and named.count("suite") == 1


def test_tests_are_hidden_files_only_if_another_solution_could_pass_them():
    source = ("def parse(text): ...", "def parse(text): return _iso(text)\ndef _iso(text): ...")

    def made(test, tests=None):
        changes = {"dates.py": source, "test_dates.py": ("", test)}
        return case_from(work(checks=["pytest"], changes=changes), None, tests)[0]

    fair, unfair = "assert parse('2020-W01')", "assert _iso('2020-W01')"
    assert (made(fair).hidden_files, made(fair).rubric) == ({"test_dates.py": fair}, BY_THE_GOAL)
    assert made(unfair).hidden_files == {}
    only_tests = work(checks=["pytest"], changes={"test_dates.py": ("", fair)})
    assert case_from(only_tests, None, None)[0].hidden_files == {}
    assert made(unfair, tests=True).hidden_files and not made(fair, tests=False).hidden_files


def test_a_runs_tests_bring_their_data_and_are_left_out_once_the_owner_corrects_them():
    changes = {"m.py": ("", "def f(): 30"), "test_m.py": ("", "assert f()"), "d.json": ("", "[30]")}

    def edited(*paths):
        patch = "".join(f"diff --git a/{path} b/{path}\n" for path in paths)
        return work(checks=["pytest"], changes=changes, data=["d.json"], edits=patch)

    case = case_to_rehearse(edited("m.py"))
    assert list(case.hidden_files) == ["test_m.py", "d.json"] and not case.rubric and "- `f`" in case.goal
    assert case_from(edited("m.py"), None, None)[0].hidden_files
    for paths in (["m.py", "test_m.py"], ["d.json"], ["tests/more.py"], []):
        case, remarks = case_from(edited(*paths), None, None)
        assert not case.hidden_files and "owner changed tests" in remarks[0]


def test_only_a_short_verified_answer_is_expected():
    assert case_from(work(answer="42\n"), None, None)[0].expected == "42"
    for run in (
        work("unverified", "42"),
        work(answer="Well, " * 50),
        work("already_satisfied", checks=["x"]),
    ):
        with pytest.raises(LoopwrightError, match=r"--expected|nothing to do"):
            case_from(run, None, None)
