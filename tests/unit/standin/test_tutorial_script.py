"""The tutorial's model must not act out a story that the user did not ask for."""

import pytest

from loopwright.testing import Request, tutorial

MISTYPED = [
    "Make the date parser accept ISO weks",
    "Make the date parser accept ISO weeks\nThis feedback is met: Errors must qoute the text",
]


def reply_to(role, task):
    body = {"system": f"You are the {role}.", "messages": [{"role": "user", "content": task}]}
    return repr(tutorial.script(Request(body)))


@pytest.mark.parametrize("task", MISTYPED, ids=["goal", "feedback"])
def test_mistyped_words_block_the_run(task):
    assert "report_blocked" in reply_to("maker", task)


def test_a_mistyped_goal_teaches_nothing():
    assert "ISO week" not in reply_to("distiller", MISTYPED[0])
