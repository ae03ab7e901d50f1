import asyncio

import pytest
from harness import thrifty_temporal
from temporalio.testing import WorkflowEnvironment
from workflow_harness import Flow, connect

from loopwright.adapters.stack.server import TUNING


@pytest.fixture(scope="session")
def temporal_address():
    """A development server that keeps everything in memory."""
    tuning = [flag for flag in TUNING if flag.startswith("--dynamic-config")]
    server = asyncio.run(
        WorkflowEnvironment.start_local(
            dev_server_existing_path=str(thrifty_temporal()),
            dev_server_log_level="never",
            dev_server_extra_args=tuning,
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
def real_flow(activities, flow):
    """The same with real activities, for what passes from one activity to another through a workflow."""
    flow.use(activities)
    return flow
