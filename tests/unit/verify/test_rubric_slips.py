"""A slip in a rubric or a goal loses no criterion and no command: it is refused, with its line."""

import random
import re

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.verify.rubrics.reading import criteria_in_goal, read_rubric

MISSPELT = [
    *(f"({label}: {{}})" for label in ("check", "Command", "cmd", "test", "verify", "runs", "verified by")),
    *("(run {})", "(run `{}`)", "(run - {})", "(run = {})", "(run; {})", "(run：{})", "（run: {}）"),
    *("[run: {}]", "<run: {}>", "(**check:** `{}`)", "(`run: {}`)", "(check: {}", "(run): {}"),
    *("(measured via {})", "(run command: {})", "(always; run: {})", "(check with `{}`)"),
]
UNBRACKETED = ["run: {})", "- check: `{}`", "`(run: {})`.", "`(check: {})`"]
OWN_LINE = ["Command: {}", "  - **Verify:** `{}`", "Run - {}", "Run：{}", "[run]: {}"]


@pytest.mark.parametrize("form", MISSPELT + UNBRACKETED)
def test_a_misspelt_command_is_refused_with_its_line_and_the_spelling(form):
    text = f"Done when:\n- A\n- B, which\n  goes on {form.format('pytest -q')}\n- C"
    for read in (read_rubric, criteria_in_goal):
        with pytest.raises(LoopwrightError, match=r"Line 4\b.*`\(run: CMD\)`"):
            read(text)


@pytest.mark.parametrize(
    "text",
    [
        *(f"- A\n{form.format('./check.sh')}" for form in OWN_LINE),
        "- A\n- B (check: mytool)",
        "- A\n- B (run mytool)",
        "- A\n- B (check: the docs)",
        "- A\n- B (test -f b)",
        "- A\nRun: mytool",
        "- A\nCommand: mytool",
        "- A\nVerify:\n```\nmake\n```",
        "Criterion | Run\n-|-\nA | make | grep ok",
        "- A\n## Speed (check: make bench)\n- B",
        "\nAll of it passes (cmd: make)\n- A",
        "\nWith the suite green (test: make):\n- A",
        "Criterion | Test\n-|-\nA | `make a`",
    ],
)
def test_wherever_it_stands(text):
    with pytest.raises(LoopwrightError, match="Line 3" if "|" in text else "Line 2"):
        read_rubric(text)


@pytest.mark.parametrize(
    "words",
    [
        "(check the docs)",
        "(run twice to be sure)",
        "(test coverage included)",
        "(tests/test_a.py)",
        "(run-time errors too)",
        "(command-line flags, too)",
        "(note: it is slow)",
        "[test](docs/test.md)",
        "covers these tests: parsing, lexing",
        "calls check(run=True) and a[test:]",
        "prints `(check: ok)` first",
    ],
)
def test_prose_is_neither_run_nor_refused(words):
    for criteria in (read_rubric(f"- A {words}").criteria, criteria_in_goal(f"- [ ] A {words}")):
        assert [(each.text, each.command) for each in criteria] == [(f"A {words}", None)]


@pytest.mark.parametrize(
    "text", ["- A (run it on the sample)", "- A (rnu: pytest -q)", "- A\n```\n- B (run: b)\n```"]
)
def test_what_may_be_a_command_draws_a_warning(text):
    assert read_rubric(text).warnings


@pytest.mark.parametrize(
    "hides",
    [
        "```\ncode\n{}",
        "~~~\ncode\n```\n{}",
        "````\ncode\n```\n{}",
        "  ```py\n  code```\n{}",
        "```\ncode\n{}\n```sh\nmore\n```",
        "```\ncode\n{}\n```\nmore\n```",
        "<!-- a note\n{}",
        "<!-- a note\n{}\n<!-- another -->",
        "<!-- a note --> {}",
    ],
)
def test_a_fence_or_comment_that_hides_criteria_is_refused(hides):
    for read in (read_rubric, criteria_in_goal):
        with pytest.raises(LoopwrightError, match=r"Line 3\b"):
            read("Done when:\n- A\n" + hides.format("- B"))


@pytest.mark.parametrize(
    ("goal", "commands"),
    [
        ("Fix it (run: a)\n```\njob failed (run: 12)\n- old line\n+ new line", ["a"]),
        ("Fix it\n<!-- Describe the bug\n- it crashes", []),
        ("Fix it\n```\n- an example\n```\nIt prints:\n```\nError", []),
        ("Fix it. The log says:\n```\nError\n```\n- [ ] A (run: a)", ["a"]),
        ("Fix the crash (test: test_weeks)\n- to see it, run: python a.py", []),
        ("Fix the crash (run pytest -x to see it)", []),
        ("Fix it. The log says:\n- failed (command: make all)", []),
    ],
)
def test_a_goal_may_hold_a_pasted_report(goal, commands):
    assert [each.command for each in criteria_in_goal(goal)] == commands


@pytest.mark.parametrize(
    "goal",
    [
        "\nFix the parser (check: pytest -q)",
        "\nFix the parser (command: mytool).",
        "Fix it\n- The suite passes (run pytest -q)",
        "Fix it. The log says:\n```\nError\n\nDone when:\n- A",
        "Fix it\n```\nError\n- [ ] A",
    ],
)
def test_a_goal_is_refused_if_it_would_lose_something(goal):
    with pytest.raises(LoopwrightError, match="Line 2"):
        criteria_in_goal(goal)


def test_no_criterion_or_command_is_lost_silently():
    chance, outcomes = random.Random(0), set()
    sound = ["", "(run: {})", "(Run: `{}`)", "(measured via: {})", "\nRun: `{}`", "\n  Check: {}"]
    slips = [*MISSPELT, *UNBRACKETED, "(run: {}", *(f"\n{form}" for form in OWN_LINE)]
    closed = ["", "", "```\nx\n```", "~~~sh\nx\n~~~", "````\n```\n````", "<!-- x -->", "<!--\nx\n-->"]
    unclosed = ["```\nx", "~~~\nx", "````py\nx\n```", "<!-- x"]
    for _ in range(400):
        count, lines, wanted = chance.randint(1, 5), ["## Acceptance criteria"], set()
        open_at = chance.randrange(4 * count)  # Two open fences would close each other.
        for n in range(count):
            form = chance.choice(slips if chance.random() < 0.15 else sound)
            lines.append(f"{chance.choice(['-', '*', '1.', '- [ ]'])} Item{n} {form.format(f'./t{n}.sh')}")
            lines.append(chance.choice(unclosed if n == open_at else closed))
            wanted |= {f"./t{n}.sh"} if form else set()
        text = chance.choice(["\n", "\r\n", "\n\n"]).join(lines)
        for read in (lambda text: read_rubric(text).criteria, criteria_in_goal):
            try:
                criteria = read(text)
            except LoopwrightError as error:
                assert re.match(r"Line \d+", str(error)), text
                outcomes.add("refused")
                continue
            outcomes.add("read")
            assert {each.command for each in criteria} - {None} == wanted, text
            assert all(any(f"Item{n}" in each.text for each in criteria) for n in range(count)), text
    assert outcomes == {"read", "refused"}
