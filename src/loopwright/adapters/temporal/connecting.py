"""Connect a client or a worker to Temporal. The SDK is slow to load, so import this late."""

import asyncio
import logging
import pkgutil
import time
from dataclasses import replace
from datetime import timedelta
from typing import Any

from temporalio.api.enums.v1 import TaskQueueType
from temporalio.api.taskqueue.v1 import TaskQueue
from temporalio.api.workflowservice.v1 import DescribeTaskQueueRequest
from temporalio.client import Client
from temporalio.contrib.pydantic import PydanticPayloadConverter
from temporalio.converter import (
    CompositePayloadConverter,
    DataConverter,
    DefaultFailureConverterWithEncodedAttributes,
    PayloadCodec,
)
from temporalio.envconfig import ClientConfig
from temporalio.service import GrpcCompression, RPCError, RPCStatusCode

from loopwright.adapters.stack.cluster import Cluster
from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.server import NAMESPACE
from loopwright.adapters.store.hosts import HEARTBEAT_SECONDS
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.context import SEARCH_ATTRIBUTES
from loopwright.domain.runs.hosts import SILENT_AFTER
from loopwright.settings import Settings

_REMEDY = "Check the TEMPORAL_* variables"
_RPC_TIMEOUT = timedelta(seconds=15)
_CONNECTS_WITHIN = 10.0

# The SDK's native core reports a failed connection as a dump of Rust values. The first match wins.
_CAUSES = {
    "ConnectionRefused": "nothing listens there",
    "dns error": "its name cannot be resolved",
    "NotValidForName": "its certificate is for another name (TEMPORAL_TLS_SERVER_NAME)",
    "UnknownIssuer": "its certificate is from an unknown authority (TEMPORAL_TLS_SERVER_CA_CERT_PATH)",
    "KeyMismatch": "the client's key is not its certificate's (TEMPORAL_TLS_CLIENT_KEY_PATH)",
    "InvalidContentType": "it does not speak TLS, which an API key turns on (TEMPORAL_TLS)",
    "code: Unauthenticated": "it wants a valid API key (TEMPORAL_API_KEY)",
}
_HUNG_UP = ("transport error", "AlertReceived", "connection closed", "operation was canceled")
_REFUSALS = (RPCStatusCode.INVALID_ARGUMENT, RPCStatusCode.PERMISSION_DENIED, RPCStatusCode.UNIMPLEMENTED)

logger = logging.getLogger(__name__)


class _Payloads(CompositePayloadConverter):
    """Each workflow makes a converter. These share their parts, so that a type's validator is built once."""

    _PARTS = tuple(PydanticPayloadConverter().converters.values())

    def __init__(self) -> None:
        super().__init__(*self._PARTS)


_CONVERTER = DataConverter(payload_converter_class=_Payloads)


async def connect(settings: Settings, stack: Stack, address: str, **more: Any) -> Client:
    """A cluster's namespace, TLS and API key come from Temporal's own variables and profiles."""
    where: dict[str, Any] = {"target_host": address, "namespace": NAMESPACE}
    try:
        if stack.is_embedded:
            where["grpc_compression"] = GrpcCompression.NONE  # On loopback it only costs CPU time.
        else:
            where |= ClientConfig.load_client_connect_config()
        async with asyncio.timeout(_CONNECTS_WITHIN):
            client = await Client.connect(**where, data_converter=data_converter(settings), **more)
    except (RuntimeError, OSError, ValueError) as error:
        remedy = "Try `loopwright doctor`" if stack.is_embedded else _REMEDY
        cause = _cause(
            str(error) or "it does not answer", has_tls=bool(where.get("tls") or where.get("api_key"))
        )
        raise LoopwrightError(f"Cannot reach Temporal at {address}: {cause}. {remedy}.") from None
    if isinstance(stack, Cluster):
        await _require_the_stores_cluster(client, stack)
    return client


def _cause(error: str, has_tls: bool) -> str:
    if known := next((cause for mark, cause in _CAUSES.items() if mark in error), None):
        return known
    if not any(mark in error for mark in _HUNG_UP):
        return error
    if has_tls:
        return (
            "it hung up, as when a client certificate is missing or refused (TEMPORAL_TLS_CLIENT_CERT_PATH)"
        )
    return "it hung up, as when it wants TLS (TEMPORAL_TLS) or is not Temporal"


async def require_namespace(client: Client) -> None:
    await _is_polled(client, "loopwright")  # This fails if there is no such namespace.


async def _require_the_stores_cluster(client: Client, cluster: Cluster) -> None:
    """On another cluster or namespace a run would never start, and a live one would seem to be lost."""
    began, queues = time.time(), cluster.hosts(since=time.time() - SILENT_AFTER)
    if not queues:
        await require_namespace(client)
        return
    while time.time() < began + 2 * HEARTBEAT_SECONDS:  # A worker registers just before it polls.
        for queue in queues:
            if await _is_polled(client, queue):
                return
        await asyncio.sleep(0.25)
    if set(queues) & set(cluster.hosts(since=began)):
        raise LoopwrightError(f"This store's workers are not at {_where(client)}. {_REMEDY}.")


async def _is_polled(client: Client, queue: str) -> bool:
    request = DescribeTaskQueueRequest(
        namespace=client.namespace,
        task_queue=TaskQueue(name=queue),
        task_queue_type=TaskQueueType.TASK_QUEUE_TYPE_ACTIVITY,
    )
    try:
        found = await client.workflow_service.describe_task_queue(request, retry=True, timeout=_RPC_TIMEOUT)
    except RPCError as error:
        raise LoopwrightError(f"Temporal at {_where(client)} said: {error} {_REMEDY}.") from None
    return bool(found.pollers)


def _where(client: Client) -> str:
    return f"{client.service_client.config.target_host} (namespace {client.namespace})"


def data_converter(settings: Settings) -> DataConverter:
    if not (name := settings.payload_codec):
        return _CONVERTER
    try:
        found = pkgutil.resolve_name(name)
        codec = found if isinstance(found, PayloadCodec) else found()
    except Exception as error:  # A user's codec may raise anything.
        raise LoopwrightError(f"`payload_codec` {name!r} cannot be loaded: {error!r}. Correct it.") from None
    if not isinstance(codec, PayloadCodec):
        raise LoopwrightError(f"`payload_codec` {name!r} gives no PayloadCodec. Name one as module:name.")
    failures = DefaultFailureConverterWithEncodedAttributes  # The default leaves messages unencoded.
    return replace(_CONVERTER, payload_codec=codec, failure_converter_class=failures)


class SearchAttributes:
    """Setting an unknown attribute would fail a workflow's task for ever, so the worker checks first."""

    def __init__(self, client: Client) -> None:
        self._client, self._lock = client, asyncio.Lock()
        self._known: bool | None = None

    async def are_known(self) -> bool:
        async with self._lock:
            if self._known is None:
                self._known = await self._ask()
        return bool(self._known)

    async def _ask(self) -> bool | None:
        """Search with them, which needs no operator's rights. Return None if the server cannot say."""
        query = " AND ".join(f"{name} = 'none'" for name in SEARCH_ATTRIBUTES)
        try:
            await self._client.count_workflows(query, rpc_timeout=timedelta(seconds=5))
        except RPCError as error:
            logger.warning("Runs will have no search attributes. Temporal said: %s", error)
            return False if error.status in _REFUSALS else None
        return True
