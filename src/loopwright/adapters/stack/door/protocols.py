"""Decide from a connection's first bytes whether a web page is behind it. The browser is the owner's own."""

import re
from collections.abc import Iterable

_END = b"\r\n\r\n"
_LONGEST_HEAD = 256 * 1024  # A browser sends the cookies of every other program on localhost.
_HTTP2_PREFACE = b"PRI * HTTP/2.0" + _END
_REQUEST_LINE = re.compile(rb"[A-Z]+ /[!-~]* HTTP/1\.[01]")
_HEADER = re.compile(rb"([\w!#$%&'*+.^`|~-]+):([^\r\n\0]*)")
# Any port will do, since a tunnel may have another. DNS rebinding needs a name that a stranger controls.
_LOOPBACK = re.compile(rb"(localhost|127(\.\d{1,3}){3}|\[::1\])(:\d{1,5})?")


class Refused(Exception):
    """The text says why. It quotes nothing that the peer sent."""


def read_head(chunks: Iterable[bytes]) -> bytes:
    """Read up to the first empty line, or a little past it. Both HTTP/1 and HTTP/2 begin with one."""
    received = b""
    for chunk in chunks:
        if _END in (received := received + chunk):
            return received
        if len(received) > _LONGEST_HEAD:
            raise Refused("The request's headers are too long.")
    raise ConnectionResetError


def admit_grpc(opening: bytes) -> bytes:
    """No browser speaks HTTP/2 without TLS, and no page can make one send this preface."""
    if not opening.startswith(_HTTP2_PREFACE):
        raise Refused("This port takes only gRPC, without TLS. `loopwright up` prints the UI's address.")
    return opening


def admit_web(opening: bytes) -> bytes:
    """Return what to send to the UI. It closes after one request, so that each request is checked."""
    head, _, body = opening.partition(_END)
    request, *lines = head.split(b"\r\n")
    headers = [
        (found[1].lower(), found[2].strip().lower()) for found in map(_HEADER.fullmatch, lines) if found
    ]
    if not _REQUEST_LINE.fullmatch(request) or len(headers) != len(lines):
        raise Refused("This is not a plain HTTP/1 request.")

    def values(name: bytes) -> list[bytes]:
        return [value for each, value in headers if each == name]

    hosts = values(b"host")
    if len(hosts) != 1 or not _LOOPBACK.fullmatch(hosts[0]):
        raise Refused("The Host header must name 127.0.0.1 or localhost.")
    if values(b"origin") not in ([], [b"http://" + hosts[0]]):
        raise Refused("The Origin header names another site. Only the UI's own pages may call it.")
    # A page's images, scripts and frames carry no Origin. A link that opens in a tab is harmless.
    is_from_elsewhere = values(b"sec-fetch-site") not in ([], [b"none"], [b"same-origin"])
    if is_from_elsewhere and not (request.startswith(b"GET ") and values(b"sec-fetch-dest") == [b"document"]):
        raise Refused("Another site may link to the UI, but not load or frame it.")
    kept = [line for line in lines if not line.lower().startswith(b"connection:")]
    return b"\r\n".join([request, *kept, b"Connection: close"]) + _END + body


def forbidden(refusal: Refused) -> bytes:
    text = f"loopwright refused this request. {refusal}\n"
    headers = f"Content-Type: text/plain\r\nContent-Length: {len(text)}\r\nConnection: close"
    return f"HTTP/1.1 403 Forbidden\r\n{headers}\r\n\r\n{text}".encode()
