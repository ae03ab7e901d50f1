"""A cluster behind mutual TLS: the development server, with a proxy before it."""

import asyncio
import contextlib
import os
import ssl

import pytest
import trustme

from loopwright import LoopwrightError
from loopwright.adapters.stack.cluster import stack_for
from loopwright.adapters.temporal.connecting import connect
from loopwright.settings import load_settings


@pytest.fixture
async def proxy(temporal_address, tmp_path):
    """Its address. Its authority and a client's certificate are in `tmp_path`."""
    authority = trustme.CA()
    authority.cert_pem.write_to_path(tmp_path / "authority.pem")
    client = authority.issue_cert("worker.test")
    client.cert_chain_pems[0].write_to_path(tmp_path / "client.pem")
    client.private_key_pem.write_to_path(tmp_path / "client.key")
    tls = ssl.SSLContext(ssl.PROTOCOL_TLS_SERVER)
    tls.verify_mode = ssl.CERT_REQUIRED
    tls.set_alpn_protocols(["h2"])
    authority.configure_trust(tls)
    authority.issue_cert("cluster.test").configure_cert(tls)
    pipes = []

    async def pipe(reader, writer):
        with contextlib.closing(writer), contextlib.suppress(OSError):
            while data := await reader.read(65536):
                writer.write(data)

    async def relay(reader, writer):
        replies, requests = await asyncio.open_connection(*temporal_address.split(":"))
        pipes.extend(map(asyncio.create_task, (pipe(reader, requests), pipe(replies, writer))))

    server = await asyncio.start_server(relay, "127.0.0.1", 0, ssl=tls)
    yield f"127.0.0.1:{server.sockets[0].getsockname()[1]}"
    server.close()
    for each in pipes:
        each.cancel()
    await asyncio.gather(*pipes, return_exceptions=True)


async def reach(home, monkeypatch, variables):
    with monkeypatch.context() as patch:
        for name, value in variables.items():
            patch.setenv(f"TEMPORAL_{name}", os.fspath(value))
        settings = load_settings(home=home)
        cluster = stack_for(settings)
        return await connect(settings, cluster, "the proxy")


async def test_temporals_variables_give_mutual_tls_and_each_fault_is_named(proxy, tmp_path, monkeypatch):
    plain = {"ADDRESS": proxy}
    trusting = plain | {"TLS_SERVER_CA_CERT_PATH": tmp_path / "authority.pem"}
    anonymous = trusting | {"TLS_SERVER_NAME": "cluster.test"}
    known = {"TLS_CLIENT_CERT_PATH": tmp_path / "client.pem", "TLS_CLIENT_KEY_PATH": tmp_path / "client.key"}

    client = await reach(tmp_path, monkeypatch, anonymous | known)
    assert await client.service_client.check_health()
    for variables, cause in (
        (plain, "it wants TLS"),
        (plain | known, "unknown authority"),
        (trusting | known, "for another name"),
        (anonymous, "a client certificate is missing"),
    ):
        with pytest.raises(LoopwrightError, match=cause):
            await reach(tmp_path, monkeypatch, variables)


async def test_a_profile_gives_the_address_and_the_certificates(proxy, tmp_path, monkeypatch):
    (tmp_path / "temporal.toml").write_text(f"""
        [profile.ours]
        address = "{proxy}"
        [profile.ours.tls]
        server_name = "cluster.test"
        server_ca_cert_path = "{tmp_path}/authority.pem"
        client_cert_path = "{tmp_path}/client.pem"
        client_key_path = "{tmp_path}/client.key"
    """)
    client = await reach(
        tmp_path, monkeypatch, {"CONFIG_FILE": tmp_path / "temporal.toml", "PROFILE": "ours"}
    )
    assert client.service_client.config.target_host == proxy and await client.service_client.check_health()
