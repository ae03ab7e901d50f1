import base64
import struct

import anthropic
import pytest
from standin_kit import HOUR, MARK, ask, assistant, result, said, serving, text, tool, use, user

from loopwright.testing import say, steps

HI, CALL = user("Hello"), assistant(use())
SEARCH = {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}}
NOTE = {"role": "system", "content": "Be brief."}
OLD_HAIKU, OLD_SONNET = "claude-haiku-4-5", "claude-sonnet-4-6"
BUDGET = {"type": "enabled", "budget_tokens": 1024}
EDITOR = {"type": "text_editor_20250728", "name": "str_replace_based_edit_tool"}


def image(side=10, kind="png", padding=0):
    header = {
        "png": b"\x89PNG\r\n\x1a\n\0\0\0\rIHDR" + struct.pack(">II", side, 1),
        "gif": b"GIF89a" + struct.pack("<HH", side, 1),
        "jpeg": b"\xff\xd8\xff\xe0\0\2\xff\xc0\0\x11\x08" + struct.pack(">HH", 1, side),
        "webp": b"RIFF\0\0\0\0WEBPVP8L\0\0\0\0\x2f" + struct.pack("<I", side - 1),
    }[kind]
    data = base64.b64encode(header + bytes(padding)).decode()
    return {"type": "image", "source": {"type": "base64", "media_type": f"image/{kind}", "data": data}}


def history(*messages, **fields):
    return {"messages": list(messages), **fields}


def output(properties, **keywords):
    schema = {"type": "object", "properties": properties, "additionalProperties": False, **keywords}
    return {"output_config": {"format": {"type": "json_schema", "schema": schema}}}


def field(**keywords):
    return output({"x": keywords})


