"""Traces, metrics and logs of real runs, as a collector receives them. The model is scripted."""

import json
import os
import threading
from collections import Counter
from dataclasses import replace

import httpx2
import psutil
import pytest
from collector import Collector
from forking import forked_workers, forked_world
from harness import CHECK, FIX, FIXER, make_repo, until
from in_process import run_here
from opentelemetry.sdk.trace import TracerProvider
from webhooks import gateway

from loopwright.client.home import Home
from loopwright.telemetry.config import CONTENT_VARIABLE
from loopwright.testing import Fault, bash, by_turn, call, calls, say, steps, verdict

TRACE, SPAN = "0af7651916cd43dd8448eb211c80319c", "b7ad6b7169203331"
TOKEN = "collector-key-of-the-tests"


@pytest.fixture(scope="module")
def collector():
    with Collector() as collector:
        yield collector


@pytest.fixture(scope="module")
def _traced(tmp_path_factory, sandbox_mode, collector):
    with pytest.MonkeyPatch.context() as patch, forked_workers():
        patch.setenv("OTEL_EXPORTER_OTLP_ENDPOINT", collector.url)
        patch.setenv("OTEL_EXPORTER_OTLP_HEADERS", f"x-key={TOKEN}")
        patch.setenv("OTEL_SERVICE_NAME", "night shift")
        patch.setenv("OTEL_BSP_SCHEDULE_DELAY", "20")
        patch.setenv("OTEL_METRIC_EXPORT_INTERVAL", "200")
        patch.setenv("LOOPWRIGHT_FLAKY_RERUNS", "0")
        with forked_world(tmp_path_factory.mktemp("traced") / "home", sandbox_mode) as world:
            for name, value in world.environ.items():
                patch.setenv(name, value)
            yield world


@pytest.fixture
def traced(_traced, tmp_path):
    _traced.repo = make_repo(tmp_path / "repo")
    _traced.script(maker=FIXER)
    _traced.model.requests.clear()
    return _traced


def named(spans, prefix):
    return [span for span in spans if span.name.startswith(prefix)]


def ancestry(spans, span):
    by_id, names = {each.id: each for each in spans}, []
    while span := by_id.get(span.parent):
        names.append(span.name)
    return names


def roots(spans):
    ids = {span.id for span in spans}
    assert len(ids) == len(spans), "a span was sent twice"
    return [(span.name, span.parent) for span in spans if span.parent not in ids]


def log(world, name):
    return [json.loads(line) for line in (world.home / "logs" / name).read_text().splitlines()]


