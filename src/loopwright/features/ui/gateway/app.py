"""The page's routes. Every page is live: asked for events, it sends itself again whenever it has changed."""

import asyncio
import hashlib
from collections.abc import AsyncIterator
from functools import partial

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, PlainTextResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from loopwright.client.home import Home
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.ui.gateway.access import Access, OwnerOnly
from loopwright.features.ui.gateway.actions import ACTIONS, Action, Done, GoTo
from loopwright.features.ui.gateway.views import VIEWS, View, render

_LARGEST_FORM = 1_000_000
_LOOK_EVERY = 1.0


def make_app(home: Home, access: Access) -> Starlette:
    routes = [
        *(Route(f"/{path}", partial(_show, home, view)) for path, view in VIEWS.items()),
        *(Route(f"/do/{name}", partial(_act, home, each), methods=["POST"]) for name, each in ACTIONS.items()),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(
        routes=[Mount(access.path, routes=routes)],
        middleware=[Middleware(OwnerOnly, access)],
        exception_handlers={ClientDisconnect: lambda *_: Response(status_code=400)},
        max_body_size=_LARGEST_FORM,
    )


async def _show(home: Home, view: View, request: Request) -> Response:
    query = dict(request.query_params)
    if "text/event-stream" in request.headers.get("accept", ""):
        return EventSourceResponse(_changes(home, view, query, request.headers.get("last-event-id")))
    try:
        return HTMLResponse(await view(home, query))
    except LoopwrightError as error:
        return HTMLResponse(render("problem", problem=str(error)), 404)


async def _changes(
    home: Home, view: View, query: dict[str, str], sent: str | None
) -> AsyncIterator[ServerSentEvent]:
    clock = asyncio.get_running_loop().time
    while True:
        began = clock()
        try:
            page = await view(home, query)
        except LoopwrightError as error:  # The store may come back, so the page stays as it is.
            sent = None
            yield ServerSentEvent(str(error), event="stale")
        else:
            if (version := hashlib.sha256(page.encode()).hexdigest()) != sent:
                yield ServerSentEvent(page, id=(sent := version))
        await asyncio.sleep(max(_LOOK_EVERY, 10 * (clock() - began)))  # An open tab takes little of a core.


async def _act(home: Home, action: Action, request: Request) -> Response:
    """A refusal is plain text, which the page shows inside the form so that nothing typed is lost."""
    async with request.form(max_files=0) as sent:
        fields = dict(sent) | ({"ids": sent.getlist("ids")} if "ids" in sent else {})
    try:
        outcome = await action.run(home, parse(action.form, **fields))
    except LoopwrightError as error:
        return PlainTextResponse(str(error), 422)
    match outcome:
        case GoTo(page):
            return Response(headers={"HX-Redirect": page})
        case Done(message):
            return PlainTextResponse(message)
        case _:
            return HTMLResponse(outcome)
