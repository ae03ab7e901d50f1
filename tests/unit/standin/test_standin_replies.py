import json
import re
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import anthropic
import pytest
from harness import CHECKOUT
from standin_kit import MODEL, ask, assistant, result, serving, stream, tool, use, user

from loopwright.domain.common.errors import LoopwrightError
from loopwright.testing import (
    Fault,
    Reply,
    StandIn,
    answer,
    bash,
    by_turn,
    call,
    calls,
    refusal,
    roles,
    say,
    steps,
    verdict,
)

CRITERIA = [user('<criterion id="b">B</criterion> <criterion id="a">A</criterion> <criterion id="b">')]


def create(client):
    return client.messages.create(model=MODEL, max_tokens=100, messages=[user("Hello")])


both_ways = pytest.mark.parametrize("send", [ask, create])


@both_ways
def test_text_and_calls_arrive_whole_with_fresh_ids(send):
    with serving(calls(say("Voilà ✓"), bash("ls"), call("greet", name="Ada"))) as (server, client):
        first, second = send(client), send(client)
    _, words, *uses = first.content
    assert (first.stop_reason, words.text) == ("tool_use", "Voilà ✓")
    assert [(u.name, u.input) for u in uses] == [("bash", {"command": "ls"}), ("greet", {"name": "Ada"})]
    assert len({block.id for block in uses + second.content[2:]}) == 4
    assert server.requests[0].usage == first.usage.to_dict()


def test_a_reply_is_cut_at_max_tokens():
    with serving(steps("word" * 50, bash("x" * 200))) as (_, client):
        words, command = ask(client, max_tokens=10), ask(client, max_tokens=10)
    assert (words.stop_reason, words.usage.output_tokens) == ("max_tokens", 10)
    assert words.content[-1].text == "word" * 9  # thinking took one
    assert (command.stop_reason, command.content[-1].input) == ("max_tokens", {})


def test_usage_can_be_overridden():
    with serving(replace(say("x"), usage={"output_tokens": 900, "cache_creation_input_tokens": 5})) as (
        _,
        client,
    ):
        usage = ask(client).usage
    assert (usage.input_tokens, usage.output_tokens, usage.cache_creation.ephemeral_5m_input_tokens) == (
        2,
        900,
        5,
    )


def test_refusals_before_and_after_output():
    with serving(steps(refusal(), refusal("bio", after=bash("ls")))) as (_, client):
        before, after = ask(client), ask(client)
    assert (before.stop_reason, before.content, before.usage.output_tokens) == ("refusal", [], 0)
    assert (after.stop_reason, after.stop_details.category, after.content[-1].name) == (
        "refusal",
        "bio",
        "bash",
    )


@pytest.mark.parametrize(
    ("fault", "kind"),
    [
        (Fault(400), "invalid_request_error"),
        (Fault(402), "billing_error"),
        (Fault(429, error_code="enforced_spend_limit_reached"), "rate_limit_error"),
        (Fault(500), "api_error"),
        (Fault(503, "overloaded_error"), "overloaded_error"),
        (Fault(529, message="Busy", retry_after=7, headers={"x-should-retry": "true"}), "overloaded_error"),
    ],
)
def test_faults(fault, kind):
    with serving(fault) as (server, client), pytest.raises(anthropic.APIStatusError) as caught:
        ask(client)
    error, headers = caught.value, caught.value.response.headers
    assert (error.status_code, error.type, error.error_code) == (fault.status, kind, fault.error_code)
    assert error.api_message == fault.message
    assert headers.get("retry-after") == (fault.retry_after and "7")
    assert headers.get("x-should-retry") == fault.headers.get("x-should-retry")
    assert (len(server.requests), server.rejections) == (1, [])


@both_ways
def test_mishaps_midway(send):
    reply = say("Hello there")
    mishaps = [{"cut": True}, {"stream_error": "overloaded_error"}, {"early": True}, {}]
    with serving(steps(*(replace(reply, **mishap) for mishap in mishaps))) as (_, client):
        with pytest.raises(anthropic.APIConnectionError):
            send(client)
        with pytest.raises(anthropic.APIStatusError) as caught:
            send(client)
        assert caught.value.type == "overloaded_error"
        assert [send(client).stop_reason, send(client).stop_reason] == [None, "end_turn"]


def test_a_stalled_stream_goes_on_when_released():
    release = threading.Event()
    with serving(replace(say("abcd"), stall=release)) as (_, client), stream(client) as events:
        assert next(events.text_stream) == "ab"
        release.set()
        assert events.get_final_text() == "abcd"


