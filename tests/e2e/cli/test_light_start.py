"""A command loads only what it uses. Each of these names would cost it several percent of its time."""

import os

from harness import run_cold, until

from loopwright.adapters.temporal.descriptions import describe_plain
from loopwright.adapters.temporal.executions import describe
from loopwright.testing import bash

FOR_THE_WORKER = {"anthropic", "alembic", "jinja2", "kingfisher_sdk", "mcp", "pydantic_monty", "rattler"}
FOR_OTHER_COMMANDS = {
    *("httpx2", "markdown_it", "pydantic_settings", "sqlalchemy.dialects.postgresql", "starlette"),
    *(f"loopwright.features.{name}" for name in ("backlog.io", "evals.logic", "memory.io", "triage.logic")),
}
FOR_STARTING = {"temporalio", "ruamel", "loopwright.adapters.sandbox", "loopwright.domain.verify.rubrics"}
FOR_COMMITS = {"filelock", "pathspec", "loopwright.adapters.git.mirror"}
NOT_FOR_STATUS = {
    *("packaging", "psutil", "rich.live", "loopwright.adapters.git.command"),
    *("loopwright.domain.llm.completions", "loopwright.features.scripting.schema"),
}


def imported_by(world, *words):
    done = run_cold(words, world.repo, os.environ | {"PYTHONPROFILEIMPORTTIME": "1"})
    assert done.returncode == 0, done.stderr[-2000:]
    imported = {line.rpartition("|")[2].strip() for line in done.stderr.splitlines()}
    assert "loopwright.client.session" in imported
    return imported


async def test_each_command_loads_only_what_it_uses(world):
    world.script(maker=bash("sleep 600"))
    unused = FOR_THE_WORKER | FOR_OTHER_COMMANDS
    assert not imported_by(world, "goal", "x", "--id", "light", "--detach") & unused
    await until(lambda: world.model.requests)
    assert not imported_by(world, "status", "light") & (unused | FOR_STARTING | FOR_COMMITS | NOT_FOR_STATUS)
    assert not imported_by(world, "logs", "light") & (unused | FOR_STARTING | FOR_COMMITS)
    world.cli("cancel", "light")
    assert not imported_by(world, "diff", "light") & (unused | FOR_STARTING)


async def test_the_http_api_says_what_the_sdk_would_or_nothing(world, temporal_cli):
    world.script(maker=bash("sleep 600"))
    stack, client = world.stack.find(), await world.temporal()
    ended = await world.start(id="plain-é")
    # No worker serves these, so the one that is reset stays running.
    killed, reset = [await client.start_workflow("Idle", id=name, task_queue="idle") for name in ("a", "b")]

    def plain(run_id, first=None):
        return describe_plain(stack.ui, stack.namespace, run_id, first)

    live = await describe(client, ended.id)
    assert plain(ended.id) == plain(ended.id, live.first) == live and not live.ending
    await ended.cancel()
    await client.get_workflow_handle(ended.id).result()
    assert plain(ended.id) == await describe(client, ended.id) != live

    await killed.terminate()
    await reset.signal("any")  # A reset needs an event after the first task's.
    flags = ("-w", reset.id, "--type", "FirstWorkflowTask", "--reason", "again")
    world.temporal_cli(temporal_cli, "reset", *flags).check_returncode()
    assert [plain(reset.id), plain(killed.id), plain("unheard-of"), plain(ended.id, "another")] == [None] * 4
    await client.get_workflow_handle(reset.id).terminate()
