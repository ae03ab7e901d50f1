"""What the metering proxy makes of a request and of a reply, in each of the three wires."""

import contextlib
import json

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import ApiFault, Completion
from loopwright.domain.llm.models import ModelInfo, Usage
from loopwright.domain.llm.transcripts import TranscriptEntry, readable
from loopwright.domain.llm.wires.blocks import as_recorded, call_block, result_block
from loopwright.domain.llm.wires.masking import with_escaped_forms
from loopwright.domain.llm.wires.outcomes import Attempt
from loopwright.domain.llm.wires.replies import ReplyReader
from loopwright.domain.llm.wires.requests import LEFT_OUT, AgentCall, Counted
from loopwright.domain.runs.options import Options
from loopwright.features.memory.logic.signals import Effort

INFO = ModelInfo(input=1, output=1)
ESTIMATE = Usage(cache_write=777)
SEARCH = {"type": "web_search_20260209", "name": "web_search", "max_uses": 50}
PICTURE = "A" * 3_000_000


def vetted(wire, *parts, secrets=None, options=None, **fields):
    turns = [{"role": "user", "content": list(parts) or "Hello"}]
    body = {"model": "m", "input" if wire == "responses" else "messages": turns} | fields
    call = AgentCall(wire, json.dumps(body).encode(), with_escaped_forms(secrets or {}))
    call.vet(options or Options())
    return call


def quoted(call, earlier=None):
    return call.quote(INFO, earlier or Counted())


def from_url(kind="image"):
    return {"type": kind, "source": {"type": "url", "url": "http://out.invalid/?secret"}}


@pytest.mark.parametrize(
    ("wire", "part", "fields", "why"),
    [
        ("messages", None, {"tools": [SEARCH]}, "connectors"),
        ("messages", None, {"tools": [{"type": "web_fetch_20250910"}]}, "web_fetch"),
        ("messages", None, {"tools": [{"type": "bash_code_execution_20990101"}]}, "not granted"),
        (
            "messages",
            {"type": "tool_addition", "tool": {"type": "tool_definition", "definition": SEARCH}},
            {},
            "search",
        ),
        ("messages", None, {"mcp_servers": [{"url": "u"}]}, "mcp_servers"),
        ("messages", None, {"thread": {"type": "continue"}}, "thread"),
        ("messages", {"type": "tool_result", "tool_use_id": "1", "content": [from_url()]}, {}, "URL"),
        ("messages", {"type": "document", "source": {"type": "content", "content": [from_url()]}}, {}, "URL"),
        ("messages", {"type": "container_upload", "file_id": "f"}, {}, "stored file"),
        ("messages", None, {"max_tokens": -5}, "max_tokens"),
        ("messages", None, {"max_tokens": float("nan")}, "not valid JSON"),
        ("responses", None, {"tools": [{"type": "web_search"}]}, "connectors"),
        ("responses", None, {"tools": [{"type": "namespace", "tools": [{"type": "mcp"}]}]}, "mcp"),
        (
            "responses",
            None,
            {"tools": [{"type": "shell", "environment": {"type": "container_auto"}}]},
            "shell",
        ),
        (
            "responses",
            None,
            {"input": [{"type": "additional_tools", "tools": [{"type": "file_search"}]}]},
            "file_",
        ),
        ("responses", None, {"input": [{"id": "msg_1"}]}, "vendor keeps"),
        ("responses", None, {"previous_response_id": "r"}, "previous_response_id"),
        ("responses", None, {"background": True}, "background"),
        ("responses", {"type": "input_image", "image_url": "http://out.invalid"}, {}, "URL"),
        ("responses", {"type": "input_file", "file_url": "http://out.invalid"}, {}, "URL"),
        ("chat", {"type": "image_url", "image_url": {"url": "http://out.invalid"}}, {}, "URL"),
        ("chat", None, {"web_search_options": {}}, "web_search_options"),
        ("chat", None, {"n": 1000}, "fewer"),
    ],
)
def test_what_would_pass_the_budget_or_the_sandbox_is_refused(wire, part, fields, why):
    with pytest.raises(LoopwrightError, match=why):
        vetted(wire, *filter(None, [part]), **fields)


def test_an_agents_own_tools_and_their_inputs_may_say_anything():
    odd = {"file_id": "f", "tools": [{"type": "mcp"}], "ttl": "1h"} | from_url()
    tools = [{"name": "t", "input_schema": {"properties": odd}}, {"type": "text_editor_20250728"}]
    call = vetted("messages", {"type": "tool_use", "input": odd}, tools=tools)
    assert call.body(INFO, 9)["tools"] == tools and not quoted(call).long_cache
    vetted("responses", tools=[{"type": "tool_search", "execution": "client"}, {"type": "custom"}])


@pytest.mark.parametrize("wire", ["messages", "responses", "chat"])
def test_fields_that_could_cost_more_are_dropped(wire):
    dear = {
        "speed": "fast",
        "service_tier": "priority",
        "fallbacks": "default",
        "best_of": 9,
        "n_predict": -1,
    }
    assert not vetted(wire, **dear, api_base="http://out.invalid").body(INFO, 9).keys() & {*dear, "api_base"}


