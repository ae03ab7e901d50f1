"""The one way out of a sandbox: sockets on its loopback that the worker serves while a command runs.

A name server    gives each allowed host an address on that loopback, and notes the other names.
A relay          carries one port to an allowed host, or to the owner's loopback.
An HTTP proxy    serves programs that read the proxy variables, on any port.
A served port    is answered by the worker itself, as an outside maker's model calls are.

The sockets are made inside the command's network namespace, and served from outside. A mounted Unix socket
would need a bridge process in every sandbox, which costs more than the 5% of a turn that the proxy may take.
A connection to a bare address that ignores the proxy never gets here, so it fails without being named.
"""

import asyncio
import contextlib
import json
import socket
from collections.abc import Callable, Coroutine, Iterable, Mapping
from functools import partial
from io import FileIO
from ipaddress import IPv4Address
from typing import Any

import psutil

from loopwright.adapters.sandbox import dns
from loopwright.adapters.sandbox.contract import Handler
from loopwright.adapters.sandbox.dialling import Connection, RefusedError, dial
from loopwright.adapters.sandbox.namespaces import TCP, UDP, open_namespace, sockets_in
from loopwright.adapters.sandbox.relaying import BROKEN, relay, serve_http
from loopwright.domain.workspace.network import (
    Endpoint,
    LocalNetwork,
    NetworkPolicy,
    RefusedHost,
    unreached_ports,
)

# Commands cannot listen on ports under 1024, so these never take a port from one.
_NAME_SERVER, _HTTP_PROXY = Endpoint("127.0.0.1", 53), Endpoint("127.0.0.1", 999)
_LOOPBACK, _FIRST_HOST = IPv4Address("127.0.0.1"), IPv4Address("127.77.0.1")
_IP_FREEBIND = 15
_MOST_HOSTS, _MOST_CONNECTIONS, _MOST_REFUSALS = 64, 256, 10
_DRAIN_SECONDS = 1

_ROUTES = {"HTTP_PROXY": f"http://{_HTTP_PROXY}", "HTTPS_PROXY": f"http://{_HTTP_PROXY}"}
_ROUTES["NO_PROXY"] = "localhost,.localhost,127.0.0.1,::1,0.0.0.0"
VARIABLES = _ROUTES | {name.lower(): value for name, value in _ROUTES.items()}


