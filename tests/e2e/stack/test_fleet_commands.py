"""The other commands, on a cluster and with a URL. The model is scripted."""

import pytest
from forking import loopwright
from harness import CHECK, commit, git
from in_process import run_here
from temporalio.api.workflowservice.v1 import RegisterNamespaceRequest

from loopwright import Client
from loopwright.client.home import Home

pytestmark = pytest.mark.usefixtures("lean")


async def test_commands_work_with_a_url_or_say_why_not(world, fleet):
    commit(world.repo, {".loopwright/workflows/own.py": "return 'theirs'\n"})
    git(world.repo, "push", fleet.url, "main")
    await fleet.start("a")
    client = Client()
    done = await (await client.goal("Make the answer 42", repo=fleet.url, checks=[CHECK])).result()

    landed = world.json("land", done.id)
    assert (
        landed["status"] == "verified" and git(fleet.remote, "show", f"{landed['branch']}:answer.txt") == "42"
    )
    assert "theirs" in (await (await client.run("own", repo=fleet.url)).result()).answer
    for words in (["routine", "apply"], ["skill", "new", "x"], ["run", "--list"], ["init"]):
        assert "needs a checkout" in run_here(world.repo, *words, "--repo", fleet.url).stderr
    assert "needs a checkout" in run_here(world.repo, "eval", "add", done.id).stderr
    assert "names a cluster" in run_here(world.repo, "service", "install").stderr
    assert "stop each worker" in run_here(world.repo, "up", "--restart").stderr
    assert "no stack to stop" in run_here(world.repo, "down").stderr
    assert world.cli("report", "--since", "1d", "--output", fleet.folder / "trend.html").returncode == 0
    assert done.id in (await Home().gc(older_than=0.01)).transcripts


async def test_a_wrong_namespace_or_cluster_is_refused(world, fleet):
    await fleet.start("a")
    assert "namespace nope" in loopwright("worker", TEMPORAL_NAMESPACE="nope").stderr

    other = RegisterNamespaceRequest(
        namespace="other", workflow_execution_retention_period={"seconds": 86400}
    )
    await (await world.temporal()).workflow_service.register_namespace(other)
    refused = world.cli("goal", "Go", "--check", CHECK, env={"TEMPORAL_NAMESPACE": "other"})
    assert "namespace nope" in world.cli("doctor", "--json", env={"TEMPORAL_NAMESPACE": "nope"}).stdout
    assert "workers are not at" in refused.stderr
