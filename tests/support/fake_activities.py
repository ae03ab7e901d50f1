"""The core's activities, in memory: no git, sandbox, store or HTTP.

Each public method of `FakeActivities` stands in for the activity of the same name. Decisions, such as what a
reply or a judgement means, are left to the real functions in `domain`.
"""

import asyncio
import re
from collections import defaultdict
from dataclasses import dataclass, field

from fake_store import FakeStore
from pydantic import TypeAdapter

from loopwright import testing
from loopwright.adapters.host.kinds import run_kind
from loopwright.domain.agent.roles import ROLES
from loopwright.domain.agent.schema import Delegation, ToolResult, TurnResult
from loopwright.domain.common.base import LONGEST
from loopwright.domain.common.text import digest, slug
from loopwright.domain.llm.completions import ApiFault, Completion, ModelCall, read_completion, read_fault
from loopwright.domain.llm.models import Usage
from loopwright.domain.llm.routing import read_route
from loopwright.domain.llm.transcripts import text_of, tool_calls
from loopwright.domain.runs.context import Checkpoint, Run, SnapshotReceipt, run_key
from loopwright.domain.runs.control import WaitReason
from loopwright.domain.runs.requests import NO_GOAL, AnyRequest
from loopwright.domain.runs.schema import AdoptResult, ChildInput, CommandOutput, MergeResult
from loopwright.domain.runs.spec import InheritedState, Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.checks import CheckResult
from loopwright.domain.verify.criteria import criteria_for, up_to
from loopwright.domain.verify.guard.report import GuardReport
from loopwright.domain.verify.rubrics.reading import Rubric, read_rubric
from loopwright.domain.verify.schema import CheckOutput, ConfirmedChecks
from loopwright.domain.verify.verdicts import DiffRefs, Verification, after_checks, after_judgement, combined
from loopwright.domain.workspace.environment import CommandEnvironment, CommandResult
from loopwright.features.experiments.logic.decisions import for_experiments
from loopwright.features.memory.schema.distill import DistillerInput, GatheredProposals
from loopwright.features.memory.schema.entries import MemoryLocation
from loopwright.settings import Settings
from loopwright.testing.script import play

_REQUESTS = TypeAdapter(AnyRequest)
_LIKE_A_CHILD = {"checks": [], "require_approval": False, "timeout": LONGEST, "max_wait": LONGEST}


class Instead(testing.Fault):
    """For a script: the `reply` activity gives this `Reply` itself, as when the money has run out."""

    def __init__(self, **fields):
        super().__init__(0)
        self.reply = TurnResult(**fields)


OUT_OF_BUDGET = Instead(kind="out_of_budget", reason="Another call could exceed the budget.")


@dataclass
class ModelRequest:
    """What a script is asked. It has the prompts as the workflow named them, and not their text."""

    role: str
    model: str
    run: str
    goal: str
    conversation: str
    turn: int
    criteria: list
    prompts: list
    steering: list

    @property
    def templates(self):
        return [prompt.template for prompt in self.prompts]


@dataclass
class Record:
    """What one run's workflow has recorded."""

    run: Run
    spec: Spec
    snapshot: object = None
    events: list = field(default_factory=list)
    steering: list = field(default_factory=list)


@dataclass
class _Transcript:
    prompts: list = field(default_factory=list)
    replies: list = field(default_factory=list)


