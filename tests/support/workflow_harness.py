"""The middle tier: real workflows on a worker inside the test, with fake activities."""

import asyncio
import contextlib
import dataclasses
import inspect
import secrets
import uuid
from collections import Counter
from collections.abc import Sequence
from datetime import timedelta

from fake_activities import FakeActivities
from harness import CHECK, FILES, FIXER, histories, until
from temporalio import activity, worker, workflow
from temporalio.client import Client
from temporalio.common import RawValue
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.exceptions import ApplicationError
from temporalio.service import GrpcCompression
from temporalio.worker import UnsandboxedWorkflowRunner, Worker
from worker_parts import argument_types, workflows

from loopwright.client.session import make_request
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.names import ACTIVITY_PREFIX
from loopwright.domain.runs.context import run_key
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.status import RunStatus
from loopwright.testing import roles, verdict

_HEARTBEAT = timedelta(seconds=0.25)


class Flow:
    """One test's task queue, with the fakes that serve it and the calls that they got."""

    def __init__(self, client):
        self.client, self.queue = client, uuid.uuid4().hex[:8]
        self.fakes = self.model = FakeActivities(self.queue, FILES)
        self.repo = "/repo"
        self.local_activities = True
        """Local activities spare the server most of its work. But they hold up signals and cancels, leave
        their arguments out of the history, and fail with another exception. A test of any of those turns
        this off, as `start` and `fail` do."""
        self.log = []
        """The name and the argument of each call of an activity, in order."""
        self._overrides, self._mistakes, self._local_results = {}, [], {}
        self._was_local = {}
        self.script(maker=FIXER)

    def script(self, **by_role):
        self.model.script = roles(**{"verifier": verdict} | by_role)  # No fake asks it to try the change.

    def fake(self, **by_name):
        """Replace activities with plain or async functions of their argument."""
        assert by_name.keys() <= argument_types().keys(), f"not all of {list(by_name)} are activities"
        self._overrides |= by_name

    def add(self, holder):
        """Replace each activity for which `holder` has a method of the same name."""
        self.fake(**{name: getattr(holder, name) for name in argument_types() if hasattr(holder, name)})

    def fail(self, name, message, when=lambda argument: True):
        """Have an activity fail, as it does when it raises a `LoopwrightError`, which `message` may be."""
        usual, self.local_activities = self._find(name), False

        def failing(argument):
            if when(argument):
                raise message if isinstance(message, LoopwrightError) else LoopwrightError(message)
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

    def stop_the_clock(self, when=lambda snapshot: True):
        """Keep a short time limit from passing, as if no worker had been there since the last record."""
        self.move_the_clock(lambda snapshot: snapshot.worked[0] - snapshot.worked[1] if when(snapshot) else 0)

    def move_the_clock(self, seconds):
        """Add `seconds(snapshot)` to the time that a run has used, whenever it writes its record."""
        usual = self._find("record")

        async def record(snapshot):
            return (await _result_of(usual, snapshot)).model_copy(update={"asleep": -seconds(snapshot)})

        self.fake(record=record)

    def calls(self, name):
        assert name in argument_types(), f"{name} is not an activity"
        return [argument for called, argument in self.log if called == name]

    def requests(self, role):
        return [request for request in self.model.requests if request.role == role]

    def show(self, status, path):
        return self.fakes.commits[self.fakes.branches[status.branch]][path].strip()

    async def recorded(self, key):
        return self.fakes.status(key)

    async def start(self, goal="Make the answer 42", kind=GoalRequest, **options):
        self.local_activities = False
        return await self._start(goal, kind, options)

    async def run(self, goal="Make the answer 42", kind=GoalRequest, **options):
        return await (await self._start(goal, kind, options)).result()

    async def _start(self, goal, kind, options):
        """Learning is off unless a test asks for it, since it is a workflow of its own."""
        usual = {"repo": str(self.repo), "checks": [CHECK], "learn": False, "backoff": 0.001}
        name = options.pop("id", f"{self.queue}-{secrets.token_hex(2)}")
        request = make_request(kind, goal=goal, **usual | options)
        handle = await self.client.start_workflow(
            request.workflow, request, id=name, task_queue=self.queue, result_type=RunStatus
        )
        return FlowRun(self, handle)

    async def histories(self, run_id):
        assert not self.local_activities, "a history with local activities is not what users have"
        return await histories(self.client, run_id)

    @contextlib.asynccontextmanager
    async def serving(self):
        @activity.defn(dynamic=True)
        async def any_activity(arguments: Sequence[RawValue]):
            info, (raw,) = activity.info(), arguments
            name = info.activity_type.removeprefix(ACTIVITY_PREFIX)
            if not info.is_local:
                return await self._serve(name, raw)
            # A workflow task that times out, or meets a signal, starts its local activities again, even those
            # that had ended. Users never meet that, and `save_work` after `release` would lose the work.
            key = (info.workflow_run_id, info.activity_id, raw.payload.data)
            if key not in self._local_results:
                try:
                    self._local_results[key] = await self._serve(name, raw)
                except ApplicationError as error:
                    if not error.non_retryable:
                        raise
                    self._local_results[key] = error
            if isinstance(outcome := self._local_results[key], ApplicationError):
                raise outcome
            return outcome

        async with Worker(
            self.client,
            task_queue=self.queue,
            workflows=workflows(),
            activities=[any_activity],
            interceptors=[_LocalActivities(self)],
            # The end-to-end tests and the replays run the workflows in Temporal's sandbox.
            workflow_runner=UnsandboxedWorkflowRunner(),
            workflow_failure_exception_types=[Exception],  # a bug fails the test at once
            debug_mode=True,  # On a busy machine, any pause of two seconds would count as a deadlock.
            build_id="tests",
            max_concurrent_activities=2000,
            max_heartbeat_throttle_interval=_HEARTBEAT,
        ):
            yield self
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
        return await self._flow.recorded(self.key)


class _LocalActivities(worker.Interceptor):
    def __init__(self, flow):
        self._flow = flow

    def workflow_interceptor_class(self, _):
        flow = self._flow

        class Outbound(worker.WorkflowOutboundInterceptor):
            def __init__(self, outbound):
                super().__init__(outbound)
                self._started = Counter()

            def start_activity(self, given):
                name = given.activity
                self._started[name] += 1  # This id is the same however other activities interleave.
                # A replay must choose as the first time did, though the test may have switched since.
                key = (workflow.info().run_id, name, self._started[name])
                if not flow._was_local.setdefault(key, flow.local_activities):
                    return super().start_activity(given)
                fields = dataclasses.fields(worker.StartLocalActivityInput)
                shared = {field.name: getattr(given, field.name, None) for field in fields}
                shared["activity_id"] = given.activity_id or f"{name}-{self._started[name]}"
                return self.start_local_activity(worker.StartLocalActivityInput(**shared))

        class Inbound(worker.WorkflowInboundInterceptor):
            def init(self, outbound):
                super().init(Outbound(outbound))

        return Inbound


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
