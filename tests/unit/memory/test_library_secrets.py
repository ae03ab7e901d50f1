import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.common.secrets import holds_secret, mask
from loopwright.features.memory.io.branch import merge


@pytest.mark.parametrize(
    ("template", "secret"),
    [
        ("Use {} here", "sk-ant-" + "x1" * 15),
        ("Use {} here", "AKIA" + "A1" * 8),
        ("Use {} here", "xoxb-" + "12" * 8),
        ("{}", "-----BEGIN RSA " + "PRIVATE KEY-----\nabc\n"),
        ("postgres://app:{}@db/app", "swordfish"),
        ("DB_PASSWORD={} make", "swordfish"),
        ('{{"api_key": "{}"}}', "abcdef"),
        ("password: {}", "hunter2"),
        ("Authorization: Bearer {}", "a1" * 12),
    ],
)
def test_a_secret_is_masked_and_the_rest_kept(template, secret):
    assert mask(template.format(secret)) == template.format("[masked]")
    assert not holds_secret(template.format("[masked]"))


@pytest.mark.parametrize(
    "text",
    [
        "Set API_KEY=$KEY, or TOKEN=<your token>.",
        "It fails with invalid token: expired.",
        "Pass token=self.token, and max_tokens=4096.",
        "secret = os.environ['X']",
        "Use task-queue-for-all-the-workers-2 at http://localhost:8000/a@b",
        "postgres://app:${PASSWORD}@db",
    ],
)
def test_talk_of_secrets_is_no_secret(text):
    assert not holds_secret(text)


def test_given_values_are_masked_unless_too_short_to_hide():
    assert mask("1 plum, 1 plumtree", ["1", "plum", "plumtree", ""]) == "1 [masked], 1 [masked]"


@given(st.lists(st.tuples(*[st.sampled_from(["keep", "drop", "add"])] * 2), max_size=8))
def test_merging_keeps_what_either_side_added_and_nothing_that_either_removed(fates):
    def version(side):
        lines = [
            f"old {n}\n" * (f[side] != "drop") + f"new {side} {n}\n" * (f[side] == "add")
            for n, f in enumerate(fates)
        ]
        return "".join(lines).encode()

    base = "".join(f"old {n}\n" for n in range(len(fates))).encode()
    old, theirs, ours = (set(data.splitlines()) for data in (base, version(0), version(1)))
    assert sorted(merge(base, version(0), version(1)).splitlines()) == sorted(
        (theirs & ours) | ((theirs | ours) - old)
    )
