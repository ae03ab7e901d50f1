"""OpenAI's wires, the betas that real agents send, and a Messages server without the extras."""

import json
import urllib.error
import urllib.request
from dataclasses import replace

import pytest

from loopwright.testing import Fault, StandIn, bash, by_turn, calls, roles, say

PATHS = {"chat": "chat/completions", "responses": "responses", "messages": "messages?beta=true"}
LIMITS = {"chat": "max_completion_tokens", "responses": "max_output_tokens"}
SYSTEM = {"role": "system", "content": "You are the maker. " + "Work well. " * 500}
HELLO = {"role": "user", "content": "Hello"}
CALLS = {
    "chat": {
        "role": "assistant",
        "tool_calls": [{"id": "a", "type": "function", "function": {"name": "bash", "arguments": "{}"}}],
    },
    "responses": {"type": "function_call", "call_id": "a", "name": "bash", "arguments": "{}"},
}
RESULTS = {
    "chat": {"role": "tool", "tool_call_id": "a", "content": "It ran."},
    "responses": {"type": "function_call_output", "call_id": "a", "output": "It ran."},
}
openai_wires = pytest.mark.parametrize("wire", ["chat", "responses"])


@pytest.fixture(scope="module")
def _server():
    with StandIn("Fine.") as server:
        yield server


@pytest.fixture
def server(_server):
    _server.script = "Fine."
    _server.requests.clear()
    return _server


def post(server, wire, said=(HELLO,), betas="", **fields):
    """Return the reply, or its events, or the error's body."""
    usual = {"model": "claude-opus-5-5", "max_tokens": 100} if wire == "messages" else {"model": "gpt-5.5"}
    body = usual | {"input" if wire == "responses" else "messages": said} | fields
    headers = {"authorization": f"Bearer {server.api_key}", "anthropic-version": "1", "anthropic-beta": betas}
    request = urllib.request.Request(f"{server.url}/v1/{PATHS[wire]}", json.dumps(body).encode(), headers)
    try:
        response = urllib.request.build_opener(urllib.request.ProxyHandler({})).open(request)
    except urllib.error.HTTPError as error:
        response = error
    with response:
        text = response.read().decode()
    if response.headers["content-type"] != "text/event-stream":
        return json.loads(text)
    data = [line.removeprefix("data: ") for line in text.splitlines() if line.startswith("data: ")]
    return [each if each == "[DONE]" else json.loads(each) for each in data]


def tool(wire, name="bash", **fields):
    function = {"name": name, "parameters": {"type": "object"}, **fields}
    return {"type": "function"} | ({"function": function} if wire == "chat" else function)


@openai_wires
def test_a_script_sees_the_same_request_on_each_wire(server, wire):
    post(server, wire, [SYSTEM, HELLO, CALLS[wire], RESULTS[wire]], tools=[tool(wire)], **{LIMITS[wire]: 50})
    post(server, wire)

    seen, unlimited = server.requests
    assert (seen.wire, seen.role, seen.turn, seen.last, seen.tools) == (wire, "maker", 1, "It ran.", ["bash"])
    assert seen.text == f"{SYSTEM['content']}\nHello\nIt ran."
    assert (seen.max_tokens, unlimited.max_tokens) == (50, 128_000)


def test_a_chat_stream_has_usage_only_when_asked(server):
    server.script = calls(say("Looking."), bash("ls"))
    *silent, end = post(server, "chat", stream=True)
    *_, counted, _ = post(server, "chat", stream=True, stream_options={"include_usage": True})

    deltas = [chunk["choices"][0]["delta"] for chunk in silent]
    arguments = [call["function"]["arguments"] for delta in deltas for call in delta.get("tool_calls", [])]
    assert "".join(delta.get("content", "") for delta in deltas) == "Looking."
    assert json.loads("".join(arguments)) == {"command": "ls"}
    assert (silent[-1]["choices"][0]["finish_reason"], end) == ("tool_calls", "[DONE]")
    assert not any("usage" in chunk for chunk in silent)
    assert (counted["choices"], counted["usage"]["completion_tokens"]) == ([], 7)


@pytest.mark.parametrize(("wire", "name"), [("chat", "prompt_tokens"), ("responses", "input_tokens")])
def test_cached_tokens_count_among_the_input_in_steps_of_128(server, wire, name):
    said = [{"role": "system", "content": wire.ljust(4400, ".")}, HELLO]
    usages = [post(server, wire, said)["usage"] for _ in range(2)]
    assert [(each[name], each[f"{name}_details"]["cached_tokens"]) for each in usages] == [
        (1102, 0),
        (1102, 1024),
    ]


