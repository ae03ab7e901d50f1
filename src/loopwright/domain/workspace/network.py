"""Decides which hosts and addresses a sandboxed command may reach through the proxy."""

import contextlib
import re
from collections.abc import Collection, Iterable
from dataclasses import dataclass
from ipaddress import IPv4Address, IPv4Network, IPv6Address, IPv6Network, ip_address, ip_network
from typing import Annotated, Literal, NamedTuple
from urllib.parse import urlsplit

from pydantic import AfterValidator, Field

from loopwright.domain.common.names import StoredResult

Address = IPv4Address | IPv6Address
Network = IPv4Network | IPv6Network
AddressClass = Literal["public", "private", "loopback", "link-local", "reserved"]
Port = Annotated[int, Field(ge=1, le=65535, strict=True)]

_NAME = re.compile(r"(?=.{1,253}$)[\w-]{1,63}(\.[\w-]{1,63})*\.?", re.ASCII)
_NO_ANSWER = re.compile(r"refused|(?:could ?n.t|can ?n?.t|failed to|unable to) connect", re.IGNORECASE)
_LOCALHOST = re.compile(r"localhost|127\.0\.0\.1|::1")
_PORT = re.compile(r"(?::|\bport[ =]|', )(\d{2,5})\b")
_USUAL_PORTS = (22, 80, 443, 9418)
_NAT64 = ip_network("64:ff9b::/96")
_CLOUD_METADATA = tuple(map(ip_address, ("168.63.129.16", "100.100.100.200", "192.0.0.192", "fd00:ec2::254")))
# No private network uses these ranges. VPN clients and gateways give them out in place of public addresses.
_FOR_PUBLIC_HOSTS = tuple(map(ip_network, ("198.18.0.0/15", "198.51.100.0/24", "203.0.113.0/24")))
_ALLOW = 'To allow it, add "{}" to `allow_hosts` in the owner\'s config.toml.'


class Endpoint(NamedTuple):
    host: str
    port: int | None = None
    """None stands for any port."""

    def __str__(self) -> str:
        host = f"[{self.host}]" if ":" in self.host else self.host
        return f"{host}:{self.port}" if self.port else host

    @property
    def address(self) -> Address | None:
        """Return the host as an address, unless it is a name."""
        with contextlib.suppress(ValueError):
            return ip_address(self.host)
        return None

    @property
    def is_loopback(self) -> bool:
        """Tell whether the host means loopback without being looked up."""
        if address := self.address:
            return classify(address) == "loopback"
        return f".{_canonical(self.host)}".endswith(".localhost")


class RefusedHost(StoredResult):
    stored_kind = "RefusedHost"

    host: str
    reason: str
    """This says why, and names any setting that would allow it."""


class LocalNetwork(NamedTuple):
    """What the decisions need to know of the machine."""

    addresses: Collection[Address] = ()
    subnets: Collection[Network] = ()
    own_ports: Collection[int] = ()
    """Temporal and the store listen on these."""


@dataclass(frozen=True)
class NetworkPolicy:
    public: bool = False
    """Any public address may be reached."""
    hosts: tuple[Endpoint, ...] = ()
    """These come from `allow_hosts`. A name may lead to a private address, and a wildcard may not."""
    trusted: tuple[Endpoint, ...] = ()
    """The owner's forwarded ports and package indexes may lead to any address."""

    @property
    def has_hosts(self) -> bool:
        """Tell whether anything but the owner's loopback may be reached."""
        return self.public or not all(each.is_loopback for each in (*self.hosts, *self.trusted))

    @property
    def forwarded(self) -> list[Endpoint]:
        """List what is shown on the sandbox's loopback, since programs never ask a proxy for that."""
        return list(dict.fromkeys(each for each in (*self.trusted, *self.hosts) if each.is_loopback))

    def ports_of(self, name: str) -> list[int]:
        """List the ports of a host that programs reach even if they ignore the proxy variables."""
        named = [each.port for each in (*self.hosts, *self.trusted) if _names(each.host, name)]
        usual = _USUAL_PORTS if self.public or None in named else ()
        return sorted({*filter(None, named), *usual})

    def refuse_name(self, wanted: Endpoint) -> RefusedHost | None:
        """Decide before any lookup, since a lookup itself can carry data out."""
        if _matching((*self.hosts, *self.trusted), wanted):
            return None
        if wanted.is_loopback:
            return self._refusal_for(wanted, "loopback")
        if self.public:
            return None
        other_port = any(_names(each.host, wanted.host) for each in self.hosts)
        entry = wanted if other_port else Endpoint(wanted.host)
        return _refused(entry, f". {_ALLOW.format(entry)}")

    def refuse_address(self, wanted: Endpoint, address: Address, local: LocalNetwork) -> RefusedHost | None:
        """Decide on the address that would be dialled, for a host that `refuse_name` let through."""
        kind = classify(address, local.subnets)
        if wanted.port in local.own_ports and (kind == "loopback" or _unwrapped(address) in local.addresses):
            return _refused(wanted, ": that is loopwright's own server, which no setting allows.")
        exact = [each for each in _matching(self.hosts, wanted) if not each.host.startswith("*")]
        if kind == "public" or _matching(self.trusted, wanted):
            return None
        is_forwarded = kind == "loopback" and wanted.port in [each.port for each in self.forwarded]
        if exact and (kind == "private" or is_forwarded or wanted.address):
            return None
        return self._refusal_for(wanted, kind)

    def _refusal_for(self, wanted: Endpoint, kind: AddressClass) -> RefusedHost:
        if kind != "loopback":
            remedy = f" {_ALLOW.format(Endpoint(wanted.host))}" if kind == "private" else ""
            return _refused(Endpoint(wanted.host), f", which is a {kind} address.{remedy}")
        port = wanted.port or "its port"
        remedy = f"To allow it, add {port} to `forward_ports` in the owner's config.toml."
        if self.public:  # `setup` gets no forwarded ports.
            remedy = _ALLOW.format(Endpoint("localhost", wanted.port))
        return _refused(wanted, f", which is this machine. {remedy}")


