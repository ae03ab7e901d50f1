import contextlib

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.stack.door.protocols import Refused, admit_grpc, admit_web, read_head

HOST = "Host: 127.0.0.1:8233"


def request(*headers, line="GET /api/v1/namespaces HTTP/1.1", body=""):
    return "\r\n".join([line, *headers, "", body]).encode()


@pytest.mark.parametrize(
    "headers",
    [
        [HOST],
        ["host:LOCALHOST"],
        [HOST, "Origin: http://127.0.0.1:8233", "Sec-Fetch-Site: same-origin"],
        ["Host: localhost:9000", "Origin: http://localhost:9000"],
        ["Host: [::1]:9000", "Origin: http://[::1]:9000"],
        [HOST, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: document"],
    ],
)
def test_the_ui_is_reached_directly_through_a_tunnel_or_by_a_link(headers):
    assert admit_web(request(*headers)) == request(*headers, "Connection: close")


@pytest.mark.parametrize(
    ("headers", "why"),
    [
        ([], "Host"),
        (["Host: evil.example:8233"], "Host"),
        (["Host: 127.0.0.1.evil.example"], "Host"),
        (["Host: localhost.evil.example"], "Host"),
        (["Host: localhost:1@evil.example"], "Host"),
        ([HOST, "Host: evil.example"], "Host"),
        ([HOST, "Origin: https://evil.example"], "Origin"),
        ([HOST, "Origin: http://127.0.0.1:3000"], "Origin"),
        ([HOST, "Origin: null"], "Origin"),
        ([HOST, "Origin: http://127.0.0.1:8233", "ORIGIN: http://evil.example"], "Origin"),
        ([HOST, "Sec-Fetch-Site: cross-site", "Sec-Fetch-Dest: iframe"], "frame"),
        ([HOST, "Sec-Fetch-Site: same-site", "Sec-Fetch-Dest: script"], "load"),
        ([HOST, "Origin : http://evil.example"], "plain HTTP"),
        ([HOST, "A: b\nOrigin: http://evil.example"], "plain HTTP"),
        ([HOST, " .evil.example"], "plain HTTP"),
    ],
)
def test_a_foreign_or_ambiguous_header_is_refused(headers, why):
    with pytest.raises(Refused, match=why):
        admit_web(request(*headers))


@pytest.mark.parametrize(
    "line", ["GET http://evil.example/ HTTP/1.1", "PRI * HTTP/2.0", "CONNECT a:1 HTTP/1.1"]
)
def test_a_request_line_cannot_name_another_host_or_protocol(line):
    with pytest.raises(Refused, match="plain HTTP"):
        admit_web(request(HOST, line=line))


def test_a_connection_is_neither_kept_alive_nor_upgraded():
    sent = admit_web(request("connection: keep-alive, Upgrade", HOST, body="a\r\n\r\nb"))
    assert sent == request(HOST, "Connection: close", body="a\r\n\r\nb")


def test_the_grpc_port_takes_only_http2():
    preface = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"
    assert admit_grpc(preface) == preface
    with pytest.raises(Refused, match="only gRPC"):
        admit_grpc(request(HOST, line="POST / HTTP/1.1", body=preface.decode()))


def test_a_head_may_come_in_pieces_but_not_without_end():
    assert read_head(bytes([byte]) for byte in request(HOST, body="later")) == request(HOST)
    with pytest.raises(Refused, match="too long"):
        read_head(iter(lambda: b"a" * 65536, None))


@given(st.lists(st.sampled_from([HOST, "Origin", "Host", ":", " ", "\r", "\n", "\r\n", "\0", "é", "evil"])))
def test_no_spelling_gets_a_foreign_origin_through(pieces):
    with contextlib.suppress(Refused):
        head = admit_web(request(HOST, "".join(pieces))).partition(b"\r\n\r\n")[0]
        names = [line.partition(b":")[0].strip() for line in head.splitlines()]
        assert b"Origin" not in names and names.count(b"Host") == 1
