"""The stand-in's threaded, keep-alive HTTP server."""

import json
import socket
import threading
from collections.abc import Callable, Mapping
from contextlib import suppress
from http.server import BaseHTTPRequestHandler
from socketserver import ThreadingTCPServer
from typing import Any, NamedTuple

from loopwright.testing.apis import Api, api_for
from loopwright.testing.composing import new_id
from loopwright.testing.script import Fault, Reply
from loopwright.testing.wire import Json

ERROR_TYPES = {
    401: "authentication_error",
    402: "billing_error",
    403: "permission_error",
    404: "not_found_error",
    413: "request_too_large",
    429: "rate_limit_error",
    504: "timeout_error",
    529: "overloaded_error",
}
POLL_SECONDS = 0.02
PING = {"type": "ping"}
LAST_CHUNK = b"0\r\n\r\n"


class Answer(NamedTuple):
    message: Json
    reply: Reply
    body: Json  # This is the request, as it was sent.
    api: Api


Respond = Callable[[str, dict[str, str], bytes], Answer | Fault]


class Server(ThreadingTCPServer):
    daemon_threads = True  # A script may still be blocked when its test ends.
    request_queue_size = 1024
    allow_reuse_address = True

    def __init__(self, respond: Respond, port: int = 0) -> None:
        super().__init__(("127.0.0.1", port), Handler)
        self.respond = respond
        self.stopped = threading.Event()
        self._connections: set[socket.socket] = set()
        threading.Thread(target=self.serve_forever, daemon=True).start()

    def process_request(self, request: Any, client_address: Any) -> None:
        self._connections.add(request)
        super().process_request(request, client_address)

    def close_request(self, request: Any) -> None:
        self._connections.discard(request)
        super().close_request(request)

    def stop(self) -> None:
        with suppress(OSError):  # On Linux this wakes the server, so it need not poll often.
            self.socket.shutdown(socket.SHUT_RDWR)
        self.shutdown()
        self.server_close()
        for connection in self._connections.copy():
            with suppress(OSError):
                connection.shutdown(socket.SHUT_RDWR)
        self.stopped.set()


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True
    server: Server
    _api: Api

    def handle(self) -> None:
        with suppress(ConnectionError):  # Tests cancel and kill clients on purpose.
            super().handle()

    def log_message(self, format: str, *args: Any) -> None:
        pass

    def do_POST(self) -> None:
        self._request_id = new_id("req")
        length = int(self.headers.get("content-length", 0))
        data = self.rfile.read(length)
        if len(data) < length:  # The client died while sending, so do not reject it.
            self.close_connection = True
            return
        headers = {name.lower(): value for name, value in self.headers.items()}
        route = f"{self.command} {self.path.partition('?')[0]}"
        outcome = self.server.respond(route, headers, data)
        self._api = api_for(route) if isinstance(outcome, Fault) else outcome.api
        if isinstance(outcome, Fault):
            self._send_fault(outcome)
        elif outcome.body.get("stream"):
            self._send_stream(outcome.message, outcome.reply, outcome.body)
        else:
            self._send_whole(outcome.message, outcome.reply, outcome.body)

    do_GET = do_POST

    def _send_fault(self, fault: Fault) -> None:
        usual = ERROR_TYPES.get(fault.status, "api_error" if fault.status >= 500 else "invalid_request_error")
        error = self._api.error(fault.type or usual, fault.message, fault.error_code)
        headers = dict(fault.headers)
        if fault.retry_after is not None:
            headers["retry-after"] = str(fault.retry_after)
        data = json.dumps(error | {"request_id": self._request_id}).encode()
        if fault.body is not None:
            data, headers = fault.body.encode(), {"content-type": "text/html"} | headers
        self._start(fault.status, "application/json", {**headers, "content-length": str(len(data))})
        self.wfile.write(data)

    def _send_whole(self, message: Json, reply: Reply, body: Json) -> None:
        self._stall(reply)
        if reply.stream_error:
            statuses = {kind: status for status, kind in ERROR_TYPES.items()}
            self._send_fault(Fault(statuses.get(reply.stream_error, 500), reply.stream_error))
            return
        message = {**message, "stop_reason": None} if reply.early else message
        data = json.dumps(self._api.whole(message, body)).encode()
        self._start(200, "application/json", {"content-length": str(len(data))})
        self.wfile.write(data[: len(data) // 2] if reply.cut else data)
        self.close_connection |= reply.cut

    def _send_stream(self, message: Json, reply: Reply, body: Json) -> None:
        first, rest = self._api.halves(message, body)
        if reply.rewrite:
            first, rest = [event for event in first if event == PING], reply.rewrite([*first, *rest])
        self._start(200, "text/event-stream", {"transfer-encoding": "chunked"})
        self.wfile.write(self._chunk(first))
        self._stall(reply)
        if reply.cut:
            self.close_connection = True
            return
        if reply.stream_error:
            rest = [self._api.error_event(reply.stream_error, "A scripted fault.")]
        elif reply.early:
            rest = []
        self.wfile.write(self._chunk(rest) + LAST_CHUNK)

    def _start(self, status: int, content_type: str, headers: Mapping[str, str]) -> None:
        self.send_response_only(status)
        for name, value in {"content-type": content_type, "request-id": self._request_id, **headers}.items():
            self.send_header(name, value)
        self.end_headers()

    def _stall(self, reply: Reply) -> None:
        while reply.stall and not reply.stall.wait(POLL_SECONDS):
            if self.server.stopped.is_set():
                raise ConnectionAbortedError

    def _chunk(self, events: list[Json]) -> bytes:
        data = "".join(map(self._api.frame, events)).encode()
        return b"%x\r\n%s\r\n" % (len(data), data) if data else b""
