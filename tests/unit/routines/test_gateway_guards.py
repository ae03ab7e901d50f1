import socket

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.routines.gateway.app import listen
from loopwright.features.routines.gateway.firing import HOUR, RateCap
from loopwright.features.routines.gateway.github import is_signed, sign


def test_the_signature_is_hmac_sha256():
    rfc_4231_case_2 = "5bdcc146bf60754e6a042426089575c75a003f089d2739839dec58b964ec3843"
    assert is_signed("Jefe", b"what do ya want for nothing?", f"sha256={rfc_4231_case_2}")


@pytest.mark.parametrize("signature", [None, "", "é", sign("other", b"{}"), sign("secret", b"{} ")])
def test_other_signatures_are_refused(signature):
    assert not is_signed("secret", b"{}", signature)


@pytest.mark.parametrize("secret", [None, ""])
def test_with_no_secret_nothing_is_signed(secret):
    assert not is_signed(secret, b"{}", sign("", b"{}"))


def test_the_cap_lets_in_repeats_other_callers_and_later_fires():
    cap = RateCap(2)
    assert [cap.admit("a", key, now) for now, key in enumerate("xyzx")] == [0, 0, HOUR - 2, 0]
    assert cap.admit("b", "z", 4) == 0
    assert cap.admit("a", "z", HOUR) == 0
    assert cap.admit("a", "w", HOUR) == 1


@given(st.lists(st.integers(0, 3 * HOUR), max_size=40))
def test_no_hour_holds_more_than_the_cap(times):
    cap = RateCap(3)
    admitted = [now for key, now in enumerate(sorted(times)) if not cap.admit("a", str(key), now)]
    assert admitted[:3] == sorted(times)[:3]
    assert all(fourth - first >= HOUR for first, fourth in zip(admitted, admitted[3:], strict=False))


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(LoopwrightError, match="--port"):
        listen(*taken.getsockname())
