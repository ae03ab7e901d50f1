"""Real activities, called directly: a real store, git and sandbox, and no Temporal server."""

import asyncio
import contextlib
import uuid
from datetime import UTC, datetime

from harness import CHECK, FIXER, environment, git, make_repo
from temporalio import activity
from temporalio.service import RPCError, RPCStatusCode
from temporalio.testing import ActivityEnvironment
from thrift import copy_an_empty_store, one_copy_of_etc, one_copy_of_packages, system_searched_once
from worker_parts import real_activities

from loopwright.client.session import make_request
from loopwright.domain.agent.schema import OutsideTurn, Prompt
from loopwright.domain.agent.task import AgentTask
from loopwright.domain.runs.context import RunState
from loopwright.domain.runs.control import Supervision
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import OpenRunInput, SaveWorkInput
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify import reruns
from loopwright.domain.verify.schema import CheckCall, ConfirmChecksInput, ConfirmedChecks, VerifyTask
from loopwright.domain.verify.verdicts import Verification
from loopwright.settings import load_settings
from loopwright.testing import StandIn, roles


class NoServer:
    """Enough of a Temporal client for activities. It knows the search attributes, and no workflow."""

    answer = RPCStatusCode.NOT_FOUND

    def get_workflow_handle(self, *_, **__):
        raise RPCError("There is no server.", self.answer, b"")

    async def count_workflows(self, *_, **__):
        pass


@contextlib.asynccontextmanager
async def new_activities(folder, sandbox, monkeypatch, client=None, queue="tests"):
    """In a new home, with a new repository whose check fails, and a maker that mends it."""
    with StandIn("unscripted") as model, system_searched_once(), one_copy_of_etc(), one_copy_of_packages():
        home, repo = folder / "home é", make_repo(folder / "my répo")
        for name, value in environment(home, model, sandbox).items():
            monkeypatch.setenv(name, value)
        # A busy machine must not decide how checks are rerun. `slow_checks` chooses the other way.
        monkeypatch.setattr(reruns, "_INSTANT_SECONDS", 20)
        await copy_an_empty_store(home)
        async with real_activities(client or NoServer(), load_settings(), queue) as (by_name, store):
            activities = Activities(by_name, store, home, repo, model)
            activities.script(maker=FIXER)
            yield activities
    assert model.rejections == []


class Activities:
    """One home's activities, its repository, and the stand-in that they call."""

    def __init__(self, by_name, store, home, repo, model):
        self._by_name, self.store, self.home, self.repo, self.model = by_name, store, home, repo, model

    async def call(self, name, argument):
        """A `LoopwrightError` arrives as Temporal's `ApplicationError`, as it does in a workflow."""
        if activity.in_activity():
            return await self._by_name[name](argument)
        copy = argument.model_copy(deep=True) if hasattr(argument, "model_copy") else argument
        return await ActivityEnvironment().run(self._by_name[name], copy)

    def script(self, **by_role):
        self.model.script = roles(**by_role)

    def requests(self, role):
        return [request for request in self.model.requests if request.role == role]

    def show(self, work, path):
        return git(self.repo, "show", f"{work.branch}:{path}")

    async def status(self, key):
        """None until the run has been opened."""
        return await self.store.read(lambda tx: tx.records.status(key) if tx.records.exists(key) else None)

    async def open(self, goal="Make the answer 42", kind=GoalRequest, id=None, **options):
        """Open a run and record its limits, after which its agents may spend."""
        request = make_request(kind, goal=goal, **{"repo": str(self.repo), "checks": [CHECK]} | options)
        execution, now = uuid.uuid4().hex, datetime.now(UTC)
        name = id or f"run-{execution[:6]}"
        opened = await self.call("open_run", OpenRunInput(id=name, execution=execution, request=request))
        state = RunState(
            opened=opened,
            supervision=Supervision(
                limits=opened.limits.model_copy(), defaults=opened.limits, counted_to=now
            ),
            status=RunStatus(id=name, kind=opened.kind, base=opened.run.base, started_at=now),
        )
        await self.call("record", state.snapshot())
        self.no_evidence = await self.store.put(
            Verification(commit="", outcome="gaps", summary="", criteria=[])
        )
        return OpenedRun(self, state)


