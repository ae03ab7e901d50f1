"""Opens the connections that the proxy makes for a command, directly or through the owner's own proxy."""

import asyncio
import base64
import contextlib
import socket
from collections.abc import Callable, Iterable
from ipaddress import ip_address, ip_network
from typing import NamedTuple
from urllib.parse import unquote, urlsplit
from urllib.request import getproxies_environment, proxy_bypass

import psutil

from loopwright.domain.workspace.network import (
    Address,
    Endpoint,
    LocalNetwork,
    NetworkPolicy,
    RefusedHost,
    classify,
    endpoint_of,
)

END_OF_HEAD = b"\r\n\r\n"
_CONNECT_SECONDS = 30
_HEAD_START_SECONDS = 0.25


class RefusedError(Exception):
    def __init__(self, refusal: RefusedHost) -> None:
        self.refusal = refusal


class Connection(NamedTuple):
    reader: asyncio.StreamReader
    writer: asyncio.StreamWriter
    proxy_headers: list[tuple[bytes, bytes]] | None = None
    """If set, the other end is the owner's proxy, which takes a whole URL and these headers."""


async def dial(
    wanted: Endpoint, policy: NetworkPolicy, own_ports: Callable[[], Iterable[int]], plain_http: bool = False
) -> Connection:
    """Raise RefusedError or OSError. There is one lookup, so the address checked is the one dialled."""
    if refusal := policy.refuse_name(wanted):
        raise RefusedError(refusal)
    upstream = _owners_proxy(wanted, plain_http)
    async with asyncio.timeout(_CONNECT_SECONDS):
        try:
            addresses = await resolve(wanted)
        except socket.gaierror:
            if not upstream:
                raise
            # Often only a proxy can look up outside names.
            return await _through(upstream, wanted, plain_http)
        local = await asyncio.to_thread(_local_network, own_ports)
        refusals = {address: policy.refuse_address(wanted, address, local) for address in addresses}
        allowed = [address for address, refusal in refusals.items() if not refusal]
        refusal = next(filter(None, refusals.values()), None)
        # The owner's proxy chooses among the addresses by itself, so it gets a name only if all are allowed.
        if refusal and (upstream or not allowed):
            raise RefusedError(refusal)
        if upstream and not any(classify(address) == "loopback" for address in allowed):
            return await _through(upstream, wanted, plain_http)
        return await _connect_to_first(allowed, wanted.port)


async def resolve(wanted: Endpoint) -> list[Address]:
    if wanted.address:
        return [wanted.address]
    if wanted.is_loopback:
        return [ip_address("127.0.0.1"), ip_address("::1")]
    found = await asyncio.get_running_loop().getaddrinfo(wanted.host, None, type=socket.SOCK_STREAM)
    return list(dict.fromkeys(ip_address(each[4][0]) for each in found))


def _local_network(own_ports: Callable[[], Iterable[int]]) -> LocalNetwork:
    addresses, subnets = [], []
    for each in (each for interface in psutil.net_if_addrs().values() for each in interface):
        if each.family in (socket.AF_INET, socket.AF_INET6):
            address = ip_address(each.address.partition("%")[0])
            # The other addresses of a tunnel are not neighbours of this machine.
            is_alone = each.ptp or not each.netmask
            bits = address.max_prefixlen if is_alone else int(ip_address(each.netmask or 0)).bit_count()
            addresses.append(address)
            subnets.append(ip_network((address, bits), strict=False))
    return LocalNetwork(addresses, subnets, list(own_ports()))


async def _connect_to_first(addresses: list[Address], port: int | None) -> Connection:
    """Start on each address a moment after the last, since a route that is broken may never answer."""

    async def connect(delay: float, address: Address) -> Connection:
        await asyncio.sleep(delay)
        return Connection(*await asyncio.open_connection(str(address), port))

    tries = [asyncio.create_task(connect(n * _HEAD_START_SECONDS, each)) for n, each in enumerate(addresses)]
    winner = None
    try:
        for attempt in asyncio.as_completed(tries):
            with contextlib.suppress(OSError):
                return (winner := await attempt)
        return tries[0].result()
    finally:
        for task in tries:
            if not (task.cancel() or task.cancelled() or task.exception()) and task.result() is not winner:
                task.result().writer.close()


def _owners_proxy(wanted: Endpoint, plain_http: bool) -> str | None:
    proxies = getproxies_environment()
    url = proxies.get("http" if plain_http or wanted.port == 80 else "https")
    if not url or wanted.is_loopback or proxy_bypass(str(wanted)):
        return None
    return url if "://" in url else f"http://{url}"


async def _through(url: str, wanted: Endpoint, plain_http: bool) -> Connection:
    """Any password for the owner's proxy is added here, so that no command sees it."""
    try:
        proxy, parts = endpoint_of(url), urlsplit(url)
    except ValueError:
        raise OSError("HTTP_PROXY and HTTPS_PROXY must be http:// or https:// URLs") from None
    login = unquote(f"{parts.username}:{parts.password or ''}").encode()
    headers = [(b"Proxy-Authorization", b"Basic " + base64.b64encode(login))] if parts.username else []
    reader, writer = await asyncio.open_connection(proxy.host, proxy.port, ssl=parts.scheme == "https")
    if plain_http:
        return Connection(reader, writer, headers)
    with contextlib.ExitStack() as on_failure:
        on_failure.callback(writer.close)
        lines = [f"CONNECT {wanted} HTTP/1.1".encode(), f"Host: {wanted}".encode(), *map(b": ".join, headers)]
        writer.write(b"\r\n".join(lines) + END_OF_HEAD)
        status = (await reader.readuntil(END_OF_HEAD))[9:12]
        if status != b"200":
            raise OSError(f"the owner's proxy answered {status.decode(errors='replace')}")
        on_failure.pop_all()
    return Connection(reader, writer)
