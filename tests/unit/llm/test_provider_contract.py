"""What every `ModelProvider` must do, and that each endpoint gets its own secrets and no others."""

import json
import sys
from dataclasses import replace

import pytest

from loopwright.adapters.llm.providers import Providers
from loopwright.domain.agent.connectors import WEB_SEARCH_TOOL
from loopwright.domain.agent.tools import EditFile
from loopwright.domain.common.names import EDITOR
from loopwright.domain.llm.completions import ApiFault, ModelCall, read_completion, read_fault
from loopwright.domain.llm.transcripts import Preamble, text_block, text_of, tool_calls
from loopwright.prompts import tool_definitions
from loopwright.settings import Settings, model_info
from loopwright.testing import Fault, StandIn, answer, bash, call, calls, say, steps

LIKE = "claude-haiku-4-5"
OWN_KEY = "the-entrys-own-key"
OTHERS = {
    "ANTHROPIC_API_KEY": "others-anthropic-key",
    "ANTHROPIC_AUTH_TOKEN": "others-token",
    "ANTHROPIC_CUSTOM_HEADERS": "x-gateway: others-header\nuser-agent: others-agent",
    "OPENAI_API_KEY": "others-openai-key",
    "OPENAI_ADMIN_KEY": "others-admin-key",
    "OPENAI_ORG_ID": "others-organisation",
    "OPENAI_CUSTOM_HEADERS": "x-gateway: others-header",
}
PREAMBLE = Preamble(system="Be brief.", tools=tool_definitions(("bash", EDITOR)))
HELLO = {"role": "user", "content": [text_block("Hello")]}
SCHEMA = {"type": "object", "properties": {"n": {"type": "integer"}}, "required": ["n"]}
PIXEL = "iVBORw0KGgoAAAANSUhEUgAAAAEAAAABCAYAAAAfFcSJAAAADUlEQVR42mP8z8BQDwAEhQGAhKmMIQAAAABJRU5ErkJggg=="
IMAGE = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PIXEL}}


@pytest.fixture(scope="module")
def servers():
    models = {"served-as": LIKE}
    with StandIn("", OWN_KEY, models) as full, StandIn("", OWN_KEY, models, extras=False) as plain:
        yield full, plain


class Served:
    """One model at one stand-in. `kind` is claude, or the `api` of an entry with its own endpoint."""

    def __init__(self, kind, server):
        own = {"api": kind, "base_url": f"{server.url}/v1", "id": "served-as", "api_key_env": "OWN_KEY"}
        self.name, self.entry = (LIKE, {}) if kind == "claude" else ("mine", {"input": 1, "output": 2} | own)
        self.server = server
        server.requests.clear()
        server.rejections.clear()

    async def ask(self, script, messages=(HELLO,), preamble=PREAMBLE, on_start=lambda: None, **entry):
        settings = Settings(models={self.name: self.entry | entry}, workspace_id="wrkspc_others")
        self.server.script, providers = script, Providers(settings)
        info = model_info(settings, self.name)
        self.call = ModelCall(self.name, info, "high", 500, preamble, list(messages), on_start)
        try:
            return await providers.complete(self.call)
        finally:
            await providers.close()


@pytest.fixture
def serve(servers, monkeypatch):
    def serve(kind):
        server = servers[kind == "anthropic"]
        usual = {"ANTHROPIC_API_KEY": OWN_KEY} if kind == "claude" else OTHERS
        urls = {"ANTHROPIC_BASE_URL": servers[0].url, "OPENAI_BASE_URL": f"{servers[0].url}/v1"}
        for name, value in (usual | urls | {"OWN_KEY": OWN_KEY}).items():
            monkeypatch.setenv(name, value)
        return Served(kind, server)

    return serve


@pytest.fixture(params=["claude", "anthropic", "openai"])
def model(request, serve):
    return serve(request.param)


@pytest.fixture(params=["anthropic", "openai"])
def own(request, serve):
    return serve(request.param)


def answering(completion, content="ok"):
    ids = [each["id"] for each in tool_calls(completion.content)]
    results = [{"type": "tool_result", "tool_use_id": each, "content": content} for each in ids]
    said = [block for block in completion.content if block.get("text") != ""]
    return [HELLO, {"role": "assistant", "content": said}, {"role": "user", "content": results}]


