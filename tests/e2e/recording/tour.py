"""Scripted runs that between them reach every workflow and activity. A release keeps what they leave."""

import asyncio
import json
import re
from urllib.parse import urlsplit

from fake_github import FakeGitHub
from git_server import GitServer
from harness import CHECK, FIX, FIXER, STRUGGLE, commit, git, outside, reaches, until

from loopwright import Client
from loopwright.client.home import Home
from loopwright.features.routines.schema.definitions import Trigger
from loopwright.testing import (
    Fault,
    Reply,
    after_trying,
    answer,
    bash,
    by_turn,
    call,
    refusal,
    steps,
    verdict,
)


async def eventful(world):
    full = Reply(bash("ls").content, stop_reason="tool_use", usage={"input_tokens": 150_000})
    world.script(
        router=answer({"explanation": "Plain", "tier": "worker"}),
        maker=steps(Fault(401), Fault(529), refusal(), full, "Note", "No.", "No.", FIX, "Done."),
        verifier=steps("Prose", after_trying(verdict, "ls")),
    )
    run = await world.start(model="auto", require_approval=True, history_events=40)
    await reaches(run, "waiting")
    for act in (run.pause, run.extend, lambda: run.steer("Go on"), run.resume):
        await act()
    await reaches(run, lambda status: status.requests)
    await run.approve()
    return run


async def doubted(world):
    """The maker's test passes on the base's code too, so it is sent back, and a second verifier is asked."""
    commit(world.repo, {"test_it.sh": "true\n"})
    idle = bash("echo 42 > answer.txt; echo 'test -e answer.txt # Assert that it is there.' >> test_it.sh")
    world.script(maker=steps(idle, "Done."), verifier=after_trying(fails_the_base))
    return await world.start(checks=["sh test_it.sh"])


async def rerun(world):
    """The check is slow, so it is rerun beside the maker and beside the verifier."""
    return await world.start(checks=[f"sleep 2; {CHECK}"])


def fails_the_base(request):
    return verdict(request, {"goal": "It is 41."} if "No file has been changed" in request.text else {})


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
    world.script(
        maker=steps(STRUGGLE, FIX, "Done."), distiller=answer({"proposals": [fact]}), confirmer=verdict
    )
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
    sides = enumerate(["train", *["test"] * 6])
    cases = [{"goal": "Mend it", "check": "sh check.sh", "split": side, "id": n} for n, side in sides]
    files = {
        "cases.jsonl": "\n".join(map(json.dumps, cases)),
        "SKILL.md": "Mend.\n## Eval suite\ncases.jsonl",
    }
    commit(world.repo, {f".claude/skills/mend/{name}": text for name, text in files.items()})
    world.script(maker="No.", improver=answer({"diagnosis": "Idle", "op": "add", "text": "Act."}))
    options = {"job": "improve", "rounds": 1, "least_cases": 6, "learn": True}
    return await Client().evaluate(target="mend", repo=world.repo, **options)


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


async def moved(world):
    """The worker comes back under another host name, so the run has to move to it."""
    git(world.repo, "clone", "-q", "--bare", ".", "../moved.git")
    world.script(maker=steps(bash("sleep 600"), FIX, "Done."))
    run = await world.start(repo=world.repo.with_name("moved.git").as_uri(), host_timeout=3)
    await reaches(run, lambda status: status.activity)
    await asyncio.to_thread(world.stack.worker.stop)
    (world.home / "host").unlink()
    await asyncio.to_thread(world.stack.up)
    return run


async def published(world):
    with FakeGitHub() as github, github.serving(world):
        github.host(world.repo)
        run = await world.start(publish={"pull_request": True})
        await (await world.temporal()).get_workflow_handle(run.id).result()
    return run


async def followed(world):
    """A pull request is followed through one review, and then closed."""

    async def has_ended(run_id):
        return not (await (await Client().get(run_id)).status()).following[0].is_live

    with FakeGitHub() as github, github.serving(world):
        github.host(world.repo)
        github.roles["ann"] = "write"
        status = await world.run(publish={"pull_request": True, "follow": True})
        github.comment(1, "ann", "Why 42?")
        await until(lambda: len(github.comments) == 2)
        github.close(1)
        follower = (await world.temporal()).get_workflow_handle(status.following[0].workflow_id)
        await until(lambda: has_ended(status.id))
        await follower.cancel()  # Otherwise it waits for a while, in case the pull request is reopened.
        await follower.result()
    return follower


async def revised(world):
    """A result is rebased over a conflict, and sent back with feedback."""
    first = await world.run()
    commit(world.repo, {"answer.txt": "43\n"})
    world.script(maker=by_turn(bash("echo 42 > answer.txt; touch more"), "Done."))
    return await (await Client().get(first.id)).continue_("Add more", rebase=True)


async def misfired(world):
    """A routine pauses itself after one failure, and announces that."""
    world.script(maker="No.")
    routines, run = Home().routines(), {"goal": "42", "checks": [CHECK], "max_iterations": 1}
    await routines.add("failing", {"run": run, "pause_after": 1}, repo=world.repo)
    run_id = await routines.fire("failing", Trigger(source="api"))
    return (await world.temporal()).get_workflow_handle(f"routine/{run_id}")


