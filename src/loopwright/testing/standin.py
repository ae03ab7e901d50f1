"""The stand-in checks each request as the API would, then lets a script answer it."""

import json
import socket
import time
from collections.abc import Callable, Iterator, Mapping
from contextlib import contextmanager
from typing import Self

from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.models import Wire
from loopwright.testing.agents import fit, side_reply
from loopwright.testing.apis import ROUTES, Api
from loopwright.testing.caching import Cache, check_breakpoints
from loopwright.testing.composing import compose
from loopwright.testing.messages import PlainMessages
from loopwright.testing.models import MODELS, OPENAI_MODELS, ModelLimits
from loopwright.testing.prompt import TokenizedPrompt
from loopwright.testing.request import Request
from loopwright.testing.script import NO_MESSAGE, Fault, Item, play, say
from loopwright.testing.transport import Answer, Server
from loopwright.testing.wire import Json, Rejected

MAX_REQUEST_BYTES = 32 * 1024 * 1024


class StandIn:
    """A scripted model, served on loopback at `url` inside a `with` block.

    It speaks Anthropic's Messages, and OpenAI's Responses and Chat Completions, all under `/v1`.

    `requests` has what was accepted. `rejections` says why requests were invalid and what scripts raised.

    Args:
        script: A `Reply`, a `Fault` or a string, or a function from a `Request` to one.
        api_key: The only key that is accepted.
        models: Maps further model ids to the known models that they imitate.
        keep_requests: Whether to fill `requests`.
        clock: Gives the time in seconds, for the prompt cache's expiry.
        workspace_id: Makes the key one that spans workspaces, so that each request must name this one.
        retention: Whether the account has the data retention that some models need.
        inference_geo: The region that replies report, such as "us".
        extras: False makes it a plain Messages server, as a local one is. It refuses a tool with no
            `input_schema`, drops `output_config` and `thinking`, and caches nothing.

    Raises:
        LoopwrightError: A value in `models` is not a known model.
    """

    url: str

    def __init__(
        self,
        script: Item,
        api_key: str = "stand-in-key",
        models: Mapping[str, str] | None = None,
        keep_requests: bool = True,
        clock: Callable[[], float] = time.monotonic,
        workspace_id: str | None = None,
        retention: bool = True,
        inference_geo: str = "global",
        extras: bool = True,
    ) -> None:
        self.workspace_id, self.retention, self.inference_geo = workspace_id, retention, inference_geo
        self.script = script
        self.api_key = api_key
        self.requests: list[Request] = []
        self.rejections: list[str] = []
        self._keep_requests = keep_requests
        self._cache = Cache(clock)
        self._paused: set[bytes] = set()
        self._routes = ROUTES if extras else ROUTES | {"POST /v1/messages": PlainMessages()}
        known = MODELS | OPENAI_MODELS
        self._models = dict(known)
        for name, like in (models or {}).items():
            if like not in known:
                raise LoopwrightError(f"The stand-in does not know {like!r}. Use one of: {', '.join(known)}.")
            self._models[name] = known[like]

    def __enter__(self) -> Self:
        self._server = Server(self._respond)
        self.url = f"http://127.0.0.1:{self._server.server_address[1]}"
        return self

    def __exit__(self, *exception: object) -> None:
        self._server.stop()

    @contextmanager
    def away(self) -> Iterator[None]:
        """Drop every connection and refuse new ones, until the block ends."""
        self._server.stop()
        # A port that is bound, but not listened on, refuses connections and is given to no other program.
        with socket.socket() as keeper:
            keeper.setsockopt(socket.SOL_SOCKET, socket.SO_REUSEADDR, 1)
            keeper.bind(self._server.server_address)
            try:
                yield
            finally:
                self._server = Server(self._respond, self._server.server_address[1])

    def _respond(self, route: str, headers: dict[str, str], data: bytes) -> Answer | Fault:
        bearer = headers.get("authorization") == f"Bearer {self.api_key}"
        if not bearer and headers.get("x-api-key") != self.api_key:
            return Fault(401, message="The API key is missing or wrong.")
        if not (api := self._routes.get(route)):
            return self._reject(404, f"{route}: the stand-in serves only {', '.join(self._routes)}")
        if len(data) > MAX_REQUEST_BYTES:
            return self._reject(413, "a request may be at most 32 MB")
        try:
            body = _parse(data)
            model = self._models.get(body["model"])
            if not model or (api.wire == "messages" and body["model"] in OPENAI_MODELS):
                return Fault(404, message=f"model: {body['model']}")
            if fault := self._check_account(headers, model):
                return fault
            form, model = api.read(body, headers, model)
            request = Request(body, headers, wire=api.wire, form=form)
            return self._answer(api, request, self._admit(api.wire, form, model))
        except Rejected as error:
            return self._reject(400, str(error), error.error_code)
        except BaseException as error:  # A script's pytest.fail() raises no ordinary Exception.
            return self._reject(400, f"the script or the stand-in raised {type(error).__name__}: {error}")

    def _check_account(self, headers: dict[str, str], model: ModelLimits) -> Fault | None:
        named = headers.get("anthropic-workspace-id")
        if self.workspace_id and not named:
            return Fault(400, message="anthropic-workspace-id is required with this API key")
        if self.workspace_id and named != self.workspace_id:
            return Fault(404, message=f"Workspace `{named}` not found.")
        if model.needs_retention and not self.retention:
            return Fault(400, message="To use this model, the workspace must have data retention enabled.")
        return None

    def _admit(self, wire: Wire, body: Json, model: ModelLimits) -> TokenizedPrompt:
        prompt = TokenizedPrompt(body, model)
        check_breakpoints(prompt)
        prefilled = body["messages"][-1]["role"] == "assistant" and prompt.whole.digest not in self._paused
        if prefilled and not model.prefill:
            raise Rejected(f"messages.{len(body['messages']) - 1}", "this model does not support prefill")
        if prompt.whole.tokens > model.window:
            reason = f"prompt is too long: {prompt.whole.tokens} tokens > {model.window} maximum"
            raise Rejected("", reason, None if wire == "messages" else "context_length_exceeded")
        return prompt

    def _answer(self, api: Api, request: Request, prompt: TokenizedPrompt) -> Answer | Fault:
        bill = self._cache.bill(request.form, prompt)
        if self._keep_requests:
            self.requests.append(request)
        try:
            reply = side_reply(request) or play(self.script, request)
        except Exception:
            if (
                request.role != "describer"
            ):  # A script need not know this role, since a run can do without it.
                raise
            reply = say(NO_MESSAGE)
        if isinstance(reply, Fault):
            return reply
        usage = bill.usage | {"inference_geo": self.inference_geo}
        message, conversation = compose(fit(reply, request), request.form, prompt, usage)
        json.dumps(message)  # An unsendable reply is the script's mistake, so fail here.
        if message["stop_reason"] == "pause_turn":
            self._paused.add(conversation.digest)
        self._cache.keep(bill)
        request.usage = message["usage"]
        return Answer(message, reply, request.body, api)

    def _reject(self, status: int, message: str, error_code: str | None = None) -> Fault:
        self.rejections.append(message)
        return Fault(status, message=message, error_code=error_code)


def _parse(data: bytes) -> Json:
    try:
        body = json.loads(data)
    except ValueError as error:
        raise Rejected("", f"the body is not valid JSON: {error}") from None
    if not isinstance(body, dict) or not isinstance(body.get("model"), str):
        raise Rejected("model", "Field required")
    return body