async def test_a_goal_is_one_trace_with_its_metrics_and_log_and_none_of_its_text(traced, collector):
    note = call("remember", kind="lesson", text="Zebras count.")
    story = by_turn(bash("echo zebra$((6*7))"), call("zebra_tool"), note, FIX, "Done, zebra.")
    traced.script(maker=steps(Fault(529, message=f"zebra {TOKEN}"), story), confirmer=verdict)
    before = {name: collector.total(name) for name in ("loopwright.cost", "gen_ai.client.token.usage")}
    counted = {
        "loopwright.runs": {"loopwright.status": "verified", "loopwright.run.root": True},
        "loopwright.verdicts": {"loopwright.verdict": "passed", "loopwright.baseline": False},
    }
    before |= {name: collector.total(name, where) for name, where in counted.items()}

    done = traced.cli(
        "goal", "Zebra wants 42", "--check", CHECK, "--json", env={"TRACEPARENT": f"00-{TRACE}-{SPAN}-01"}
    )
    status = json.loads(done.stdout)
    assert status["status"] == "verified" and "Warning" not in done.stderr
    spans = await until(lambda: collector.trace_of(status["id"].removeprefix("zebra-wants-42-")))
    assert roots(spans) == [("loopwright goal", SPAN)] and spans[0].trace == TRACE
    assert spans[0].resource["service.name"] == "night shift" and collector.headers["x-key"] == TOKEN

    chats, tools = named(spans, "chat "), named(spans, "execute_tool ")
    assert [span.name for span in chats] == [f"chat {request.model}" for request in traced.model.requests]
    assert [(span.name.split()[1], span.failed) for span in tools] == [
        ("bash", False),
        ("unknown", True),
        ("remember", False),
        ("bash", False),
        ("bash", False),
    ]
    above = ["invoke_workflow Goal", "loopwright goal"]
    assert ancestry(spans, tools[0]) == ancestry(spans, chats[2]) == ["invoke_agent maker", *above]
    assert ancestry(spans, chats[-2]) == ["invoke_agent verifier", "invoke_workflow Verify", *above]
    assert ancestry(spans, chats[-1]) == ["invoke_agent confirmer", "invoke_workflow Distill", *above]
    assert chats[0].failed and chats[0].attributes["error.type"] == "529"

    def summed(name):
        return sum(span.attributes.get(f"gen_ai.usage.{name}", 0) for span in chats)

    used = sum((Counter(cost["usage"]) for cost in status["costs"]), Counter())
    assert summed("cache_read.input_tokens") == used["cache_read"] > 0
    assert summed("cache_creation.input_tokens") == used["cache_write"] > 0
    assert summed("input_tokens") + summed("output_tokens") == used.total()

    await until(lambda: all(collector.total(name, to) == before[name] + 1 for name, to in counted.items()))
    assert collector.total("loopwright.cost") - before["loopwright.cost"] == pytest.approx(status["cost_usd"])
    assert collector.total("gen_ai.client.token.usage") - before["gen_ai.client.token.usage"] == used.total()
    assert collector.total("gen_ai.client.operation.duration", {"error.type": "529"}) > 0
    assert collector.total("loopwright.queue.delay", {"loopwright.task": "use_tool"}) > 0
    sent = b"".join(collector.bodies).lower()
    assert b"zebra" not in sent and b"check.sh" not in sent and b"answer.txt" not in sent

    lines = [line for line in log(traced, "worker.log") if line.get("run") == status["id"]]
    assert [line["message"].split()[0] for line in lines] == ["Opened", "A", "Ended"]
    assert {line["trace_id"] for line in lines} == {TRACE}
    assert lines[1]["message"].endswith("(529): zebra [masked]")
    assert status["reason"] not in lines[2]["message"]


async def test_a_killed_worker_and_continuing_as_new_repeat_no_span(traced, collector):
    # A reply's second call always has its own activity, however quick it is, so the history grows.
    release, echoes = threading.Event(), [calls(bash(f"echo {n}"), bash(f"echo {n}.5")) for n in range(2)]
    traced.script(maker=by_turn(*echoes, replace(FIX, stall=release), "Done."))
    with TracerProvider().get_tracer("app").start_as_current_span("request") as own:
        run = await traced.start(id="killed", learn=False, history_events=20)
    trace = f"{own.context.trace_id:032x}"
    await until(lambda: sum(span.trace == trace for span in named(collector.spans, "execute_tool")) == 4)
    await until(lambda: len(traced.requests("maker")) == 3)
    psutil.Process(traced.stack.find().worker_pid).kill()
    await until(lambda: not traced.stack.worker.alive())
    release.set()
    assert (await run.result()).status == "verified"

    spans = await until(lambda: collector.trace_of("killed"))
    assert roots(spans) == [("loopwright.Client", f"{own.context.span_id:016x}")]
    makers = [history for history in await traced.histories("killed") if "/make-1" in history.workflow_id]
    (maker,) = named(spans, "invoke_agent maker")
    below = [span for span in spans if span.parent == maker.id]
    assert len(makers) > 1 and maker.start < min(span.start for span in below)
    assert Counter(span.name.split()[0] for span in below) == {"chat": 4, "execute_tool": 5}


