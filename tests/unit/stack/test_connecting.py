"""Where a cluster is, and what a failed connection to it says."""

import asyncio
import socket

import pytest

from loopwright.adapters.stack.cluster import Cluster
from loopwright.adapters.temporal.connecting import connect
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings, load_settings


async def reach(port, home, monkeypatch):
    monkeypatch.setenv("TEMPORAL_ADDRESS", address := f"127.0.0.1:{port}")
    settings = load_settings(home=home)
    await connect(settings, Cluster(settings), address)


async def test_a_port_with_no_server_is_named_in_words(tmp_path, monkeypatch):
    with socket.socket() as unheard, pytest.raises(LoopwrightError, match="nothing listens there"):
        unheard.bind(("127.0.0.1", 0))
        await reach(unheard.getsockname()[1], tmp_path, monkeypatch)


async def test_an_api_key_for_a_server_without_tls_is_explained(tmp_path, monkeypatch):
    async def refuse(reader, writer):
        await reader.read(4096)
        writer.write(b"HTTP/1.1 400 Bad Request\r\n\r\n")
        await reader.read()
        writer.close()

    monkeypatch.setenv("TEMPORAL_API_KEY", "dummy")
    async with await asyncio.start_server(refuse, "127.0.0.1", 0) as server:
        with pytest.raises(LoopwrightError, match="does not speak TLS"):
            await reach(server.sockets[0].getsockname()[1], tmp_path, monkeypatch)


@pytest.mark.parametrize(
    ("address", "database", "ports"),
    [
        ("example.com:443", None, [443]),
        ("localhost:7233", "postgresql://me@localhost/db", [7233, 5432]),
        ("localhost:7233", "postgresql://me@localhost/db?port=6432", [7233, 6432]),
        ("localhost:7233", "postgresql://me@/db?host=a:6001&host=b:6002", [7233, 6001, 6002]),
    ],
)
def test_a_clusters_ports_are_its_servers_and_its_databases(address, database, ports):
    assert Cluster(Settings(database_url=database), {"TEMPORAL_ADDRESS": address}).ports() == ports
