import pytest

from loopwright.adapters.stack.identity import WorkerIdentity, differences, objection, review
from loopwright.settings import Settings

NAMES = {"key": "ANTHROPIC_API_KEY", "endpoint": "ANTHROPIC_BASE_URL"}


def identity(version="0.10.0", provider="anthropic", key_command=None, **variables):
    environ = {NAMES.get(name, name): value for name, value in variables.items()}
    found = WorkerIdentity.of(Settings(provider=provider, api_key_command=key_command), environ)
    return found.model_copy(update={"version": version})


@pytest.mark.parametrize(
    ("worker", "caller"),
    [
        (identity(), identity()),
        (identity(key="a"), identity(key="a")),
        (identity(key="a", key_command="c"), identity(key="a", key_command="d")),
        (identity(key="a"), identity(key="a", endpoint="https://api.anthropic.com/")),
        (identity(key="a", endpoint="x"), identity()),
        (identity(key="a", endpoint="x"), identity(endpoint="x")),
        (identity(provider="bedrock", AWS_PROFILE="p"), identity()),
        (identity(provider="bedrock", AWS_PROFILE="p"), identity(provider="bedrock")),
        (identity("0.11.0", key="a"), identity(key="a")),
    ],
)
def test_a_suitable_worker_is_kept_quietly(worker, caller):
    assert review(worker, caller) == (False, None)
    assert not differences(worker, caller)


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
    ("worker", "caller", "named"),
    [
        (identity(key="a"), identity(key="b", endpoint="x"), "API key and endpoint"),
        (identity(key_command="c"), identity(key_command="d"), "API key"),
        (identity(key_command="c"), identity(key="a", key_command="c"), "API key"),
        (identity(key="a", key_command="c"), identity(key_command="c"), "API key"),
        (identity(key="a", endpoint="x"), identity(key="a"), "endpoint"),
        (identity(key_command="c", endpoint="x"), identity(key_command="c"), "endpoint"),
        (identity(key="a"), identity(endpoint="x"), "endpoint"),
        (identity(key="a", ANTHROPIC_CUSTOM_HEADERS="h"), identity(key="a"), "ANTHROPIC_CUSTOM_HEADERS"),
        (identity(provider="bedrock"), identity(key="a"), "provider"),
        (identity(provider="bedrock"), identity(endpoint="x"), "provider"),
        (identity(provider="bedrock"), identity(provider="bedrock", AWS_PROFILE="p"), "AWS_PROFILE"),
        (
            identity(provider="foundry", ANTHROPIC_FOUNDRY_API_KEY="a", ANTHROPIC_FOUNDRY_RESOURCE="r"),
            identity(provider="foundry", ANTHROPIC_FOUNDRY_API_KEY="a", ANTHROPIC_FOUNDRY_RESOURCE="s"),
            "ANTHROPIC_FOUNDRY_RESOURCE",
        ),
    ],
)
def test_a_difference_is_named_and_only_a_caller_with_credentials_replaces_the_worker(worker, caller, named):
    assert differences(worker, caller) == named
    assert review(worker, caller).replace == caller.has_credentials


@pytest.mark.parametrize(
    ("caller", "work", "in_a_terminal", "words"),
    [
        (identity(key="b"), list("12345"), False, "still has 1, 2, 3 and 2 more"),
        (identity(key="b"), [], True, "runs in a terminal"),
        (identity(endpoint="x"), [], False, "no key for it"),
    ],
)
def test_a_refusal_says_what_is_in_the_way(caller, work, in_a_terminal, words):
    assert words in objection(identity(key="a"), caller, work, in_a_terminal)
    assert objection(identity(key="a"), identity(key="a"), work, in_a_terminal) is None


def test_an_upgrade_does_not_lose_the_key():
    replace, message = review(identity("0.9.0", key="a"), identity())
    assert not replace and "older version 0.9.0" in message and "loopwright up --restart" in message


def test_a_worker_of_the_first_release_is_compared_by_what_it_recorded():
    old = WorkerIdentity.model_validate_json(
        '{"version":"0.1.0","key":null,"endpoint":null,"provider":"vertex"}'
    )
    assert not differences(old, identity(provider="vertex", CLOUD_ML_REGION="global"))


def test_a_blank_key_is_no_key():
    assert identity(key=" ").key is None
