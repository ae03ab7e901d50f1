"""What lacks an extra is refused before any spend, or waits for it, and is told how to install it."""

import json
import sys
from datetime import UTC, datetime
from importlib.metadata import PathDistribution

import pytest
from temporalio.exceptions import ApplicationError

from loopwright.adapters.host import extras
from loopwright.adapters.host.machine import Host
from loopwright.adapters.llm.connectors import Connectors
from loopwright.adapters.stack.missing_extras import missing_extras
from loopwright.client.session import make_request
from loopwright.domain.common.errors import LoopwrightError, Unavailable
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.editor.cli import mcp
from loopwright.features.routines.schema.definitions import AppliedRoutine, Routine
from loopwright.features.scripting.io.engine import Engine
from loopwright.features.scripting.schema import ScriptRequest
from loopwright.settings import Settings


def uninstall(monkeypatch):
    for module in ("mcp", "pydantic_monty"):
        monkeypatch.setitem(sys.modules, module, None)


RECEIPT = '[tool]\nrequirements = [{ name = "loopwright", extras = ["vision"] }]'
WITH_ANOTHER = RECEIPT.replace("}]", '}, { name = "codec" }]')
GIT = {"url": "https://example.com/l.git", "vcs_info": {"vcs": "git", "commit_id": "abc"}}
UV_PIP = f"uv pip install --python {sys.executable} mcp<3"


@pytest.mark.parametrize(
    ("files", "source", "has_pip", "command"),
    [
        ({}, GIT, True, f"{sys.executable} -m pip install mcp<3"),
        ({}, GIT, False, UV_PIP),
        ({"pipx_metadata.json": "{}"}, GIT, True, "pipx inject venv mcp<3"),
        (
            {"uv-receipt.toml": RECEIPT},
            GIT,
            False,
            f"uv tool install loopwright[mcp,vision] @ git+{GIT['url']}@abc",
        ),
        (
            {"uv-receipt.toml": RECEIPT},
            {"url": "file:///"},
            False,
            "uv tool install loopwright[mcp,vision] @ file:///",
        ),
        ({"uv-receipt.toml": RECEIPT}, {"url": "file:///no/such/clone"}, False, UV_PIP),
        ({"uv-receipt.toml": WITH_ANOTHER}, GIT, False, UV_PIP),
    ],
)
def test_the_advice_fits_the_installer(tmp_path, monkeypatch, files, source, has_pip, command):
    declared = (
        'Requires-Dist: rich\nRequires-Dist: mcp<3; extra == "mcp"\nRequires-Dist: mypy; extra == "dev"\n'
    )
    (prefix := tmp_path / "venv").mkdir()
    for name, text in (files | {"METADATA": declared, "direct_url.json": json.dumps(source)}).items():
        (prefix / name).write_text(text)
    monkeypatch.setattr(sys, "prefix", str(prefix))
    monkeypatch.setattr(extras, "distribution", lambda _: PathDistribution(prefix))
    monkeypatch.setattr(extras, "find_spec", lambda _: has_pip)
    assert " ".join(extras.install_command("mcp")) == command


async def test_a_start_that_needs_one_is_refused(activities, monkeypatch):
    uninstall(monkeypatch)
    host, asked = Host(Settings(home=activities.home)), {"goal": "x", "repo": str(activities.repo)}
    host.prepare(make_request(GoalRequest, **asked, connectors=["web_search"]))
    with pytest.raises(LoopwrightError, match="The connector wiki needs the `mcp` extra"):
        host.prepare(make_request(GoalRequest, **asked, connectors=["wiki"]))
    with pytest.raises(LoopwrightError, match="A script needs the `scripts` extra") as refused:
        host.prepare(make_request(ScriptRequest, **asked, task="x"))
    assert not isinstance(refused.value, Unavailable)
    with pytest.raises(LoopwrightError, match="`mcp` extra"):
        mcp()


async def test_a_run_under_way_waits_and_then_goes_on(activities, monkeypatch):
    async def no_tools(*_):
        return []

    monkeypatch.setattr(Connectors, "describe", no_tools)
    run = await activities.open(connectors=["wiki"])
    with monkeypatch.context() as upgraded:
        uninstall(upgraded)
        with pytest.raises(ApplicationError, match="`mcp` extra") as waiting:
            await run.converse()
        assert waiting.value.type == Unavailable.failure_type
        with pytest.raises(Unavailable, match="`scripts` extra"):
            await Engine().check(None)
    await run.converse()
    assert activities.show(await run.save(), "answer.txt") == "42"


async def test_settings_and_stored_routines_name_what_they_lack(activities, monkeypatch):
    fixed = {"repo": "/repo", "branch": "main", "timezone": "UTC", "active_since": datetime.now(UTC)}
    for name, kind, connectors in [("a", "goal", []), ("b", "goal", ["wiki"]), ("c", "script", [])]:
        own = {"routine": Routine(run={"kind": kind}), "options": Options(connectors=connectors)}
        await activities.store.put_routine(AppliedRoutine(name=name, toolchain=Toolchain(), **own, **fixed))
    settings = Settings(home=activities.home, repos={"/api": Options(connectors=["tickets"])})
    assert missing_extras(settings) == []
    uninstall(monkeypatch)
    assert [line.partition(" extra.")[0] for line in missing_extras(settings)] == [
        "The connector tickets needs the `mcp`",
        "The routine b needs the `mcp`",
        "The routine c needs the `scripts`",
    ]
