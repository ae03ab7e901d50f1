import anthropic
import pytest
from hypothesis import given
from hypothesis import strategies as st
from standin_kit import HOUR, MARK, ask, assistant, result, said, serving, text, use, user

from loopwright.testing import Fault, steps


def tokens(count, **fields):
    return text("word" * count, **fields)


def billed(client, messages, **fields):
    """Tokens read, written and uncached."""
    usage = ask(client, messages, **{"cache_control": MARK, **fields}).usage
    return usage.cache_read_input_tokens, usage.cache_creation_input_tokens, usage.input_tokens


LONG = [user(tokens(1000))]


@pytest.fixture
def client():
    with serving() as (_, client):
        yield client


def test_nothing_is_cached_or_read_without_a_breakpoint(client):
    assert billed(client, LONG, cache_control=None) == (0, 0, 1000)
    assert billed(client, LONG) == (0, 1000, 0)
    assert billed(client, LONG, cache_control=None) == (0, 0, 1000)


def test_a_short_prefix_is_silently_uncached(client):
    assert billed(client, [user(tokens(511))]) == (0, 0, 511)
    assert billed(client, [user(tokens(512))]) == (0, 512, 0)
    assert billed(client, LONG, model="claude-opus-4-8") == (0, 0, 1000)


def test_another_model_or_prefix_misses(client):
    billed(client, LONG)
    assert billed(client, LONG, model="claude-opus-5-6") == (0, 1000, 0)
    assert billed(client, LONG, system="Time") == (0, 1001, 0)
    assert billed(client, LONG) == (1000, 0, 0)


@pytest.mark.parametrize(
    "change",
    [
        {"output_config": {"effort": "low"}},
        {"thinking": {"type": "disabled"}},
        {"tool_choice": {"type": "none"}},
    ],
)
def test_changed_settings_lose_the_messages_but_not_the_system_prompt(client, change):
    fields = {"model": "claude-haiku-5-5", "system": [tokens(600, cache_control=MARK)]}
    assert billed(client, LONG, **fields) == (0, 1600, 0)
    assert billed(client, LONG, **fields, **change) == (600, 1000, 0)


@pytest.mark.parametrize(("added", "read"), [(19, 1000), (20, 0)])
def test_a_breakpoint_looks_back_twenty_positions(client, added, read):
    billed(client, LONG)
    assert billed(client, [*LONG, user(*["more"] * added)]) == (read, 1000 + added - read, 0)


def test_a_run_of_calls_or_results_is_one_position(client):
    billed(client, LONG)
    ids = [f"c{n}" for n in range(30)]
    assert billed(client, [*LONG, assistant(*map(use, ids)), user(*map(result, ids))])[0] == 1000


@pytest.mark.parametrize(("marker", "ttl"), [(MARK, 300), (HOUR, 3600)])
def test_an_entry_expires_unless_it_is_read(marker, ttl):
    now = 0
    with serving(clock=lambda: now) as (_, client):
        reads = []
        for wait in (0, ttl - 1, ttl - 1, ttl):
            now += wait
            reads.append(billed(client, LONG, cache_control=marker)[0])
    assert reads == [0, 1000, 1000, 0]


def test_writes_are_split_by_time_to_live(client):
    messages = [user(tokens(100, cache_control=MARK), tokens(7))]
    usage = ask(client, messages, system=[tokens(600, cache_control=HOUR)]).usage
    split = usage.cache_creation
    assert (split.ephemeral_1h_input_tokens, split.ephemeral_5m_input_tokens, usage.input_tokens) == (
        600,
        100,
        7,
    )


def test_an_entry_is_unreadable_until_its_response_starts():
    meanwhile = []

    def overlap(request):
        meanwhile.append(billed(client, LONG))
        return "Fine."

    with serving(steps(Fault(529), overlap, "Fine.")) as (_, client):
        with pytest.raises(anthropic.APIStatusError):
            ask(client, LONG, cache_control=MARK)
        assert [billed(client, LONG), *meanwhile] == [(0, 1000, 0)] * 2


def test_a_growing_conversation_pays_for_each_token_once():
    with serving() as (_, client):
        openings = iter(range(1000, 9999))

        @given(st.lists(st.integers(1, 400), min_size=1, max_size=4))
        def check(sizes):
            messages, cached, total = [user(str(next(openings)))], 0, 1
            for size in sizes:
                messages.append(user(tokens(size)))
                total += size
                reply = ask(client, messages, cache_control=MARK)
                now_cached = total if total >= 512 else 0
                assert reply.usage.cache_read_input_tokens == cached
                assert reply.usage.cache_creation_input_tokens == now_cached - cached
                assert reply.usage.input_tokens == total - now_cached
                messages.append(said(reply))
                cached, total = now_cached, total + 2  # "Fine." is two tokens

        check()