class Proxy:
    """Serves one command. Call `attach` before the command starts, and `close` after it has ended."""

    def __init__(
        self, policy: NetworkPolicy, own_ports: Callable[[], Iterable[int]], served: Mapping[int, Handler]
    ) -> None:
        self._policy, self._own_ports, self._served = policy, own_ports, served
        self._refused: dict[str, RefusedHost] = {}
        self._addresses: dict[str, IPv4Address] = {}
        self._files = contextlib.ExitStack()
        self._listeners: set[asyncio.Task[None]] = set()
        self._connections: set[asyncio.Task[None]] = set()
        self._room = asyncio.Semaphore(_MOST_CONNECTIONS)

    @property
    def refused(self) -> list[RefusedHost]:
        return list(self._refused.values())

    async def attach(self, info: FileIO) -> None:
        """`info` is what bubblewrap's `--info-fd` writes to. Raise OSError if a grant cannot be served."""
        try:
            self._namespace, name_server = await asyncio.to_thread(_enter, info)
        except OSError:
            if self._served or self._policy != NetworkPolicy():
                raise
            return  # The command is as safe as before, and only its lookups go unnoticed.
        self._files.enter_context(self._namespace)
        _spawn(self._listeners, self._answer_lookups(self._files.enter_context(name_server)))
        for port, handler in self._served.items():
            await self._listen({Endpoint("127.0.0.1", port): handler})
        if self._policy.has_hosts:
            await self._listen({_HTTP_PROXY: partial(serve_http, self._dial)})
        for wanted in self._policy.forwarded:
            for host in [wanted.host] if wanted.address else ["127.0.0.1", "::1"]:
                with contextlib.suppress(OSError):  # IPv6 may be off, or the port may be named twice.
                    await self._listen({Endpoint(host, wanted.port): self._relay_to(wanted)})

    async def close(self) -> None:
        with self._files:
            try:
                if self._connections:  # A command may end before its last bytes have been passed on.
                    await asyncio.wait(self._connections, timeout=_DRAIN_SECONDS)
            finally:
                tasks = [*self._listeners, *self._connections]
                for task in tasks:
                    task.cancel()
                await asyncio.gather(*tasks, return_exceptions=True)

    def explain(self, output: str) -> None:
        """Name the owner's services that a failed command missed. Its own loopback never asks the proxy."""
        if ports := unreached_ports(output) - {each.port for each in self._policy.forwarded}:
            listening = {
                each.laddr[1] for each in psutil.net_connections("tcp") if each.laddr and not each.raddr
            }
            local = LocalNetwork(own_ports=list(self._own_ports()))
            for port in sorted(ports & listening):
                self._note(self._policy.refuse_address(Endpoint("localhost", port), _LOOPBACK, local))

    async def _answer_lookups(self, server: socket.socket) -> None:
        loop = asyncio.get_running_loop()
        while True:
            packet, sender = await loop.sock_recvfrom(server, 4096)
            if question := dns.read_question(packet):
                address = await self._address_of(question)
                with contextlib.suppress(OSError):
                    server.sendto(question.answer(address), sender)
            await asyncio.sleep(0)  # A flood of packets must not starve the worker's other tasks.

    async def _address_of(self, question: dns.Question) -> IPv4Address | None:
        name = question.name.lower()
        if not name or name == socket.gethostname().lower() or name.endswith(".arpa"):
            return None
        if Endpoint(name).is_loopback:
            return _LOOPBACK
        ports = self._policy.ports_of(name)
        if ports and name not in self._addresses and len(self._addresses) < _MOST_HOSTS:
            address = self._addresses[name] = _FIRST_HOST + len(self._addresses)
            relays = {Endpoint(str(address), port): self._relay_to(Endpoint(name, port)) for port in ports}
            with contextlib.suppress(OSError):  # The command's own server may have taken a port.
                await self._listen(relays)
        # After a refusal, a resolver asks again with the machine's domain added.
        is_repeat = any(question.name.startswith(f"{host}.") for host in self._refused)
        if not ports and question.wants_ipv4 and not is_repeat:
            self._note(self._policy.refuse_name(Endpoint(question.name)))
        return self._addresses.get(name)

    async def _listen(self, handlers: dict[Endpoint, Handler]) -> None:
        kinds = [(socket.AF_INET6, socket.SOCK_STREAM) if ":" in each.host else TCP for each in handlers]
        made = await asyncio.to_thread(sockets_in, self._namespace.fileno(), kinds)
        listeners = [self._files.enter_context(each) for each in made]
        for listener, (endpoint, handler) in zip(listeners, handlers.items(), strict=True):
            _bind(listener, endpoint).listen(_MOST_CONNECTIONS)
            _spawn(self._listeners, self._accept(listener, handler))

    async def _accept(self, listener: socket.socket, handler: Handler) -> None:
        while True:
            accepted, _ = await asyncio.get_running_loop().sock_accept(listener)
            _spawn(self._connections, self._serve(accepted, handler))
            await self._room.acquire()  # A command must not use up the worker's file descriptors.

    async def _serve(self, accepted: socket.socket, handler: Handler) -> None:
        try:
            client = Connection(*await asyncio.open_connection(sock=accepted))
            with contextlib.closing(client.writer), contextlib.suppress(*BROKEN):
                await handler(client)
        finally:
            self._room.release()

    def _relay_to(self, wanted: Endpoint) -> Handler:
        return partial(relay, self._dial, wanted)

    async def _dial(self, wanted: Endpoint, plain_http: bool) -> Connection:
        try:
            return await dial(wanted, self._policy, self._own_ports, plain_http)
        except RefusedError as error:
            self._note(error.refusal)
            raise
        except BROKEN as error:  # Few programs show what a proxy answers.
            reason = f"The sandbox's proxy could not reach {wanted}: {str(error) or 'no answer'}."
            self._note(RefusedHost(host=str(wanted), reason=reason))
            raise

    def _note(self, refusal: RefusedHost | None) -> None:
        if refusal and len(self._refused) < _MOST_REFUSALS:
            self._refused.setdefault(refusal.host, refusal)


def _enter(info: FileIO) -> tuple[FileIO, socket.socket]:
    if not (facts := json.loads(info.readall() or b"{}")):
        raise ProcessLookupError("bubblewrap has ended")
    with contextlib.ExitStack() as on_failure:
        namespace = on_failure.enter_context(
            FileIO(open_namespace(facts["child-pid"], facts["net-namespace"]))
        )
        name_server = _bind(on_failure.enter_context(sockets_in(namespace.fileno(), [UDP])[0]), _NAME_SERVER)
        on_failure.pop_all()
    return namespace, name_server


def _bind(made: socket.socket, endpoint: Endpoint) -> socket.socket:
    made.setsockopt(socket.SOL_IP, _IP_FREEBIND, 1)  # bubblewrap may not have brought loopback up yet.
    made.setblocking(False)
    made.bind(endpoint)
    return made


def _spawn(tasks: set[asyncio.Task[None]], work: Coroutine[Any, Any, None]) -> None:
    task = asyncio.create_task(work)
    tasks.add(task)
    task.add_done_callback(tasks.discard)