def test_stopping_the_server_drops_a_stalled_stream():
    with (
        StandIn(replace(say("abcd"), stall=threading.Event())) as server,
        anthropic.Anthropic(base_url=server.url, api_key=server.api_key) as client,
        stream(client) as events,
    ):
        assert next(events.text_stream) == "ab"
        server.__exit__()
        with pytest.raises(anthropic.APIConnectionError):
            events.until_done()


def test_two_hundred_calls_are_in_flight_at_once():
    everyone = threading.Barrier(200, timeout=120)
    with serving(lambda _: str(everyone.wait())) as (_, client), ThreadPoolExecutor(200) as pool:
        replies = list(pool.map(lambda _: ask(client).content[-1].text, range(200)))
    assert sorted(map(int, replies)) == list(range(200))


@pytest.mark.parametrize(
    ("script", "message"),
    [
        (lambda _: 1 / 0, "ZeroDivisionError"),
        (lambda _: pytest.fail("unexpected call"), "unexpected call"),
        (lambda _: None, "must give a Reply"),
        (replace(say("x"), usage={"output_tokens": {1}}), "not JSON serializable"),
        (roles(maker="Done."), "no script for the role ''"),
        (lambda request: verdict(request, {"typo": "x"}), "cannot fail"),
    ],
)
def test_a_broken_script_is_a_rejection(script, message):
    with serving(script) as (server, client), pytest.raises(anthropic.BadRequestError):
        ask(client)
    assert message in server.rejections[0]


def test_what_a_script_sees():
    schema = {"type": "object", "additionalProperties": False}
    messages = [user("Goal"), assistant("Mine", use()), user(result(), "Gap")]
    with serving() as (server, client):
        config = {"format": {"type": "json_schema", "schema": schema}}
        ask(client, messages, system="You are the maker.", tools=[tool()], output_config=config)
    (seen,) = server.requests
    assert (seen.role, seen.turn, seen.tools, seen.schema) == ("maker", 1, ["bash"], schema)
    assert (seen.text, seen.last) == ("You are the maker.\nGoal\ndone\nGap", "done\nGap")
    assert (seen.model, seen.max_tokens, seen.headers["content-type"]) == (MODEL, 2000, "application/json")


def test_steps_advance_by_call_and_by_turn_by_conversation():
    later = [user("a"), assistant("b"), user("c"), assistant("d"), user("e")]
    with serving(steps("one", steps("two", answer([3]))), keep_requests=False) as (server, client):
        assert [ask(client).content[-1].text for _ in range(4)] == ["one", "two", "[3]", "[3]"]
        server.script = by_turn("one", "two")
        assert [ask(client, m).content[-1].text for m in (None, None, later)] == ["one", "one", "two"]
    assert server.requests == []


@pytest.mark.parametrize(
    ("script", "met", "outcome"),
    [
        (roles(maker="Done."), True, "PASS"),
        (roles(verifier=lambda request: verdict(request, {"a": "No."})), False, "FAIL_WITH_FIXABLE_GAPS"),
        (lambda request: verdict(request, needs_human=True), True, "FAIL_REQUIRES_HUMAN"),
    ],
)
def test_verdicts(script, met, outcome):
    with serving(script) as (_, client):
        judged = json.loads(ask(client, CRITERIA, system="You are the verifier.").content[-1].text)
    assert [(entry["id"], entry["met"]) for entry in judged["criteria"]] == [("b", True), ("a", met)]
    assert judged["verdict"] == outcome


def test_an_extra_model_must_be_like_a_known_one():
    with pytest.raises(LoopwrightError, match="Use one of"):
        StandIn("Fine.", models={"mine": "unknown"})


def test_the_sdk_is_not_imported():
    code = "import sys, loopwright.testing; print('anthropic' in sys.modules)"
    assert subprocess.check_output([sys.executable, "-c", code], text=True) == "False\n"


def test_the_documented_example_runs():
    page = (CHECKOUT / "docs" / "temporal.md").read_text()
    section = page.split("## Testing with the stand-in")[1]
    names = {}
    exec(re.search(r"```python\n(.*?)```", section, re.DOTALL)[1], names)
    assert len(names["server"].requests) == 1


def test_max_tokens_applies_anew_after_a_search():
    searched = [
        {"type": "server_tool_use", "id": "s", "name": "web_search", "input": {}},
        {"type": "web_search_tool_result", "tool_use_id": "s", "content": []},
    ]
    words = say("word" * 100).content
    with serving(Reply([*words, *searched, *words])) as (_, client):
        message = ask(client, max_tokens=150)
    assert message.stop_reason == "end_turn" and message.usage.output_tokens > 200
