"""The client adds a trace header to each workflow that it starts."""

from typing import Any

from temporalio import client
from temporalio.converter import PayloadConverter

from loopwright.telemetry.context import HEADER, caller


class CallerHeader(client.Interceptor):
    """This is always on, since a client cannot know whether the run's worker exports."""

    def intercept_client(self, next: client.OutboundInterceptor) -> client.OutboundInterceptor:
        return _CallerOutbound(next)


class _CallerOutbound(client.OutboundInterceptor):
    async def start_workflow(self, input: client.StartWorkflowInput) -> client.WorkflowHandle[Any, Any]:
        input.headers = {**input.headers, HEADER: PayloadConverter.default.to_payload(caller())}
        return await super().start_workflow(input)