async def planned(world):
    world.script(planner=answer({"pieces": [{"id": "a", "goal": "Mend it"}]}), maker=FIXER)
    return await Client().fanout("Make the answer 42", repo=world.repo, checks=[CHECK])


async def confirmed(world):
    """A script ends on a goal that lacked the run's checks, so the result is verified again."""
    script = world.repo.with_name("confirmed.py")
    script.write_text("await goal('Make the answer 42', checks=['grep 42 answer.txt'])")
    return await Client().run(script, repo=world.repo, checks=[CHECK])


async def compounded(world):
    """A case that failed in one evaluation passes in the next, which learns from it."""
    commit(world.repo, {"cases.jsonl": json.dumps({"goal": "Well?", "expected": "Yes"})})
    for reply in ("No", "Yes"):
        world.script(maker=reply)
        run = await Client().evaluate(world.repo / "cases.jsonl", job="compound", learn=True, repo=world.repo)
        await run.result()
    return run


async def ablated(world):
    files = {
        "cases.jsonl": "\n".join(json.dumps({"goal": f"Well, {n}?", "expected": "Yes"}) for n in range(6)),
        "SKILL.md": "Agree.\n## Rules\n- Always agree.\n## Eval suite\ncases.jsonl",
    }
    commit(world.repo, {f".claude/skills/agree/{name}": text for name, text in files.items()})
    world.script(maker=lambda request: "Yes" if "Always agree" in request.text else "No")
    return await Client().evaluate(target="agree", job="ablate", repo=world.repo)


async def remembered(world):
    """A triage writes the failures that it found to memory."""
    return await Client().triage(repo=world.repo, checks=[CHECK], reruns=1, learn=True)


async def installed(world):
    request = call("request_install", packages=["shiny"], reason="It knows the answer")
    world.script(maker=by_turn(request, FIX, "Done."))
    run = await world.start(install="touch")
    await reaches(run, "waiting")
    await run.approve()
    return run


async def misspelt(world):
    """A start from Temporal with a misspelt field is refused."""
    given, temporal = {"goal": "Tidy up", "repo": str(world.repo), "check": [CHECK]}, await world.temporal()
    return await temporal.start_workflow(
        "Goal", given, id="misspelt", task_queue="loopwright", static_summary="Tidy up"
    )


async def backlogged(world):
    """One task follows the merge of two, one is held up by a question, and an added one cannot start."""

    def make(request):
        name = re.search(r"Touch (\w+)", request.text)[1]
        return call("report_blocked", reason="Which?") if name == "vague" else bash(f"touch {name}")

    world.script(maker=by_turn(make, "Done."))
    after = {"a": [], "b": [], "c": [1, 2], "vague": [], "late": [4]}
    tasks = [{"title": f"Touch {n}", "checks": [f"test -e {n}"], "after": after[n]} for n in after]
    run = await Client().backlog(tasks, repo=world.repo)
    await run.add_task({"issue": 1})  # No remote is on GitHub.
    return run


async def made_outside(world):
    """An outside maker is cut off by the API, resumes, and hands in an answer through the harness."""
    submit = json.dumps({"name": "submit", "input": {"answer": "It is 42."}})
    world.script(maker=steps(FIX, Fault(529), bash(f"echo '{submit}' > ~/loopwright/calls.jsonl"), "Done."))
    return await world.start(**outside(resumes=True))


async def discarded(world):
    """The maker reads a Skill, misses a service and writes a commit message. Its result is discarded."""
    commit(world.repo, {".claude/skills/answers/SKILL.md": "The answer is 42."})
    missed = bash(f"echo connect ECONNREFUSED {urlsplit(world.model.url).netloc}; false")
    closing = "Done.\n```commit\nCorrect the answer\n```"
    world.script(maker=by_turn(call("read_skill", name="answers"), missed, FIX, closing))
    run = await world.start(learn=True)
    await run.result()
    await run.discard("The answer should stay as it is")
    return run


async def flaked(world):
    """Each check tosses a coin, so that one of them is all but sure to be found flaky."""
    coins = [f"test $(od -An -N1 -tu1 /dev/urandom) -lt {128 + n}" for n in range(10)]
    return await world.start(checks=coins, max_iterations=1)


async def cut_off(world):
    """A run is cancelled while its remote is away, and gets its branch once that is back."""
    (folder := world.repo.with_name("away")).mkdir()
    with GitServer(world.repo, folder) as remote:
        world.script(maker=by_turn(FIX, lambda _: remote.stop() or "Done."))
        run = await world.start(repo=remote.url)
        await reaches(run, lambda status: remote.url in status.reason)
        await run.cancel()
        remote.start()

        async def is_saved():
            return not (await run.status()).unsaved

        await until(is_saved)
    return run


SCENARIOS = [
    *(discarded, flaked, cut_off),
    *(fired, scripted, triaged, eventful, cancelled, judged, asked, learned, fanned_out, rivalled),
    *(evaluated, sequenced, optimized, looked, landed, cloned, published, misfired, planned, confirmed),
    *(compounded, ablated, remembered, installed, moved, doubted, misspelt, followed, revised),
    *(backlogged, made_outside, rerun),
]
