"""The procedure for changing a workflow that the docs give maintainers, on one made for the purpose."""

import asyncio

import pytest
from harness import until
from temporalio import workflow
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker


class Waits:
    released = False

    @workflow.signal
    def release(self):
        self.released = True

    async def finish(self, extra_step):
        if extra_step:
            await workflow.sleep(0.01)
        await workflow.wait_condition(lambda: self.released)
        return extra_step


@workflow.defn(name="Changing")
class Released(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(False)


@workflow.defn(name="Changing")
class Careless(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(True)


@workflow.defn(name="Changing")
class Patched(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(workflow.patched("extra-step"))


async def test_replay_catches_a_careless_change_and_a_patched_one_resumes(world):
    temporal, plain = await world.temporal(), {"workflow_runner": UnsandboxedWorkflowRunner()}

    def worker(version):
        return Worker(temporal, task_queue="upgrade", workflows=[version], max_cached_workflows=0, **plain)

    async def has_begun():
        return len((await old.fetch_history()).events) > 3

    async with worker(Released):
        old = await temporal.start_workflow("Changing", id="old", task_queue="upgrade")
        await until(has_begun)
    async with worker(Patched):
        new = await temporal.start_workflow("Changing", id="new", task_queue="upgrade")
        await asyncio.gather(old.signal("release"), new.signal("release"))
        assert [await old.result(), await new.result()] == [False, True]

    with pytest.raises(workflow.NondeterminismError):
        await Replayer(workflows=[Careless], **plain).replay_workflow(await old.fetch_history())
