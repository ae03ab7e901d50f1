import pytest

from loopwright.features.memory.logic.lint import STATE_SOFT_LIMIT, duplicates, lint_memory, lint_skill
from loopwright.features.memory.logic.state_file import read_entries
from loopwright.features.memory.schema.entries import Memory

GOOD = "---\nname: deploy\ndescription: Ship it.\n---\n"


def lint(state):
    return lint_memory(Memory(state=state, entries=read_entries(state)))


def test_a_fact_needs_evidence_and_may_not_repeat():
    state = "## Verified facts\n- Port 80. Verified via `ss`\n- Port 81.\n## General rules\n- port 80\n"
    unproven, repeat = lint(state)
    assert unproven.line == 3 and "no evidence" in unproven.message
    assert repeat.line == 5 and "duplicate of line 2" in repeat.message


def test_unknown_sections_may_repeat_themselves():
    assert duplicates(read_entries("## Todo\n- None\n## Blockers\n- None\n")) == []


def test_size_is_counted_in_bytes():
    full = "é" * (STATE_SOFT_LIMIT // 2)
    assert lint(full) == []
    assert ["oversized" in problem.message for problem in lint(full + "x")] == [True]


@pytest.mark.parametrize(
    ("text", "line", "words"),
    [
        ("", 1, "empty"),
        ("Just prose.", 1, "no front matter"),
        (GOOD.replace("---\nname", "---name"), 1, "must open the file"),
        (GOOD.replace("deploy", "Deploy It"), 2, "lowercase"),
        (GOOD.replace("deploy", "ship"), 2, "the folder is deploy"),
        (GOOD.replace("name", "Name"), 1, "capitals"),
        (GOOD.replace("Ship it.", "Use when: shipping"), 3, "not valid YAML"),
        (GOOD.replace("Ship it.", "x" * 1025), 3, "over 1,024"),
        (GOOD.replace("description: Ship it.\n", "") + "Prose.", 1, "`description` is missing"),
        (GOOD.replace("it.\n", "it.\nhooks: x\n"), 4, "`hooks` is not"),
        (GOOD + "## Anti-patterns\n- Rushing\n- rushing.\n", 7, "duplicate of line 6"),
        (GOOD + "word " * 10_000, 1, "oversized"),
    ],
    ids=lambda value: str(value)[:20],
)
def test_each_rule_for_skills(text, line, words):
    (problem,) = lint_skill(text, ".claude/skills/deploy/SKILL.md")
    assert problem.line == line and words in problem.message