def classify(address: Address, subnets: Iterable[Network] = ()) -> AddressClass:
    """An address on one of the machine's own `subnets` is private, as on an IPv6 home network."""
    address = _unwrapped(address)
    if address.is_loopback or address.is_unspecified:  # Dialling 0.0.0.0 reaches loopback.
        return "loopback"
    if address.is_link_local or address in _CLOUD_METADATA:
        return "link-local"
    if address.is_multicast or address.is_reserved:
        return "reserved"
    is_site_local = isinstance(address, IPv6Address) and address.is_site_local
    if is_site_local or any(address in subnet for subnet in subnets):
        return "private"
    return "public" if address.is_global or any(address in each for each in _FOR_PUBLIC_HOSTS) else "private"


def read_endpoint(text: str, default_port: int | None = None) -> Endpoint:
    """Read `host`, `host:port` or `[address]:port`. Raise ValueError for anything else."""
    match = re.fullmatch(r"(?:\[([0-9A-Fa-f:.]+)\]|([^:]+))(?::([0-9]{1,5}))?", text)
    if match and 0 < int(match[3] or 1) < 65536:
        found = Endpoint(match[1] or match[2], int(match[3]) if match[3] else default_port)
        if found.address or is_host_name(found.host):
            return found
    raise ValueError(f"{text[:80]!r} is not a host")


def is_host_name(text: str) -> bool:
    return bool(_NAME.fullmatch(text))


def endpoint_of(url: str) -> Endpoint:
    """Raise ValueError unless it is an HTTP or HTTPS URL."""
    parts = urlsplit(url)
    if parts.scheme not in ("http", "https"):
        raise ValueError(f"{parts.scheme[:20]!r} is neither http nor https")
    return read_endpoint(parts.netloc.rpartition("@")[2], 80 if parts.scheme == "http" else 443)


def unreached_ports(output: str) -> set[int]:
    """Return the ports of localhost to which a command says that it could not connect."""
    lines = (line for line in output.splitlines() if _NO_ANSWER.search(line) and _LOCALHOST.search(line))
    return {int(port) for line in lines for port in _PORT.findall(line)}


def read_pattern(text: str) -> Endpoint:
    """Read an entry of `allow_hosts`."""
    wildcard = "*." if text.startswith("*.") else ""
    try:
        host, port = found = read_endpoint(text.removeprefix(wildcard))
    except ValueError:
        forms = '"example.com", "*.example.com", "example.com:5432" or "[fd00::1]"'
        raise ValueError(
            f"{text[:80]!r} is not a host; write it like {forms}, with no scheme or path"
        ) from None
    if found.is_loopback and (wildcard or not port):
        raise ValueError(f"{text!r} is this machine; name its ports in `forward_ports` instead")
    if wildcard and found.address:
        raise ValueError(f"{text!r} has a wildcard before an address; name each address")
    return Endpoint(wildcard + host, port)


HostPattern = Annotated[str, AfterValidator(lambda text: str(read_pattern(text.strip())))]


def _matching(patterns: Iterable[Endpoint], wanted: Endpoint) -> list[Endpoint]:
    return [each for each in patterns if each.port in (None, wanted.port) and _names(each.host, wanted.host)]


def _names(pattern: str, host: str) -> bool:
    pattern, host = _canonical(pattern), _canonical(host)
    return host.endswith(pattern[1:]) if pattern.startswith("*.") else host == pattern


def _canonical(host: str) -> str:
    return str(Endpoint(host).address or host.lower().removesuffix("."))


def _unwrapped(address: Address) -> Address:
    """Return the IPv4 address that an IPv6 one leads to, if any."""
    if isinstance(address, IPv4Address):
        return address
    translated = IPv4Address(int(address) & 0xFFFFFFFF) if address in _NAT64 else None
    return address.ipv4_mapped or address.sixtofour or translated or address


def _refused(endpoint: Endpoint, rest: str) -> RefusedHost:
    return RefusedHost(host=str(endpoint), reason=f"The sandbox refused {endpoint}{rest}")
