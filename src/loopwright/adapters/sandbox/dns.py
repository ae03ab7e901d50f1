"""The little of DNS (RFC 1035) that a sandbox's name server needs."""

import struct
from ipaddress import IPv4Address
from typing import NamedTuple

from loopwright.domain.workspace.network import is_host_name

_HEADER_BYTES = 12
_IPV4 = b"\0\1\0\1"  # This is type A in class IN.
_ANSWERED, _NO_SUCH_NAME = 0x8180, 0x8183
_THE_NAME_ASKED = b"\xc0\x0c"
_SECONDS_TO_KEEP = 60


class Question(NamedTuple):
    name: str
    wants_ipv4: bool
    packet: bytes

    def answer(self, address: IPv4Address | None) -> bytes:
        """With no address, say that the name does not exist. It has no records of other types."""
        record = b""
        if address and self.wants_ipv4:
            record = _THE_NAME_ASKED + _IPV4 + struct.pack("!IH", _SECONDS_TO_KEEP, 4) + address.packed
        counts = struct.pack("!5H", _ANSWERED if address else _NO_SUCH_NAME, 1, bool(record), 0, 0)
        return self.packet[:2] + counts + self.packet[_HEADER_BYTES:] + record


def read_question(packet: bytes) -> Question | None:
    """Return None for a packet that holds no question. A name that no host could have is left empty."""
    labels, at = [], _HEADER_BYTES
    while at < len(packet) and packet[at]:
        labels.append(packet[at + 1 : at + 1 + packet[at]].decode(errors="replace"))
        at += 1 + packet[at]
    if at + 5 > len(packet):
        return None
    name = ".".join(labels)
    return Question(name if is_host_name(name) else "", packet[at + 1 : at + 5] == _IPV4, packet[: at + 5])