class FakeActivities:
    def __init__(self, queue, files):
        self.queue = queue
        self.blobs, self.commits, self.worktrees, self.branches = {}, {}, {}, {}
        self.base = self.commit(files)
        self.records, self.requests = {}, []
        self.store = FakeStore(self)
        self.script = "unscripted"
        self.shell = toy_shell
        self.guard = lambda tally: GuardReport()
        self.prepare = lambda spec: None
        """Amends a root's spec, as its run kind would."""
        self._transcripts = defaultdict(_Transcript)

    # For tests, and for the fakes of features.

    def put(self, content):
        """Store a text or a model, and return its reference."""
        text = content if isinstance(content, str) else content.model_dump_json()
        self.blobs[digest(text)] = text
        return digest(text)

    def text(self, ref):
        return self.blobs[ref] if ref else ""

    def load(self, ref, kind):
        return kind.model_validate_json(self.blobs[ref])

    def commit(self, files):
        """A commit's id follows from its files alone, so it is the id of its tree too."""
        name = digest(sorted(files.items()))
        self.commits[name] = dict(files)
        return name

    def files(self, workspace):
        return self.worktrees.setdefault(workspace.key, dict(self.commits[workspace.commit]))

    def status(self, key):
        """None until the run has recorded one."""
        record = self.records.get(key)
        if not (snapshot := record and record.snapshot):
            return None
        status = snapshot.status.model_copy(
            update={
                "goal": record.spec.goal,
                "events": list(record.events),
                "answer": self.text(snapshot.submission) or None,
                "criteria": self.load(snapshot.evidence, Verification).criteria if snapshot.evidence else [],
            }
        )
        run_kind(status.kind).fill_status(self.store, key, status, snapshot.submission)
        return status

    def children(self, run_id):
        """The statuses of the runs within this one, in the order in which they were opened."""
        runs = [record.run for record in self.records.values() if record.run.root_id == run_id]
        return [self.status(run.key) for run in runs if not run.is_root]

    def changed(self, commit):
        """The paths that differ from the base."""
        return sorted(path for path, _ in self.commits[commit].items() - self.commits[self.base].items())

    # Runs.

    def refuse_start(self, refused):
        return RunStatus(id=refused.id, **refused.ending.model_dump())

    def open_run(self, opening):
        child = opening.request if isinstance(opening.request, ChildInput) else None
        key = child.key if child else run_key(opening.execution)
        spec = self._child_spec(child) if child else self._spec(opening.request, {})
        if not child:
            self.prepare(spec)
        run = Run(
            key=key,
            id=opening.id,
            root_key=child.parent.root_key if child else key,
            root_id=child.parent.root_id if child else opening.id,
            queue=self.queue,
            base=spec.base,
            history_events=spec.options.history_events,
        )
        self.records[key] = Record(run, spec)
        opened = spec.opened(run, {spec.base: spec.base, spec.start: spec.start})
        opened.learn = opened.learn and run.is_root
        return opened

    def record(self, snapshot):
        record = self.records[snapshot.run]
        record.snapshot = snapshot
        record.events += snapshot.events
        record.steering += snapshot.steering
        control = self.records[snapshot.root].snapshot.control
        return SnapshotReceipt(
            cost_usd=0, asleep=0, budget=control.budget, more_iterations=control.more_iterations
        )

    def close_run(self, snapshot):
        self.record(snapshot)
        return snapshot.status

    def notify(self, notice):
        pass

    # Agents.

    async def reply(self, turn):
        conversation, spec, root = turn.conversation, self.records[turn.run].spec, self.records[turn.root]
        transcript, role = self._transcripts[conversation.key], ROLES[conversation.role]
        transcript.prompts += turn.message.prompts if turn.message else []
        if root.snapshot.control.paused:
            return TurnResult(kind="held", hold=WaitReason(kind="paused"))
        request = ModelRequest(
            role=conversation.role,
            model=conversation.model,
            run=self.records[turn.run].run.id,
            goal=spec.goal,
            conversation=conversation.key,
            turn=len(transcript.replies),
            criteria=self._criteria(transcript.prompts[0], conversation.persona),
            prompts=list(transcript.prompts),
            steering=list(root.steering) if role.steered else [],
        )
        self.requests.append(request)
        said = await asyncio.to_thread(play, self.script, request)  # a script may block
        if isinstance(said, Instead):
            return said.reply
        info = spec.lineup.models[request.model]
        call = ModelCall(request.model, info, role.effort, role.usual_tokens, None, [])
        if isinstance(said, testing.Fault):
            fault = ApiFault(said.message, said.status, said.error_code, said.retry_after)
            return read_fault(fault, call, spec.options.backoff, turn.faults)

        category = (said.stop_details or {}).get("category")
        reply = read_completion(Completion(said.content, said.stop_reason, Usage(), category), call)
        if reply.kind in ("tools", "done", "unfinished"):
            transcript.replies.append(said.content)
            reply.position, reply.steering = request.turn, len(request.steering)
            reply.full = said.usage.get("input_tokens", 0) >= spec.options.compact_at
            if reply.kind == "done" and (text := text_of(said.content)):
                reply.text = self.put(text)
        return reply

    async def use_tool(self, call):
        """The turn in `call.then` is not taken here, so each turn is one call of `reply`."""
        block = tool_calls(self._transcripts[call.conversation].replies[call.position])[call.index]
        given, result = block["input"], ToolResult(fingerprint=digest(block))
        match block["name"]:
            case "bash":
                await self._run(given["command"], call.workspace)
            case "submit":
                result.submission = self.put(given["answer"])
            case "report_blocked":
                result.blocked = given["reason"]
            case "request_install" if not call.decision:
                result.question = f"May it install {given}?"
            case "delegate" if not call.delegated:
                tiers = self.records[call.workspace.run].spec.lineup.tiers
                model = tiers[given.get("tier", "grader")]
                result.delegation = Delegation(task=self.put(given["task"]), model=model)
        return result

    def check_answer(self, answered):
        return ""

    def read_route(self, answer):
        return read_route(self.text(answer))

    # Worktrees.

    def save_work(self, request):
        run, commit = request.run, self.commit(self.files(request.workspace))
        branch = self._publish(run, commit) if self.records[run.key].spec.publishes else None
        return Checkpoint(commit=commit, tree=commit, branch=branch)

    def release(self, workspace):
        self.worktrees.pop(workspace.key, None)

    def read_changes(self, workspace):
        return DiffRefs(files=self.put("The files."), diff=self.put(f"The diff of {workspace.commit}."))

    async def run_command(self, request):
        return CommandOutput(result=self.put(await self._run(self.text(request.command), request.workspace)))

    def merge(self, request):
        """A file conflicts if each side has changed it from the base in its own way."""
        base, ours, theirs = (self.commits[name] for name in (self.base, request.into, request.commit))
        changed = {path: text for path, text in theirs.items() if text != base.get(path)}
        conflicts = [path for path, text in changed.items() if ours.get(path) not in (base.get(path), text)]
        marked = {path: f"<<<<<<<\n{ours.get(path)}=======\n{theirs[path]}>>>>>>>\n" for path in conflicts}
        return MergeResult(commit=self.commit(ours | changed | marked), conflicts=conflicts)

    def adopt(self, request):
        record = self.records.get(request.evidence_of)
        kept = record.snapshot.model_dump(include={"baseline", "evidence", "submission"}) if record else {}
        return AdoptResult(branch=request.commit and self._publish(request.run, request.commit), **kept)

    # Verifying.

    async def run_check(self, call):
        workspace = call.checking.workspace
        command = next(c.command for c in self.records[workspace.run].spec.criteria if c.id == call.criterion)
        ran = await self._run(command, workspace)
        check = CheckResult(
            command=command,
            exit_code=ran.exit_code,
            timed_out=False,
            seconds=0,
            excerpt=ran.output,
            output=self.put(ran.output),
        )
        return CheckOutput(result=self.put(check))

    def confirm_checks(self, request):
        return ConfirmedChecks(checks=request.checks)

    def tally_checks(self, tally):
        criteria = up_to(tally.stage, self.records[tally.run].spec.criteria)
        checks = {name: self.load(ref, CheckResult) for name, ref in tally.checked.checks.items()}
        return self._verdict(after_checks(tally.commit, criteria, checks, self.guard(tally)))

    def weigh_judgement(self, request):
        checked = self.load(request.evidence, Verification)
        return self._verdict(
            after_judgement(checked, self.text(request.answer), request.verifier, request.second)
        )

    def combine_verdicts(self, request):
        parts = [(verdict, self.load(verdict.evidence, Verification)) for verdict in request.verdicts]
        return self._verdict(combined(self.load(request.evidence, Verification), parts))

    # Learning, as when there is nothing to learn.

    def note_session(self, task):
        pass

    def compile_dossier(self, task):
        return DistillerInput(record=self.put("The record."), entries=self.put("The entries."))

    def gather_proposals(self, request):
        return GatheredProposals(proposals=self.put('{"proposals": []}'), count=0, has_proofs=False)

    def claim_dream(self, run):
        return False

    def _spec(self, request, inherited):
        settings = Settings(**inherited | request.overrides())
        rubric = Rubric(criteria=[], stages=[], warnings=[])
        if request.rubric_text:
            rubric = read_rubric(request.rubric_text)
        criteria = []
        if request.kind in ("goal", "fanout", "verify"):
            has_goal = request.goal != NO_GOAL
            criteria = criteria_for(settings.checks, rubric.criteria, len(rubric.stages), has_goal)
        elif request.kind == "optimize":
            criteria = for_experiments(settings.checks, rubric.criteria)
        return Spec(
            request=request,
            criteria=criteria,
            stages=rubric.stages,
            protected=[],
            agents={},
            site=CommandEnvironment(repo=request.repo),
            place=MemoryLocation(repo=request.repo),
            base=self.base,
            start=request.ref if request.kind == "verify" and request.ref in self.commits else self.base,
            options=settings.options,
            lineup=settings.lineup,
        )

    def _child_spec(self, child):
        parent, ticket = self.records[child.parent.key].spec, child.ticket
        request = _REQUESTS.validate_json(self.text(ticket.request))
        spec = self._spec(request, parent.options.model_dump() | _LIKE_A_CHILD)
        spec.start = ticket.commit or parent.base
        spec.base = parent.base if ticket.kind == "verify" else spec.start
        spec.legacy, spec.publishes = InheritedState(submission=ticket.submission), ticket.publish
        spec.depth = parent.depth + 1
        return spec

    def _criteria(self, opening, verifier):
        if opening.template != "judge":
            return []
        evidence = self.load(opening.evidence, Verification)
        return [each.id for each in evidence.asked_of(verifier, opening.values["second"])]

    async def _run(self, command, workspace):
        exit_code, output = await self.shell(command, self.files(workspace))
        return CommandResult(exit_code=exit_code, output=output, seconds=0)

    def _publish(self, run, commit):
        if commit == run.base:
            return None
        self.branches[f"loopwright/{slug(run.id)}"] = commit
        return f"loopwright/{slug(run.id)}"

    def _verdict(self, verification):
        return verification.verdict(self.put(verification))


