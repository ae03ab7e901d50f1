"""Rubrics, and criteria inside a goal."""

import json

import pytest
import typer
from hypothesis import given, settings
from hypothesis import strategies as st
from typer.testing import CliRunner

from loopwright.cli.rubric import app
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.rubrics.reading import criteria_in_goal, read_rubric


def read(text, *fields):
    rows = [tuple(getattr(criterion, name) for name in fields) for criterion in read_rubric(text).criteria]
    return rows if len(fields) > 1 else [row[0] for row in rows]


@pytest.mark.parametrize("mark", ["- ", "*\t", "•", "\t+ ", "1. ", "2) ", "- [x] ", "[ ] ", "**STEP 1:** "])
@pytest.mark.parametrize("end", ["\n", "\r\n", "\r"])
def test_any_bullet_and_line_ending(mark, end):
    text = f"Some prose.\n\n## Docs\n{mark}One\ngoes on\n{mark}Two (RUN: make)\n".replace("\n", end)
    assert read(text, "id", "text", "command", "group") == [
        ("r1", "One goes on", None, "Docs"),
        ("r2", "Two", "make", "Docs"),
    ]


@pytest.mark.parametrize(
    "command",
    [
        '! grep -rn "print(" src/',
        "test $(wc -l < a) -lt 3 && grep ':)' a",
        "test `cat a` = `cat  b`",
        r"find . \( -name a \) | grep \)",
        "case $x in a) false;; esac",
        "grep '(run: x)' a",
        "! grep '“' a",
    ],
)
def test_a_command_is_kept_to_the_letter(command):
    assert read(f"- Holds (run: {command}) (always)", "text", "command") == [("Holds (always)", command)]


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ("- A (run: `make a`)", [("A", "make a", False)]),
        ("- A `(run: make a)`", [("A", "make a", False)]),
        ("- A (run: grep\xa0“a(” b)", [("A", 'grep "a(" b', False)]),
        ("- A (run: make \\\n  a)", [("A", "make a", False)]),
        ("- A (run: make\n  -k)", [("A", "make -k", False)]),
        ("\x1b[32m-\xa0[\xa0] A\x1b[0m", [("A", None, False)]),
        ("- A (measured via: du a)", [("A", "du a", True)]),
        ("- A (run: a) (run: b)", [("A", "a", False), ("A", "b", False)]),
        ("A (run: a)\nB (run: b)", [("A", "a", False), ("B", "b", False)]),
        ("- A\nCheck: `head a` shows it", [("A. Check: `head a` shows it", "head a", True)]),
        ("- A\n\n  - **Measure:** python b.py", [("A", "python b.py", True)]),
        ("- A\nCheck:\n```sh\nls\nwc a\n```", [("A", "ls\nwc a", True)]),
        ("- A\nCheck: make sure of it", [("A. Check: make sure of it", None, False)]),
        ("- Docs explain `(run: CMD)` lines", [("Docs explain `(run: CMD)` lines", None, False)]),
        ("| # | Criterion | Run |\n|-|-|-|\n| 1 | A | `a | b` |", [("A", "a | b", False)]),
        ("| Criterion |\n|---|\n| A (run: a | b) |", [("A", "a | b", False)]),
        ("### Step 1: A\nRun: `a`", [("Step 1: A", "a", False)]),
        ("- A\n```\n- B (run: b)\n```\n<!--\n- C\n-->\n> - D", [("A", None, False)]),
    ],
)
def test_ways_to_give_a_command(text, expected):
    assert read(text, "text", "command", "measured") == expected


def test_items_keep_their_lead_in():
    text = "## API\nThe parser must never:\n\n- crash,\n- accept:\n  - tabs\n  - nulls\n\nProse.\n\n- Other"
    assert read(text, "text") == [
        "The parser must never: crash",
        "The parser must never: accept: tabs",
        "The parser must never: accept: nulls",
        "Other",
    ]


@pytest.mark.parametrize("form", ["## {}", "{}:", "**{}**", "\n{}\n---", "\n{}"])
def test_headings(form):
    assert read(f"{form.format('Speed')}\n- A\n{form.format('Docs')}\n- B", "group") == ["Speed", "Docs"]


@pytest.mark.parametrize("head", ["---\nStaged: True\n---", "# Plan\nStaged: yes", "# Plan (Staged)"])
def test_stages(head):
    grouped = f"{head}\n- Always\n## Parse\n- A\n### Edges\n- B\n## Notes\nProse.\n## Tune\n- C"
    assert read_rubric(grouped).stages == ["Parse", "Tune"]
    assert read(grouped, "stage") == [1, 1, 1, 2]
    assert read(f"{head}\n1. A\n2. B\n   - C", "text", "stage") == [("A", 1), ("B", 2), ("B: C", 2)]


def test_a_rubric_is_not_staged_unless_it_says_so():
    rubric = read_rubric("Staged: no\n## One\n- A\n## Two\n- Files (staged) are kept")
    assert (rubric.stages, [criterion.stage for criterion in rubric.criteria]) == ([], [0, 0])


