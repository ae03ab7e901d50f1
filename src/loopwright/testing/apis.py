"""The wires that the stand-in serves."""

from typing import Protocol

from loopwright.domain.llm.models import Wire
from loopwright.testing.chat import Chat
from loopwright.testing.messages import Messages
from loopwright.testing.models import ModelLimits
from loopwright.testing.responses import Responses
from loopwright.testing.wire import Json


class Api(Protocol):
    """The edge of one wire. Behind it, every request and reply has the Messages API's form."""

    @property
    def wire(self) -> Wire: ...

    def read(self, body: Json, headers: dict[str, str], model: ModelLimits) -> tuple[Json, ModelLimits]:
        """Check a request. Return its Messages form, and how the model behaves on this wire."""

    def whole(self, message: Json, body: Json) -> Json: ...

    def halves(self, message: Json, body: Json) -> tuple[list[Json], list[Json]]:
        """Return the events, split partway through the last block, where a scripted fault strikes."""

    def frame(self, event: Json) -> str: ...

    def error(self, kind: str, message: str, code: str | None) -> Json:
        """Return an HTTP error's body."""

    def error_event(self, kind: str, message: str) -> Json: ...


ROUTES: dict[str, Api] = {
    "POST /v1/messages": Messages(),
    "POST /v1/responses": Responses(),
    "POST /v1/chat/completions": Chat(),
}


def api_for(route: str) -> Api:
    return ROUTES.get(route) or Messages()
