"""Scripted runs that between them go through every workflow. A release keeps what they leave behind."""

import json
import re

from harness import FIX, commit, git, reaches

from loopwright import Client
from loopwright.client.home import Home
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import Fault, Reply, answer, bash, by_turn, call, refusal, steps, verdict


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
    routines = Home().routines()
    await routines.add("replayed", {"run": {"goal": "42", "checks": ["sh check.sh"]}}, repo=world.repo)
    for _ in range(2):  # the second verifies the first's fix again
        run_id = await routines.fire("replayed", Trigger(source="api"))
        await routines.outcome("replayed", run_id)
    return (await world.temporal()).get_workflow_handle(f"routine/{run_id}")


async def landed(world):
    result = await world.run()
    return await Client().land([result.id])


async def cloned(world):
    git(world.repo, "clone", "-q", "--bare", ".", "../remote.git")
    return await world.start(repo=world.repo.with_name("remote.git").as_uri())


SCENARIOS = [
    *(fired, scripted, triaged, eventful, cancelled, judged, asked, learned, fanned_out, rivalled),
    *(evaluated, sequenced, optimized, looked, landed, cloned),
]