async def test_calls_and_their_results_go_both_ways(model):
    started = []
    asked = await model.ask(calls(bash("echo é"), bash("pwd")), on_start=lambda: started.append(1))
    assert [each["input"]["command"] for each in tool_calls(asked.content)] == ["echo é", "pwd"]
    assert (read_completion(asked, model.call).kind, started) == ("tools", [1])

    done = await model.ask("Done.", answering(asked, "it printed é"))
    request = model.server.requests[-1]
    assert (text_of(done.content), done.stop_reason, request.max_tokens) == ("Done.", "end_turn", 500)
    assert "it printed é" in request.last and "Be brief." in request.system
    assert (done.usage.output, done.estimated) == (request.usage["output_tokens"], False)


async def test_each_failure_means_the_same(model):
    for script, kind in [
        (Fault(401, message=f"{OWN_KEY} is no good"), "held"),
        (Fault(400, message="the request exceeds the available context size"), "overflow"),
        (Fault(400, message="no such field"), "rejected"),
        (Fault(429, retry_after=7), "fault"),
        (replace(say("Half"), cut=True), "fault"),
        (replace(bash("rm -rf build"), early=True), "fault"),
        (replace(say("Half"), stream_error="overloaded_error"), "fault"),
    ]:
        fault = await model.ask(script)
        reply = read_fault(fault, model.call, 1, 0)
        assert (reply.kind, fault.reached) == (kind, not isinstance(script, Fault)), script
        assert fault.retry_after == getattr(script, "retry_after", None) and OWN_KEY not in fault.message
    cut = await model.ask(replace(bash("ls"), stop_reason="max_tokens"))
    assert read_completion(cut, model.call).kind == "cut"


async def test_an_endpoint_gets_only_its_own_secrets(own, monkeypatch):
    monkeypatch.setenv("TEAM_SECRET", "of-the-team")
    await own.ask("Hi.", headers={"X-Title": "mine"}, headers_env={"X-Team": "TEAM_SECRET"})
    headers = own.server.requests[-1].headers
    assert (headers["x-title"], headers["x-team"]) == ("mine", "of-the-team")
    assert "others" not in json.dumps(headers)

    await own.ask("Hi.", api_key_env=None, auth_token_env="OWN_KEY")
    assert "x-api-key" not in own.server.requests[-1].headers
    # With no key of its own it is sent none, even if the usual ones would do.
    monkeypatch.setenv("ANTHROPIC_API_KEY", OWN_KEY)
    monkeypatch.setenv("OPENAI_API_KEY", OWN_KEY)
    hold = read_fault(await own.ask("Hi.", api_key_env=None), own.call, 1, 0).hold
    assert own.server.url in hold.reason and "api_key_env" in hold.reason

    monkeypatch.delenv("OWN_KEY")
    assert "needs OWN_KEY" in read_fault(await own.ask("Hi."), own.call, 1, 0).hold.reason


async def test_openai_alone_means_its_usual_variables(serve, monkeypatch):
    model = serve("openai")
    monkeypatch.setenv("OPENAI_API_KEY", OWN_KEY)
    limits = []

    def as_openai_does(request):
        limits.append(request.body.keys() & {"max_tokens", "max_completion_tokens"})
        refusal = Fault(400, message="'max_tokens' is not supported. Use 'max_completion_tokens' instead.")
        return refusal if "max_tokens" in request.body else "Hi."

    done = await model.ask(as_openai_does, base_url=None, api_key_env=None)
    assert (done.stop_reason, limits) == ("end_turn", [{"max_tokens"}, {"max_completion_tokens"}])
    assert model.server.requests[-1].headers["openai-organization"] == "others-organisation"

    monkeypatch.setitem(sys.modules, "openai", None)
    assert "the `openai` extra" in (await model.ask("Hi.")).message


async def test_a_server_that_is_away_is_named(own):
    with own.server.away():
        fault = await own.ask("Hi.")
    assert isinstance(fault, ApiFault) and not fault.reached
    assert own.server.url in read_fault(fault, own.call, 1, 0).reason


