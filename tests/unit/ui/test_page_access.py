"""Who the page admits, and what it says of bad input."""

from pathlib import Path
from queue import Queue
from urllib.parse import unquote

import pytest
from owners_page import URL, owner, stranger

from loopwright.features.ui.gateway.access import Access
from loopwright.features.ui.gateway.actions import ACTIONS
from loopwright.features.ui.gateway.opening import opened_in_a_browser
from loopwright.features.ui.gateway.views import VIEWS

MARKUP = '<hx-partial hx-target="body"><img src=x>'


@pytest.fixture(autouse=True)
def _empty_home(tmp_path, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_HOME", str(tmp_path / "home"))


async def test_nothing_is_served_without_the_token():
    access = Access()
    async with stranger(access) as client:
        for path in ("/", "/?token=", "/?token=é", Access().link(URL), f"{access.path}/static/page.js"):
            assert (await client.get(path)).status_code == 403
        for view in VIEWS:
            assert (await client.get(f"{access.path}/{view}")).status_code == 403
        for action in ACTIONS:
            answer = await client.post(f"{access.path}/do/{action}", headers={"Origin": URL})
            assert answer.status_code == 403 and access.token not in answer.text


async def test_the_cookie_is_hidden_from_scripts_and_from_other_servers_on_this_host():
    access = Access()
    async with stranger(access) as client:
        way_in = await client.get(access.link(URL))
        assert "httponly" in way_in.headers["set-cookie"].lower()
        assert access.token not in way_in.headers["location"]
        assert "cookie" not in client.build_request("GET", "http://127.0.0.1:8000/").headers


@pytest.mark.parametrize("host", ["example.com", "127.0.0.1.example.com:1234", "localhost@example.com", ""])
async def test_a_name_that_was_pointed_at_loopback_is_refused(host):
    access = Access()
    async with stranger(access) as client:
        assert (await client.get(access.link(URL), headers={"Host": host})).status_code == 403
        assert (await client.get(access.link(URL), headers={"Host": "localhost:9"})).status_code == 303


async def test_another_page_in_the_owners_browser_can_neither_act_nor_read():
    async with owner() as client:
        for origin in ("http://127.0.0.1:8000", "https://example.com", "null"):
            assert (await client.post("do/land", headers={"Origin": origin})).status_code == 403
            assert (await client.get("", headers={"Origin": origin})).status_code == 403
        assert (await client.post("do/land")).status_code == 422
        assert (await client.get("do/land")).status_code == 405
        del client.headers["Origin"]
        assert (await client.post("do/land")).status_code == 403
        inbox = await client.get("")
        assert "Nothing needs you" in inbox.text
        assert "frame-ancestors 'none'" in inbox.headers["content-security-policy"]


@pytest.mark.parametrize(
    ("action", "fields", "said"),
    [
        ("land", {}, "Tick the results"),
        ("extend", {"run": "a", "budget": MARKUP}, "`budget` should be a valid number"),
        ("send_back", {"run": "a", "comments": '[{"line": 0}]'}, "is missing"),
        ("answer", {"run": "a", "text": " \r\n"}, "Type your answer"),
        ("start_goal", {"repo": "."}, "Say what should be true"),
        ("start_goal", {"repo": f"/{MARKUP}", "text": "Go"}, "&lt;hx-partial"),
        ("start_goal", {"repo": "a\0b", "text": "Go"}, "NUL"),
        ("preview_backlog", {"repo": "."}, "checklist"),
    ],
)
async def test_a_bad_form_gets_its_reason_as_text(action, fields, said):
    async with owner() as client:
        answer = await client.post(f"do/{action}", data=fields)
    assert answer.status_code == 422 and said in answer.text and "<" not in answer.text


async def test_a_bad_address_gets_a_page_and_a_huge_form_is_refused(tmp_path):
    async with owner() as client:
        for address in (
            "run",
            f"./?limit={MARKUP}",
            "start?kind=x",
            f"memory?repo={tmp_path}",
            "./?repo=%00",
        ):
            answer = await client.get(address)
            assert (
                answer.status_code == 404 and "Go to the inbox" in answer.text and MARKUP not in answer.text
            )
        assert (await client.post("do/steer", data={"text": "x" * 2_000_000})).status_code == 413


def test_a_browser_is_not_given_the_token_as_an_argument(monkeypatch):
    monkeypatch.setenv("DISPLAY", ":0")
    monkeypatch.setattr("webbrowser.open", (opened := Queue()).put)
    with opened_in_a_browser(f"{URL}/?token=secret"):
        file = Path(unquote(opened.get(timeout=60).removeprefix("file://")))
        assert "token=secret" in file.read_text() and not file.stat().st_mode & 0o077
    assert not file.exists()
