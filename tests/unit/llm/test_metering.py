"""The metering proxy, over real sockets and with a real store."""

import asyncio
import json
import time

import httpx2
import pytest
from harness import until
from metering_rig import HELLO, MODEL, MeteredRun, answer, raw_server

from loopwright.adapters.llm.serving import MOST_BODY_BYTES
from loopwright.domain.common.errors import Unavailable
from loopwright.domain.llm.models import to_nanos
from loopwright.domain.llm.transcripts import readable
from loopwright.testing import Reply, bash, refusal, say

SCHEMA = {"type": "object", "properties": {"command": {"type": "string"}}}
USAGE = {"input_tokens": 1000, "output_tokens": 100}
DONE = answer(
    200, {"content": [{"type": "text", "text": "Done."}], "stop_reason": "end_turn", "usage": USAGE}
)
BEGUN = answer(
    200,
    f"data: {json.dumps({'type': 'message_start', 'message': {'usage': USAGE}})}\n\n",
    content_type="text/event-stream",
)


@pytest.fixture
async def api(activities, monkeypatch):
    async with raw_server(monkeypatch) as server:
        yield server


async def metered(activities, **options):
    return MeteredRun(activities, await activities.open(**options))


def with_results(*ids):
    results = [{"type": "tool_result", "tool_use_id": each, "content": f"result {each}"} for each in ids]
    return {"messages": [{"role": "user", "content": [*results, {"type": "text", "text": "its own prompt"}]}]}


async def test_each_wire_is_charged_by_its_own_model_and_recorded_streamed_or_whole(activities, monkeypatch):
    monkeypatch.setenv("OPENAI_BASE_URL", f"{activities.model.url}/v1")
    monkeypatch.setenv("OPENAI_API_KEY", activities.model.api_key)
    monkeypatch.setenv("TOKEN", "granted-to-commands")
    usage = USAGE | {"cache_creation_input_tokens": 0, "cache_read_input_tokens": 2000}
    activities.model.script = lambda _: Reply(bash("echo granted-to-commands").content, usage=usage)
    run = await metered(
        activities, models={"gpt-5.5": {"input": 1, "output": 10, "cache_read": 0.5}}, pass_env=["TOKEN"]
    )
    function = {"name": "bash", "parameters": SCHEMA}
    turns = [{"role": "user", "content": "Use granted-to-commands"}]
    bodies = {
        "messages?beta=true": HELLO
        | {"model": "claude-haiku-4-5", "tools": [{"name": "bash", "input_schema": SCHEMA}]},
        "responses": {
            "model": "gpt-5.5",
            "input": turns,
            "tools": [function | {"type": "function"}],
            "store": False,
        },
        "chat/completions": {
            "max_tokens": 4000,
            "model": "gpt-5.5",
            "messages": turns,
            "tools": [{"type": "function", "function": function}],
        },
    }

    async with run.launch() as launch:
        for path, body in bodies.items():
            for stream in (True, False):
                response = await launch.http.post(f"/v1/{path}", json=body | {"stream": stream})
                assert response.status_code == 200 and "bash" in response.text, response.text

    assert "max_completion_tokens" in str(activities.model.rejections.pop())  # It is asked only once.
    status = await run.run.status()
    costs = {cost.model: (cost.calls, cost.cost_usd, cost.estimated_usd) for cost in status.costs}
    assert costs == {"claude-haiku-4-5": (2, 0.0034, 0), "gpt-5.5": (4, pytest.approx(0.012, rel=0.05), 0)}
    entries = await run.entries()
    assert [readable(each.content[-1]) for each in entries] == ["bash: echo [masked TOKEN]"] * 6
    assert "granted" not in json.dumps([each.body for each in activities.model.requests])
    assert (launch.meter.calls, launch.meter.failure, (await run.account()).reserved) == (6, None, 0)