async def test_a_retried_activity_attaches_to_its_job_and_makes_no_second_span(traced, collector):
    release = threading.Event()
    traced.script(maker=by_turn(FIX, replace(say("Done."), stall=release)))
    run = await traced.start(id="retried", learn=False)
    await until(lambda: len(traced.requests("maker")) == 2)
    temporal = await traced.temporal()
    (maker,) = [each for each in await traced.histories("retried") if "/make-1" in each.workflow_id]

    async def pending():
        described = await temporal.get_workflow_handle(maker.workflow_id).describe()
        return described.raw_description.pending_activities[0]

    async def is_retried():
        return (now := await pending()).attempt > 1 and now.HasField("last_started_time")

    handle = temporal.get_async_activity_handle(
        workflow_id=maker.workflow_id, run_id=None, activity_id=(await pending()).activity_id
    )
    await handle.fail(RuntimeError("as if it had timed out"))
    await until(is_retried)
    release.set()
    assert (await run.result()).status == "verified"
    spans = await until(lambda: collector.trace_of("retried"))
    assert len(named(spans, "execute_tool")) == 2  # The maker's command, and the verifier's.
    assert len(named(spans, "chat")) == len(traced.model.requests)
    assert roots(spans) == [("loopwright.Client", "")]


async def test_a_firing_joins_the_trace_of_its_request_or_else_starts_one(traced, collector):
    routines = Home().routines()
    await routines.add(
        "traced", {"run": {"goal": "Look", "checks": ["true"]}, "digest": False}, repo=traced.repo
    )
    bearer = {"Authorization": f"Bearer {await Home().tokens().issue('traced')}"}
    trace, route, fired = "1" * 32, "POST /routines/{name}/fire", []

    def firings():
        return named(collector.spans, "invoke_workflow Routine")

    with gateway(os.environ | {"TRACEPARENT": f"00-{'2' * 32}-{SPAN}-01"}) as (_, url):
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            assert (await http.post("/routines/traced/fire")).status_code == 401
            for traceparent in (f"00-{trace}-{SPAN}-01", "nonsense"):
                answer = await http.post(
                    "/routines/traced/fire", headers=bearer | {"traceparent": traceparent}
                )
                fired.append(answer.json()["id"])
                await until(lambda: len(firings()) == len(fired))
    joined, alone = (collector.trace_of(run) for run in fired)
    assert roots(joined) == [(route, SPAN)] and joined[0].trace == trace
    assert roots(alone) == [(route, "")] and alone[0].trace != "2" * 32
    assert ancestry(joined, named(joined, "invoke_workflow Goal")[0]) == ["invoke_workflow Routine", route]
    assert [(line["message"], line.get("run")) for line in log(traced, "gateway.log")] == [
        (f"Refused {route} with 401", None),
        *(("Fired traced", run) for run in fired),
    ]

    await routines.remove("traced")


async def test_a_trace_that_is_not_sampled_stays_so(traced, collector, monkeypatch):
    monkeypatch.setenv("TRACEPARENT", f"00-{'3' * 32}-{SPAN}-00")
    await traced.run(checks=["true"])
    monkeypatch.delenv("TRACEPARENT")
    await traced.run(id="sampled", checks=["true"])
    await until(lambda: collector.trace_of("sampled"))
    assert not [span for span in collector.spans if span.trace == "3" * 32]


async def test_content_is_sent_when_asked_for_and_a_silent_collector_holds_nothing_up(traced, collector):
    asked = {CONTENT_VARIABLE: "true", "OTEL_EXPORTER_OTLP_TIMEOUT": "600"}
    assert "other OTEL_* variables" in traced.cli("up", env=asked).stderr
    try:
        run_here(traced.repo, "up", "--restart", env=asked)
        traced.script(maker=by_turn(bash(f"echo 42 > answer.txt; echo okapi ghp_{'a1' * 18}"), "Done."))
        status = await traced.run("Okapi wants 42")
        spans = await until(lambda: collector.trace_of(status.id))
        first, tool = named(spans, "chat")[0].attributes, named(spans, "execute_tool")[0].attributes
        assert "Okapi wants 42" in json.loads(first["gen_ai.input.messages"])[0]["parts"][0]["content"]
        assert json.loads(first["gen_ai.output.messages"])[0]["parts"][-1]["name"] == "bash"
        assert "okapi [masked]" in tool["gen_ai.tool.call.result"]
        assert b"ghp_" not in b"".join(collector.bodies)

        collector.answering.clear()
        assert (await traced.run(checks=["true"])).status == "already_satisfied"
        worker = psutil.Process(traced.stack.find().worker_pid)
        worker.terminate()
        await until(lambda: not traced.stack.worker.alive())
    finally:
        collector.answering.set()
        traced.stack.worker.stop()
