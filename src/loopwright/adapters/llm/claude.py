"""The Claude API and its clouds, through the official SDK."""

import os
from dataclasses import replace
from typing import Any

import anthropic
import httpx2

from loopwright.adapters.llm.credentials import ApiKey, check_endpoint, require_extra
from loopwright.adapters.llm.requests import request_body
from loopwright.adapters.llm.responses import connection_fault, read_stream, status_fault
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall
from loopwright.settings import Settings

CLIENTS: dict[str, Any] = {
    "anthropic": anthropic.AsyncAnthropic,
    "bedrock": anthropic.AsyncAnthropicBedrock,
    "vertex": anthropic.AsyncAnthropicVertex,
    "foundry": anthropic.AsyncAnthropicFoundry,
}


class Claude:
    def __init__(self, settings: Settings, key: ApiKey) -> None:
        self._provider, self._workspace = settings.provider, settings.workspace_id
        self._key = key
        self._client: Any = None
        self._credentials: dict[str, str] = {}

    async def complete(self, call: ModelCall) -> Completion | ApiFault:
        body = request_body(call) | {"model": call.info.id_at(self._provider, call.model)}
        if self._provider == "anthropic" and self._workspace:
            body["workspace_id"] = self._workspace
        if self._provider == "bedrock" and call.info.bedrock_version:
            body["extra_body"] = {"anthropic_version": call.info.bedrock_version}
        send = self._with_key if self._provider == "anthropic" else self._in_cloud
        try:
            check_endpoint(self._provider, os.environ)
            return await send(body, call)
        except LoopwrightError as error:
            return ApiFault(str(error), status=401)

    async def _with_key(self, body: dict[str, Any], call: ModelCall) -> Completion | ApiFault:
        """A rejected key costs nothing, so a fresh one from the key command is tried at once.

        A rejection within a stream may be billed, so it is returned to be charged.
        """
        key = await self._key.get()
        outcome = await self._try_key(key, body, call)
        rejected = isinstance(outcome, ApiFault) and outcome.status == 401 and not outcome.reached
        if rejected and (fresh := await self._key.get()) != key:
            return await self._try_key(fresh, body, call)
        return outcome

    async def _try_key(self, key: str, body: dict[str, Any], call: ModelCall) -> Completion | ApiFault:
        outcome = await self._send(body, call, api_key=key)
        if isinstance(outcome, Completion):
            return outcome
        if outcome.status == 401:
            self._key.reject(key)
        return replace(outcome, message=outcome.message.replace(key, "[the key]"))  # A gateway may quote it.

    async def _in_cloud(self, body: dict[str, Any], call: ModelCall) -> Completion | ApiFault:
        require_extra(self._provider)
        try:
            outcome = await self._send(body, call)
        except Exception as error:  # The clouds' sign-in errors share no base class.
            return ApiFault(f"cannot sign in to {self._provider}: {error}", status=401)
        # The clouds answer 403 to expired credentials and to a missing permission alike.
        if isinstance(outcome, ApiFault) and outcome.status in (401, 403) and not outcome.needs_retention:
            return replace(outcome, status=401, message=f"{self._provider} denied access: {outcome.message}")
        return outcome

    async def _send(self, body: dict[str, Any], call: ModelCall, **credentials: str) -> Completion | ApiFault:
        if not self._client:
            self._client = CLIENTS[self._provider](max_retries=0, open_telemetry=False, **credentials)
        elif credentials != self._credentials:
            self._client = self._client.with_options(**credentials)
        self._credentials = credentials
        try:
            async with self._client.messages.stream(**body) as stream:
                return await read_stream(stream, call)
        except anthropic.APIStatusError as error:
            return status_fault(error)
        except anthropic.APIConnectionError as error:
            return connection_fault(error)
        except httpx2.HTTPError as error:  # The connection broke within the body of an error.
            return ApiFault(type(error).__name__)

    async def close(self) -> None:
        if self._client:
            await self._client.close()