def test_a_reply_is_cut_at_the_limit(server):
    server.script = "word " * 100
    chat = post(server, "chat", max_completion_tokens=16)
    last = post(server, "responses", max_output_tokens=16, stream=True)[-1]

    assert (chat["choices"][0]["finish_reason"], chat["usage"]["completion_tokens"]) == ("length", 16)
    assert (last["type"], last["response"]["usage"]["output_tokens"]) == ("response.incomplete", 16)


@openai_wires
def test_an_invalid_request_is_refused(server, wire):
    for reason, fields in [
        ("has no tool_result", {"said": [HELLO, CALLS[wire], HELLO]}),
        ("matches no open", {"said": [RESULTS[wire], HELLO]}),
        ("thinking: Extra", {"thinking": {}}),
        ("cache_control: Extra", {"said": [HELLO | {"cache_control": {}}]}),
        ("must be from", {LIMITS[wire]: 128_001}),
        ("must be from", {LIMITS[wire]: 0 if wire == "chat" else 15}),
        ("max_tokens", {"max_tokens": 100}),
        ("only when stream", {"stream_options": {}}),
        ("must match", {"tools": [tool(wire, "a b")]}),
        ("additionalProperties", {"tools": [tool(wire, strict=True)]}),
        ("tool_choice", {"tool_choice": "required"}),
    ]:
        assert reason in post(server, wire, **fields)["error"]["message"]
    assert server.requests == []


@openai_wires
def test_faults_come_in_the_wires_own_form(server, wire):
    server.script = Fault(429, "insufficient_quota", "No money.", error_code="insufficient_quota")
    assert post(server, wire)["error"]["code"] == "insufficient_quota"

    server.script = replace(say("Half of this."), stream_error="server_error")
    last = post(server, wire, stream=True)[-1]
    assert "server_error" in last.get("response", last)["error"].values()


@pytest.mark.parametrize(
    ("beta", "fields"),
    [
        ("context-management-2025-06-27", {"context_management": {"edits": []}}),
        ("thinking-display-updates-2026-08-18", {"thinking": {"type": "adaptive", "display": "updates"}}),
        ("thinking-binding-controls-2026-08-01", {"thinking": {"type": "adaptive", "block_binding": {}}}),
        (
            "per-turn-control-2026-07-01",
            {"said": [HELLO, {"role": "system", "content": [], "output_config": {"effort": "low"}}]},
        ),
    ],
)
def test_a_betas_field_needs_its_header(server, beta, fields):
    assert post(server, "messages", **fields)["type"] == "error"
    assert post(server, "messages", betas=f"other,{beta}", **fields)["type"] == "message"


def test_a_plain_server_refuses_a_tool_without_a_schema_and_drops_the_other_extras():
    editor = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}
    wanted = {"format": {"type": "json_schema", "schema": {"type": "string"}}}
    system = [{"type": "text", "text": SYSTEM["content"], "cache_control": {"type": "ephemeral"}}]
    with StandIn("Fine.", models={"local": "claude-opus-5-5"}, extras=False) as server:
        refused = post(server, "messages", model="local", tools=[editor])
        reply = post(server, "messages", model="local", system=system, output_config=wanted)

    assert "input_schema: Field required" in refused["error"]["message"]
    assert reply["content"] == [{"type": "text", "text": "Fine."}]
    assert reply["usage"]["cache_creation_input_tokens"] == 0
    assert (server.requests[0].schema, server.requests[0].body["output_config"]) == (None, wanted)


@pytest.mark.parametrize(
    ("offered", "sent"),
    [
        (tool("responses", "Bash"), '{"command": "ls"}'),
        (tool("responses", "exec_command"), '{"cmd": "ls"'),
        ({"type": "custom", "name": "exec"}, 'tools.exec_command({"cmd": "ls"'),
    ],
)
def test_a_command_reaches_whichever_shell_an_outside_maker_offers(server, offered, sent):
    server.script = roles(maker=bash("ls"))
    said = [{"role": "developer", "content": "You are Codex."}, HELLO | {"content": "You are the maker."}]
    (call,) = post(server, "responses", said, tools=[offered])["output"]
    assert call["name"] == offered["name"] and sent in call.get("arguments", call.get("input"))


def test_closing_words_bring_the_command_that_ends_mini_swe_agent(server):
    ending = "echo COMPLETE_TASK_AND_SUBMIT_FINAL_OUTPUT"
    reply = post(server, "chat", [HELLO | {"content": f"End with `{ending}`."}], tools=[tool("chat")])
    said = reply["choices"][0]["message"]
    assert said["content"] == "Fine." and ending in said["tool_calls"][0]["function"]["arguments"]


def test_a_request_for_a_title_is_no_step_of_the_script(server):
    server.script = by_turn(Fault(500))
    said = [
        {"role": "system", "content": "You are a title generator."},
        {**HELLO, "content": "You are the maker"},
    ]
    assert post(server, "chat", said)["choices"][0]["message"]["content"] == "A scripted title"
    assert server.requests[0].role == "titler"
