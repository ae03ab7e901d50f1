"""A change to workflow code must not strand a live run. `infra/test -k record --record` records anew."""

import asyncio
import base64
import gzip
import json
import re
from pathlib import Path

import pytest
from harness import FIX, commit, reaches, until
from temporalio import workflow
from temporalio.client import WorkflowHistory
from temporalio.contrib.pydantic import pydantic_data_converter
from temporalio.worker import Replayer, UnsandboxedWorkflowRunner, Worker

from loopwright import Client
from loopwright.domain.routines.triggers import Trigger
from loopwright.testing import Fault, Reply, answer, bash, by_turn, call, refusal, steps, verdict
from loopwright.workers.wiring import RUNNER, WORKFLOWS

FOLDER = Path(__file__).parent.parent / "histories"
RECORDED = sorted(FOLDER.rglob("*.json.gz"))


async def eventful(world):
    full = Reply(bash("ls").content, stop_reason="tool_use", usage={"input_tokens": 150_000})
    world.script(
        router=answer({"explanation": "Plain", "tier": "worker"}),
        maker=steps(Fault(401), Fault(529), refusal(), full, "Note", "No.", "No.", FIX, "Done."),
        verifier=steps("Prose", bash("ls"), verdict),
    )
    run = await world.start(model="auto", require_approval=True, history_events=40)
    await reaches(run, "waiting")
    for act in (run.pause, run.extend, lambda: run.steer("Go on"), run.resume):
        await act()
    await reaches(run, lambda status: status.requests)
    await run.approve()
    return run


async def cancelled(world):
    world.script(maker=bash("touch half; sleep 600"))
    run = await world.start()
    await reaches(run, lambda status: status.activity)
    await run.cancel()
    return run


async def judged(world):
    world.script(verifier=lambda request: verdict(request, needs_human=True))
    rubric = "## Security (verifier)\n- Nothing leaks\n## Docs\n- It is documented (run: test -e check.sh)"
    run = await Client().verify(repo=world.repo, base="HEAD", rubric_text=rubric)
    await reaches(run, "waiting")
    await run.reject()
    return run


async def asked(world):
    world.script(assistant=steps(bash("ls"), "Two files."))
    return await Client().agent("What is here?", repo=world.repo)


async def learned(world):
    fact = {"kind": "fact", "text": "check.sh wants 42", "command": "cat check.sh", "shows": "= 42"}
    world.script(maker=steps(FIX, "Done."), distiller=answer({"proposals": [fact]}), confirmer=verdict)
    return await world.start(learn=True, dream_every=1)


async def fanned_out(world):
    world.script(maker=by_turn(lambda request: bash(f"echo {len(request.text)} > both"), "Done."))
    plan = "[{id: a, goal: One}, {id: b, goal: Another}]"
    return await Client().fanout("Both", repo=world.repo, plan_text=plan)


async def rivalled(world):
    world.script(maker=by_turn(call("delegate", task="Mend it"), "Done."), assistant=by_turn(FIX, "Done."))
    return await world.start(attempts=2)


async def triaged(world):
    return await Client().triage(repo=world.repo, checks=["sh check.sh"], flaky_reruns=0, reruns=1)


async def evaluated(world):
    cases = [
        {"goal": "Mend it", "check": "sh check.sh", "split": side, "id": side} for side in ("train", "test")
    ]
    files = {
        "cases.jsonl": "\n".join(map(json.dumps, cases)),
        "SKILL.md": "Mend.\n## Eval suite\ncases.jsonl",
    }
    commit(world.repo, {f".claude/skills/mend/{name}": text for name, text in files.items()})
    world.script(maker="No.", improver=answer({"diagnosis": "Idle", "op": "add", "text": "Act."}))
    return await Client().evaluate(target="mend", job="improve", rounds=1, learn=True, repo=world.repo)


async def sequenced(world):
    commit(world.repo, {"cases.jsonl": json.dumps({"goal": "Well?", "expected": "Yes"})})
    world.script(maker="Yes", distiller=answer({"proposals": []}))
    return await Client().evaluate(world.repo / "cases.jsonl", sequential=True, repo=world.repo)


async def optimized(world):
    ideas = [{"hypothesis": "Less", "kind": "scalar", "change": f"rm {name}"} for name in ("a*", "c*")]
    world.script(
        experimenter=answer({"analysis": "", "experiments": ideas}),
        maker=by_turn(lambda request: bash(re.search("The change: (.*)", request.text)[1]), "Done."),
    )
    search = {"metric": "ls | wc -l", "direction": "minimize", "experiments": 2, "parallel": 2}
    return await Client().optimize("Fewer files", repo=world.repo, **search)


