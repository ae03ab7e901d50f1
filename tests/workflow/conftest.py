import asyncio

import pytest
from activity_harness import new_activities
from fake_github import FakeGitHub
from harness import thrifty_temporal
from real_flow import RealFlow
from temporalio.testing import WorkflowEnvironment
from workflow_harness import Flow, connect

from loopwright.adapters.stack.server import TUNING
from loopwright.domain.runs.context import SEARCH_ATTRIBUTES

# By default the server holds each timer, and each continue-as-new, for up to a second.
SHORTEST_WAITS = ("history.timerProcessorMaxTimeShift", "history.workflowIdReuseMinimalInterval")
# Only a whole worker lists workflows, and keeping the list is a tenth of the server's work.
NO_LISTS = "history.visibilityProcessorSchedulerWorkerCount=0"


@pytest.fixture(scope="session")
def temporal_address():
    """A development server that keeps everything in memory."""
    flags = [flag for flag in TUNING if flag.startswith("--dynamic-config")]
    flags += [f"--search-attribute={name}=Keyword" for name in SEARCH_ATTRIBUTES]
    flags += [f'--dynamic-config-value={name}="1ms"' for name in SHORTEST_WAITS]
    flags += [f"--dynamic-config-value={NO_LISTS}"]
    server = asyncio.run(
        WorkflowEnvironment.start_local(
            dev_server_existing_path=str(thrifty_temporal()),
            dev_server_log_level="never",
            dev_server_extra_args=flags,
        )
    )
    yield server.client.service_client.config.target_host
    asyncio.run(server.shutdown())


@pytest.fixture
async def flow(temporal_address):
    """Real workflows, fake activities, a repository whose check fails, and a maker that mends it."""
    async with Flow(await connect(temporal_address)).serving() as flow:
        yield flow


@pytest.fixture
async def real_flow(temporal_address, tmp_path, sandbox_mode, monkeypatch, lean):
    """The same with real activities. Each check runs once, and nothing is learned unless a test asks."""
    flow = RealFlow(await connect(temporal_address))
    async with (
        new_activities(tmp_path, sandbox_mode, monkeypatch, flow.client, flow.queue) as activities,
        flow.serving(),
    ):
        flow.use(activities)
        with flow.as_the_stack():
            yield flow


@pytest.fixture
def github(real_flow, monkeypatch):
    """A fake GitHub, as the origin of the test's repository."""
    with FakeGitHub() as github:
        for name, value in github.environ.items():
            monkeypatch.setenv(name, value)
        github.host(real_flow.repo)
        yield github
