import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.llm.accounts import Account
from loopwright.domain.llm.budget import Quote, admit, reserved_budget
from loopwright.domain.llm.models import Usage, to_nanos
from loopwright.settings import Settings

LINEUP = Settings().lineup
SONNET, HAIKU = LINEUP.models["claude-sonnet-5-6"], LINEUP.models["claude-haiku-5-5"]
ROOMY = Account(to_nanos(1000), 0, 0)
QUOTE = Quote(SONNET, known_tokens=10_000, new_bytes=0, usual=32_000, least=2000)


def test_each_kind_of_token_has_its_price():
    usage = Usage(input=10**6, output=10**6, cache_read=10**6, cache_write=10**6, cache_write_1h=10**6)
    assert SONNET.cost(usage) == to_nanos(2 + 10 + 0.1 + 2.5 + 4)


def test_a_long_prompt_costs_more_where_the_model_says_so():
    assert HAIKU.cost(Usage(input=100_000)) == to_nanos(0.01)
    assert HAIKU.cost(Usage(input=200_000)) == to_nanos(0.1)


@pytest.mark.parametrize(
    ("run", "day", "expected"),
    [
        (ROOMY, ROOMY, 32_000),
        (Account(to_nanos(0.4), 0, to_nanos(0.3)), ROOMY, "busy"),
        (Account(to_nanos(0.4), to_nanos(0.3), 0), ROOMY, 6590),
        (Account(to_nanos(0.4), to_nanos(0.39), 0), ROOMY, "out_of_budget"),
        (ROOMY, Account(to_nanos(50), to_nanos(49.99), 0), "daily_cap"),
    ],
)
def test_a_call_waits_shrinks_or_stops(run, day, expected):
    assert admit(QUOTE, run, day) == expected


@given(
    st.sampled_from([SONNET, HAIKU]), st.integers(0, 300_000), st.integers(0, 10**9), st.integers(0, 10**9)
)
def test_what_is_admitted_always_fits(model, tokens, limit, spent):
    quote = Quote(model, tokens, 500, 32_000, 2000)
    granted = admit(quote, Account(limit, spent, 0), ROOMY)
    if granted == "out_of_budget":
        assert spent + quote.worst_cost(2001) > limit
    else:
        assert granted >= 2000 and spent + quote.worst_cost(granted) <= limit


def test_text_that_takes_a_token_a_byte_costs_no_more_than_was_reserved():
    reserved = Quote(SONNET, 10_000, 60_000, 32_000, 2000).worst_cost(2000)
    assert SONNET.cost(Usage(cache_write=70_000, output=2000)) <= reserved


@given(st.integers(1000, 10**15))
def test_at_most_a_fifth_is_held_back(budget):
    assert (
        0
        < reserved_budget("verifier", budget, LINEUP, True)
        < reserved_budget("maker", budget, LINEUP, True)
        <= budget // 5
    )
