import pytest

from loopwright.adapters.stack.identity import WorkerIdentity, review
from loopwright.settings import Settings


def identity(version="0.10.0", key=None, endpoint=None, **more):
    return WorkerIdentity(version=version, key=key, endpoint=endpoint, **more)


@pytest.mark.parametrize(
    ("worker", "caller"),
    [
        (identity(), identity()),
        (identity(key_command="c"), identity(key="a", key_command="c")),
        (identity(key="a"), identity(key="a")),
        (identity(key="a", endpoint="x"), identity()),
        (identity("0.11.0", key="a"), identity(key="a")),
    ],
)
def test_a_suitable_worker_is_kept_quietly(worker, caller):
    assert review(worker, caller) == (False, None)


@pytest.mark.parametrize(
    ("worker", "caller"),
    [
        (identity(), identity(key="a")),
        (identity(), identity(key_command="c")),
        (identity(), identity(provider="vertex")),
        (identity("0.9.0"), identity()),
        (identity("0.10.0rc1", key="a"), identity(key="a")),
    ],
)
def test_a_keyless_or_older_worker_is_replaced(worker, caller):
    assert review(worker, caller).replace


@pytest.mark.parametrize(
    ("worker", "caller", "cause"),
    [
        (identity(key="a"), identity(key="b"), "different API key"),
        (identity(key_command="c"), identity(key_command="d"), "different api_key_command"),
        (identity(provider="bedrock"), identity(key="a"), "different provider (bedrock)"),
        (identity(key="a", endpoint="x"), identity(key="a"), "different endpoint"),
        (identity("0.9.0", key="a"), identity(), "older version 0.9.0"),
    ],
)
def test_a_difference_is_reported_and_the_key_is_not_lost(worker, caller, cause):
    replace, message = review(worker, caller)
    assert not replace
    assert cause in message
    assert "loopwright up --restart" in message


def test_a_blank_key_is_no_key():
    assert WorkerIdentity.of(Settings(), {"ANTHROPIC_API_KEY": " "}).key is None