async def test_only_its_key_and_the_three_paths_get_through_and_five_refusals_stop_it(activities, api):
    run = await metered(activities, retention="zero")
    async with run.launch() as launch:
        for _ in range(6):
            assert (
                await launch.http.post("/v1/messages", json=HELLO, headers={"x-api-key": "é".encode()})
            ).status_code == 403
        assert (await launch.http.get("/v1/messages")).status_code == 403
        with pytest.raises(httpx2.TransportError):
            await launch.http.post("/v1/messages", json=HELLO, headers={"x-long": "x" * 200_000})
        assert "only POST" in await launch.refused(path="/v1/messages/batches")

        api.answers.append([DONE])
        headers = {
            "x-api-key": "",
            "authorization": f"Bearer {launch.meter.key}",
            "anthropic-workspace-id": "other",
        }
        body = HELLO | {"model": f"{MODEL}-20261001"}
        assert (
            await launch.http.post("/v1/messages?api_base=x", json=body, headers=headers)
        ).status_code == 200
        [(head, _)] = api.seen
        assert head.startswith("post /v1/messages http") and activities.model.api_key in head
        assert launch.meter.key not in head and "other" not in head
        await until(lambda: not launch.meter.failure)

        assert "no price" in await launch.refused(model="unknown")
        assert "retention" in await launch.refused(model="claude-fable-5-2")
        assert "Responses" in await launch.refused(path="/v1/responses")
        assert "32 MB" in (await launch.http.post("/v1/messages", content=b" " * (MOST_BODY_BYTES + 1))).text
        assert launch.meter.failure.kind == "rejected" and not launch.meter.stop.done()
        await launch.refused(model="unknown")
        stop = launch.meter.stop.result()
        assert stop.kind == "rejected" and "in a row" in stop.reason and "config.toml" in stop.reason
        await launch.refused()
    assert len(api.seen) == 1 and (await run.account()).spent == to_nanos(0.003)


async def test_the_key_never_comes_back_and_errors_pass_as_they_are(activities, api, monkeypatch):
    monkeypatch.setenv("ANTHROPIC_CUSTOM_HEADERS", "X-Gateway-Token: sesame")
    run, key = await metered(activities), activities.model.api_key
    error = {
        "type": "error",
        "error": {"type": "invalid_request_error", "message": f"{key} is odd, as is sesame"},
    }
    event = f"data: {json.dumps(error)}\n\n".encode()
    halfway = event.index(key.encode()) + 5
    api.answers += [
        [answer(400, error, request_id=key, x_echo=key)],
        [BEGUN, event[:halfway], event[halfway:]],
        [answer(307, key, location=f"{api.url}/elsewhere")],
        [answer(429, {"error": {"code": "insufficient_quota", "message": f"{key[:9]}… has no credit"}})],
    ]
    async with run.launch() as launch:
        responses = [await launch.post() for _ in range(4)]
    assert [each.status_code for each in responses] == [400, 200, 502, 403]
    assert (
        all("[the key] is odd, as is [the key]" in each.text for each in responses[:2]) and len(api.seen) == 4
    )
    assert key[:9] not in repr([(each.text, each.headers.raw) for each in responses])
    assert key not in repr(await run.entries()) and launch.meter.stop.result().hold.kind == "account"
    [cost] = (await run.run.status()).costs
    assert cost.calls == launch.meter.calls == 1 and cost.cost_usd == cost.estimated_usd > 0


async def test_a_stream_passes_at_once_and_is_estimated_if_either_end_goes(activities, api, monkeypatch):
    run, never = await metered(activities), asyncio.Event()
    api.answers += [[BEGUN, never], [BEGUN], [never]]
    async with run.launch() as launch:
        async with launch.http.stream("POST", "/v1/messages", json=HELLO) as response:
            assert b"message_start" in await anext(response.aiter_raw())
            assert launch.meter.silent_since is None and (await run.account()).reserved
        await until(lambda: launch.meter.silent_since)
        with pytest.raises(httpx2.RemoteProtocolError):
            await launch.post()
        assert launch.meter.failure.kind == "fault"

        monkeypatch.setenv("ANTHROPIC_BASE_URL", "http://127.0.0.1:0")
        assert (await launch.post()).status_code == 502

        monkeypatch.setenv("ANTHROPIC_BASE_URL", api.url)
        cut_off = asyncio.create_task(launch.post())
        await until(lambda: len(api.seen) == 3)
        await launch.meter.close()
        assert (await run.account()).reserved == 0
        assert isinstance((await asyncio.gather(cut_off, return_exceptions=True))[0], httpx2.TransportError)
    never.set()
    [cost] = (await run.run.status()).costs
    assert cost.calls == 3 and cost.cost_usd == cost.estimated_usd > 0.03


