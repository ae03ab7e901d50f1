"""Reading suites, and matching answers."""

import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.evals.logic.grading import matches
from loopwright.features.evals.logic.suites import (
    EvalCase,
    as_line,
    held_out,
    is_suite_file,
    named_suite,
    read_suite,
)

seeded = settings(derandomize=True, deadline=None, max_examples=60)


def line(**fields):
    return json.dumps({"id": "b", "goal": "Count", "expected": "4"} | fields)


def read(**fields):
    return read_suite(line(**fields), "s.jsonl")[0]


def refusal(text):
    with pytest.raises(LoopwrightError) as caught:
        read_suite(text, "s.jsonl")
    return str(caught.value)


@pytest.mark.parametrize(
    "layout",
    [
        "A\nB",
        "\ufeffA\r\n\r\n \r\nB\r\n",
        "A\rB",
        "[A,B]",
        "\n[\n A,\n B,\n]\n",
        "A\n\ufeffB",
        "```json\n# x\nA // y\nB\n```",
    ],
)
def test_layouts(layout):
    text = layout.replace("A", '{"id": 1, "prompt": "x\u2028y", "expected": 0}').replace("B", line())
    assert read_suite(text, "s") == [EvalCase(id="1", goal="x\u2028y", expected="0"), read()]


def test_spellings():
    assert read(expected=False).expected == "false"
    assert read(expected={"b": [1], "a": "é"}).expected == '{"a": "é", "b": [1]}'
    assert read(expected=None, Check="make").checks == ["make"]
    assert read(goal="", input="Sum").goal == "Sum"
    assert read(files=["./data\\a.csv"]).copies == ["data/a.csv"]
    assert read(files={".gitignore": ""}).files == {".gitignore": ""}
    assert read(**{"hidden-files": {"t.py": "x"}}).hidden_files == {"t.py": "x"}
    assert [read(split=s).split for s in ("dev", "Test", "held-out")] == ["train", "held_out", "held_out"]
    assert read(notes="x", comment="y", metadata={}, title="z", idx=1, tag_line="") == read()
    assert read(id=None).id == read(id=None, expected="5").id != read(id=None, goal="Other").id


BAD = [
    (line(id="a"), "line 2 has the same id"),
    (line(expected=None), "no way to be graded"),
    (line(expected=" ", check=[]), "no way to be graded"),
    (line(goal=" "), "no `goal`"),
    (line(goal=3), "`goal` should be a valid string"),
    (line(id=True), "`id` should be a valid string"),
    (line(id="\x1b[2J"), "plain line"),
    (line(check=[" "]), "blank"),
    (line(check=3), "`checks` should be a valid list"),
    (line(expcted="4"), "Did you mean `expected`"),
    (line(gaol="4"), "Did you mean `goal`"),
    (line(expected_output="4"), "Did you mean `expected`"),
    (line(prompt="x"), "both give the goal"),
    (line(split="tset"), "'train' or 'held_out'"),
    (line(commit="--all"), "cannot name a commit"),
    (line(expected=float("nan")), "NaN"),
    (line(goal="\ud800"), "Unicode"),
    (line(files={"a": "", "a/b": ""}), "both a file and a folder"),
    (line()[:-1], "not valid JSON"),
    ('{"goal": "a", "goal": "b"}', "given twice"),
    ('{"a":' * 200_000, "nested too deeply"),
    ('"words"', "JSON object"),
]


@pytest.mark.parametrize("layout", ["\nA\nB\n", "[\nA,\nB\n]"])
@pytest.mark.parametrize(("bad", "cause"), BAD, ids=[cause for _, cause in BAD])
def test_a_bad_case_is_named_by_its_line(layout, bad, cause):
    message = refusal(layout.replace("A", line(id="a")).replace("B", bad))
    assert message.startswith("s.jsonl, line 3: ")
    assert cause in message


def test_lines_are_counted_through_an_indented_array():
    text = json.dumps([json.loads(line()), {"goal": "x"}], indent=2)
    assert refusal(text).startswith("s.jsonl, line 7: ")


@pytest.mark.parametrize(
    "path", ["/a", "../a", "a/../../b", "a\\..\\b", ".git/config", "a/.GIT/x", "C:a", "."]
)
def test_paths_stay_in_the_worktree(path):
    for fields in ({"files": {path: ""}}, {"files": [path]}, {"hidden_files": {path: ""}}):
        assert "Give a relative path" in refusal(line(**fields))


def test_whole_suites_that_are_refused():
    assert "no cases" in refusal("\n")
    assert "no cases" in refusal("[]")
    assert "never closed" in refusal("[" + line())
    assert "same goal" in refusal(line(id=None) + "\n" + line(id=None))
    assert "line 2001: A suite holds at most" in refusal("\n".join(line(id=n) for n in range(2001)))
    assert "line 2: The suite passes 20 MB" in refusal("\n" + line(goal="x" * 20_000_000))


