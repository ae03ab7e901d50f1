"""Admits only the page's owner.

The printed link's token is exchanged for a cookie. A browser sends a cookie to every port of a host, so this
one is limited to a random path, which no other server on the machine knows.
"""

import re
import secrets

from starlette.datastructures import MutableHeaders
from starlette.requests import Request
from starlette.responses import PlainTextResponse, RedirectResponse, Response
from starlette.types import ASGIApp, Message, Receive, Scope, Send

_COOKIE = "loopwright"
_LOOPBACK = re.compile(r"(127\.0\.0\.1|localhost)(:\d+)?")  # A tunnel may give it another port.
_HEADERS = {
    "Content-Security-Policy": (
        "default-src 'none'; script-src 'self'; style-src 'self' 'unsafe-inline'; img-src data:; "
        "connect-src 'self'; form-action 'self'; base-uri 'none'; frame-ancestors 'none'"
    ),
    "Referrer-Policy": "same-origin",
    "X-Content-Type-Options": "nosniff",
    "Cross-Origin-Resource-Policy": "same-origin",
    "Cross-Origin-Opener-Policy": "same-origin",
    "Cache-Control": "no-store",
}


class Access:
    """The secrets of one server. They are never stored, so a link ends with its server."""

    def __init__(self) -> None:
        self.token, self.path = secrets.token_urlsafe(32), f"/{secrets.token_urlsafe(12)}"

    def link(self, url: str) -> str:
        return f"{url}/?token={self.token}"

    def answer(self, request: Request) -> Response | None:
        """Return the refusal or the way in, or None for a request of the owner's."""
        host, origin = request.headers.get("host", ""), request.headers.get("origin")
        if not _LOOPBACK.fullmatch(host):
            return PlainTextResponse("This page answers only as 127.0.0.1 or localhost.", 403)
        if origin != f"http://{host}" and (origin or request.method != "GET"):
            return PlainTextResponse("This page takes requests only from itself.", 403)
        if request.method == "GET" and self._is_token(request.query_params.get("token")):
            way_in = RedirectResponse(f"{self.path}/", 303)
            way_in.set_cookie(_COOKIE, self.token, path=f"{self.path}/", httponly=True, samesite="lax")
            return way_in
        if not self._is_token(request.cookies.get(_COOKIE)):
            return PlainTextResponse(
                "Open the link that `loopwright ui` printed. It has a new one at each start.", 403
            )
        return None

    def _is_token(self, given: str | None) -> bool:
        return secrets.compare_digest((given or "").encode(), self.token.encode())


class OwnerOnly:
    def __init__(self, app: ASGIApp, access: Access) -> None:
        self._app, self._access = app, access

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def send_with_headers(message: Message) -> None:
            if message["type"] == "http.response.start":
                MutableHeaders(scope=message).update(_HEADERS)
            await send(message)

        if scope["type"] == "http":
            app = self._access.answer(Request(scope)) or self._app
            await app(scope, receive, send_with_headers)
