"""Stretches of a run that many tests need, as direct calls of the real activities."""

from datetime import UTC, datetime

from activity_harness import OpenedRun

from loopwright.domain.agent.schema import Prompt
from loopwright.domain.runs.context import RunState
from loopwright.domain.runs.control import Supervision
from loopwright.domain.runs.schema import ChildInput, ChildResult, OpenRunInput
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.memory.schema.distill import DistillTask, Examination, GatherInput, ProofCall
from loopwright.testing import answer, bash, by_turn


async def make(activities, command, goal="Make the answer 42", **options):
    """Open a run whose maker runs one command. Returns the run and its committed work."""
    activities.script(maker=by_turn(bash(command), "Done."))
    run = await activities.open(goal, **options)
    await run.converse()
    run.state.status.iterations = 1
    return run, await run.save()


async def open_child(activities, parent, ticket):
    """`parent` is a `Run`. The child is opened and recorded, as its own workflow would do."""
    name, now = f"{parent.id}/{ticket.name}", datetime.now(UTC)
    request = ChildInput(parent=parent, ticket=ticket)
    opened = await activities.call("open_run", OpenRunInput(id=name, execution=name, request=request))
    state = RunState(
        opened=opened,
        supervision=Supervision(limits=opened.limits.model_copy(), defaults=opened.limits, counted_to=now),
        status=RunStatus(id=name, kind=opened.kind, base=opened.run.base, started_at=now),
    )
    return OpenedRun(activities, state)


async def close_child(child, ending):
    await child.close(ending.status, ending.reason)
    return ChildResult(
        key=child.key, id=child.run.id, commit=child.state.status.commit, **ending.model_dump()
    )


async def run_agent(activities, parent, ticket, save=False):
    """Run a child of one agent to its end. With `save`, its edits are committed."""
    child = await open_child(activities, parent, ticket)
    solo = child.opened.solo
    task = child.agent(solo.role, Prompt(template="task"))
    task.conversation.model, task.conversation.persona = solo.model, solo.persona
    result = await child.converse(task)
    child.state.submission = result.submission or result.output
    if save:
        await child.save()
    return await close_child(child, result.ending())


def distill_task(run, status="verified"):
    work, ending = run.state.status, Ending(status=status, reason="")
    commit = work.commit or run.run.base
    return DistillTask(opened=run.opened, commit=commit, branch=work.branch, ending=ending)


async def note_session(activities, run, status="verified", reason=""):
    """Note a run in memory. One that never began work is not noted, so its maker first says a word."""
    if not (await run.status()).costs:
        activities.script(maker="Done.")
        await run.converse()
    task = distill_task(run, status)
    task.ending.reason = reason
    return await activities.call("note_session", task)


def proposing(*proposals, **more):
    return answer({"proposals": proposals, **more})


async def distill(activities, task, job="distill"):
    """Ask the scripted distiller and confirmer, run the evidence, and write what holds to memory."""
    call, run = activities.call, task.opened.run
    agents = OpenedRun(activities, RunState.model_construct(opened=task.opened))

    async def ask(role, prompt):
        return await agents.converse(agents.agent(role, prompt))

    async def prove(name, commit):
        proof = ProofCall(workspace=run.workspace(f"{job}-{name}", commit), proposals=gathered.proposals)
        return (await call("run_proofs", proof)).runs

    dossier = await call("compile_dossier", task)
    texts = {"record": dossier.record, "entries": dossier.entries}
    said = await ask("distiller", Prompt(template="distill", values={"job": job}, texts=texts))
    gather = GatherInput(run=run.key, answer=said.output, with_the_makers=True)
    gathered = await call("gather_proposals", gather)
    examination = Examination(run=run.key, job=job, proposals=gathered.proposals, branch=task.branch)
    examination.distiller = said.conversation.key
    if gathered.has_proofs:
        examination.at_base = await prove("base", run.base)
        examination.at_result = await prove("result", task.commit) if task.branch else None
    if claims := await call("state_claims", examination):
        texts = {"claims": claims, "record": dossier.record}
        examination.judgement = (await ask("confirmer", Prompt(template="confirm", texts=texts))).output
    await call("write_proposals", examination)


def record_payloads(activities):
    """Returns a list that gains each later argument and result of an activity, which a history holds."""
    payloads, call = [], activities.call

    async def recording(name, argument):
        result = await call(name, argument)
        payloads.extend(map(repr, (argument, result)))
        return result

    activities.call = recording
    return payloads
