"""Scripts through the whole product."""

import threading
from collections import Counter

import psutil
import pytest
from harness import children_named, history_bytes, is_running, reaches, until

from loopwright import Client

pytestmark = pytest.mark.usefixtures("lean")


async def start(world, source, **options):
    path = world.repo.parent / "script.py"
    path.write_text(source)
    return await Client().run(path, repo=world.repo, **options)


async def test_a_memory_bomb_harms_nothing_and_the_command_runs_a_script_by_name(world):
    worker = world.stack.find().worker_pid
    by_hand = {"repo": str(world.repo), "script": "\n'a' * args['n']", "args": {"n": 10**12}}
    temporal = await world.temporal()
    bomb = await temporal.execute_workflow("Script", by_hand, id="bomb", task_queue="loopwright")
    assert bomb["status"] == "error"
    assert "line 2: MemoryError" in bomb["reason"]

    world.script(assistant=lambda request: "merged" if "Merge" in request.text else "a note")
    status = world.json("run", "fan-out-and-synthesize", "--arg", "task=Review", "--arg", 'items=["a", "b"]')
    assert (status["status"], status["output"], status["branch"]) == ("completed", "merged", None)
    assert [child["phase"] for child in status["children"]] == ["fan out", "fan out", "synthesize"]
    assert "## b\na note" in world.requests("assistant")[-1].text
    assert world.stack.find().worker_pid == worker


async def test_no_finished_agent_runs_again_after_a_kill_or_continuing_as_new(world):
    asked, go_on = Counter(), threading.Event()

    def assistant(request):
        number = int(request.text.split("secret-prompt-")[1][0])
        asked[number] += 1
        if number == 2:
            go_on.wait(60)
        return f"secret-answer-{number}"

    world.script(assistant=assistant)
    source = "len(await parallel([agent('secret-' + f'prompt-{n}') for n in range(4)]))"
    run = await start(world, source, agents_at_once=1, history_events=30)
    await until(lambda: asked[2])
    worker = psutil.Process(world.stack.find().worker_pid)
    interpreters = children_named(worker.pid, "monty")
    worker.kill()
    go_on.set()
    status = await run.result()
    assert (status.status, status.output) == ("completed", 4), status.reason
    assert [asked[n] for n in (0, 1, 3)] == [1, 1, 1]
    assert interpreters and not any(map(is_running, interpreters))
    histories = await world.histories(run.id)
    own = [history_bytes(history) for history in histories if history.workflow_id == run.id]
    assert len(own) > 1
    assert not any(b"secret-prompt" in data or b"secret-answer" in data for data in own)


async def test_cancelling_stops_the_children_and_the_interpreter(world):
    run = await start(world, "await parallel([run('sleep 600'), approve('Well?')])")
    await reaches(run, lambda status: status.requests and world.worktrees())
    await run.cancel()
    assert (await run.result()).status == "cancelled"
    assert world.worktrees() == []
    assert children_named(world.stack.find().worker_pid, "monty") == []
