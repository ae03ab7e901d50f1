"""The owner's page, served in this process."""

import contextlib
import html
import re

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


async def submit(client, page, action, only_with="", **typed):
    """Send a form that the page really offers, with its fields as a browser would. Return the answer."""
    text = (await client.get(page)).text
    forms = re.findall(rf'<form [^>]*hx-post="do/{action}".*?</form>', text, re.DOTALL)
    form = next((each for each in forms if only_with in each), None)
    assert form, f"{page} does not offer {action}"
    inputs = re.findall(
        r'<(?:input|textarea)(?! type="checkbox")[^>]* name="(\w+)"(?: value="([^"]*)")?', form
    )
    fields = {name: html.unescape(value) for name, value in inputs}
    assert all(f'name="{name}"' in form for name in typed)
    answer = await client.post(f"do/{action}", data=fields | typed)
    assert answer.status_code == 200, answer.text
    return answer.headers.get("HX-Redirect") or answer.text