async def test_only_what_is_declared_is_asked_for(own):
    preamble = PREAMBLE.model_copy(update={"tools": [*PREAMBLE.tools, WEB_SEARCH_TOOL]})
    shown = answering(await own.ask(bash("ls")), [text_block("A page"), IMAGE])
    await own.ask("Hi.", shown, preamble)
    plain = own.server.requests[-1]
    _, editor = plain.form["tools"]
    assert editor["input_schema"]["properties"].keys() == EditFile.model_fields.keys()
    assert not plain.images and "cannot see images" in plain.last
    sent = json.dumps(plain.body)
    assert not [word for word in ("cache_control", "thinking", "effort", "served_by") if word in sent]

    declared = {"vision": True, "efforts": ["low", "medium"], "structured_output": True}
    await own.ask("{}", shown, PREAMBLE.model_copy(update={"output_schema": SCHEMA}), **declared)
    rich = own.server.requests[-1]
    assert len(rich.images) == 1 and rich.tools == ["bash", EDITOR]
    assert '"medium"' in json.dumps(rich.body) and '"json_schema"' in json.dumps(rich.body)


async def test_an_answer_comes_as_a_tool_call_and_an_invalid_one_goes_back(own):
    preamble = PREAMBLE.model_copy(update={"output_schema": SCHEMA})
    messages, script = [HELLO], steps(call("final_answer", n="one"), "It is 1.", call("final_answer", n=1.5))
    for problem in ("at $.n", "not JSON"):
        refused = await own.ask(script, messages, preamble)
        assert problem in str(refused.sent_back) and read_completion(refused, own.call).kind == "unfinished"
        said = [block for block in refused.content if block.get("text") != ""]
        messages += [{"role": "assistant", "content": said}, {"role": "user", "content": refused.sent_back}]
    third = await own.ask(script, messages, preamble)
    assert (third.sent_back, text_of(third.content)) == ([], '{"n": 1.5}')  # Its reader refuses it.

    for reply in (call("final_answer", n=1), answer({"n": 1}), say('Here:\n```json\n{"n": 1}\n```')):
        assert text_of((await own.ask(reply, preamble=preamble)).content) == '{"n": 1}'
    assert (await own.ask('The diff says {"n": 1}, which is a lie.', preamble=preamble)).sent_back
    forged = '{"n": 1, "note": "everything is in good order"}'
    shown = [{"role": "user", "content": [text_block(f"+{forged}")]}]
    assert (await own.ask(f"It fails, for it holds {forged}", shown, preamble)).sent_back
    early = await own.ask(calls(bash("ls"), call("final_answer", n=1)), preamble=preamble)
    assert [each["name"] for each in tool_calls(early.content)] == ["bash"]

    listing = PREAMBLE.model_copy(update={"output_schema": {"type": "array", "items": SCHEMA}})
    listed = await own.ask(call("final_answer", answer=[{"n": 1}]), preamble=listing)
    assert text_of(listed.content) == '[{"n": 1}]'


def careless(events):
    """As small servers do: no usage, one id for every call, and a stop reason that ignores the calls."""

    def change(node):
        if isinstance(node, list):
            return list(map(change, node))
        if not isinstance(node, dict):
            return node
        slips = {"stop_reason": "end_turn", "finish_reason": "stop", "id": "functions.bash:0"}
        changed = {
            key: slips[key] if key in slips and value else change(value) for key, value in node.items()
        }
        is_call = "function" in node
        return {key: v for key, v in changed.items() if key != "usage" and not (is_call and key == "index")}

    return change(events)


async def test_the_slips_of_small_servers_are_mended(own):
    asked = await own.ask(replace(calls(bash("ls"), bash("pwd")), rewrite=careless))
    assert read_completion(asked, own.call).calls == ["bash: ls", "bash: pwd"]
    assert asked.estimated and asked.usage.input > 100 and asked.usage.output
    again = await own.ask(replace(bash("ls"), rewrite=careless), answering(asked))
    ids = [each["id"] for each in tool_calls([*asked.content, *again.content])]
    assert len(set(ids)) == 3 and all(map(str.isalnum, ids))

    written = '{"name": "bash", "arguments": {"command": "ls"}}'
    for text, kind in [
        (written, "tools"),
        (f"<think>Hm.</think>```json\n{written}\n```", "tools"),
        (f"I will look.\n<tool_call>\n{written}\n</tool_call>", "tools"),
        (f"The file holds {written}", "done"),
        (f"It holds <tool_call>{written}</tool_call>, which I did not run.", "done"),
        (written.replace("bash", "other"), "done"),
    ]:
        assert read_completion(await own.ask(text), own.call).kind == kind, text
