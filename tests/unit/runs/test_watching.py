from types import SimpleNamespace
from unittest.mock import AsyncMock

from loopwright import RunHandle, RunStatus
from loopwright.domain.runs.progress import RunningCommand

ENDED = RunStatus(id="id", status="verified")


async def test_a_quiet_run_is_polled_less_often_until_it_changes(monkeypatch):
    quiet, changed, ended = RunStatus(id="id"), RunStatus(id="id", step="make"), ENDED
    session, sleep = AsyncMock(), AsyncMock()
    session.status.side_effect = [*[quiet] * 20, changed, ended]
    monkeypatch.setattr(RunHandle, "_rest", sleep)
    monkeypatch.setattr("loopwright.client.handle.time", SimpleNamespace(monotonic=lambda: 0))

    assert [status async for status in RunHandle(session, "id", "key").watch()] == [quiet, changed, ended]

    *while_quiet, after_the_change = (call.args[0] for call in sleep.await_args_list)
    assert while_quiet == sorted(while_quiet) and while_quiet[-1] == 0.5
    assert while_quiet[0] == after_the_change == 0.1


async def test_a_running_command_does_not_quicken_the_polling(monkeypatch):
    seen = [RunStatus(id="id", commands=[RunningCommand(command="make", seconds=n)]) for n in range(20)]
    session, sleep = AsyncMock(), AsyncMock()
    session.status.side_effect = [seen[0], *seen, ENDED]
    monkeypatch.setattr(RunHandle, "_rest", sleep)
    monkeypatch.setattr("loopwright.client.handle.time", SimpleNamespace(monotonic=lambda: 0))

    assert [status async for status in RunHandle(session, "id", "key").watch()] == [*seen, ENDED]
    assert sleep.await_args.args == (0.5,)
