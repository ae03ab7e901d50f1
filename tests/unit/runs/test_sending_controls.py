"""What a caller gets when an Update has no answer."""

import asyncio
from unittest.mock import AsyncMock, Mock

import pytest
from temporalio.client import WorkflowUpdateRPCTimeoutOrCancelledError

from loopwright.adapters.stack.launcher import Stack
from loopwright.adapters.temporal import client
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings


@pytest.mark.parametrize(("gives_up", "raised"), [(True, asyncio.CancelledError), (False, LoopwrightError)])
async def test_only_a_real_silence_is_blamed_on_the_run(gives_up, raised, tmp_path, monkeypatch):
    async def start_update(*_, **__):
        if gives_up:
            asyncio.current_task().cancel()
        try:
            await asyncio.Event().wait()
        except asyncio.CancelledError as error:  # The SDK does the same.
            raise WorkflowUpdateRPCTimeoutOrCancelledError from error

    settings = Settings(home=tmp_path)
    temporal = client.Temporal(settings, Stack(settings), print)
    connection = Mock(get_workflow_handle=lambda _: Mock(start_update=start_update))
    monkeypatch.setattr(temporal, "up", AsyncMock())
    monkeypatch.setattr(temporal, "_connect", AsyncMock(return_value=connection))
    monkeypatch.setattr(client, "ANSWERS_WITHIN", 0.05)
    with pytest.raises(raised):
        await asyncio.create_task(temporal.update("weeks", "pause"))
