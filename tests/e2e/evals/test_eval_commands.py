"""Evals as a user meets them. The model is scripted: these show the plumbing, and no learning."""

import codecs
import json
from datetime import UTC, datetime
from xml.etree.ElementTree import fromstring, parse

import pytest
from harness import CHECK, commit, git, until
from hypothesis import example, given
from hypothesis import strategies as st

from loopwright import LoopwrightError, RunStatus
from loopwright.adapters.host.machine import Host
from loopwright.adapters.store.database import Store
from loopwright.client.home import Home
from loopwright.features.evals.logic.cases_from_runs import (
    BY_THE_GOAL,
    RunWork,
    appended,
    case_from,
    naming_suite,
)
from loopwright.features.evals.logic.results import as_junit, case_results, compare, summarise_arm
from loopwright.features.evals.logic.suites import EvalCase, named_suite, read_suite
from loopwright.features.evals.logic.terminal import evaluation_lines, sparkline
from loopwright.features.evals.schema.results import CaseResult, Evaluation, TrialResult
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEdit, MemoryEntry
from loopwright.features.reports.logic.digests import as_text, digest_of
from loopwright.settings import load_settings
from loopwright.testing import answer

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


def test_the_digest_has_what_a_run_and_its_parts_proposed():
    def change(run, state):
        return MemoryChange(id=state, at=datetime.now(UTC), run=run, op="add", file=SKILL_FILE, state=state)

    changes = [change("r", "candidate"), change("r/improver-1", "dropped"), change("r2", "applied")]
    text = as_text(digest_of([RunStatus(id="r", status="completed")], lambda _: changes))
    assert "--rounds 0` (1)\n- Candidate" in text and "Dropped by the gate (1)" in text
    assert "Learned" not in text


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


def test_only_a_short_verified_answer_is_expected():
    assert case_from(work(answer="42\n"), None, None)[0].expected == "42"
    for run in (
        work("unverified", "42"),
        work(answer="Well, " * 50),
        work("already_satisfied", checks=["x"]),
    ):
        with pytest.raises(LoopwrightError, match=r"--expected|nothing to do"):
            case_from(run, None, None)


# The commands


async def test_a_run_becomes_a_case_that_is_run_exported_and_compared(world, tmp_path):
    base = commit(world.repo, {SKILL_FILE: SKILL})
    run = await world.run()
    git(world.repo, "merge", run.branch)
    mine = tmp_path / "mine.json"
    mine.write_bytes(codecs.BOM_UTF8 + b"[\r\n]\r\n")
    world.cli("eval", "add", run.id, "--suite", mine, "--split", "held-out")
    assert mine.read_bytes().startswith(codecs.BOM_UTF8 + b"[\r\n")
    assert json.loads(mine.read_bytes())[0]["split"] == "held_out"

    added = world.json("eval", "add", run.id, "--skill", "units", "--id", "mend")
    (case,) = read_suite((world.repo / SKILL_FILE).with_name("evals.jsonl").read_text(), "")
    assert (case.commit, case.checks, case.rubric, case.tags) == (base, [CHECK], None, [f"run:{run.id}"])
    assert CHECK in case.goal and added["case"]["id"] == "mend"
    assert "already" in world.json("eval", "add", run.id, "--skill", "units")["error"]

    good = world.json("eval", "run", "units")
    assert [(each["id"], each["outcome"]) for each in good["cases"]] == [("mend", "passed")]
    world.script(maker="I would rather not.")
    bad = world.cli("eval", "run", "units", "--id", f"{run.id}-bad", "--junit", tmp_path / "ci/report.xml")
    assert bad.returncode == 0 and "✗ mend" in bad.stdout and "iteration" not in bad.stdout
    assert parse(tmp_path / "ci/report.xml").find(".//testcase[@name='mend']/failure") is not None

    worse = world.cli("eval", "compare", good["id"], f"{run.id}-bad")
    assert worse.returncode == 1 and "Newly failing (1)\n  mend" in worse.stdout
    assert good["evaluation"]["memory_version"] in worse.stdout
    assert world.cli("eval", "compare", f"{run.id}-bad", good["id"]).returncode == 0
    assert "not an evaluation" in world.json("eval", "export", run.id)["error"]
    assert "`evaluate`" in world.json("eval", "add", good["id"])["error"]
    assert "larger run" in world.json("eval", "add", good["evaluation"]["trials"][0]["run"])["error"]


def test_bad_input_spends_nothing(world):
    commit(world.repo, {"s.jsonl": OLD})
    for arguments, problem in {
        ("run", "s.jsonl", "--arms", "all"): "--arms takes",
        ("run", "s.jsonl", "--junit", "s.jsonl/report.xml"): "cannot be written",
        ("benchmark",): "--yes",
    }.items():
        done = world.cli("eval", *arguments)
        assert done.returncode == 2 and problem in done.stderr
    assert "at most $40.00" in done.stderr and not world.model.requests


def test_the_benchmark_sees_none_of_the_users_skills(world, tmp_path, monkeypatch):
    commit(world.repo, {"suite.jsonl": OLD})
    monkeypatch.setenv("HOME", str(tmp_path))
    (tmp_path / SKILL_FILE).parent.mkdir(parents=True)
    (tmp_path / SKILL_FILE).write_text(SKILL)
    request = Home().evals().benchmark_request(1).model_copy(update={"repo": str(world.repo)})
    assert MemoryReader(Host(load_settings()).prepare(request).place).texts() == {}


async def test_a_candidate_is_shown_and_approved_only_by_its_id(world):
    commit(world.repo, {SKILL_FILE: naming_suite(SKILL, "evals.jsonl")})
    entry = MemoryEntry(file=SKILL_FILE, section="failure_modes", text="Amounts are in cents.")
    edit, memory = (
        MemoryEdit(op="add", file=SKILL_FILE, entry=entry, proposed=True),
        Home().memory(world.repo),
    )
    (change,) = await MemoryRepository(Store(world.home)).apply(memory.place, [edit], "some-run", "key")

    waiting = world.cli("memory", "pending")
    assert change.id in waiting.stdout and "skill improve units --rounds 0" in waiting.stderr
    assert await memory.approve() == []
    await memory.approve([change.id])
    assert entry.text in (world.repo / SKILL_FILE).read_text()
    assert "Suite: evals.jsonl. Edits: 1 not evaluated." in world.cli("skill", "list").stdout


async def test_the_nightly_routine_tells_what_moved(world, webhook, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_LEARN", "true")
    commit(world.repo, {"mine.jsonl": f"{OLD}\n{NEW_LINE}\n"})
    world.cli("routine", "add", "compound", "--template", "nightly-compounding", "--suite", "mine.jsonl")
    try:
        for reply in ("1", "2"):
            world.script(maker=reply, distiller=answer({"proposals": []}))
            fired = world.json("routine", "run", "compound")
            assert fired["status"] == "completed", fired["reason"]
        sent = await until(lambda: [m for m in webhook.received if m["title"] == "Routine compound"][1:])
    finally:
        await Home().routines().remove("compound")
    assert "Newly failing: old\n  Newly passing: new" in sent[0]["message"]
    assert "The case old of the suite mine.jsonl fails" in (world.repo / "STATE.md").read_text()
