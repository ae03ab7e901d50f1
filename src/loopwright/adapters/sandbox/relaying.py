"""Carries a command's bytes to a server and back, as they are or as an HTTP proxy."""

import asyncio
import contextlib
from collections.abc import Awaitable, Callable
from urllib.parse import urlsplit

import h11

from loopwright.adapters.sandbox.dialling import END_OF_HEAD, Connection, RefusedError
from loopwright.domain.workspace.network import Endpoint, endpoint_of, read_endpoint

BROKEN = (OSError, EOFError, asyncio.LimitOverrunError, h11.ProtocolError, RefusedError)
_CHUNK_BYTES = 256 * 1024
_HOP_HEADERS = (b"connection", b"keep-alive", b"proxy-connection", b"proxy-authorization")

Dial = Callable[[Endpoint, bool], Awaitable[Connection]]
"""The second argument says that a plain HTTP request follows."""


async def relay(dial: Dial, wanted: Endpoint, client: Connection) -> None:
    await _tunnel(client, await dial(wanted, False))


async def serve_http(dial: Dial, client: Connection) -> None:
    """Serve one CONNECT, or one request for a whole URL."""
    head = await client.reader.readuntil(END_OF_HEAD)
    try:
        method, target, _version = head.partition(b"\r\n")[0].decode("ascii").split(" ")
        is_tunnel = method == "CONNECT"
        wanted = read_endpoint(target, 443) if is_tunnel else endpoint_of(target)
    except ValueError:
        return _reply(client, "400 Bad Request", "This is a proxy. Send it CONNECT, or a whole URL.")
    try:
        server = await dial(wanted, not is_tunnel)
    except RefusedError as error:
        return _reply(client, "403 Forbidden", error.refusal.reason)
    except BROKEN as error:
        return _reply(client, "502 Bad Gateway", f"Cannot reach {wanted}: {str(error) or 'no answer'}")
    if is_tunnel:
        client.writer.write(b"HTTP/1.1 200 Connection established" + END_OF_HEAD)
        return await _tunnel(client, server)
    return await _forward(head, wanted, client, server)


async def _forward(head: bytes, wanted: Endpoint, client: Connection, server: Connection) -> None:
    with contextlib.closing(server.writer):
        await asyncio.gather(_copy_request(head, wanted, client, server), _copy_response(server, client))


async def _tunnel(client: Connection, server: Connection) -> None:
    with contextlib.closing(server.writer):
        await asyncio.gather(_copy(client, server), _copy(server, client))


async def _copy(source: Connection, target: Connection) -> None:
    try:
        while chunk := await source.reader.read(_CHUNK_BYTES):
            target.writer.write(chunk)
            await target.writer.drain()
        if target.writer.can_write_eof():
            target.writer.write_eof()
    except OSError:
        target.writer.close()


async def _copy_request(head: bytes, wanted: Endpoint, client: Connection, server: Connection) -> None:
    """Pass on exactly one request, since the owner's proxy would obey a second that nobody had checked."""
    incoming, outgoing = h11.Connection(h11.SERVER), h11.Connection(h11.CLIENT)
    incoming.receive_data(head)
    try:
        while outgoing.our_state in (h11.IDLE, h11.SEND_BODY):
            event = incoming.next_event()
            if isinstance(event, h11.Event):
                sent = _forwarded(event, wanted, server) if isinstance(event, h11.Request) else event
                server.writer.write(outgoing.send(sent) or b"")
                await server.writer.drain()
            else:
                incoming.receive_data(await client.reader.read(_CHUNK_BYTES))
    except BROKEN:
        server.writer.close()


def _forwarded(request: h11.Request, wanted: Endpoint, server: Connection) -> h11.Request:
    """Write the host as it was checked, so that no later reader of the request can take it for another."""
    host = str(wanted).removesuffix(":80")
    url = urlsplit(request.target.decode())
    url = url._replace(netloc=host, path=url.path or "/")
    target = url if server.proxy_headers is not None else url._replace(scheme="", netloc="")
    is_chunked = any(name == b"transfer-encoding" for name, _ in request.headers)
    dropped = (*_HOP_HEADERS, b"host", *([b"content-length"] if is_chunked else []))
    kept = [(name, value) for name, value in request.headers.raw_items() if name.lower() not in dropped]
    headers = [(b"Host", host.encode()), *kept, *(server.proxy_headers or ()), (b"Connection", b"close")]
    return h11.Request(method=request.method, target=target.geturl(), headers=headers)


async def _copy_response(server: Connection, client: Connection) -> None:
    """Tell the client to close afterwards, since its next request may be for another host."""
    with contextlib.closing(client.writer), contextlib.suppress(*BROKEN):
        while (head := await server.reader.readuntil(END_OF_HEAD))[9:10] == b"1":  # Such as 100 Continue.
            client.writer.write(head)
        client.writer.write(_closing_head(head.rstrip().split(b"\r\n")))
        await _copy(server, client)


def _closing_head(lines: list[bytes]) -> bytes:
    kept = [line for line in lines if line.partition(b":")[0].lower() not in _HOP_HEADERS]
    return b"\r\n".join([*kept, b"Connection: close"]) + END_OF_HEAD


def _reply(client: Connection, status: str, text: str) -> None:
    body = f"{text}\n".encode()
    lines = [f"HTTP/1.1 {status}", "Content-Type: text/plain; charset=utf-8", f"Content-Length: {len(body)}"]
    client.writer.write(_closing_head([line.encode() for line in lines]) + body)
