"""Sends an outside agent's call to its model, with the real key or the cloud's sign-in."""

import json
import os
import re
from collections import defaultdict
from collections.abc import Awaitable, Callable, Mapping
from functools import cached_property
from typing import Any, Protocol

import anthropic
import httpx2

from loopwright.adapters.llm.claude import CLIENTS
from loopwright.adapters.llm.credentials import check_endpoint, require_extra
from loopwright.adapters.llm.endpoints import Endpoint, Endpoints
from loopwright.adapters.llm.serving import JSON
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.completions import ApiFault
from loopwright.domain.llm.models import ModelInfo, Provider, Wire
from loopwright.domain.llm.wires.chat import heeding, objections_in
from loopwright.domain.llm.wires.contract import Json

_SENT_ON = (
    *("accept", "user-agent", "anthropic-version", "anthropic-beta", "x-app", "openai-beta", "originator"),
    *("session-id", "thread-id", "x-codex-beta-features", "x-openai-internal-codex-responses-lite"),
)
_HEADER_VALUE = re.compile(r"[!-~]([ -~]{0,4000}[!-~])?")
_TIMEOUT = httpx2.Timeout(600, connect=30)
_CLOUD_SECRETS = ("AWS_SESSION_TOKEN", "AWS_BEARER_TOKEN_BEDROCK", "ANTHROPIC_FOUNDRY_API_KEY")


class Route(Protocol):
    """The way of one call to its model. It follows no redirect, which would take the key elsewhere."""

    wire: Wire
    host: str
    secrets: tuple[str, ...]

    async def send(self, body: Json, query: str, asked: Mapping[str, str]) -> httpx2.Response:
        """Return the response with its body unread, or raise `httpx2.HTTPError`."""


class Upstream:
    """A worker's connections to the models that its outside agents call."""

    def __init__(self, endpoints: Endpoints, provider: Provider) -> None:
        self.endpoints, self.provider = endpoints, provider
        self.objections: dict[str, set[str]] = defaultdict(set)
        """The fields of Chat Completions that each model's server has objected to."""

    @cached_property
    def http(self) -> httpx2.AsyncClient:
        return httpx2.AsyncClient(timeout=_TIMEOUT, limits=httpx2.Limits(max_connections=None))

    @cached_property
    def cloud(self) -> Any:
        """With any middleware, the SDK turns Bedrock's frames into server-sent events."""
        return CLIENTS[self.provider](max_retries=0, open_telemetry=False, middleware=[_unchanged])

    async def route(self, name: str, info: ModelInfo, wire: Wire) -> Route:
        """Raise `LoopwrightError` if the call cannot be made. Its text is a clause with no secret."""
        if self.provider != "anthropic" and wire == "messages" and info.uses_claude_account:
            check_endpoint(self.provider, os.environ)
            require_extra(self.provider)
            return _CloudRoute(self, name, info)
        return _KeyedRoute(self, name, info, await self.endpoints.resolve(name, info, wire))

    async def close(self) -> None:
        if "http" in vars(self):
            await self.http.aclose()
        if "cloud" in vars(self):
            await self.cloud.close()


class _KeyedRoute:
    def __init__(self, upstream: Upstream, name: str, info: ModelInfo, endpoint: Endpoint) -> None:
        self._upstream, self._name, self._info, self._endpoint = upstream, name, info, endpoint
        self.wire, self.host, self.secrets = endpoint.wire, httpx2.URL(endpoint.url).host, endpoint.secrets

    async def send(self, body: Json, query: str, asked: Mapping[str, str]) -> httpx2.Response:
        """A rejection costs nothing, so a field that we set, or a stale key, is put right at once."""
        objections = self._upstream.objections[self._name] if self.wire == "chat" else set()
        body = heeding(body, objections)
        response = await self._try(self._endpoint, body, query, asked)
        if response.status_code in (400, 422) and self.wire == "chat":
            objections |= objections_in((await response.aread()).decode(errors="replace"))
            if heeding(body, objections) != body:
                return await self.send(body, query, asked)
        if response.status_code != 401:
            return response
        await response.aread()
        try:
            fresh = await self._upstream.endpoints.resolve(self._name, self._info, self.wire)
        except LoopwrightError as error:
            return _denied(str(error))
        if fresh.secrets == self.secrets:
            return response
        self.secrets += fresh.secrets
        return await self._try(fresh, body, query, asked)

    async def _try(
        self, endpoint: Endpoint, body: Json, query: str, asked: Mapping[str, str]
    ) -> httpx2.Response:
        headers = {"anthropic-version": "2023-06-01"} if endpoint.wire == "messages" else {}
        headers |= allowed(asked, _SENT_ON) | dict(JSON) | endpoint.headers
        # A gateway may take options from the query, so only the one that Anthropic's SDKs send goes on.
        url = endpoint.url + ("?beta=true" if "beta=true" in query.split("&") else "")
        content = json.dumps(body | {"model": endpoint.model}, separators=(",", ":")).encode()
        http = self._upstream.http
        response = await http.send(
            http.build_request("POST", url, content=content, headers=headers), stream=True
        )
        if response.status_code == 401:
            self._upstream.endpoints.reject(endpoint)
        return response


class _CloudRoute:
    """The SDK signs the call, and reshapes it for the cloud."""

    def __init__(self, upstream: Upstream, name: str, info: ModelInfo) -> None:
        self._upstream, self._name, self._info = upstream, name, info
        self.wire: Wire = "messages"
        self.host: str = upstream.provider
        self.secrets = tuple(filter(None, map(os.environ.get, _CLOUD_SECRETS)))

    async def send(self, body: Json, query: str, asked: Mapping[str, str]) -> httpx2.Response:
        provider, body = self._upstream.provider, dict(body)
        if provider == "bedrock" and self._info.bedrock_version:
            body["anthropic_version"] = self._info.bedrock_version
        body["model"] = self._info.id_at(provider, self._name)
        options = {
            "headers": allowed(asked, ("anthropic-beta",)),
            "follow_redirects": False,
            "timeout": _TIMEOUT,
        }
        try:
            response: httpx2.Response = await self._upstream.cloud.post(
                "/v1/messages",
                body=body,
                cast_to=httpx2.Response,
                options=options,
                stream=bool(body.get("stream")),
                stream_cls=_unread,
            )
        except anthropic.APIStatusError as error:
            response, fault = error.response, ApiFault(error.message, error.status_code)
            # The clouds answer 403 to expired credentials and to a missing permission alike.
            if fault.status in (401, 403) and not fault.needs_retention:
                return _denied(f"{provider} denied access: {fault.message}")
        except anthropic.APIConnectionError as error:
            cause = error.__cause__
            raise cause if isinstance(cause, httpx2.HTTPError) else httpx2.TransportError("") from None
        except Exception as error:  # The clouds' sign-in errors share no base class.
            return _denied(f"cannot sign in to {provider}: {error}")
        self.secrets += (response.request.headers.get("authorization", "").removeprefix("Bearer "),)
        return response


def allowed(headers: Mapping[str, str], names: tuple[str, ...]) -> dict[str, str]:
    return {name: headers[name] for name in names if _HEADER_VALUE.fullmatch(headers.get(name, ""))}


def _denied(message: str) -> httpx2.Response:
    return httpx2.Response(401, json={"error": {"message": message}})


def _unread(*, response: httpx2.Response, **_: object) -> httpx2.Response:
    return response


async def _unchanged(request: Any, call_next: Callable[[Any], Awaitable[Any]]) -> Any:
    return await call_next(request)
