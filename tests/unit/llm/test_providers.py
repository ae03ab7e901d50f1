"""The SDK's real clients against a loopback server, always with explicit dummy credentials."""

import asyncio
import base64
import json
import os
import struct
import sys
import threading
import zlib
from dataclasses import replace
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest
from cryptography.hazmat.primitives import serialization
from cryptography.hazmat.primitives.asymmetric import rsa
from metering_rig import MeteredRun

from loopwright.adapters.llm import credentials
from loopwright.adapters.llm.providers import Providers
from loopwright.adapters.llm.requests import request_body
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.llm.completions import ApiFault, ModelCall, read_fault
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.llm.transcripts import Preamble
from loopwright.settings import Settings
from loopwright.testing.models import MODELS
from loopwright.testing.schemas import check_schemas

CALL = ModelCall(
    model="claude-opus-5-6",
    info=ModelInfo(input=1, output=1),
    effort="high",
    max_tokens=100,
    preamble=Preamble(system="Be brief.", tools=[]),
    messages=[{"role": "user", "content": [{"type": "text", "text": "Hello"}]}],
)
USAGE = {"input_tokens": 3, "output_tokens": 1}
EVENTS = [
    {"type": "message_start", "message": {"id": "m", "role": "assistant", "content": [], "usage": USAGE}},
    {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": USAGE},
    {"type": "message_stop"},
]


def aws_frame(event):
    fields = {b":message-type": b"event", b":event-type": b"chunk"}
    headers = b"".join(bytes([len(k)]) + k + struct.pack(">BH", 7, len(v)) + v for k, v in fields.items())
    payload = json.dumps({"bytes": base64.b64encode(json.dumps(event).encode()).decode()}).encode()
    prelude = struct.pack(">II", 16 + len(headers) + len(payload), len(headers))
    frame = prelude + struct.pack(">I", zlib.crc32(prelude)) + headers + payload
    return frame + struct.pack(">I", zlib.crc32(frame))


class Handler(BaseHTTPRequestHandler):
    def do_POST(self):
        body = self.rfile.read(int(self.headers["content-length"]))
        if self.path == "/token":
            return self.answer(200, b'{"access_token": "dummy-google", "expires_in": 3600}')
        key = self.headers["x-api-key"] or self.headers["authorization"].removeprefix("Bearer ")
        self.server.seen.append((self.path, key))
        if self.server.answer:
            return self.answer(*self.server.answer)
        is_older = "-4-6" in self.path or "-4-5" in self.path  # Bedrock's new API version begins at 4.7.
        if is_older and json.loads(body)["anthropic_version"] != "bedrock-2023-05-31":
            return self.answer(400, b'{"message": "Invalid API version"}')
        if status := 401 if key.startswith("stale") else self.server.denial:
            return self.answer(status, json.dumps({"error": {"message": f"{key} is no good"}}).encode())
        if self.path.startswith("/model/"):
            return self.answer(200, b"".join(map(aws_frame, EVENTS)))
        return self.answer(
            200, "".join(f"event: {e['type']}\ndata: {json.dumps(e)}\n\n" for e in EVENTS).encode()
        )

    def answer(self, status, body):
        self.send_response(status)
        if body.startswith(b"event:"):
            self.send_header("content-type", "text/event-stream")
        self.end_headers()
        self.wfile.write(body)


@pytest.fixture(scope="module")
def private_key():
    key = rsa.generate_private_key(65537, 2048)
    form = serialization.Encoding.PEM, serialization.PrivateFormat.PKCS8, serialization.NoEncryption()
    return key.private_bytes(*form).decode()


@pytest.fixture(autouse=True)
def api(monkeypatch, tmp_path, private_key):
    server = ThreadingHTTPServer(("127.0.0.1", 0), Handler)
    server.seen, server.denial, server.answer = [], None, None
    url = f"http://127.0.0.1:{server.server_port}"
    account = tmp_path / "account.json"
    fields = {"client_email": "dummy@example.invalid", "token_uri": f"{url}/token", "project_id": "project"}
    account.write_text(json.dumps({"type": "service_account", "private_key": private_key, **fields}))
    for name in [name for name in os.environ if name.startswith(("AWS_", "GOOGLE_"))]:
        monkeypatch.delenv(name)
    variables = {
        **{f"ANTHROPIC_{cloud}BASE_URL": url for cloud in ("", "BEDROCK_", "VERTEX_", "FOUNDRY_")},
        "AWS_REGION": "us-east-1",
        "AWS_ACCESS_KEY_ID": "dummy-aws",
        "AWS_SECRET_ACCESS_KEY": "dummy",
        "AWS_EC2_METADATA_DISABLED": "true",
        "CLOUD_ML_REGION": "global",
        "ANTHROPIC_VERTEX_PROJECT_ID": "project",
        "GOOGLE_APPLICATION_CREDENTIALS": str(account),
        "ANTHROPIC_FOUNDRY_API_KEY": "dummy-azure",
    }
    for name, value in variables.items():
        monkeypatch.setenv(name, value)
    monkeypatch.chdir(tmp_path)
    # Whatever else a library might request ends at this server too.
    monkeypatch.setenv("https_proxy", url)
    monkeypatch.setenv("no_proxy", "127.0.0.1")
    threading.Thread(target=server.serve_forever, args=[0.01]).start()
    yield server
    server.shutdown()
    server.server_close()


async def ask(*calls, **settings):
    providers = Providers(Settings(**settings))
    try:
        return await asyncio.gather(*map(providers.complete, calls or [CALL]))
    finally:
        await providers.close()


@pytest.mark.parametrize(
    ("provider", "path", "credential"),
    [
        ("bedrock", "/model/global.anthropic.claude-opus-5-6/invoke-with-response-stream", "=dummy-aws/"),
        ("vertex", "/global/publishers/anthropic/models/claude-opus-5-6:streamRawPredict", "dummy-google"),
        ("foundry", "/v1/messages", "dummy-azure"),
    ],
)
async def test_a_cloud_gets_its_own_request_and_a_denial_parks(api, monkeypatch, provider, path, credential):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "not-for-clouds")
    [completion] = await ask(provider=provider)
    assert (completion.stop_reason, completion.usage.input) == ("end_turn", 3)
    [(asked, key)] = api.seen
    assert asked.endswith(path)
    assert credential in key

    api.denial = 403
    [fault] = await ask(provider=provider)
    assert read_fault(fault, CALL, 1, 0).kind == "held"


