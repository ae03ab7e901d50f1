"""An agent's turns against the Claude API as its documents describe it."""

import asyncio
import json
from dataclasses import replace

import pytest
from harness import FIX
from temporalio.exceptions import ApplicationError

from loopwright.adapters.host.machine import Host
from loopwright.adapters.stack.identity import WorkerIdentity, differences
from loopwright.client.session import make_request
from loopwright.domain.agent.schema import Prompt
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.budget import Quote
from loopwright.domain.llm.models import Usage
from loopwright.domain.runs.requests import AgentRequest, GoalRequest
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.verdicts import CriterionResult, Judgement, Verification
from loopwright.settings import Settings, load_settings
from loopwright.testing import Fault, Reply, answer, bash, call, calls, refusal, say, steps

TASK = Prompt(template="task")
PAGE = Fault(200, body="<html>Sign in</html>")
CUT = replace(bash("touch ran"), stop_reason="max_tokens")
LOOK = call("read_output", id="nothing")
FULL = {"input_tokens": 150_000}
SEARCH = Reply([{"type": "server_tool_use", "id": "srvtoolu_1", "name": "web_search", "input": {}}])
FOUND = Reply([{"type": "web_search_tool_result", "tool_use_id": "srvtoolu_1", "content": []}])
VERDICT = {"criteria": [], "summary": "Fine.", "verdict": "Pass"}


async def test_a_cut_reply_is_explained_to_the_model_and_the_user(activities):
    activities.script(maker=steps(CUT, CUT, LOOK, "Done."))
    run = await activities.open(effort={"maker": "max"})
    assert (await run.converse()).stop == "done"

    sent = activities.requests("maker")
    assert {request.max_tokens for request in sent} == {64_000}
    assert [request.last.count("smaller steps") for request in sent] == [0, 1, 2, 0]
    assert [request.body["output_config"]["effort"] for request in sent] == ["max", "max", "low", "max"]
    assert not any("touch ran" in json.dumps(request.body) for request in sent)
    assert sum("cut off at `max_tokens`" in event.text for event in (await run.status()).events) == 2


async def test_a_cut_reply_is_not_bought_again_only_to_learn_from_a_run(activities):
    activities.script(distiller=CUT)
    run = await activities.open()
    result = await run.converse(run.agent("distiller", TASK))
    assert (result.stop, len(activities.model.requests)) == ("unusable", 1) and "cut off" in result.reason


async def test_streams_that_keep_breaking_end_the_agent_and_are_logged_once(activities, caplog):
    activities.script(maker=replace(say("Half"), early=True))
    result = await (await activities.open(backoff=0.001)).converse()

    assert (result.stop, len(activities.model.requests)) == ("unusable", 5) and "ended early" in result.reason
    assert caplog.text.count("ended early") == 1


async def test_a_page_from_an_endpoint_that_has_served_the_run_is_waited_out(activities):
    def note_the_reason(_):
        reasons.append(asyncio.run(run.status()).reason)
        return "Done."

    activities.script(maker=steps(LOOK, *[PAGE] * 6, note_the_reason))
    run, reasons = await activities.open(backoff=0.001), []
    assert (await run.converse()).stop == "done"

    status = await run.status()
    assert "an HTML page" in reasons[0] and "ANTHROPIC_BASE_URL" in reasons[0] and status.reason == ""
    assert [(cost.calls, cost.estimated_usd) for cost in status.costs] == [(2, 0)]


async def test_the_verifier_falls_back_and_its_verdict_is_read_in_any_case(activities):
    activities.script(verifier=steps(refusal(), answer(VERDICT)))
    run = await activities.open()
    result = await run.converse(run.agent("verifier", TASK))

    assert [request.model for request in activities.model.requests] == ["claude-haiku-5-5", "claude-sonnet-5"]
    assert Judgement.model_validate_json(await run.text(result.output)).verdict == "PASS"


def test_every_default_model_has_a_fallback():
    lineup = Settings().lineup
    assert all(lineup.models[name].fallback for name in lineup.tiers.values())


async def test_an_account_without_retention_gets_the_fallback_and_is_remembered(activities):
    activities.model.retention = False
    activities.script(planner="A plan.")
    run = await activities.open()
    result = await run.converse(run.agent("planner", TASK))

    assert (result.stop, result.conversation.model) == ("done", "claude-opus-4-8")
    assert any('retention = "zero"' in event.text for event in (await run.status()).events)
    other = await activities.open("Another goal")
    assert other.opened.tiers["orchestrator"] == "claude-opus-4-8"
    assert any(kind == "routing" and "`retention`" in text for kind, text in other.opened.notes)


async def test_steering_and_the_summary_wait_for_a_pending_search(activities):
    searching, found = replace(calls(SEARCH, LOOK), usage=FULL), replace(calls(FOUND, LOOK), usage=FULL)
    activities.script(maker=steps(searching, found, "The note", "Done."))
    run = await activities.open(connectors=["web_search"])
    task = run.agent()
    task.max_turns = 1
    await run.converse(task)
    run.state.supervision.obey("steer", "Be quick")
    await run.record()
    task.max_turns = 10

    assert (await run.converse(task)).stop == "done"
    _, searched, summarised, afresh = activities.requests("maker")
    assert "Be quick" not in searched.text and "The note" in afresh.text
    assert "Be quick" in summarised.last and "handover note" in summarised.last