async def test_calls_at_once_stay_within_the_budget_and_the_turn_limit(activities):
    def all_it_may(request):
        return Reply(say("More").content, usage={"output_tokens": request.max_tokens})

    activities.model.script = all_it_may
    run = await metered(activities, budget=1)
    async with run.launch(most_calls=2) as launch:
        responses = await asyncio.gather(*(launch.post() for _ in range(5)))
    assert sorted(each.status_code for each in responses) == [200, 200, 403, 403, 403]
    assert launch.meter.stop.result().kind == "unfinished"

    async with run.launch() as launch:
        await asyncio.gather(*(launch.post(max_tokens=30_000) for _ in range(6)))
    assert launch.meter.stop.result().kind == "out_of_budget"
    *_, second, lowered = (each.max_tokens for each in activities.model.requests)
    assert lowered < second == 30_000 and to_nanos(0.7) < (await run.account()).spent <= to_nanos(1)


async def test_controls_stop_it_and_each_result_is_recorded_once(activities, api):
    run, finish = await metered(activities), asyncio.Event()
    supervision = run.run.state.supervision
    api.answers += [[finish, DONE], [DONE]]
    async with run.launch() as launch:
        in_flight = asyncio.create_task(launch.post(**with_results("a")))
        await until(lambda: api.seen)
        supervision.obey("pause", "")
        await run.run.record()
        refused = asyncio.create_task(launch.refused(**with_results("a", "b")))

        async def has_both_results():
            return len(await run.entries()) == 2

        await until(has_both_results)
        assert not launch.meter.stop.done()
        finish.set()
        assert (await in_flight).status_code == 200 and "paused" in await refused
        assert launch.meter.stop.result().hold.kind == "paused"

    supervision.obey("resume", "")
    await run.run.record()
    async with run.launch() as launch:
        await launch.refused(**with_results("a", "b", "c"), container="c")
        assert (await launch.post(**with_results("a", "b", "c"))).status_code == 200
        supervision.obey("steer", "Stop that")
        await run.run.record()
        await launch.refused()
        assert launch.meter.stop.result().kind == "unfinished"

    await run.run.close()
    async with run.launch() as launch:
        assert "has ended" in await launch.refused()
    told = [readable(block) for each in await run.entries() if each.role == "user" for block in each.content]
    assert told == ["result a", "result b", "result c"] and len(api.seen) == 2


async def test_a_throttled_call_waits_in_silence_and_goes_with_its_agent(activities):
    activities.model.script = lambda _: refusal("cyber")
    run = await metered(activities)
    async with run.launch() as launch:
        assert (await launch.post()).status_code == 200
        assert (await until(lambda: launch.meter.failure)).kind == "refusal"
        await run.store.write(
            lambda tx: tx.controls.throttle(run.run.key, time.time() + 3600, "Rate limited")
        )
        held = asyncio.create_task(launch.post(**with_results("a")))

        async def is_held():
            return any(each.role == "user" for each in await run.entries())

        await until(is_held)
        assert not held.done()
        held.cancel()
        await until(lambda: launch.meter.silent_since)
    assert len(activities.model.requests) == launch.meter.calls == 1


async def test_a_stale_key_is_replaced_and_an_outage_of_the_store_leaves_nothing_reserved(
    activities, api, monkeypatch, tmp_path
):
    async def away(*_):
        raise Unavailable("The store is away.")

    run, finish = await metered(activities), asyncio.Event()
    monkeypatch.delenv("ANTHROPIC_API_KEY")
    api.answers += [[answer(401, {"error": {"message": "Expired"}})], [finish, DONE]]
    command = f"echo >> '{tmp_path}/asked'; echo key-$(wc -l < '{tmp_path}/asked')"
    async with run.launch(api_key_command=command) as launch:
        lost = asyncio.create_task(launch.post())
        await until(lambda: len(api.seen) == 2)
        assert "bearer key-2" in api.seen[1][0]
        with monkeypatch.context() as outage:
            outage.setattr(run.store, "write_in", away)
            finish.set()
            await lost
            with pytest.raises(Unavailable):
                await launch.meter.stop
    account = await run.account()
    assert account.spent and not account.reserved
