"""What the adapter makes of a response that is cut, malformed, or not the API's at all."""

from dataclasses import replace

import pytest

from loopwright.adapters.llm.providers import Providers
from loopwright.domain.llm.completions import ApiFault, ModelCall, read_completion, read_fault
from loopwright.domain.llm.transcripts import Preamble, text_block
from loopwright.settings import Settings
from loopwright.testing import Fault, Reply, StandIn, bash, calls, say

MODEL = "claude-sonnet-5-6"
EARLIER = {"type": "tool_use", "id": "used", "name": "bash", "input": {}}
CALL = ModelCall(
    model=MODEL,
    info=Settings().lineup.models[MODEL],
    effort="high",
    max_tokens=1000,
    preamble=Preamble(system="Be brief.", tools=[]),
    messages=[
        {"role": "user", "content": [text_block("Hello")]},
        {"role": "assistant", "content": [EARLIER]},
        {"role": "user", "content": [{"type": "tool_result", "tool_use_id": "used", "content": "ok"}]},
    ],
)
REMOVE = bash("rm -rf build/tmp")


@pytest.fixture(scope="module")
def server():
    with StandIn("unscripted") as stand_in:
        yield stand_in


@pytest.fixture
def ask(server, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_BASE_URL", server.url)
    monkeypatch.setenv("ANTHROPIC_API_KEY", server.api_key)

    async def ask(script, **settings):
        server.script, providers = script, Providers(Settings(**settings))
        try:
            outcome = await providers.complete(CALL)
        finally:
            await providers.close()
        if isinstance(outcome, ApiFault):
            return outcome, read_fault(outcome, CALL, 1, 0)
        return outcome, read_completion(outcome, CALL)

    return ask


def with_input(text):
    def rewrite(events):
        at = [n for n, each in enumerate(events) if each.get("delta", {}).get("type") == "input_json_delta"]
        sent = events[at[0]] | {"delta": {"type": "input_json_delta", "partial_json": text}}
        return [*events[: at[0]], sent, *events[at[-1] + 1 :]]

    return replace(REMOVE, rewrite=rewrite)


def with_call(**fields):
    return Reply([REMOVE.content[0] | fields], "tool_use")


def without(kind, reply=REMOVE):
    return replace(reply, rewrite=lambda events: [each for each in events if each["type"] != kind])


BROKEN = {
    "an input that lacks its last field": with_input('{"command": "rm -rf build", "unless": "bu'),
    "an input that lacks its brace": with_input('{"command": "rm -rf build"'),
    "an input with more after it": with_input('{"command": "ls"} {"command": "pwd"}'),
    "an input that is no JSON": with_input("{command: ls}"),
    "an input with NaN": with_input('{"command": NaN}'),
    "a list as the input": with_input('["ls"]'),
    "null as the input": with_input("null"),
    "no id": with_call(id=None),
    "an empty id": with_call(id=""),
    "no name": with_call(name=""),
    "the same id twice": calls(with_call(id="a"), with_call(id="a")),
    "the id of an earlier call": with_call(id="used"),
    "a stop for a tool with no call": say("I will run it.", "tool_use"),
    "a call that never ends": without("content_block_stop"),
    "a text that never ends": without("content_block_stop", say("All criteria are")),
    "no stop reason": without("message_delta"),
    "two replies in one stream": replace(REMOVE, rewrite=lambda events: events[:-2] + events),
    "no counts": replace(REMOVE, usage={"input_tokens": None}),
}


@pytest.mark.parametrize("reply", BROKEN.values(), ids=BROKEN)
async def test_a_broken_reply_is_not_acted_on_and_counts_toward_giving_up(ask, reply):
    outcome, read = await ask(reply)
    assert read.kind in ("malformed", "fault") and not read.calls and read.remedy
    assert outcome.reached if read.kind == "fault" else outcome.billed.output


@pytest.mark.parametrize("text", ['{"command": "ls"}', ""])
async def test_a_whole_or_empty_input_is_acted_on(ask, text):
    assert (await ask(with_input(text)))[1].kind == "tools"


FOREIGN = {
    "an HTML page": Fault(200, body="<html>Sign in to the proxy</html>"),
    "application/json": Fault(200, body='{"choices": []}', headers={"content-type": "application/json"}),
    "text/plain": Fault(200, body="", headers={"content-type": "text/plain"}),
    "text/event-stream": Fault(200, body="data: [DONE]\n\n", headers={"content-type": "text/event-stream"}),
    "403": Fault(403, body="<html>Blocked</html>"),
    "404": Fault(404, body="<html>Not found</html>"),
    "TooManyRedirects": Fault(307, body="", headers={"location": "/v1/messages"}),
}


@pytest.mark.parametrize(("named", "answer"), FOREIGN.items(), ids=FOREIGN)
async def test_an_answer_that_is_not_the_apis_is_named_and_free(ask, named, answer):
    fault, read = await ask(answer)
    assert not fault.reached and "ANTHROPIC_BASE_URL" in read.remedy
    assert all(words in read.reason for words in ("did not come from the Claude API", "127.0.0.1", named))


async def test_a_redirect_to_a_sign_in_page_is_named(ask, server):
    with StandIn("unscripted") as portal:
        portal._server.respond = lambda *_: Fault(200, body="<html>Sign in</html>")
        fault, read = await ask(Fault(302, body="", headers={"location": f"{portal.url}/login?token=secret"}))
    assert not fault.reached and "redirect" in read.reason and "secret" not in read.reason


async def test_a_proxys_page_for_an_outage_is_waited_out(ask):
    _, read = await ask(Fault(502, body="<html>Bad gateway</html>"))
    assert (read.kind, read.outage, read.remedy) == ("fault", True, "") and "<html>" not in read.reason


@pytest.mark.parametrize(("given", "kind"), [(None, "held"), ("wrkspc_2", "held"), ("wrkspc_1", "done")])
async def test_a_key_that_spans_workspaces_waits_for_the_right_one(ask, server, monkeypatch, given, kind):
    monkeypatch.setattr(server, "workspace_id", "wrkspc_1")
    _, read = await ask("Fine.", workspace_id=given)
    assert read.kind == kind and (kind == "done" or "`workspace_id`" in read.hold.reason)


@pytest.mark.parametrize(
    ("variable", "value"),
    [("ANTHROPIC_API_KEY", "secret\nkey"), ("ANTHROPIC_API_KEY", "secrét"), ("ANTHROPIC_BASE_URL", "secret")],
)
async def test_a_key_or_url_that_cannot_be_sent_holds_the_run_unquoted(ask, monkeypatch, variable, value):
    monkeypatch.setenv(variable, value)
    _, read = await ask("Fine.")
    assert variable in read.hold.reason and "secr" not in read.hold.reason


@pytest.mark.parametrize(
    ("error", "kind"),
    [
        ("authentication_error", "held"),
        ("billing_error", "held"),
        ("permission_error", "rejected"),
        ("not_found_error", "rejected"),
        ("request_too_large", "overflow"),
        ("api_error", "fault"),
    ],
)
async def test_an_error_event_means_what_its_status_would(ask, error, kind):
    event = {"type": "error", "error": {"type": error, "message": "No."}}
    outcome, read = await ask(replace(REMOVE, rewrite=lambda events: [events[0], event]))
    assert read.kind == kind and outcome.reached
