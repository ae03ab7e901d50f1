import random

import pytest

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.backlog.logic.checklist.reading import read_checklist

TODO = """\
---
title: Plans
notes:
  - [ ] In the front matter
---
# Shop

Some prose, and a list that is no work:

- The staging server is slow

## Dates
- [x] Parse days
  - [ ] Leap days
- [ ] **Accept [ISO weeks](https://example.com/iso)** in `__init__.py`
  Both forms:

  - [ ] With a dash
  - [X] With none
  - check: `pytest -q tests/test_weeks.py`

  ```python
  if week:
      parse("- [ ] In a task's code")
  ```
- [-] Parse moons
- [ ] ~~Parse tides~~
- [ ] Add tests (after: Accept ISO weeks)

<!--
- [ ] In a comment
-->
```
- [ ] In code
```
> - [ ] Quoted

## Prices
* [ ] Add tests
* [~] Round cents
* [ ] 修复登录 — after: 1, 2

## Done
- [ ] Never ticked
"""


def titles(text):
    return [task.title for task in read_checklist(text).tasks]


def test_a_list_as_people_write_one():
    read = read_checklist(TODO)

    assert [(task.title, task.section, task.after) for task in read.tasks] == [
        ("Accept ISO weeks in `__init__.py`", "Shop > Dates", []),
        ("Dates: Add tests", "Shop > Dates", [1]),
        ("Prices: Add tests", "Shop > Prices", []),
        ("修复登录", "Shop > Prices", [1]),
    ]
    assert read.tasks[0].checks == ["pytest -q tests/test_weeks.py"]
    assert read.tasks[0].details == (
        "Link: https://example.com/iso\n\nBoth forms:\n- [ ] With a dash\n- Already done: With none\n"
        '```python\nif week:\n    parse("- [ ] In a task\'s code")\n```'
    )
    assert read.lines == [15, 28, 39, 41]
    assert [each.line for each in read.left_out if each.as_expected] == [4, 13, 26, 27, 31, 34]
    assert [each.line for each in read.left_out if not each.as_expected] == [10, 14, 36, 40, 44]


@pytest.mark.parametrize(
    "text",
    [
        "-[ ] One\n-[ ] Two\n---\n",
        "- [] One\n+ [  ]Two",
        "[ ] One\n[x] Gone\n☐ Two",
        "1. [ ] One\n  - a detail\n2) [ ] Two",
        "# List\n\t- [ ] One\n\t\t- [ ] A part\n\t- [ ] Two",
        "Prose.\n\n    - [ ] One\n    - [ ] Two",
        "- [ ] One\n - [ ] Two\n\nLike so:\n\n    - [ ] An example",
        "- One\n  - a detail\n- ~~Gone~~\n- ✅ Gone\n- Two\n\n**Done**\n- Gone",
        "- A group\n  - [ ] One\n  - [x] Gone\n- [ ] Two <!-- soon\n- [ ] Gone -->",
        "<details>\n<summary>Later</summary>\n- [ ] One\n</details>\n\n- [ ] Two\n- [ ] two\n- [ ]",
    ],
)
def test_sloppy_forms(text):
    assert titles(text) == ["One", "Two"]


@pytest.mark.parametrize(
    "second",
    [
        "Two\n  - check: make a\n  - after: One, and more",
        "Two\n  **Check:** `make a` must pass\n  Depends on #1",
        "Two\ncheck: make a\nblocked by: task 1",
        "Two\n- check: make a\n- after: previous",
        "Two\n  Checks:\n  - `make a`\n\n  After:\n  - one",
        "Two\n  check:\n  ```sh\n  $ make a\n  ```\n  (after 1)",
        'Two (check: make a) (after "One, and more")',
        'Two. After: 1. Check: "make a".',
        "Two\n  - Check with `make a`\n  - Needs: #1",
        "Two [after: 1; check: `make a`]",
        "Two — Check: `make a`, depends on 1",
    ],
)
def test_checks_and_order_in_the_forms_that_people_guess(second):
    task = read_checklist(f"- [ ] One, and more\n- [ ] {second}").tasks[1]

    assert (task.title, task.details, task.checks, task.after) == ("Two", "", ["make a"], [1])


@pytest.mark.parametrize(
    ("item", "warns"),
    [
        ("Fix the type check: handle None", True),
        ("Fix it\n  Check: that the page loads", True),
        ("Fix it\n  Check: `parse()` returns a date", True),
        ("Fix it\n  Depends on the weather", True),
        ("Fix it\n  Before: 500\n  After: 200", False),
        ("Fix it (after lunch)", False),
    ],
)
def test_prose_is_kept_and_is_never_run(item, warns):
    read = read_checklist(f"- [ ] {item}")

    [task] = read.tasks
    assert (task.checks, task.after, bool(read.warnings)) == ([], [], warns)
    assert task.goal.split() == item.split()