async def toy_shell(command, files):
    """Runs a few commands on a dict of files, and returns the last exit status and the output."""
    status, output = 0, ""
    for words in (part.split() for part in re.split(r";|&&", command)):
        match words:
            case ["echo", *text, ">", path]:
                status, files[path] = 0, " ".join(text) + "\n"
            case ["echo", *text]:
                status, output = 0, output + " ".join(text) + "\n"
            case ["touch", *paths]:
                status = 0
                files.update({path: files.get(path, "") for path in paths})
            case ["cat", path]:
                status, output = int(path not in files), output + files.get(path, "")
            case ["cp", source, path]:
                status, files[path] = 0, files[source]
            case ["test", "-e" | "-f", path]:
                status = int(path not in files)
            case ["test", "!", "-e", path]:
                status = int(path in files)
            case ["grep", "-q" | "-qx", text, path]:
                status = int(text not in files.get(path, "").split())
            case ["sh", "check.sh"]:
                status = int(files["answer.txt"] != "42\n")
            case ["sleep", seconds]:
                await asyncio.sleep(float(seconds))
            case ["true" | "ls" | "false" as program]:
                status = int(program == "false")
            case _:
                raise NotImplementedError(f"The toy shell cannot run {command!r}. Set `fakes.shell`.")
    return status, output