async def looked(world):
    drawing = "python -c \"from PIL import Image; Image.linear_gradient('L').save('a.png')\""
    world.script(maker=steps(FIX, call("screenshot"), "Done."), distiller=answer({"proposals": []}))
    return await world.start(visual={"draw": drawing, "image": "a.png"}, learn=True)


async def scripted(world):
    script = "await parallel([agent('Look'), run('ls'), approve('Well?')])\nawait distill()"
    world.script(scripter=answer({"script": script}), assistant="Two files.")
    run = await Client().run(task="Look around", approved=True, repo=world.repo, history_events=40)
    await reaches(run, "waiting")
    await run.approve()
    return run


async def fired(world):
    routines = Client().routines()
    await routines.add("replayed", {"run": {"goal": "42", "checks": ["sh check.sh"]}}, repo=world.repo)
    for _ in range(2):  # the second verifies the first's fix again
        run_id = await routines.fire("replayed", Trigger(source="api"))
        await routines.outcome("replayed", run_id)
    return (await world.temporal()).get_workflow_handle(f"routine/{run_id}")


SCENARIOS = [
    *(fired, scripted, triaged, eventful, cancelled, judged, asked, learned, fanned_out, rivalled),
    *(evaluated, sequenced, optimized, looked),
]


def load(path):
    return [WorkflowHistory.from_json(*each) for each in json.loads(gzip.decompress(path.read_bytes()))]


async def replay(histories):
    replayer = Replayer(workflows=WORKFLOWS, workflow_runner=RUNNER, data_converter=pydantic_data_converter)
    for history in histories:
        await replayer.replay_workflow(history)


def impersonal(history):
    """Without this machine's paths and name, which no decision depends on."""

    def payload(match):
        text = re.sub(rb'"/(?:[^"\\]|\\u)+"', b'"/path"', base64.b64decode(match[1]))
        text = re.sub(rb"git -C '[^']*'", b"git -C /path", text)
        return f'"data": "{base64.b64encode(text).decode()}"'

    text = re.sub(r'"data": "([^"]*)"', payload, history.to_json())
    return re.sub(r'(?<=")\d+@[\w.-]+?(?=-[0-9a-f]{32}|")', "worker", text)


@pytest.mark.parametrize("scenario", SCENARIOS)
async def test_todays_histories_replay_and_can_be_recorded(world, scenario, request):
    run = await scenario(world)
    await (await world.temporal()).get_workflow_handle(run.id).result()
    texts = [(history.workflow_id, impersonal(history)) for history in await world.histories(run.id)]
    await replay([WorkflowHistory.from_json(*each) for each in texts])
    if request.config.getoption("--record"):
        (FOLDER / f"{scenario.__name__}.json.gz").write_bytes(
            gzip.compress(json.dumps(texts).encode(), mtime=0)
        )


@pytest.mark.parametrize("path", RECORDED, ids=lambda path: path.name)
async def test_a_stored_history_replays(path):
    await replay(load(path))


def test_every_workflow_has_a_stored_history():
    first_events = [history.events[0] for path in RECORDED for history in load(path)]
    types = {event.workflow_execution_started_event_attributes.workflow_type.name for event in first_events}
    assert types == {definition.__name__ for definition in WORKFLOWS}


# The procedure that the docs give maintainers, on a workflow made for the purpose.


class Waits:
    released = False

    @workflow.signal
    def release(self):
        self.released = True

    async def finish(self, extra_step):
        if extra_step:
            await workflow.sleep(0.01)
        await workflow.wait_condition(lambda: self.released)
        return extra_step


@workflow.defn(name="Changing")
class Released(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(False)


@workflow.defn(name="Changing")
class Careless(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(True)


@workflow.defn(name="Changing")
class Patched(Waits):
    @workflow.run
    async def run(self):
        return await self.finish(workflow.patched("extra-step"))


async def test_replay_catches_a_careless_change_and_a_patched_one_resumes(world):
    temporal, plain = await world.temporal(), {"workflow_runner": UnsandboxedWorkflowRunner()}

    def worker(version):
        return Worker(temporal, task_queue="upgrade", workflows=[version], max_cached_workflows=0, **plain)

    async def has_begun():
        return len((await old.fetch_history()).events) > 3

    async with worker(Released):
        old = await temporal.start_workflow("Changing", id="old", task_queue="upgrade")
        await until(has_begun)
    async with worker(Patched):
        new = await temporal.start_workflow("Changing", id="new", task_queue="upgrade")
        await asyncio.gather(old.signal("release"), new.signal("release"))
        assert [await old.result(), await new.result()] == [False, True]

    with pytest.raises(workflow.NondeterminismError):
        await Replayer(workflows=[Careless], **plain).replay_workflow(await old.fetch_history())
