"""What Temporal's UI is given: summaries, current details and search attributes."""

import json
import re
import subprocess
from urllib.parse import urlencode
from urllib.request import ProxyHandler, build_opener

import pytest
from harness import CHECK, FIX, reaches, until
from temporalio.api.sdk.v1 import WorkflowMetadata

from loopwright import Client
from loopwright.client.home import Home
from loopwright.domain.runs.context import ROUTINE
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import bash, steps

pytestmark = pytest.mark.usefixtures("lean")

MARKUP = "![a](/a.png) <i>b</i> [c](/c) http://127.0.0.1/d $e$ *f* {runId}"


async def details(world, workflow_id):
    handle = (await world.temporal()).get_workflow_handle(workflow_id)
    return (await handle.query("__temporal_workflow_metadata", result_type=WorkflowMetadata)).current_details


async def attributes(world, workflow_id):
    found = await (await world.temporal()).get_workflow_handle(workflow_id).describe()
    named = {pair.key.name: pair.value for pair in found.typed_search_attributes}
    return {name.removeprefix("Loopwright"): value for name, value in named.items() if "Loopwright" in name}


async def shown(world, workflow_id, words):
    async def look():
        return words in (text := await details(world, workflow_id)) and text

    return await until(look)


def rendered(world, markdown):
    """By the UI's own server."""
    url = f"{world.stack.find().ui}/render?{urlencode({'content': markdown})}"
    with build_opener(ProxyHandler({})).open(url) as page:
        return re.search(r"<main.*?>(.*)</main>", page.read().decode(), re.DOTALL)[1]


async def test_a_run_from_the_plain_cli_is_shown_and_found_through_continuing_as_new(world, temporal_cli):
    world.script(maker=steps("No.", FIX, "Done."))
    request = {"goal": MARKUP, "repo": str(world.repo), "checks": [CHECK], "require_approval": True}
    start = ["start", "--task-queue=loopwright", "--type=Goal", "--workflow-id=plain-cli"]
    world.temporal_cli(
        temporal_cli, *start, "--input", json.dumps(request | {"settings": {"history_events": 40}})
    )
    run = await Client().get("plain-cli")
    waiting = await reaches(run, "waiting")

    text = await shown(world, "plain-cli", "**waiting** · iteration 2: verify")
    assert f"**Question** `{waiting.requests[0].id}`" in text and "`loopwright approve plain-cli`" in text
    assert f"**met**: `{CHECK}` passes" in text and "of `$10.00` · 2 of 10 iterations" in text
    page = rendered(world, text)
    assert set(re.findall(r"<(\w+)", page)) == {"p", "strong", "code", "ul", "li"}
    assert "&lt;i&gt;b&lt;/i&gt;" in page

    labels = {"Repo": str(world.repo), "Kind": "goal"}
    assert await attributes(world, "plain-cli") == labels | {"Status": "waiting"}
    query = f'LoopwrightStatus = "waiting" AND LoopwrightRepo = "{world.repo}"'
    await until(lambda: '"plain-cli"' in world.temporal_cli(temporal_cli, "list", "--query", query).stdout)

    await run.approve()
    await (await world.temporal()).get_workflow_handle("plain-cli").result()
    assert await attributes(world, "plain-cli") == labels | {"Status": "verified"}
    assert (await details(world, "plain-cli")).startswith("**verified**")
    own = [history for history in await world.histories("plain-cli") if history.workflow_id == "plain-cli"]
    changes = [e.upsert_workflow_search_attributes_event_attributes for h in own for e in h.events]
    # Temporal's SDK notes each `workflow.patched` in an attribute of its own.
    upserts = [
        each for each in changes if set(each.search_attributes.indexed_fields) - {"TemporalChangeVersion"}
    ]
    assert len(own) > 1 and len(upserts) == 4  # running, waiting, running, verified


async def test_a_piece_and_its_agent_say_what_they_are_doing(world):
    world.script(maker=bash("sleep 600"))
    plan = f"[{{id: a, goal: Mend it, checks: [{CHECK}]}}]"
    run = await Client().fanout("All", repo=world.repo, plan_text=plan)
    piece = (await reaches(run, lambda status: any(each.activity for each in status.children))).children[0]

    text = await shown(world, piece.id, "**running** · iteration 1: make")
    assert "Goal: Mend it" in text and f"**not met**: `{CHECK}` passes" in text and f"`{run.id}`" in text
    assert "**maker** on `claude-" in await shown(world, f"{piece.id}/make-1", "Now: bash: sleep 600")
    assert await attributes(world, piece.id) == {}
    assert (
        "/workflows/" + piece.id.replace("/", "%2F").replace("@", "%40")
        in world.json("status", piece.id)["ui"]
    )

    await run.pause()
    assert f"`loopwright resume {run.id}`" in await shown(world, run.id, "**paused**")


async def test_a_routines_run_is_found_by_its_name(world):
    routines = Home().routines()
    await routines.add(
        "labelled", {"run": {"goal": "42", "checks": ["true"], "learn": False}}, repo=world.repo
    )
    run_id = await routines.fire("labelled", Trigger(source="api"))
    await routines.outcome("labelled", run_id)
    assert (await attributes(world, run_id))["Routine"] == "labelled"
    assert f"Its run is `{run_id}`" in await details(world, f"routine/{run_id}")
    await routines.remove("labelled")


async def test_a_server_without_the_attributes_runs_all_the_same(own_world, temporal_cli):
    address = own_world.stack.find().address
    remove = [
        "operator",
        "search-attribute",
        "remove",
        "--yes",
        f"--name={ROUTINE}",
        "--name=LoopwrightStatus",
    ]
    subprocess.run([temporal_cli, *remove, f"--address={address}"], check=True, capture_output=True)

    run = await own_world.start()
    await reaches(run, "verified")
    assert await attributes(own_world, run.id) == {}
    assert "no search attributes" in (own_world.home / "logs" / "worker.log").read_text()