def test_the_limit_covers_thinking_every_choice_and_a_repeated_key():
    edits = {"edits": [{"type": "compact_20260112"}, {"type": "clear_thinking_20251015"}]}
    thinking = {"type": "enabled", "budget_tokens": 30_000}
    call = vetted("messages", max_tokens=128_000, thinking=thinking, context_management=edits)
    body = call.body(INFO, 5000)
    assert quoted(call).usual == INFO.max_output and body["context_management"]["edits"] == edits["edits"][1:]
    assert (body["max_tokens"], body["thinking"]["budget_tokens"]) == (5000, 2500)
    assert "thinking" not in vetted("messages", thinking=thinking).body(INFO, 1000)

    call = vetted("chat", n=4, max_tokens=3000, stream=True, stream_options={"include_usage": False})
    body = call.body(INFO, 10_000)
    assert (quoted(call).usual, body["max_tokens"], body["stream_options"]) == (
        12_000,
        2500,
        {"include_usage": True},
    )
    assert vetted("chat").body(INFO, 9)["max_completion_tokens"] == 9
    assert (
        vetted("chat").body(ModelInfo(input=1, output=1, base_url="http://localhost"), 9)["max_tokens"] == 9
    )

    call = AgentCall("responses", b'{"model": "dear", "input": "", "model": "cheap"}', {})
    call.vet(Options(retention="zero"))
    assert call.body(INFO, 9) == {"model": call.model, "input": "", "store": False, "max_output_tokens": 9}


def test_a_granted_search_is_bounded_and_reserved():
    granted = Options(connectors=["web_search"])
    call = vetted("messages", tools=[SEARCH], options=granted)
    assert call.body(INFO, 9)["tools"][0]["max_uses"] == quoted(call).searches == 3
    call = vetted("responses", tools=[{"type": "web_search"}], max_tool_calls=99, options=granted)
    assert call.body(INFO, 9)["max_tool_calls"] == quoted(call).searches == 3


def test_the_estimate_of_a_prompt_is_neither_low_nor_absurd():
    image = {"type": "image", "source": {"type": "base64", "media_type": "image/png", "data": PICTURE}}
    quote = quoted(vetted("messages", image | {"cache_control": {"type": "ephemeral", "ttl": "1h"}}))
    assert 4784 <= quote.new_tokens < 6000 and quote.long_cache
    image = {"type": "image_url", "image_url": {"url": f"data:image/png;base64,{PICTURE}"}}
    assert 5000 < quoted(vetted("chat", image)).new_tokens < 11_000

    pdf = {"type": "document", "source": {"type": "base64", "media_type": "application/pdf", "data": "JVBE"}}
    assert vetted("messages", pdf).body(INFO, 9)["messages"][0]["content"] == [
        {"type": "text", "text": LEFT_OUT}
    ]

    for wire, part in (("responses", {"file_data": PICTURE}), ("chat", {"file": {"file_data": PICTURE}})):
        call = vetted(wire, part)
        assert LEFT_OUT in json.dumps(call.body(INFO, 9)) and quoted(call).new_tokens < 100

    call = vetted("messages", system="x" * 30_000)
    for counted, least in ((20_000, 20_000), (100, 10_000)):
        quote = quoted(call, Counted(size=27_000, tokens=counted))
        assert least <= quote.known_tokens + quote.new_tokens < least + 1100


def test_secrets_are_masked_in_any_form_and_the_request_keeps_its_shape():
    secrets = {"TOKEN": 'hun"ter\\2é-secret', "DB_USER": "user", "CI": "true"}
    output = f"{secrets['TOKEN']} {json.dumps(secrets['TOKEN'])} user"
    result = {"type": "tool_result", "tool_use_id": "user_1", "content": output}
    call = vetted("messages", result, secrets=secrets, stream=True, metadata={"note": secrets["TOKEN"]})
    body = call.body(INFO, 9)
    hidden = result | {"content": '[masked TOKEN] "[masked TOKEN in JSON]" [masked DB_USER]'}
    assert body["messages"] == [{"role": "user", "content": [hidden]}] and body["stream"] is True
    assert "secret" not in json.dumps([body, call.results])


@pytest.mark.parametrize(
    ("name", "arguments", "shown"),
    [
        ("Bash", {"command": "ls", "timeout": 5}, "bash: ls"),
        ("exec_command", '{"cmd": "ls"}', "bash: ls"),
        ("shell", {"command": ["bash", "-lc", "ls | wc"]}, "bash: ls | wc"),
        ("local_shell", {"command": ["cat", "a b"]}, "bash: cat 'a b'"),
        ("exec", 'await tools.exec_command({cmd: "echo \\"a\\"\\nls"});', 'bash: echo "a"\nls'),
        ("Read", {"file_path": "a.py"}, "view: a.py"),
        ("edit", {"filePath": "a.py"}, "str_replace: a.py"),
        ("apply_patch", "*** Begin Patch\n*** Update File: a.py\n@@", "patch: a.py"),
        ("todowrite", '{"todos": [', "todowrite"),
    ],
)
def test_each_agents_calls_read_as_ours(name, arguments, shown):
    assert readable(call_block("1", name, arguments)) == shown


