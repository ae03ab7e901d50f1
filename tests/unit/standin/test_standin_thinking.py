import anthropic
import pytest
from standin_kit import MARK, ask, said, serving, text, tool, user

from loopwright.testing import Reply


@pytest.fixture(scope="module")
def client():
    with serving() as (_, client):
        yield client


def converse(client, turns, messages=None):
    messages = messages or [user("Hello")]
    for _ in range(turns):
        messages = [*messages, said(ask(client, messages)), user("More")]
    return messages


def without_thinking(messages, *turns):
    drop = {2 * turn + 1 for turn in turns}
    return [{**m, "content": m["content"][1:]} if index in drop else m for index, m in enumerate(messages)]


@pytest.mark.parametrize(
    ("fields", "kinds"),
    [
        ({}, ["thinking", "text"]),
        ({"model": "claude-opus-4-8"}, ["text"]),
        ({"model": "claude-opus-4-8", "thinking": {"type": "adaptive"}}, ["thinking", "text"]),
        ({"model": "claude-sonnet-5-5", "thinking": {"type": "between_tools"}}, ["text"]),
    ],
)
def test_thinks_when_the_model_would(client, fields, kinds):
    assert [block.type for block in ask(client, **fields).content] == kinds


def test_scripted_thinking_is_billed_but_shown_only_on_request():
    with serving(Reply([{"type": "thinking", "thinking": "Hmm." * 10}, text("Yes.")])) as (_, client):
        hidden, shown = ask(client), ask(client, thinking={"type": "adaptive", "display": "summarized"})
    assert (hidden.content[0].thinking, shown.content[0].thinking) == ("", "Hmm." * 10)
    assert hidden.usage.output_tokens == shown.usage.output_tokens == 11


@pytest.mark.parametrize("dropped", [(), (0,), (0, 1), (2,), (0, 2), (0, 1, 2)])
def test_the_oldest_or_newest_thinking_may_be_dropped(client, dropped):
    assert ask(client, without_thinking(converse(client, 3), *dropped)).stop_reason == "end_turn"


def test_a_gap_is_rejected(client):
    with pytest.raises(anthropic.BadRequestError, match=r"messages\.5\.content\.0: .* gap"):
        ask(client, without_thinking(converse(client, 3), 1))


@pytest.mark.parametrize("dropped", [0, 1])
def test_dropped_thinking_cannot_be_restored(client, dropped):
    whole = converse(client, 2)
    continued = converse(client, 1, without_thinking(whole, dropped))
    assert ask(client, continued).stop_reason == "end_turn"
    with pytest.raises(anthropic.BadRequestError, match="restored"):
        ask(client, whole + continued[len(whole) :])


@pytest.mark.parametrize("edit", [{"thinking": "Other."}, {"signature": "c2ln"}])
def test_edited_thinking_is_rejected(client, edit):
    messages = converse(client, 1)
    messages[1]["content"][0].update(edit)
    with pytest.raises(anthropic.BadRequestError, match="invalid signature"):
        ask(client, messages)


@pytest.mark.parametrize(
    ("first", "fields"), [("Changed", {}), ("Hello", {"system": "New"}), ("Hello", {"tools": [tool()]})]
)
def test_a_changed_prefix_is_rejected_by_models_that_check(client, first, fields):
    messages = [user(first), *converse(client, 1)[1:]]
    with pytest.raises(anthropic.BadRequestError, match="bound to a different conversation"):
        ask(client, messages, **fields)
    assert ask(client, messages, model="claude-opus-4-8", **fields).stop_reason == "end_turn"


@pytest.mark.parametrize("content", ["Hello", [{"cache_control": MARK, "text": "Hello", "type": "text"}]])
def test_a_signature_ignores_spelling_markers_model_and_server(client, content):
    messages = [{"role": "user", "content": content}, *converse(client, 2)[1:]]
    with serving() as (_, other):
        assert ask(other, messages, model="claude-opus-5-6").stop_reason == "end_turn"
