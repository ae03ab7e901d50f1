import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.agent.tools import EditFile, edited, view
from loopwright.domain.common.base import format_duration, parse, parse_duration
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import clip, one_line, slug
from loopwright.domain.runs.requests import GoalRequest


@pytest.mark.parametrize("field", ["goal", "checks", "allow_failing"])
def test_text_that_is_not_utf8_is_shown_with_the_remedy(field):
    text = b"caf\xe9 au lait".decode(errors="surrogateescape")
    with pytest.raises(
        LoopwrightError, match=f"`{field}.*` is not valid UTF-8.*'caf\ufffd au lait'.*encoding"
    ):
        parse(GoalRequest, **{"goal": "Order it", "repo": ".", field: text if field == "goal" else [text]})


@given(st.integers(0, 99), st.integers(1, 59))
def test_durations_survive_being_shown(hours, minutes):
    seconds = hours % 24 * 3600 + minutes * 60
    assert parse_duration(format_duration(seconds)) == seconds


@given(st.text(), st.integers(2, 50))
def test_clipping_keeps_both_ends_and_says_so(text, limit):
    clipped = clip(text, limit)
    assert clipped.startswith(text[: limit // 2]) and clipped.endswith(text[-(limit // 2) :])
    assert (clipped == text) == (len(text) <= limit)


@given(st.text(st.characters()))
def test_one_line_is_safe_for_a_terminal_and_a_slug_for_git(text):
    assert not set(one_line(text)) & set("\n\r\x1b\x07\x9b")
    assert slug(text).replace("-", "a").replace("_", "a").isalnum() and slug(text).isascii()


def test_an_edit_keeps_the_files_line_endings():
    replace = EditFile(command="str_replace", path="f", old_str="a\nb", new_str="a\nx\nb")
    assert edited("a\r\nb\r\n", replace) == "a\r\nx\r\nb\r\n"
    assert edited("a", EditFile(command="insert", path="f", insert_line=1, insert_text="b")) == "a\nb\n"
    with pytest.raises(LoopwrightError, match="2 places"):
        edited("a\nb a\nb", replace)


def test_lines_are_numbered_as_grep_numbers_them():
    assert view("a\x0cb\nc\n", (2, -1)) == "     2\tc"
