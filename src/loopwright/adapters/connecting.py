"""The one way to Temporal, for clients and workers. The SDK is slow to load, so import this late."""

import pkgutil
from dataclasses import replace
from typing import Any

from temporalio.client import Client
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.converter import DataConverter, DefaultFailureConverterWithEncodedAttributes, PayloadCodec
from temporalio.envconfig import ClientConfig

from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.stack.server import NAMESPACE
from loopwright.domain.errors import LoopwrightError
from loopwright.settings import Settings


async def connect(settings: Settings, stack: Stack, address: str, **more: Any) -> Client:
    """A cluster's namespace, TLS and API key come from Temporal's own variables and profiles."""
    try:
        where: dict[str, Any] = {"target_host": address, "namespace": NAMESPACE}
        if not stack.is_embedded:
            where |= ClientConfig.load_client_connect_config()
        return await Client.connect(**where, data_converter=data_converter(settings), **more)
    except (RuntimeError, OSError, ValueError) as error:
        remedy = "Try `loopwright doctor`" if stack.is_embedded else "Check the TEMPORAL_* variables"
        raise LoopwrightError(f"Cannot reach Temporal at {address}: {error}. {remedy}.") from None


def data_converter(settings: Settings) -> DataConverter:
    if not (name := settings.payload_codec):
        return pydantic_data_converter
    try:
        found = pkgutil.resolve_name(name)
        codec = found if isinstance(found, PayloadCodec) else found()
    except Exception as error:  # the user's own code
        raise LoopwrightError(f"`payload_codec` {name!r} cannot be loaded: {error!r}. Correct it.") from None
    if not isinstance(codec, PayloadCodec):
        raise LoopwrightError(f"`payload_codec` {name!r} gives no PayloadCodec. Name one as module:name.")
    failures = DefaultFailureConverterWithEncodedAttributes  # or their messages would be in the clear
    return replace(pydantic_data_converter, payload_codec=codec, failure_converter_class=failures)
