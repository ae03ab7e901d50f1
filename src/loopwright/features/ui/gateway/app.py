"""The page's routes. Every page is live: asked for events, it sends itself again whenever it has changed.

A view is a function from the client to a whole page, and htmx changes only the parts that differ.
"""

import asyncio
import contextlib
import hashlib
import html
from collections.abc import AsyncIterator
from functools import partial

from sse_starlette import EventSourceResponse, ServerSentEvent
from starlette.applications import Starlette
from starlette.middleware import Middleware
from starlette.requests import ClientDisconnect, Request
from starlette.responses import HTMLResponse, Response
from starlette.routing import Mount, Route
from starlette.staticfiles import StaticFiles

from loopwright.client.home import Home
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.ui.gateway.access import Access, OwnerOnly
from loopwright.features.ui.gateway.actions import ACTIONS, Action, Done, GoTo
from loopwright.features.ui.gateway.views import VIEWS, View, render

_LARGEST_FORM = 1_000_000


def make_app(home: Home, access: Access) -> Starlette:
    pages = Pages(home)
    routes = [
        *(Route(f"/{path}", partial(pages.show, view)) for path, view in VIEWS.items()),
        *(Route(f"/do/{name}", partial(pages.act, each), methods=["POST"]) for name, each in ACTIONS.items()),
        Mount("/static", StaticFiles(packages=[(__package__, "static")])),
    ]
    return Starlette(
        routes=[Mount(access.path, routes=routes)],
        middleware=[Middleware(OwnerOnly, access)],
        exception_handlers={ClientDisconnect: lambda *_: Response(status_code=400)},
        max_body_size=_LARGEST_FORM,
    )


class Pages:
    def __init__(self, home: Home) -> None:
        self._home, self._acted = home, asyncio.Event()

    async def show(self, view: View, request: Request) -> Response:
        query = dict(request.query_params)
        if "text/event-stream" in request.headers.get("accept", ""):
            return EventSourceResponse(self._changes(view, query, request.headers.get("last-event-id")))
        try:
            return HTMLResponse(await view.render(self._home, query))
        except LoopwrightError as error:
            return HTMLResponse(render("problem", problem=str(error)), 404)

    async def act(self, action: Action, request: Request) -> Response:
        """htmx reads every answer as HTML, so a message is escaped. The page shows a refusal in its form."""
        async with request.form(max_files=0) as sent:
            fields = dict(sent) | ({"ids": sent.getlist("ids")} if "ids" in sent else {})
        try:
            outcome = await action.run(self._home, parse(action.form, **fields))
        except LoopwrightError as error:
            return HTMLResponse(html.escape(str(error)), 422)
        finally:
            self._acted.set()
            self._acted = asyncio.Event()
        match outcome:
            case GoTo(page):
                return Response(headers={"HX-Redirect": page})
            case Done(message):
                return HTMLResponse(html.escape(message))
            case _:
                return HTMLResponse(outcome)

    async def _changes(
        self, view: View, query: dict[str, str], sent: str | None
    ) -> AsyncIterator[ServerSentEvent]:
        clock = asyncio.get_running_loop().time
        while True:
            began, acted = clock(), self._acted
            try:
                # A tab may close at any moment, and the client must not be stopped halfway through a write.
                page = await asyncio.shield(view.render(self._home, query))
            except LoopwrightError as error:  # The store may come back, so the page stays as it is.
                sent = None
                yield ServerSentEvent(str(error), event="stale")
            else:
                if (version := hashlib.sha256(page.encode()).hexdigest()) != sent:
                    yield ServerSentEvent(page, id=(sent := version))
            pause = max(view.every, 5 * (clock() - began))  # An open tab must not take a core from the runs.
            with contextlib.suppress(TimeoutError):
                await asyncio.wait_for(acted.wait(), pause)
