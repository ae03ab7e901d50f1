"""The middle tier: real workflows on a worker inside the test, with fake activities."""

import asyncio
import contextlib
import functools
import inspect
import uuid
from collections.abc import Sequence
from datetime import timedelta

from fake_activities import FakeActivities
from harness import CHECK, FILES, FIXER, histories, until
from temporalio import activity
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import ApplicationError
from temporalio.service import GrpcCompression, RPCError
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from worker_parts import argument_types, workflows

from loopwright.client.session import make_request
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import ACTIVITY_PREFIX
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.status import RunStatus
from loopwright.testing import roles

_HEARTBEAT = timedelta(seconds=0.25)


class Flow:
    """One test's task queue, with the fakes that serve it and the calls that they got."""

    def __init__(self, client):
        self.client, self.queue = client, uuid.uuid4().hex[:8]
        self.fakes = FakeActivities(self.queue, FILES)
        self.real = None
        self.log = []
        """The name and the argument of each call of an activity, in order."""
        self._overrides, self._handles, self._mistakes = {}, [], []
        self.script(maker=FIXER)

    def script(self, **by_role):
        (self.real.model if self.real else self.fakes).script = roles(**by_role)

    def fake(self, **by_name):
        """Replace activities with plain or async functions of their argument."""
        assert by_name.keys() <= argument_types().keys(), f"not all of {list(by_name)} are activities"
        self._overrides |= by_name

    def add(self, holder):
        """Replace each activity for which `holder` has a method of the same name."""
        self.fake(**{name: getattr(holder, name) for name in argument_types() if hasattr(holder, name)})

    def use(self, activities):
        """Serve the real activities of that fixture in place of all the fakes."""
        self.real = activities
        self.fake(**{name: functools.partial(activities.call, name) for name in argument_types()})

        async def open_run(opening):
            opened = await activities.call("open_run", opening)
            opened.run.queue, opened.labels = self.queue, {}
            return opened

        self.fake(open_run=open_run)

    def fail(self, name, message, when=lambda argument: True):
        """Have an activity fail for good, as it does when it raises a `LoopwrightError`."""
        usual = self._find(name)

        def failing(argument):
            if when(argument):
                raise LoopwrightError(message)
            return usual(argument)

        self.fake(**{name: failing})

    def hold(self, name, when=lambda argument: True):
        """Keep calls of an activity waiting until the event that this returns is set."""
        usual, released = self._find(name), asyncio.Event()

        async def held(argument):
            if when(argument):
                await released.wait()
            return await _result_of(usual, argument)

        self.fake(**{name: held})
        return released

    def calls(self, name):
        assert name in argument_types(), f"{name} is not an activity"
        return [argument for called, argument in self.log if called == name]

    def requests(self, role):
        asked = (self.real.model if self.real else self.fakes).requests
        return [request for request in asked if request.role == role]

    def show(self, status, path):
        if self.real:
            return self.real.show(status, path)
        return self.fakes.commits[self.fakes.branches[status.branch]][path].strip()

    async def start(self, goal="Make the answer 42", kind=GoalRequest, **options):
        """Learning is off unless a test asks for it, since it is a workflow of its own."""
        repo = str(self.real.repo) if self.real else "/repo"
        usual = {"repo": repo, "checks": [CHECK], "learn": False, "backoff": 0.001}
        request = make_request(kind, goal=goal, **usual | options)
        return FlowRun(self, await self.start_workflow(request.workflow, request, RunStatus))

    async def run(self, goal="Make the answer 42", kind=GoalRequest, **options):
        return await (await self.start(goal, kind, **options)).result()

    async def start_workflow(self, workflow_type, argument, result_type=None):
        """For a workflow that takes no request, such as a routine's. Returns Temporal's handle."""
        name = f"{self.queue}-{len(self._handles)}"
        handle = await self.client.start_workflow(
            workflow_type, argument, id=name, task_queue=self.queue, result_type=result_type
        )
        self._handles.append(handle)
        return handle

    async def histories(self, run_id):
        return await histories(self.client, run_id)

    @contextlib.asynccontextmanager
    async def serving(self):
        @activity.defn(dynamic=True)
        async def any_activity(arguments: Sequence[RawValue]):
            return await self._serve(activity.info().activity_type.removeprefix(ACTIVITY_PREFIX), *arguments)

        async with Worker(
            self.client,
            task_queue=self.queue,
            workflows=workflows(),
            activities=[any_activity],
            # The end-to-end tests and the replays run the workflows in Temporal's sandbox.
            workflow_runner=UnsandboxedWorkflowRunner(),
            workflow_failure_exception_types=[Exception],  # a bug fails the test at once
            build_id="tests",
            max_concurrent_activities=2000,
            max_heartbeat_throttle_interval=_HEARTBEAT,
        ):
            try:
                yield self
            finally:
                for handle in self._handles:
                    with contextlib.suppress(RPCError):  # it has ended
                        await handle.terminate()
        if self._mistakes:
            raise self._mistakes[0]

    def _find(self, name):
        assert name in self._overrides or hasattr(self.fakes, name), f"{name} has no fake. Use `flow.fake`."
        return self._overrides.get(name) or getattr(self.fakes, name)

    async def _serve(self, name, raw):
        argument = activity.payload_converter().from_payload(raw.payload, argument_types()[name])
        self.log.append((name, argument))
        beating = asyncio.create_task(_beat())
        try:
            return await _result_of(self._find(name), argument)
        except LoopwrightError as error:
            raise ApplicationError(str(error), type=error.failure_type, non_retryable=True) from None
        except ApplicationError:
            raise
        except Exception as error:
            self._mistakes.append(error)
            raise ApplicationError(f"The fake of {name} raised {error!r}", non_retryable=True) from error
        finally:
            beating.cancel()


class FlowRun:
    """Like the client's handle. Its status is what the workflow has recorded."""

    def __init__(self, flow, handle):
        self.id, self.key, self.handle = handle.id, run_key(handle.result_run_id), handle
        self._flow = flow

    async def status(self):
        return await until(self._recorded)

    async def result(self):
        returned = await self.handle.result()
        return await self._recorded() or returned

    async def signal(self, name, *payload):
        """Returns once the run has obeyed the signal, or has said why it does not."""

        async def answers():
            return sum(event.kind in ("control", "ignored") for event in (await self.status()).events)

        async def has_answered():
            return await answers() > before

        before = await answers()
        await self.handle.signal(name, args=payload)
        await until(has_answered)
        return await self.status()

    async def pause(self):
        return await self.signal("pause")

    async def resume(self):
        return await self.signal("resume")

    async def steer(self, message):
        return await self.signal("steer", message)

    async def extend(self, **more):
        return await self.signal("extend", more)

    async def approve(self, request=None, reason=""):
        return await self.signal("approve", {"request": request, "reason": reason})

    async def reject(self, request=None, reason=""):
        return await self.signal("reject", {"request": request, "reason": reason})

    async def cancel(self):
        await self.handle.cancel()
        return await self.result()

    async def _recorded(self):
        flow = self._flow
        return await flow.real.status(self.key) if flow.real else flow.fakes.status(self.key)


async def connect(address):
    return await Client.connect(
        address, data_converter=pydantic_data_converter, grpc_compression=GrpcCompression.NONE
    )


async def _result_of(function, argument):
    result = function(argument)
    return await result if inspect.isawaitable(result) else result


async def _beat():
    """A cancel reaches an activity only in answer to a heartbeat."""
    while True:
        await asyncio.sleep(_HEARTBEAT.total_seconds())
        activity.heartbeat()
