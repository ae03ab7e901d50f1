import json

from hypothesis import given
from hypothesis import strategies as st
from markdown_it import MarkdownIt

from loopwright.domain.common.markdown import literal, step_summary, workflow_summary
from loopwright.domain.runs.status import RunStatus, UiSummary
from loopwright.domain.verify.verdicts import CriterionResult

PARTS = [*'`\\*_ \n![]()<>&#~|"aé😀', "``", "![a](b)", "<b>", "&lt;", "[a]: b", "`a b`"]
TEXTS = st.lists(st.sampled_from(PARTS), max_size=40).map("".join)


def bare(text):
    return "".join(text.replace("`", "").split())


@given(TEXTS)
def test_any_text_stays_text(text):
    _, inline, _ = MarkdownIt("commonmark").enable("strikethrough").parse(f"Goal {literal(text, 1000)}")
    assert {token.type for token in inline.children} <= {"text", "code_inline"}
    assert bare("".join(token.content for token in inline.children)) == bare(f"Goal{text}")


def test_plain_words_are_left_alone():
    assert literal("Don't break `pytest -q`, or parse_date (twice).") == (
        "Don't break `pytest -q`, or `parse_date` (twice)."
    )


@given(TEXTS, st.integers(1, 300))
def test_a_summary_fits_whatever_it_holds(text, times):
    for summary in (step_summary, workflow_summary):
        for line in map(summary, (text * times, "😀" * times)):
            assert len(json.dumps(line, ensure_ascii=False).encode()) <= 360 and "\n" not in line


def test_of_many_criteria_the_unmet_are_shown():
    criteria = [CriterionResult(id=str(n), text=f"{n} " + "long " * 99, met=n != 29) for n in range(30)]
    glance = UiSummary.of(RunStatus(id="a", criteria=criteria), None, is_root=True)
    assert (glance.criteria[0][1], len(glance.criteria), glance.left_out) == (False, 20, 10)
    assert len(glance.model_dump_json()) < 2500
