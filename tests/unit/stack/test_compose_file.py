"""What infra/compose.yaml promises, as far as that can be seen without Docker."""

import re

from harness import CHECKOUT
from ruamel.yaml import YAML

from loopwright.domain.runs.context import SEARCH_ATTRIBUTES
from loopwright.settings import Settings

INFRA = CHECKOUT / "infra"
SERVICES = YAML(typ="safe", pure=True).load(INFRA / "compose.yaml")["services"]
SECRET = re.compile("PASSWORD|PWD|KEY|TOKEN|SECRET")
OPTIONAL = ("GITHUB_TOKEN", "LOOPWRIGHT_WEBHOOK_SECRET")


def test_no_secret_has_a_default():
    variables = [pair for service in SERVICES.values() for pair in service["environment"].items()]
    assert "POSTGRES_PASSWORD" in dict(variables)
    for name, value in variables:
        assert not re.search("://[^/]*:[^/]*@", value), name
        if SECRET.search(name):
            assert re.fullmatch(r"\$\{\w+:-}" if name in OPTIONAL else r"\$\{\w+:\?[^}]*}", value), name

    example = re.findall(r"^(\w+)=(.+)", (INFRA / ".env.example").read_text(), re.MULTILINE)
    assert [name for name, _ in example if SECRET.search(name)] == []


def test_nothing_is_published_beyond_loopback():
    ports = [port for service in SERVICES.values() for port in service.get("ports", [])]
    assert ports and all(re.fullmatch(r"127\.0\.0\.1:\d+:\d+", port) for port in ports)
    assert not any("network_mode" in service for service in SERVICES.values())


def test_a_worker_is_given_time_to_drain():
    worker = SERVICES["worker"]
    drain, grace = (
        Settings(drain_timeout=text).drain_timeout
        for text in (worker["environment"]["LOOPWRIGHT_DRAIN_TIMEOUT"], worker["stop_grace_period"])
    )
    assert grace > drain


def test_the_namespace_gets_every_search_attribute():
    named = re.findall(r"Loopwright\w+", (INFRA / "temporal-setup").read_text())
    assert sorted(named) == sorted(SEARCH_ATTRIBUTES)
