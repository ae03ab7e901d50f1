"""The owner's page, served in this process."""

import contextlib

import httpx2

from loopwright.client.home import Home
from loopwright.features.ui.gateway.access import Access
from loopwright.features.ui.gateway.app import make_app

URL = "http://127.0.0.1:1234"


def stranger(access):
    return httpx2.AsyncClient(transport=httpx2.ASGITransport(make_app(Home(), access)), base_url=URL)


@contextlib.asynccontextmanager
async def owner():
    """A client that has followed the printed link."""
    access = Access()
    async with stranger(access) as client:
        client.base_url = (await client.get(access.link(URL), follow_redirects=True)).url
        client.headers["Origin"] = URL
        yield client