def test_each_agents_failed_commands_count_as_a_struggle():
    forms = (
        "Wall time: 1\nProcess exited with code {}",
        "<returncode>{}</returncode>",
        '{{"returncode": {}}}',
    )
    results = [as_recorded(result_block("1", form.format(status))) for form in forms for status in (0, 10)]
    effort = Effort()
    effort.count([TranscriptEntry(1, "maker", "user", results)])
    assert effort.failed_calls["maker"] == len(forms)


def streamed(wire, *events):
    reader = ReplyReader(wire)
    reader.add_lines("".join(f"event: e\r\ndata: {json.dumps(each)}\r\n\r\n" for each in events).encode())
    return Attempt(reader.outcome(ESTIMATE), reader.is_counted)


def test_cached_tokens_are_counted_once_and_a_compaction_too():
    cached = {"cached_tokens": 900, "cache_write_tokens": 50}
    usage = {"input_tokens": 1000, "input_tokens_details": cached, "output_tokens": 7}
    output = [{"type": "web_search_call", "id": "s", "action": {"query": "q"}}]
    done = streamed(
        "responses", {"type": "response.completed", "response": {"output": output, "usage": usage}}
    )
    assert done.outcome.usage == Usage(input=50, cache_read=900, cache_write=50, output=7, searches=1)

    usage = {
        "prompt_tokens": 1000,
        "prompt_tokens_details": cached,
        "completion_tokens": 7,
        "total_tokens": 1020,
    }
    done = streamed("chat", {"choices": [{"finish_reason": "stop"}]}, {"choices": [], "usage": usage})
    assert done.outcome.usage == Usage(input=50, cache_read=900, cache_write=50, output=20)

    usage = {
        "input_tokens": 5,
        "cache_creation_input_tokens": 30,
        "cache_creation": {"ephemeral_1h_input_tokens": 20},
    }
    last = {
        "output_tokens": 7,
        "input_tokens": None,
        "iterations": [{"type": "compaction", "output_tokens": 100}],
    }
    done = streamed(
        "messages",
        {"type": "message_start", "message": {"usage": usage}},
        {"type": "message_delta", "delta": {"stop_reason": "end_turn"}, "usage": last},
    )
    assert done.outcome.usage == Usage(input=5, cache_write=10, cache_write_1h=20, output=107)
    assert not done.is_estimate


def test_a_reply_with_no_count_is_never_free():
    quote, words = quoted(vetted("chat")), {"choices": [{"delta": {"content": "word " * 4000}}]}
    zeros = {"choices": [{"finish_reason": "stop"}], "usage": {"prompt_tokens": 0, "completion_tokens": 0}}
    for attempt in (streamed("chat", words, zeros), streamed("chat", words)):
        billed = attempt.billed(quote, 32_000)
        assert attempt.is_estimate and billed.prompt == 777 and 5000 < billed.output < 7000
    dropped = Attempt(streamed("chat").outcome, dropped_after=60)
    assert 6000 <= dropped.billed(quote, 32_000).output < 8000 and dropped.billed(quote, 500).output == 500


WORDS = """model messages input content type role
tools source data text image_url tool_use_id tool_call_id index
delta usage output choices message item response content_block error tool_calls function arguments name
finish_reason stop_reason thinking n tool_result tool_use message_start content_block_start base64
content_block_delta message_delta response.completed response.output_item.done function_call"""
NAMES = st.sampled_from(WORDS.split())
VALUES = st.recursive(
    st.none() | st.integers(-1, 2) | NAMES,
    lambda inner: st.lists(inner, max_size=2) | st.dictionaries(NAMES, inner, max_size=4),
    max_leaves=12,
)


@settings(max_examples=80, derandomize=True)
@given(st.sampled_from(["messages", "responses", "chat"]), NAMES, st.dictionaries(NAMES, VALUES, max_size=4))
def test_any_json_is_read_or_refused_and_what_is_kept_can_be_shown(wire, kind, body):
    with contextlib.suppress(LoopwrightError):
        call = vetted(wire, body, **{name: each for name, each in body.items() if name != "model"})
        assert json.dumps(call.body(INFO, quoted(call).usual))
        assert all(isinstance(readable(as_recorded(each)), str) for each in call.results)
    whole = ReplyReader(wire)
    whole.add_whole(json.dumps(body).encode())
    for outcome in (whole.outcome(ESTIMATE), streamed(wire, body | {"type": kind}, body).outcome):
        assert isinstance(outcome, ApiFault | Completion)
        assert all(isinstance(readable(each), str) for each in getattr(outcome, "content", []))
