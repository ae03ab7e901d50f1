import asyncio
from types import SimpleNamespace
from unittest.mock import AsyncMock

from loopwright import RunHandle


async def test_a_quiet_run_is_polled_less_often_until_it_changes(monkeypatch):
    quiet, changed, ended = (SimpleNamespace(step=step, ended=step == 2, requests=[]) for step in range(3))
    session, sleep = AsyncMock(), AsyncMock()
    session.status.side_effect = [*[quiet] * 20, changed, ended]
    monkeypatch.setattr(asyncio, "sleep", sleep)
    monkeypatch.setattr("loopwright.client.handle.time", SimpleNamespace(monotonic=lambda: 0))

    assert [status async for status in RunHandle(session, "id", "key").watch()] == [quiet, changed, ended]

    *while_quiet, after_the_change = (call.args[0] for call in sleep.await_args_list)
    assert while_quiet == sorted(while_quiet) and while_quiet[-1] == 0.5
    assert while_quiet[0] == after_the_change == 0.1