REJECTED = [
    ("messages.1.content.0: tool_use a has no tool_result", history(HI, CALL, HI)),
    ("tool_use b has no", history(HI, assistant(use(), use("b")), user(result()))),
    ("tool_use a has no", history(HI, CALL, model=OLD_HAIKU)),
    ("has no web_search_tool_result", history(HI, assistant(SEARCH, use()), user(result(), "And:"))),
    ("must come first", history(HI, CALL, user("Look:", result()))),
    ("matches no open", history(user(result()))),
    ("matches no open", history(HI, CALL, user(result(), result()))),
    ("ids must be unique", history(HI, CALL, user(result()), CALL, user(result()))),
    ("names must be unique", {"tools": [tool(), tool()]}),
    ("is_error result", history(HI, CALL, user(result(is_error=True, content="")))),
    ("is_error result", history(HI, CALL, user(result(is_error=True, content=[text("x"), image()])))),
    ("status and is_error", history(HI, CALL, user(result(is_error=False, status="completed")))),
    ("content.0.status", history(HI, CALL, user(result(status="ok")))),
    ("messages.0.content.0: text must", history(user(" \n"))),
    ("messages.0.content: text must", history({"role": "user", "content": " "})),
    ("messages.2.content.0.content.0: text must", history(HI, CALL, user(result(content=[text("")])))),
    ("system.0: text must", {"system": [text("", cache_control=MARK)]}),
    ("at least one message", history()),
    ("must not be empty", history(user())),
    ("must not be empty", history(HI, assistant(), HI)),
    ("messages.0.role", history({"role": "tool", "content": "x"})),
    ("text: Field required", history(user({"type": "text"}))),
    ("messages.0: expected an object", history("Hello")),
    ("messages.0.content.0: expected an object", history({"role": "user", "content": ["Hello"]})),
    ("max_tokens: expected int", {"max_tokens": "9"}),
    ("end in thinking", history(HI, assistant({"type": "thinking", "thinking": "", "signature": "x"}), HI)),
    ("at the root", {"tools": [tool(input_schema={"type": "object", "anyOf": []})]}),
    ("keys must match", {"tools": [tool(input_schema={"type": "object", "properties": {"ids[]": {}}})]}),
    ("input_schema.type", {"tools": [tool(input_schema={"type": "string"})]}),
    ("tools.0.name", {"tools": [{**EDITOR, "name": "editor"}]}),
    ("must match", {"tools": [tool("my tool")]}),
    *((f"{name}: Extra", {name: 1}) for name in ("temperature", "top_p", "top_k", "fallbacks", "compaction")),
    ("'document' is not accepted", history(HI, assistant({"type": "document", "source": {}}), HI)),
    ("citations: Extra", history(user(text("x", citations=[])))),
    ("prefill", history(HI, assistant("Well,"))),
    ("cannot be forced", {"tools": [tool()], "tool_choice": {"type": "any"}}),
    (
        "be forced",
        {"model": OLD_HAIKU, "thinking": BUDGET, "tools": [tool()], "tool_choice": {"type": "any"}},
    ),
    ("no such tool", {"model": OLD_HAIKU, "tools": [tool()], "tool_choice": {"type": "tool", "name": "x"}}),
    ("thinking.type", {"thinking": {"type": "disabled"}}),
    ("thinking.display", {"thinking": {"type": "adaptive", "display": "full"}}),
    (
        "up to effort",
        {"model": "claude-haiku-5-5", "thinking": {"type": "disabled"}, "output_config": {"effort": "max"}},
    ),
    ("budget_tokens", {"model": OLD_HAIKU, "thinking": BUDGET, "max_tokens": 1024}),
    ("budget_tokens", {"model": OLD_HAIKU, "thinking": {**BUDGET, "budget_tokens": 1023}}),
    ("effort", {"model": OLD_HAIKU, "output_config": {"effort": "low"}}),
    ("effort", {"model": OLD_SONNET, "output_config": {"effort": "xhigh"}}),
    ("max_tokens", {"max_tokens": 128_001}),
    ("max_tokens", {"max_tokens": 0}),
    ("^prompt is too long", history(user("x" * 800_001), model=OLD_HAIKU)),
    ("at most 4 cache", history(user(*[text("x", cache_control=MARK)] * 4), cache_control=MARK)),
    ("1h breakpoint", {"system": [text("x", cache_control=MARK)], "cache_control": HOUR}),
    ("cache_control.ttl", {"cache_control": {**MARK, "ttl": "2h"}}),
    (
        "cache_control: Extra",
        history(HI, assistant({"type": "thinking", "thinking": "", "signature": "", "cache_control": MARK})),
    ),
    *(
        (f"'{word}' is not", field(**{word: 1}))
        for word in ("oneOf", "not", "minimum", "maxLength", "maxItems")
    ),
    ("'nullable' is not", field(type="string", nullable=True)),
    ("additionalProperties", field(type="array", items={"anyOf": [{"type": "object"}]})),
    ("additionalProperties", {"tools": [tool(strict=True, input_schema={"type": "object"})]}),
    ("recursive", field(**{"$ref": "#"})),
    ("external", field(**{"$ref": "other.json"})),
    ("points at nothing", field(**{"$ref": "#/$defs/Gone"})),
    ("expected a schema", output({"x": "string"})),
    ("beside", field(type="string", anyOf=[])),
    ("scalars", field(enum=[[1]])),
    ("minItems", field(type="array", minItems=2)),
    ("lookaround", field(type="string", pattern="a(?!b)")),
    ("backreferences", field(type="string", pattern=r"(a)\1")),
    ("may be strict", {"tools": [tool(f"t{n}", strict=True) for n in range(21)]}),
    ("24 optional", output({f"p{n}": {"type": "string"} for n in range(25)})),
    ("16 union", output({f"p{n}": {"type": ["string", "null"]} for n in range(17)})),
    *(("8000 px", history(user(image(8001, kind)))) for kind in ("png", "gif", "jpeg", "webp")),
    ("2000 px", history(user(*[image()] * 20), CALL, user(result(content=[image(2001)])))),
    ("100 images", history(user(*[image()] * 101), model=OLD_HAIKU)),
    ("10 MB", history(user(image(padding=8_000_000)))),
    (
        "not a supported",
        history(user({**image(), "source": {**image()["source"], "media_type": "image/gif"}})),
    ),
    ("must follow a user turn", history(NOTE)),
    ("must follow a user turn", history(HI, NOTE, HI)),
    ("no system messages", history(HI, NOTE, model=OLD_SONNET)),
]