@seeded
@given(st.text().map(lambda text: text + "x\u2028\x85"))
def test_a_written_case_reads_back(text):
    case = EvalCase(id="a", goal=text, expected=text, files={"f": text}, copies=["g"], split="held_out")
    assert len(as_line(case).splitlines()) == 1
    assert read_suite(as_line(case), "s") == [case]


@seeded
@given(
    st.sampled_from(list(EvalCase.model_fields)),
    st.recursive(
        st.none() | st.booleans() | st.floats() | st.text(),
        lambda inner: st.lists(inner) | st.dictionaries(st.text(), inner),
        max_leaves=4,
    ),
)
def test_any_value_is_read_or_refused_by_line(key, value):
    try:
        case = read(**{key: value})
    except LoopwrightError as error:
        assert str(error).startswith("s.jsonl, line 1: ")
    else:
        assert read_suite(as_line(case), "s") == [case]


def test_a_case_keeps_its_side_as_the_suite_grows():
    cases = [EvalCase(id=str(n), goal="x") for n in range(400)]
    assert 170 < len(held_out(cases)) < 230
    # Pinned: a new hash would show distillers the cases that were held out before.
    assert held_out(cases[:8]) == held_out(cases) & set("01234567") == set("2")


def test_a_stated_split_wins():
    assert held_out(EvalCase(id=str(n), goal="x", split="train") for n in range(20)) == set()
    assert len(held_out(EvalCase(id=str(n), goal="x", split="held_out") for n in range(20))) == 20


@pytest.mark.parametrize(
    ("body", "path"),
    [
        ("## Eval suite\nRun `evals/a.jsonl` nightly.", "evals/a.jsonl"),
        ("# EVAL SUITE (nightly)\r\n\r\n- See evals/a.json.\r\n", "evals/a.json"),
        ("### **Eval suite**\n[`a.jsonl`](my%20evals/a.jsonl)", "my evals/a.jsonl"),
        ("## Eval suite\n`my evals/a.jsonl`", "my evals/a.jsonl"),
        ("## Eval suite\n`loopwright eval run a.jsonl`", "a.jsonl"),
        ("## Eval suite\n```sh\n# run\nloopwright eval run ../a.jsonl\n```", "../a.jsonl"),
        ("## Eval suite\nResults go to out.json.\n### Cases\n**a.jsonl**", "a.jsonl"),
        ("## Eval suite: a.jsonl", "a.jsonl"),
        ("## Eval suite\nSee https://example.com/a.jsonl and a.jsonl.bak", None),
        ("a.jsonl\n## Eval suite\nNone yet.\n## Other\nb.jsonl", None),
        ("```\n## Eval suite\na.jsonl\n```", None),
    ],
)
def test_the_suite_that_a_skill_names(body, path):
    assert named_suite(body) == path


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        ("New York", ' **"new  york."**\n'),
        ("Paris", "`Paris`."),
        ("1234.5", "$1,234.50"),
        ("1234.5", "1\u202f234.50 €"),
        ("-5", "−$5.00"),
        ("1e-05", "0.00001"),
        ("12.5%", "12.50 %"),
        ("true", "True."),
        ('{"a": 1, "b": [2]}', '```json\n{"b":[2.0],"a":1}\n```'),
    ],
)
def test_the_same_answer(expected, answer):
    assert matches(expected, answer)
    assert matches(answer, expected)


@pytest.mark.parametrize(
    ("expected", "answer"),
    [
        *(("42", guess) for guess in ("", "42 or 43", "41\n42", "Maybe 42", "42?", "4,2", "-42", "42%")),
        ("42", "**42** or **43**"),
        ("42", "--42"),
        ("5", ".5"),
        ("$5", "€5"),
        ("007", "7"),
        ("12000", "12e3"),
        ("100200", "100 200"),
        ("9007199254740993", "9007199254740992"),
        ("[1, 2]", "[2, 1]"),
        ("[1]", "[true]"),
        ("[]", "[" * 5000),
        ('{"a": 1}', '{"a": 2, "a": 1}'),
    ],
    ids=lambda text: text[:20],
)
def test_a_different_answer(expected, answer):
    assert not matches(expected, answer)


@seeded
@given(st.text(min_size=1), st.integers())
def test_an_answer_matches_itself_but_not_in_a_list(text, number):
    assert matches(text, text)
    assert matches(str(number), f"{number:,}.00")
    assert not matches(str(number), f"{number}, {number + 1}")


@pytest.mark.parametrize(
    ("file", "is_suite"), [("cases.json", True), ("./old.JSONL/", True), ("schema.json", False)]
)
def test_a_skills_suite_is_told_from_its_other_files(file, is_suite):
    assert is_suite_file("## Eval suite\n`cases.json`\n", file) == is_suite