async def test_a_models_own_id_wins(api):
    await ask(replace(CALL, info=ModelInfo(input=1, output=1, ids={"bedrock": "eu.x"})), provider="bedrock")
    assert api.seen[0][0].startswith("/model/eu.x/")


async def test_bedrock_is_asked_for_an_api_version_that_the_model_has(api):
    lineup = Settings(preset="earlier").lineup
    calls = [replace(CALL, model=name, info=lineup.models[name]) for name in lineup.tiers.values()]
    assert [outcome.stop_reason for outcome in await ask(*calls, provider="bedrock")] == ["end_turn"] * 4


@pytest.mark.parametrize(
    ("provider", "status", "body"),
    [
        ("vertex", 403, {"error": {"message": "This model requires data sharing to be enabled"}}),
        ("vertex", 403, [{"error": {"message": "This model requires data sharing to be enabled"}}]),
        ("bedrock", 400, {"message": "data retention mode 'default' is not available for this model"}),
    ],
)
async def test_a_cloud_that_wants_data_retention_gets_the_fallback(api, provider, status, body):
    api.answer = status, json.dumps(body).encode()
    call = replace(CALL, info=Settings().lineup.models[CALL.model])
    [fault] = await ask(call, provider=provider)
    reply = read_fault(fault, call, 1, 0)
    assert (reply.kind, reply.fallback) == ("refusal", "claude-opus-4-8")