@pytest.mark.parametrize(
    "last", [calls(SEARCH, call("submit", answer="42")), replace(SEARCH, stop_reason="pause_turn")]
)
async def test_a_prompt_behind_a_pending_search_is_read_before_the_agent_ends(activities, last):
    activities.script(maker=steps(last, Reply([*FOUND.content, *say("Found.").content]), LOOK, "Mended."))
    run = await activities.open(connectors=["web_search"])
    first, second = run.agent(), run.agent()
    first.max_turns = 1
    second.conversation = (await run.converse(first)).conversation
    second.message = Prompt(template="invalid", values={"problem": "A GAP"})

    assert await run.text((await run.converse(second)).output) == "Mended."
    assert [request.text.count("A GAP") for request in activities.requests("maker")] == [0, 0, 1, 1]


async def test_a_verifiers_handover_note_is_prose(activities):
    activities.script(verifier=steps(replace(LOOK, usage=FULL), "The note", answer(VERDICT)))
    run = await activities.open()
    await run.converse(run.agent("verifier", TASK))
    assert [bool(request.schema) for request in activities.model.requests] == [True, False, True]


@pytest.mark.parametrize(
    "note", [say("HALF", "max_tokens"), say("HALF", "pause_turn"), calls(say("HALF"), LOOK)]
)
async def test_half_a_handover_note_is_not_used(activities, note):
    activities.script(maker=steps(replace(LOOK, usage=FULL), note, "Done."))
    await (await activities.open()).converse()
    assert "It left no note" in activities.requests("maker")[2].text


async def test_a_schema_that_the_api_cannot_enforce_is_asked_for_in_the_prompt(activities):
    schema = {"type": "object", "additionalProperties": {"type": "integer"}}
    activities.script(assistant=answer({"a": 1}))
    run = await activities.open("Count", AgentRequest, output_schema=schema)
    await run.converse(run.agent("assistant", TASK))

    [request] = activities.model.requests
    assert request.schema is None and json.dumps(schema) in request.system


@pytest.mark.parametrize("schema", [{"type": "text"}, {"type": "array", "items": {"$ref": "#/$defs/gone"}}])
async def test_an_invalid_schema_is_refused_before_any_spend(activities, schema):
    run = await activities.open("Count", AgentRequest, output_schema=schema)
    with pytest.raises(ApplicationError, match="output schema is not valid"):
        await run.turn(run.agent("assistant", TASK))
    assert activities.model.requests == []


async def test_the_reasons_between_tool_calls_are_kept(activities):
    activities.script(maker=calls(Reply([{"type": "thinking", "thinking": "The file is wrong."}]), FIX))
    run = await activities.open()
    entry = await activities.store.transcript_entry((await run.turn(run.agent())).position)
    assert entry.content[0]["thinking"] == "The file is wrong."


async def test_inference_within_the_us_costs_a_tenth_more(activities):
    usage = {"input_tokens": 1000, "cache_creation_input_tokens": 0, "cache_read_input_tokens": 0}
    activities.model.inference_geo = "us"
    activities.script(maker=replace(say("Done."), usage=usage | {"output_tokens": 1000}))
    run = await activities.open()
    await run.converse()
    assert (await run.status()).cost_usd == pytest.approx(0.012 * 1.1)


def test_the_reservation_covers_the_dearest_region_and_a_reply_after_each_search():
    model = Settings().lineup.models["claude-sonnet-5-6"]
    worst = Usage(cache_write=10_000, cache_read=30_000, output=4 * 32_000, searches=3)
    reserved = Quote(model, 10_000, 0, 32_000, 2000, searches=3).worst_cost(32_000)
    assert reserved >= model.in_region("us").cost(worst)
    plain = Quote(model, 10_000, 0, 32_000, 2000, long_cache=True).worst_cost(32_000)
    assert plain >= 1.1 * model.cost(Usage(cache_write_1h=10_000, output=32_000))


@pytest.mark.parametrize(("seconds", "lifetime"), [(5, "5m"), (900, "1h")])
async def test_the_cache_outlasts_the_checks(activities, seconds, lifetime):
    activities.script(maker="Done.")
    run = await activities.open()
    check = CheckResult(command="t", exit_code=1, timed_out=False, seconds=seconds, excerpt="", output="")
    criteria = [CriterionResult(id="check-1", text="t", check=check)]
    evidence = await run.put(Verification(commit="", outcome="gaps", summary="", criteria=criteria))
    await run.converse(run.agent(opening=Prompt(template="goal", evidence=evidence)))

    written = activities.model.requests[0].usage
    assert written["cache_creation"][f"ephemeral_{lifetime}_input_tokens"] > 0
    assert sum(map(bool, written["cache_creation"].values())) == 1


def test_web_search_is_refused_on_bedrock(activities):
    request = make_request(GoalRequest, goal="Go", repo=str(activities.repo), connectors=["web_search"])
    with pytest.raises(LoopwrightError, match="Bedrock has no web search"):
        Host(load_settings(provider="bedrock")).prepare(request)


@pytest.mark.parametrize("name", ["", "Default", "wrkspc_1\n", "wrkspc_1\r\nx-other: 1", "wrkspc_é"])
def test_a_workspace_id_that_is_no_id_is_refused(name):
    with pytest.raises(LoopwrightError, match="workspace_id"):
        load_settings(workspace_id=name)


def test_a_worker_in_another_workspace_is_another_worker():
    def identity(workspace=None, **environ):
        return WorkerIdentity.of(Settings(workspace_id=workspace), environ)

    worker = identity("wrkspc_1", ANTHROPIC_API_KEY="dummy")
    assert differences(worker, identity("wrkspc_2", ANTHROPIC_API_KEY="dummy")) == "workspace_id"
    assert differences(worker, identity("wrkspc_1")) == differences(worker, identity()) == ""
