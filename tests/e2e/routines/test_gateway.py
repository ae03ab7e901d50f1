"""The gateway, on a real stack."""

import asyncio
import json
import os
import secrets

import httpx2
import pytest
from harness import CHECK, files_holding, until
from webhooks import SECRET, bearer, comment, deliver, gateway, in_process, on, push

from loopwright import LoopwrightError
from loopwright.client.home import Home
from loopwright.features.routines.gateway import api, github
from loopwright.features.routines.gateway.app import make_app
from loopwright.settings import load_settings

pytestmark = pytest.mark.usefixtures("lean")

OPEN = {"/health", "/openapi.json", "/docs", "/docs/oauth2-redirect", "/static-offline-docs"}


@pytest.fixture
async def add(world):
    """Adds a routine that is already satisfied, and gives its name and its token as a header."""
    routines = Home().routines()

    async def add(name=None, check="true", **fields):
        name = name or f"gate-{secrets.token_hex(3)}"
        run = {"goal": "Make the answer 42", "checks": [check]}
        await routines.add(name, {"run": run, "digest": False} | fields, repo=world.repo)
        return name, bearer(await Home().tokens().issue(name))

    yield add
    for each in await routines.applied():
        if each.name.startswith("gate-"):
            await until(lambda name=each.name: all_ended(name))
            await routines.remove(each.name)


async def all_ended(name):
    return all(firing.state in ("ended", "skipped") for firing, _ in await Home().routines().history(name))


async def firings(name):
    return sorted(firing.id for firing, _ in await Home().routines().history(name))


async def test_g1_a_delivery_twice_at_once_and_again_after_a_kill_is_one_run(world, add):
    name, _ = await add(check=CHECK, github=on("issue_comment", "issue_comment"))
    token = bearer(world.json("routine", "token", name)["token"])
    with gateway(os.environ | {"LOOPWRIGHT_WEBHOOK_SECRET": SECRET}) as (_, url):
        assert url.startswith("http://127.0.0.1:")
        async with httpx2.AsyncClient(base_url=url, trust_env=False, timeout=60) as http:
            answers = await asyncio.gather(deliver(http, comment()), deliver(http, comment()))
    await until(lambda: all_ended(name))
    async with in_process() as http:
        answers.append(await deliver(http, comment()))
        assert [(each.status_code, each.json()) for each in answers] == [(202, answers[0].json())] * 3
        (started,) = answers[0].json()["started"]
        status = (await http.get(started["url"], headers=token)).json()
    assert await firings(name) == [started["id"]]
    assert (status["id"], status["status"]) == (started["id"], "verified")
    assert str(world.repo) not in json.dumps(status, ensure_ascii=False)


async def test_g2_its_own_work_is_ignored_and_a_cap_backs_that_up(add):
    name, _ = await add(github=on("issue_comment", "push"))
    async with in_process(fires_per_hour=1) as http:
        for delivery, why in [
            (push("refs/heads/loopwright/fix"), "own work"),
            (comment(body="Done. <!-- loopwright: x -->"), "own work"),
            (comment(author_association="NONE"), "member or collaborator"),
        ]:
            answer = await deliver(http, delivery)
            assert answer.status_code == 200 and why in answer.json()["skipped"][name]
        assert (await deliver(http, ("ping", {}))).json() == {
            "started": [],
            "queued": [],
            "skipped": {},
            "woken": [],
        }
        assert (
            await deliver(http, ("issues", {"repository": comment()[1]["repository"]}))
        ).status_code == 400
        assert await firings(name) == []

        assert (await deliver(http, comment(), "first", form=True)).status_code == 202
        capped = await deliver(http, comment(), "second")
        assert capped.status_code == 429 and int(capped.headers["Retry-After"]) > 0
    assert [firing.fate for firing, _ in await Home().routines().history(name)] == ["skipped", "started"]


async def test_every_route_but_health_and_the_description_needs_its_credential(world, add):
    name, rotated = await add(github=on("issue_comment"))
    token = await Home().tokens().issue(name)
    other, others = await add()
    app = make_app(load_settings())
    paths = app.openapi()["paths"]
    assert {route.path for route in app.routes if getattr(route, "path", None)} <= OPEN | paths.keys()
    guarded = [(method, path) for path in paths.keys() - OPEN for method in paths[path]]
    assert len(guarded) == 3
    wrong = [{}, bearer("lw_wrong"), rotated, others, {"Authorization": token}, {"X-Hub-Signature-256": "x"}]
    async with in_process() as http:
        for method, path in guarded:
            for headers in wrong:
                for body in (b"{}", b"{"):
                    answer = await http.request(
                        method, path.format(name=name, id="x"), headers=headers, content=body
                    )
                    assert answer.status_code == 401, (path, headers)
        assert (await deliver(http, comment(), secret="another")).status_code == 401
        assert (await http.post("/routines/unknown/fire", headers=others)).status_code == 401
        assert (await http.get(f"/routines/{name}/runs/x", headers=bearer(token))).status_code == 404
        for path in ("/health", "/openapi.json", "/static-offline-docs/swagger-ui-bundle.js"):
            assert (await http.get(path)).status_code == 200
        assert "https://" not in (await http.get("/docs")).text

        await Home().routines().remove(other)
        with pytest.raises(LoopwrightError, match="routine list"):
            await Home().tokens().issue(other)
        await Home().routines().apply(other, repo=world.repo)
        assert (await http.post(f"/routines/{other}/fire", headers=others)).status_code == 401
    async with in_process(webhook_secret=None) as http:
        assert (await deliver(http, comment(), secret="")).status_code == 401
    assert await firings(name) == await firings(other) == []
    assert not files_holding(token, world.home)


async def test_firing_by_token(add):
    (name, token), (other, others) = await add(), await add()
    path, keyed = f"/routines/{name}/fire", token | {"Idempotency-Key": "k"}

    async def in_chunks():
        for _ in range(2):
            yield b" " * api.LARGEST_BODY

    async with in_process() as http:
        for body in (
            b"{",
            b"[]",
            b'{"checks": ["true"]}',
            b'{"text": 1}',
            json.dumps({"text": "x" * 70_000}),
        ):
            assert (await http.post(path, headers=token, content=body)).status_code == 422
        assert (await http.post(path, headers=token, content=in_chunks())).status_code == 413
        assert (await http.post("/github", content=b" " * (github.LARGEST_BODY + 1))).status_code == 413
        first = await http.post(path, headers=keyed, json={"text": "Disk é full"})
        assert (first.status_code, first.headers["Location"]) == (202, first.json()["url"])
        theirs = await http.get(f"/routines/{other}/runs/{first.json()['id']}", headers=others)
        assert theirs.status_code == 404
    ((firing, _),) = await Home().routines().history(name)
    assert (firing.id, firing.trigger.text) == (first.json()["id"], "Disk é full")

    await Home().routines().pause(name)
    async with in_process() as restarted:
        assert (await restarted.post(path, headers=keyed)).json() == first.json()
        assert (await restarted.post(path, headers=token)).status_code == 409