class OpenedRun:
    """Shorthands for the calls that a workflow would make for one run."""

    def __init__(self, activities, state):
        self._activities, self.state = activities, state
        self.opened, self.run, self.key = state.opened, state.opened.run, state.opened.run.key
        self.workspace = self.run.workspace("make", self.opened.start.commit)
        self._call, self._store = activities.call, activities.store

    async def status(self):
        return await self._activities.status(self.key)

    async def spec(self):
        return await self._store.spec(self.key)

    async def put(self, content):
        return await self._store.write(lambda tx: tx.blobs.put(content))

    async def text(self, ref):
        return await self._store.read(lambda tx: tx.blobs.text(ref))

    async def evidence(self, verdict):
        return Verification.model_validate_json(await self.text(verdict.evidence))

    async def record(self):
        """Write `self.state`, which a test may have changed."""
        return await self._call("record", self.state.snapshot())

    async def close(self, status="verified", reason=""):
        ended = self.state.status
        ended.status, ended.reason, ended.step, ended.ended_at = status, reason, "ended", datetime.now(UTC)
        return await self._call("close_run", self.state.snapshot())

    def agent(self, role="maker", opening=None):
        name = f"{role}-{uuid.uuid4().hex[:4]}"
        opening = opening or Prompt(
            template="goal", evidence=self.state.baseline or self._activities.no_evidence
        )
        return AgentTask.new(self.opened, name, role, self.workspace, opening)

    async def turn(self, task):
        """Ask the model once. Returns the `TurnResult`, which the task has not taken in yet."""
        message, turn = task.next_message(), task.next_turn()
        turn.message = message
        if task.is_outside:
            launch = OutsideTurn(turn=turn, workspace=task.workspace, turns_left=task.max_turns - task.turns)
            return await self._call("run_outside_maker", launch)
        return await self._call("reply", turn)

    async def converse(self, task=None):
        """Take turns and run their tools, until the agent ends. Nothing may ask a person or delegate."""
        task = task or self.agent()
        while task.turns < task.max_turns:
            reply = await self.turn(task)
            if result := task.after_reply(reply):
                return result
            assert not reply.hold, reply.hold
            await asyncio.sleep(reply.seconds)
            results = [
                await self._call("use_tool", task.next_call(reply, n)) for n in range(len(reply.calls))
            ]
            if results and (result := task.after_tools(results)):
                return result
        return task.end("turn_limit")

    async def save(self):
        """Commit the maker's worktree. Returns the `Checkpoint`."""
        work = await self._call(
            "save_work", SaveWorkInput(run=self.run, workspace=self.workspace, label="work")
        )
        self.state.status.commit, self.state.status.branch = work.commit, work.branch
        return work

    async def baseline(self):
        verdict = await self._check(VerifyTask.of_base(self.opened))
        self.state.baseline = verdict.evidence
        return verdict

    async def check(self, commit, **more):
        """The checks and the guard on a commit of the run. Returns `gaps`, or else `unverified`."""
        if not self.state.baseline:
            await self.baseline()
        task = VerifyTask(
            opened=self.opened,
            name=f"verify-{uuid.uuid4().hex[:4]}",
            commit=commit,
            stage=len(self.opened.stages),
            base_evidence=self.state.baseline,
            earlier=self.state.evidence or self.state.baseline,
            **more,
        )
        verdict = await self._check(task)
        self.state.evidence = verdict.evidence
        return verdict

    async def _check(self, task):
        checked = await self._run_checks(task, task.commit, "checks")
        tally = task.tally(checked)
        if commit := checked.original_commit:
            tally.originals = (await self._run_checks(task, commit, "original", checked.checks)).checks
        if commit := checked.commit_without_change:
            without = await self._run_checks(task, commit, "without-change", checked.checks)
            tally.without_change = without.checks
        return await self._call("tally_checks", tally)

    async def _run_checks(self, task, commit, mixture, proved=()):
        """Every round that is due runs in the one worktree, one after another."""
        if not task.checks:
            return ConfirmedChecks(checks={})
        checking = task.checking(self.run.workspace(f"{task.name}-{mixture}", commit), mixture, dict(proved))
        request = ConfirmChecksInput(checking=checking, checks=await self._run_round(checking))
        checked = confirmed = await self._call("confirm_checks", request)
        while due := confirmed.due:
            request.reruns += [await self._run_round(due.checking(request, n)) for n in due.numbers]
            confirmed = await self._call("confirm_checks", request)
        return checked.model_copy(update={"checks": confirmed.checks, "due": None})

    async def _run_round(self, checking):
        calls = [CheckCall(checking=checking, criterion=name) for name in checking.criteria]
        return {call.criterion: (await self._call("run_check", call)).result for call in calls}
