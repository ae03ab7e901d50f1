"""A run ends in order before one of Temporal's limits, or a broken record, would cut it off."""

import asyncio
import json
import uuid

import pytest
from temporalio import activity, workflow
from temporalio.client import Client as TemporalClient
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import ApplicationError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker

from loopwright import Client, LoopwrightError
from loopwright.adapters.host.machine import Host
from loopwright.domain.runs.context import Run, Snapshot, SnapshotReceipt
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import OpenRunInput
from loopwright.domain.runs.status import RunStatus
from loopwright.settings import load_settings
from loopwright.workflows.runtime import calls
from loopwright.workflows.runtime.run import RunWorkflow

LONG = "答" * 100_000


@workflow.defn
class Endless(RunWorkflow):
    @workflow.run
    async def run(self, request: GoalRequest) -> RunStatus:
        return await self.run_once(request, self._work)

    async def _work(self):
        self.note("step", "work")
        try:
            while True:
                await workflow.sleep(0.001)
        except asyncio.CancelledError:
            self.state.status.branch = "kept"
            raise


async def run_endless(world, records=True, **fields):
    """On a worker of the test's own, whose activities keep no record."""
    request, name = GoalRequest(goal="Go on", repo=str(world.repo), **fields), uuid.uuid4().hex

    @activity.defn(name="loopwright.open_run")
    async def open_run(opening: OpenRunInput):
        spec = Host(load_settings()).prepare(request)
        run = Run(key="k", id=name, root_key="k", root_id=name, queue="", base=spec.base, history_events=20)
        return spec.opened(run, {spec.base: "tree"})

    @activity.defn(name="loopwright.record")
    async def record(snapshot: Snapshot):
        if not records and snapshot.status.step == "work":
            raise ApplicationError("The row is broken.", non_retryable=True)
        return SnapshotReceipt(cost_usd=0, asleep=0, budget=1, more_iterations=0)

    @activity.defn(name="loopwright.close_run")
    async def close_run(snapshot: Snapshot):
        return snapshot.status

    @activity.defn(name="loopwright.notify")
    async def notify(_notice): ...

    client = await TemporalClient.connect(world.stack.find().address, data_converter=pydantic_data_converter)
    async with Worker(
        client,
        task_queue=name,
        workflows=[Endless],
        activities=[open_run, record, close_run, notify],
        workflow_runner=UnsandboxedWorkflowRunner(),
        build_id="test",
    ):
        ended = client.execute_workflow(Endless.run, request, id=name, task_queue=name)
        return await asyncio.wait_for(ended, 30)


async def test_a_record_that_cannot_be_written_ends_the_work_in_order(world):
    status = await run_endless(world, records=False)
    assert (status.status, status.branch) == ("error", "kept") and "The row is broken" in status.reason


async def test_a_run_ends_before_its_history_is_full(world, monkeypatch):
    monkeypatch.setattr(calls, "_MOST_EVENTS", 25, raising=False)
    status = await run_endless(world)
    assert (status.status, status.branch) == ("error", "kept") and "history" in status.reason


async def test_a_request_too_large_to_pass_on_is_refused(world):
    with pytest.raises(LoopwrightError, match="too large for Temporal"):
        await world.start(LONG, context=LONG, checks=[f"true {n} {LONG[:90_000]}" for n in range(3)])
    assert "too large for Temporal" in (await run_endless(world, protect=[LONG] * 6)).reason


async def test_a_plan_that_needs_too_many_merges_is_refused(world):
    pieces = [{"id": f"p{n}", "goal": "a", "after": [f"p{m}" for m in range(n)]} for n in range(70)]
    with pytest.raises(LoopwrightError, match="hold 2,415 names"):
        await Client().fanout("All", repo=world.repo, plan_text=json.dumps({"pieces": pieces}))