def test_ticking_an_item_changes_no_other_task():
    text = "# A\n- [ ] Test\n- [ ] Build\n# B\n- [ ] Test\n  after: 2"

    assert titles(text) == ["A: Test", "Build", "B: Test"]
    ticked = read_checklist(text.replace("[ ]", "[x]", 1)).tasks
    assert [(task.title, task.after) for task in ticked] == [("Build", []), ("B: Test", [1])]


def test_a_task_after_one_that_is_neither_open_nor_done_is_left_out():
    read = read_checklist("- [~] One\n- [ ] Two (after: 1)\n- [ ] Three (after: 2)")

    assert (read.tasks, [each.line for each in read.left_out]) == ([], [1, 2, 3])


def test_a_number_that_names_a_ticked_item_is_pointed_out():
    [warning] = read_checklist("- [x] Old\n- [ ] One\n- [ ] Two (after: 1)").surprises

    assert "ticked item on line 1" in warning


def test_an_issues_number_is_that_issue_and_any_other_bare_link_is_no_task():
    read = read_checklist("- [ ] #12\n- [ ] https://example.com/a\n- [ ] 12")

    assert [task.goal for task in read.tasks] == ["Resolve issue #12", "12"]


def test_a_long_line_gives_a_short_title_and_loses_no_word():
    first, second = "Make the importer skip the rows that have no price at all, as", "the old one did."
    [task] = read_checklist(f"- [ ] {first}\n  {second} {'It matters. ' * 60}").tasks

    assert task.title == f"{first} {second[:-1]}"
    assert task.details.count("It matters.") == 60


@pytest.mark.parametrize(
    ("text", "message"),
    [
        ("TODO: a layout with\n- data\n- models", "Line 1: this is a task, but no item"),
        ("Only prose.", "There is no list"),
        ("- [ ] Parse days\n- [ ] Two\n  after: Prase days", 'Line 3: .* Did you mean "Parse days"'),
        ("- [ ] One (after: 2)\n- [ ] Two (after: 1)", "wait for each other: line 1 → line 2"),
        ("- [ ] Add a\n- [ ] Add b\n- [ ] C (after: Add)", "Line 3: .* line 1 or line 2"),
        ("- [ ] One\n  check:\n- [ ] Two", "Line 2: `check:` is empty"),
        ("- [ ] One\n- [ ] One\n  Otherwise.", "Line 2: it has the title of line 1"),
        ("- [ ] One\n\n```\n- [ ] Two", "Line 3: this code block is never closed"),
        ("- [ ] One\n\n<!--\n- [ ] Two", "Line 3: this comment is never closed"),
        ("".join(f"- [ ] Task {n}\n" for n in range(101)), "from line 101"),
    ],
    ids=range(10),
)
def test_an_error_names_the_line(text, message):
    with pytest.raises(LoopwrightError, match=message):
        read_checklist(text)


@pytest.mark.parametrize("seed", range(4))
def test_however_it_is_written_the_open_items_and_no_others_are_the_tasks(seed):
    chance = random.Random(seed)
    between = ["", "\n## Part\n", "\nProse.\n", "```\n- [ ] Fake\n```", "<!--\n- [ ] Fake\n-->", "\n---\n"]
    for _ in range(15):
        lines, wanted = [], []
        for number in range(chance.randint(1, 8)):
            bullet, indent = (
                chance.choice(["- ", "* ", "+ ", "-", "1. "]),
                chance.choice(["  ", "\t", " " * 6]),
            )
            box = chance.choice(["[ ]", "[ ]", "[]", "[x]", "[X]", "[-]"])
            title = chance.choice(["Fix `a_b`", "Исправить", "Add <T> & *.py"]) + f" n{number}"
            lines += [f"{bullet}{box} {title}", f"{indent}- [ ] Part", f"{indent}- check: make {number}"]
            lines.append(chance.choice(between))
            wanted += [(title, "- [ ] Part", [f"make {number}"])] * (box in ("[ ]", "[]"))
        text = chance.choice(["", "\ufeff"]) + chance.choice(["\n", "\r\n", " \n"]).join(lines)

        assert [(t.title, t.details, t.checks) for t in read_checklist(text).tasks] == wanted, text


@pytest.mark.parametrize("seed", range(4))
def test_no_open_box_is_lost_in_any_jumble(seed):
    chance = random.Random(seed)
    others = ["", "```", "<!--", "-->", "---", "# H", "- plain", "- [x] gone", "check:", "after: 1", "Later:"]
    for _ in range(60):
        lines = [
            chance.choice(["", "", " ", "  ", "\t", "> "])
            + chance.choice([f"- [ ] w{n}w", chance.choice(others)])
            for n in range(1, 9)
        ]
        try:
            read = read_checklist("\n".join(lines))
        except LoopwrightError:
            continue
        said = " ".join(f"{task.goal} {task.checks}" for task in read.tasks)
        told = {each.line for each in read.left_out}
        assert all(f"w{n}w" in said or n in told for n, each in enumerate(lines, 1) if "[ ]" in each), lines