def test_own_verifiers():
    text = "## Hot Paths (verifier)\n- A\n### Deep\n- B\n## Auth (Verifier: ../Security)\n- C\n## Docs\n- D"
    assert read(text, "verifier") == ["hot-paths", "hot-paths", "security", ""]
    assert read(text, "group") == ["Hot Paths", "Hot Paths / Deep", "Auth", "Docs"]
    assert read(f"---\nverifiers: per-group\n---\n{text}", "verifier")[2:] == ["security", "docs"]
    assert read("## Sécurité (verifier)\n- A", "verifier") == ["securite"]
    assert len(set(read("## 安全 (verifier)\n- A\n## 性能 (verifier)\n- B", "verifier"))) == 2


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("# Title\nOnly prose.", "No criteria were found in lines 1 to 2"),
        ("---\na: b\n---\n- A (run: pytest\n- B (x)", "Line 4: .* never closed"),
        ('- A (run: grep "a)', "Line 1: .* quote"),
        ("- A\n- B (run: )", "Line 2: .* no command"),
        ("- A\n" * 201, "Line 201: .* more than 200"),
    ],
)
def test_faults_name_their_line(text, message):
    with pytest.raises(LoopwrightError, match=message):
        read_rubric(text)


@pytest.mark.parametrize(
    ("text", "warning"),
    [
        ("- The code is clean", "r1 (line 1) is vague"),
        ("- p95 is fast", "unmeasurable"),
        ("- Add docs if possible", "cannot fail"),
        ("- A (run: pytest || true)", "cannot fail"),
        ("- A (run: echo ok)", "cannot fail"),
        ("- A (run: pytest | tail -1)", "cannot fail"),
        ("- A (run it twice)", "runs nothing"),
        ("- A\n## Non-goals\n- B", "Left out"),
    ],
)
def test_warnings(text, warning):
    (found,) = read_rubric(text).warnings
    assert warning in found


def test_sound_criteria_draw_no_warning():
    text = "- Clean (run: echo a | grep '|| true')\n- Fast: under 2 s (measured via: b | tail)\n- Has `good`"
    assert read_rubric(text).warnings == []


@pytest.mark.parametrize(
    ("goal", "expected"),
    [
        ("Fix the parser (run: pytest -q)", [("Fix the parser", "pytest -q")]),
        ("Fix it.\nDone when:\n- A\n- B (run: b)\n\nFiles:\n- a.py", [("A", None), ("B", "b")]),
        ("Fix it. Done when:\n1. A", [("A", None)]),
        ("Fix it\n\nAcceptance criteria\n- A", [("A", None)]),
        ("Fix it\n## Acceptance Criteria\n- A\n## Notes\n- B", [("A", None)]),
        ("Fix it\n- context\n- [ ] A\n- B (run: b)", [("A", None), ("B", "b")]),
        ("Fix the log output:\n- A (run: a)", [("Fix the log output: A", "a")]),
        ("Fix these:\n- the parser\n- the lexer", []),
        ("Fix it\n```\n- [ ] A (run: a\n```\n> - B (run: b)", []),
        ("Fix it. The log says:\n- job failed (run: 12", []),
        ("Fix it\n\n    job failed (run: 12)", []),
        ("Fix it. The log says:\njob failed (run: 12)", []),
        ("Support `(run: CMD)` in rubrics", []),
        ("", []),
    ],
)
def test_criteria_in_a_goal(goal, expected):
    found = criteria_in_goal(goal)
    assert [(criterion.text, criterion.command) for criterion in found] == expected
    assert [criterion.id for criterion in found] == ["g1", "g2"][: len(expected)]


PIECES = [*"\n\n\n\t `\"'|:#>\\)*", "- ", "(run: ", "Check:", "```", "---", "a", "Step 1:", "(staged)", "[ ]"]


@settings(derandomize=True, deadline=None, max_examples=300)
@given(st.lists(st.sampled_from(PIECES), max_size=40).map("".join))
def test_any_text_is_read_or_refused(text):
    try:
        criteria = criteria_in_goal(text) + read_rubric(text).criteria
    except LoopwrightError:
        return
    assert all(criterion.text.strip() and criterion.command != "" for criterion in criteria)
    assert len({criterion.id for criterion in criteria}) == len(criteria)


def test_the_check_command(tmp_path):
    path = tmp_path / "rubric.md"
    path.write_text(f"- [red]Good[/red]\n- Made (run: touch {tmp_path}/ran)", encoding="utf-16")
    root = typer.Typer()
    root.add_typer(app, name="rubric")
    words = ["rubric", "check"]
    data = json.loads(CliRunner().invoke(root, [*words, str(path), "--json"]).stdout)
    assert [criterion["command"] for criterion in data["criteria"]] == [None, f"touch {tmp_path}/ran"]
    assert len(data["warnings"]) == 1
    assert "[red]Good[/red]" in CliRunner().invoke(root, [*words, str(path)]).stdout
    assert not (tmp_path / "ran").exists()
