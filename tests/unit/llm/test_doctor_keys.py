"""What `doctor` says about the key, and `doctor --live` about each model."""

import asyncio
import json
from dataclasses import replace

import pytest
from in_process import run_here

from loopwright.adapters.llm import probe
from loopwright.adapters.stack import doctor
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import NOT_ACCEPTED
from loopwright.settings import Settings, load_settings
from loopwright.testing import Fault, StandIn, after_trying, bash, refusal, verdict

WORKS = after_trying(verdict)
FIRST = "claude-haiku-5-5"


@pytest.fixture
def model(monkeypatch, tmp_path):
    with StandIn(WORKS) as server:
        monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
        monkeypatch.setenv("ANTHROPIC_API_KEY", server.api_key)
        monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))
        yield server
    assert server.rejections == []


async def faults(**settings):
    return [text async for ok, text in probe.probe_models(Settings(**settings)) if not ok]


def test_only_live_tries_each_model_and_says_what_it_spent(model, tmp_path):
    run_here(tmp_path, "doctor")
    assert model.requests == []

    found = json.loads(run_here(tmp_path, "doctor", "--live", "--json").stdout)["checks"]
    *tried, spent = [each for each in found if each["name"] == "models"]
    assert len(tried) == 6 and all(each["ok"] for each in tried)
    assert {request.model for request in model.requests} == set(Settings().lineup.models)
    assert all(request.schema and "bash" in request.tools for request in model.requests)
    assert spent["detail"].startswith("spent $0.0") and spent["detail"].endswith("at most $0.25")


@pytest.mark.parametrize(
    ("script", "words"),
    [
        (Fault(404, message="model: not found"), "`tiers`"),
        (Fault(529), "Try again later"),
        (refusal(), "refused"),
        ("Hello.", "called no tool"),
        (after_trying("It passes."), "structured output"),
        (replace(bash("ls"), stop_reason="max_tokens"), "cut off"),
    ],
)
async def test_a_model_that_fails_is_named_and_the_others_are_tried(model, script, words):
    model.script = lambda request: script if request.model == FIRST else WORKS
    [fault] = await faults()
    assert fault.startswith(FIRST) and words in fault and len(model.requests) > 10


@pytest.mark.parametrize(
    ("script", "remedy"),
    [
        (Fault(401), "Put the key"),
        (Fault(402), "Raise its limit"),
        (Fault(400, message="anthropic-workspace-id is required"), "`workspace_id`"),
        (Fault(200, body="<html></html>"), "ANTHROPIC_BASE_URL"),
    ],
)
async def test_a_fault_that_all_models_share_is_named_once(model, script, remedy):
    model.script = script
    [fault] = await faults()
    assert remedy in fault and "resume" not in fault and len(model.requests) == 1


async def test_missing_retention_is_named_and_its_remedy_works(model):
    model.retention = False
    assert ['retention = "zero"' in fault for fault in await faults()] == [True, True]
    assert await faults(retention="zero") == []


async def test_the_spend_is_bounded(model):
    def dearly(request):
        return replace(WORKS(request), usage={"input_tokens": 2000, "output_tokens": request.max_tokens})

    model.script = dearly
    *findings, (_, spent) = [each async for each in probe.probe_models(Settings())]
    assert any("could cost too much" in text for _, text in findings)
    assert 0.1 < float(spent.split()[1].lstrip("$")) <= 0.25


@pytest.mark.parametrize(
    ("variables", "cause"),
    [
        ({"ANTHROPIC_API_KEY": "secret key"}, "a space"),
        ({"ANTHROPIC_API_KEY": "sk-ant-admin-secret"}, "Admin API key"),
        ({"ANTHROPIC_BASE_URL": "secret.example"}, "https://"),
        ({"ANTHROPIC_API_KEY": "", "LOOPWRIGHT_API_KEY_COMMAND": "echo secret; exit 3"}, "exited with 3"),
    ],
)
def test_a_key_that_cannot_work_is_a_fault_without_a_call(model, monkeypatch, variables, cause):
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    with pytest.raises(LoopwrightError, match=cause) as raised:
        doctor._key(load_settings(), live=False)
    assert "secret" not in str(raised.value)


async def test_a_key_that_the_api_has_turned_down_is_a_fault(activities):
    run = await activities.open()
    await activities.store.write(lambda tx: tx.records.amend(run.key, status="waiting", reason=NOT_ACCEPTED))
    with pytest.raises(LoopwrightError, match=f"{run.run.id} is waiting"):
        await asyncio.to_thread(doctor._key, load_settings(), live=False)
