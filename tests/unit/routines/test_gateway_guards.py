import socket

import pytest

from loopwright.adapters.host.listening import listen
from loopwright.domain.common.errors import LoopwrightError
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


def test_a_port_in_use_is_explained():
    with socket.create_server(("127.0.0.1", 0)) as taken, pytest.raises(LoopwrightError, match="--port"):
        listen(*taken.getsockname())
