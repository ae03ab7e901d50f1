"""Which hosts and addresses a sandbox may reach. These tests dial nothing."""

from ipaddress import IPv4Address, IPv6Address, ip_address, ip_network

import pytest
from hypothesis import given
from hypothesis import strategies as st

from loopwright.adapters.sandbox.dns import read_question
from loopwright.domain.workspace.network import (
    Endpoint,
    LocalNetwork,
    NetworkPolicy,
    classify,
    read_endpoint,
    read_pattern,
    unreached_ports,
)

SETUP = NetworkPolicy(public=True)
MACHINE = LocalNetwork(
    [ip_address("11.0.0.2")], [ip_network("11.0.0.0/24"), ip_network("2a00:1::/64")], own_ports=[7233]
)
CLASSES = {
    "public": "11.1.1.1 2a00:2::1 ::ffff:11.1.1.1 64:ff9b::b01:101 198.18.0.9",
    "loopback": "127.0.0.1 127.9.9.9 0.0.0.0 :: ::1 ::ffff:127.0.0.1 64:ff9b::7f00:1 2002:7f00:1::",
    "link-local": "169.254.169.254 fe80::1 ::ffff:169.254.1.1 168.63.129.16 100.100.100.200 fd00:ec2::254",
    "private": "10.0.0.1 172.18.0.3 192.168.1.1 100.64.0.1 fd00::1 fec0::1 2002:a00:1:: 11.0.0.2 2a00:1::7",
    "reserved": "224.0.0.1 255.255.255.255 240.0.0.1 ff02::1 ::7f00:1",
}


def allowing(*hosts):
    return NetworkPolicy(hosts=tuple(map(read_pattern, hosts)))


def refusal(policy, host, address):
    wanted = read_endpoint(host, 443)
    found = policy.refuse_name(wanted) or policy.refuse_address(wanted, ip_address(address), MACHINE)
    return found.reason if found else None


@pytest.mark.parametrize("kind", CLASSES)
def test_setup_reaches_a_name_only_at_a_public_address(kind):
    for address in CLASSES[kind].split():
        assert classify(ip_address(address), MACHINE.subnets) == kind, address
        assert (refusal(SETUP, "any.example", address) is None) == (kind == "public"), address


@given(st.ip_addresses(v=4))
def test_an_ipv4_address_keeps_its_class_inside_an_ipv6_one(address):
    number = int(address)
    for wrapped in (0xFFFF << 32 | number, 0x64FF9B << 96 | number, 0x2002 << 112 | number << 80):
        assert classify(IPv6Address(wrapped)) == classify(address)


@pytest.mark.parametrize(
    ("entry", "host", "address", "words"),
    [
        ("api.example", "API.example.", "11.1.1.1", None),
        ("api.example", "api.example", "10.0.0.1", None),
        ("api.example", "api.example", "127.0.0.1", "add 443 to `forward_ports`"),
        ("api.example", "api.example", "169.254.169.254", "link-local"),
        ("api.example", "evil-api.example", "11.1.1.1", 'add "evil-api.example" to `allow_hosts`'),
        ("api.example", "a.api.example", "11.1.1.1", "allow_hosts"),
        ("api.example", "11.1.1.1", "11.1.1.1", 'add "11.1.1.1" to'),
        ("api.example:5432", "api.example", "11.1.1.1", 'add "api.example:443" to'),
        ("*.example", "a.b.example", "11.1.1.1", None),
        ("*.example", "notexample", "11.1.1.1", "allow_hosts"),
        ("*.example", "a.example", "10.0.0.1", 'a private address. To allow it, add "a.example"'),
        ("[fd00::1]", "[fd00:0::1]:80", "fd00::1", None),
        ("me.example", "me.example:7233", "11.0.0.2", "loopwright's own server"),
        ("localhost:7233", "localhost:7233", "::1", "loopwright's own server"),
    ],
)
def test_allow_hosts(entry, host, address, words):
    found = refusal(allowing(entry), host, address)
    assert found is None if words is None else words in found


def test_an_allowed_name_for_this_machine_reaches_a_forwarded_port():
    policy = NetworkPolicy(hosts=(Endpoint("dev.test"),), trusted=(Endpoint("localhost", 8000),))
    assert refusal(policy, "dev.test:8000", "127.0.0.1") is None
    assert refusal(policy, "dev.test:8001", "127.0.0.1")


@pytest.mark.parametrize(
    "said",
    [
        'connection to server at "localhost" (127.0.0.1), port 5432 failed: Connection refused',
        "Error: connect ECONNREFUSED ::1:5432",
        "curl: (7) Failed to connect to localhost port 5432 after 0 ms: Couldn't connect to server",
        "HTTPConnectionPool(host='localhost', port=5432): [Errno 111] Connection refused",
    ],
)
def test_a_port_that_did_not_answer_is_read_from_the_output(said):
    assert 5432 in unreached_ports(f"listening on localhost:8000\n{said}")
    assert 8000 not in unreached_ports(f"listening on localhost:8000\n{said}")


def test_an_index_is_reached_wherever_it_is_but_only_on_its_port():
    policy = NetworkPolicy(public=True, trusted=(Endpoint("index.example", 443),))
    assert not refusal(policy, "index.example", "10.0.0.1")
    assert not refusal(policy, "index.example", "127.0.0.1")
    assert refusal(policy, "index.example:22", "10.0.0.1")


@given(st.text("ab.:*[]/@ 019\n\0é", max_size=12) | st.text(max_size=12))
def test_an_entry_is_refused_or_reads_back_the_same(text):
    try:
        entry = read_pattern(text)
    except ValueError as error:
        assert repr(text) in str(error)
    else:
        assert read_pattern(str(entry)) == entry and str(entry).isprintable()


@given(st.binary(max_size=40))
def test_any_packet_is_ignored_or_answered_under_its_own_id(packet):
    if question := read_question(packet):
        answer = question.answer(IPv4Address("127.77.0.1"))
        assert answer[:2] == packet[:2] and read_question(answer).name == question.name