async def test_a_failed_sign_in_parks(monkeypatch):
    monkeypatch.delenv("ANTHROPIC_FOUNDRY_API_KEY")
    [fault] = await ask(provider="foundry")
    assert (fault.status, "ANTHROPIC_FOUNDRY_API_KEY" in fault.message) == (401, True)


async def test_a_missing_extra_gives_the_install_line(monkeypatch):
    monkeypatch.setitem(sys.modules, "boto3", None)
    [fault] = await ask(provider="bedrock")
    assert (fault.status, "'anthropic[bedrock]'`" in fault.message) == (401, True)


async def test_the_key_command_runs_once_and_again_after_a_401(api, tmp_path):
    command = "if [ -e runs ]; then echo fresh; else echo stale; fi; echo run >> runs"
    outcomes = await ask(CALL, CALL, CALL, api_key_command=command)
    assert [outcome.stop_reason for outcome in outcomes] == ["end_turn"] * 3
    assert (tmp_path / "runs").read_text() == "run\nrun\n"


async def test_the_variable_wins_over_the_key_command(api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_API_KEY", "variable")
    await ask(api_key_command="echo printed")
    assert api.seen == [("/v1/messages", "variable")]


@pytest.mark.parametrize(
    ("command", "cause"),
    [
        ("echo secret; echo secret >&2; exit 3", "exited with 3"),
        ("echo secret; echo more", "nothing else"),
        ("true", "nothing else"),
        ("echo secret; sleep 600", "took more than"),
        ("echo stale-secret", "[the key] is no good"),
    ],
)
async def test_a_bad_key_command_parks_and_shows_no_output(monkeypatch, capfd, command, cause):
    if "sleep" in command:
        monkeypatch.setattr(credentials, "COMMAND_SECONDS", 0.2)
    [fault] = await ask(api_key_command=command)
    assert (fault.status, cause in fault.message) == (401, True)
    assert "secret" not in fault.message + "".join(capfd.readouterr())


@pytest.mark.parametrize(
    ("message", "kind"),
    [
        ("Prompt is too long", "overflow"),
        ("The model returned the following errors: Input is too long for requested model.", "overflow"),
        ("input length and `max_tokens` exceed context limit: 190000 + 32000 > 200000", "overflow"),
        ("tools.0.name: the name is too long", "rejected"),
    ],
)
def test_an_overflow_is_known_in_each_providers_words(message, kind):
    assert read_fault(ApiFault(message, status=400), CALL, 1, 0).kind == kind


def asking_for(schema):
    return replace(CALL, preamble=Preamble(system="Be brief.", tools=[], output_schema=schema))


@pytest.mark.parametrize("role", [name for name, role in ROLES.items() if role.output])
def test_a_roles_schema_keeps_to_the_stand_ins_rules(role):
    body = request_body(asking_for(ROLES[role].output.model_json_schema()))
    check_schemas(body, MODELS[CALL.model])
    assert body["output_config"]["format"]
    assert '"properties": {}' not in json.dumps(body)  # what a mapping becomes: nothing could be put in it


async def test_an_outside_agents_call_goes_through_each_cloud(api, activities):
    run = MeteredRun(activities, await activities.open())
    for provider, credential in (
        ("bedrock", "=dummy-aws/"),
        ("vertex", "dummy-google"),
        ("foundry", "dummy-azure"),
    ):
        api.denial = None
        async with run.launch(provider=provider) as launch:
            response = await launch.post(stream=True)
            assert "event: message_stop" in response.text and credential in api.seen[-1][1]
            api.denial = 403
            assert credential not in await launch.refused()
            assert launch.meter.stop.result().hold.kind == "account"
    [cost] = (await run.run.status()).costs
    assert (cost.calls, cost.usage.input, cost.estimated_usd) == (3, 9, 0)