ACCEPTED = [
    history(HI, HI, assistant(use(), use("b")), user(result("b")), user(result(content=""), "Go on.")),
    history(HI, CALL, user(result(is_error=True)), NOTE),
    history(HI, assistant("Well,"), model=OLD_HAIKU),
    history(user(*(image(8000, kind) for kind in ("png", "gif", "jpeg", "webp")))),
    history(user(*[text("x", cache_control=HOUR)] * 3), cache_control=MARK),
    {"tools": [tool(strict=True), EDITOR], "max_tokens": 128_000, "output_config": {"effort": "xhigh"}},
    {"model": "claude-haiku-5-5", "tools": [tool()], "tool_choice": {"type": "tool", "name": "bash"}},
    {"model": "claude-fable-5-2", **field(type="string", nullable=True, pattern=r"\\1")},
    output(
        {"minimum": {"$ref": "#/$defs/A"}, "not": {"$ref": "#/$defs/A"}}, **{"$defs": {"A": {"enum": [1]}}}
    ),
]


@pytest.fixture(scope="module")
def shared():
    with serving() as pair:
        yield pair


@pytest.fixture
def client(shared):
    return shared[1]


@pytest.mark.parametrize(("message", "fields"), REJECTED, ids=[message for message, _ in REJECTED])
def test_rejects(shared, message, fields):
    server, client = shared
    before = len(server.requests)
    with pytest.raises(anthropic.BadRequestError) as caught:
        ask(client, **fields)
    assert caught.value.type == "invalid_request_error"
    assert caught.value.api_message == server.rejections[-1]
    assert message in "^" + server.rejections[-1]
    assert len(server.requests) == before


@pytest.mark.parametrize("fields", ACCEPTED)
def test_accepts(client, fields):
    assert ask(client, **fields).stop_reason == "end_turn"


def test_an_oversized_image_has_an_error_code(client):
    with pytest.raises(anthropic.BadRequestError) as caught:
        ask(client, [user(image(8001))])
    assert caught.value.error_code == "image_dimensions_too_large"


def test_a_paused_turn_may_be_resent():
    with serving(steps(say("So far", "pause_turn"), "done")) as (_, client):
        assert ask(client, [HI, said(ask(client))]).stop_reason == "end_turn"


def test_a_wrong_key_or_model_is_an_error_but_no_rejection():
    with serving(models={"mine": "claude-sonnet-5-6"}) as (server, client):
        assert ask(client, model="mine").model == "mine"
        with pytest.raises(anthropic.NotFoundError, match="model: yours"):
            ask(client, model="yours")
        with pytest.raises(anthropic.AuthenticationError):
            ask(client.with_options(api_key="wrong"))
        assert server.rejections == []


def test_a_request_over_32_mb_is_too_large(client):
    with pytest.raises(anthropic.APIStatusError) as caught:
        ask(client, [user("x" * 2**25)])
    assert (caught.value.status_code, caught.value.type) == (413, "request_too_large")


def test_other_routes_are_not_served(client):
    with pytest.raises(anthropic.NotFoundError, match="only POST /v1/messages"):
        client.models.list()


@pytest.mark.parametrize(
    ("content", "headers", "message"),
    [
        (b"{", {}, "not valid JSON"),
        (b"[]", {}, "model: Field required"),
        (b'{"model": "claude-opus-5"}', {"anthropic-version": anthropic.omit}, "header is required"),
    ],
)
def test_rejects_a_malformed_envelope(client, content, headers, message):
    with pytest.raises(anthropic.BadRequestError, match=message):
        client.post("/v1/messages", cast_to=object, content=content, options={"headers": headers})
