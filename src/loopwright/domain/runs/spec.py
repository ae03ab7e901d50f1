"""The `Spec`, which holds everything that is fixed when a run starts."""

from typing import Any

from loopwright.domain.agent.agent_files import AgentFile
from loopwright.domain.agent.connectors import McpTool
from loopwright.domain.agent.instructions import ScopedInstructions
from loopwright.domain.agent.makers import Maker
from loopwright.domain.commits.branches import BranchTip
from loopwright.domain.commits.style import CommitStyle
from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import one_line, short_command
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.runs.context import KIND, REPO, ROUTINE, Checkpoint, PendingMerge, Run, RunContext
from loopwright.domain.runs.model_choices import solo_agent, verifier_model
from loopwright.domain.runs.options import REPOSITORY_MAY_SET, Allowance, Limits, Options, RoleName
from loopwright.domain.runs.requests import AgentRequest, AnyRequest, GoalRequest, VerifyRequest
from loopwright.domain.runs.status import EventKind
from loopwright.domain.verify.criteria import FEEDBACK, REVIEW_COMMENT, Criterion
from loopwright.domain.verify.scenes import Scene, VisualBaselines
from loopwright.domain.workspace.environment import (
    COMMAND_OPTIONS_A_STRANGER_KEEPS,
    CommandEnvironment,
    CommandOptions,
)
from loopwright.features.fanout.schema import Plan
from loopwright.features.memory.schema.entries import MemoryLocation
from loopwright.features.publishing.schema.issues import Issue
from loopwright.features.publishing.schema.posts import Post, Publication

_KEYWORD_LENGTH = 255
OPTIONS_A_STRANGER_KEEPS = COMMAND_OPTIONS_A_STRANGER_KEEPS.union(
    REPOSITORY_MAY_SET - CommandOptions.model_fields.keys() - {"learn", "knowledge"},
    Limits.model_fields,
    {"second_verifier", "token_budget"},
    {"models", "retention", "backoff", "label", "host_timeout", "history_events"},
    {"follow_rounds", "follow_budget", "follow_timeout"},
)


class EarlierRun(Record):
    """How a run of a chain ended, and what a person said to that."""

    status: str
    reason: str
    closing_words: str
    feedback: str


class InheritedState(Record):
    """What a run inherits from the one that it continues."""

    baseline: Ref | None = None
    evidence: Ref | None = None
    submission: Ref | None = None
    steering: list[str] = []
    accepted: bool = False
    runs: list[EarlierRun] = []
    pull_request: Post | None = None
    head: str = ""
    """The commit at which the pull request's branch was last seen, as this run began."""
    was_rewritten: bool = False
    """Whether a forced push had changed that branch since the run before."""
    left: BranchTip | None = None
    """The chain had to leave this branch at this commit, because it was checked out."""
    context: str | None = None
    """The outside text of the chain's first run. That of a later one, such as a log, is not handed on."""


class IsolatedSetup(Record):
    """A sealed mirror and a separate memory, which a child uses in place of its parent's."""

    mirror: str
    base: str
    reads: MemoryLocation
    writes: MemoryLocation
    briefing: Ref | None = None
    agents: dict[str, AgentFile] = {}
    inherits: str = ""
    """The key of a run whose installs it starts with."""


class Spec(Record):
    """A run's fixed inputs. They live in the store, and never change."""

    request: AnyRequest
    criteria: list[Criterion]
    stages: list[str]
    protected: list[str]
    metric_files: list[str] = []
    agents: dict[str, AgentFile]
    site: CommandEnvironment
    place: MemoryLocation
    reads: MemoryLocation | None = None
    """The memory that its agents consult, if not the one that it writes."""
    plan: Plan | None = None
    mcp_tools: list[McpTool] = []
    depth: int = 0
    wider_goal: str = ""
    issues: list[Issue] = []
    """The goal is about these. Agents read them, and its pull request closes them."""
    publishes: bool = True
    """Whether its work goes to a branch of the user's, or only to a private ref."""
    branch_name: str = ""
    """The name of that branch, after the prefix, if it is not the run's id."""
    allowance: Allowance | None = None
    """A child with none may spend all of its root's budget."""
    revises: str = ""
    """The key of the run whose place this one takes in lists."""
    adds_to: BranchTip | None = None
    """A revision moves this branch, from the commit at which it found it."""
    commit_style: CommitStyle | None = None
    """A run that 0.1.0 began has none."""
    publication: Publication | None = None
    posts_itself: bool = False
    """Whether this child makes the posts of `publication`, which is otherwise its root's."""
    builds_on: list[str] = []
    """The pull requests or branches of the unmerged results that it starts from."""
    briefing: Ref | None = None
    """What its agents are told of memory."""
    consulted: str = ""
    checks_notice: str = ""
    """If nobody named the checks, this says which were chosen."""
    standards: VisualBaselines = VisualBaselines()
    untrusted: bool = False
    """Whether outsiders wrote some of its input, so that all that it learns needs approval."""
    base: str
    start: str
    """The commit that the run starts on: the base, unless it continues or judges other work."""
    target: str = ""
    """The full name of the branch that the result is for, if the base was given as one."""
    merges: list[PendingMerge] = []
    start_base: str = ""
    """The base of `start`, if `merges` are to put it on another."""
    snapshot: bool = False
    """Whether it began from the user's uncommitted edits."""
    withheld_edits: list[str] = []
    uncommitted: str = ""
    """The count and names of the edited files that it left out, unless the user chose its base."""
    options: Options
    lineup: Lineup
    maker: Maker | None = None
    """The outside agent that `options.maker` names."""
    only_proxied: list[str] = []
    """Only outside makers call these models of the lineup, so they need no library of ours."""
    legacy: InheritedState = InheritedState()
    subjects: list[str] = []
    """What makes two runs the same work, so that a refusal in one can inform the other."""
    instructions: dict[str, str] = {}
    """The project's instructions that agents get from the start, by file."""
    scoped_instructions: list[ScopedInstructions] = []
    warnings: list[str] = []

    @classmethod
    def placeholder(cls, request: AnyRequest) -> "Spec":
        """Make the spec of a run that has not begun, so that it has a record. Nothing is learned from it."""
        repo = mask(request.repo)
        return cls(
            request=request,
            criteria=[],
            stages=[],
            protected=[],
            agents={},
            site=CommandEnvironment(repo=repo),
            place=MemoryLocation(repo=repo),
            untrusted=True,
            base="",
            start="",
            options=Options(),
            lineup=Lineup(tiers={}, pinned=None, models={}),
        )

    @property
    def goal(self) -> str:
        return self.request.goal

    @property
    def shown_goal(self) -> str:
        """Return the goal for people, with its issue's title. That is untrusted, so memory quotes `goal`."""
        if len(self.issues) != 1 or (self.depth and self.issues[0].in_part):
            return self.goal
        (issue,), (first, gap, rest) = self.issues, self.goal.partition("\n")
        number = "" if first.endswith(f"#{issue.number}") else f" #{issue.number}"
        return f"{first}{number}: {issue.title}{gap}{rest}"

    @property
    def outside_text(self) -> str:
        return "\n".join((self.request.context, *(issue.text for issue in self.issues)))

    @property
    def wanted(self) -> str:
        """Return all the words in which the user said what the result must be."""
        written = (c.text for c in self.criteria if c.id != "goal" and not c.id.startswith("check-"))
        return "\n".join((self.goal, *written))

    @property
    def described(self) -> str:
        """Return `wanted` with its issues. This tells what the work is about, but may grant nothing."""
        return "\n".join((self.wanted, *(issue.text for issue in self.issues)))

    @property
    def verifies_first(self) -> bool:
        """Tell whether it is a revision that may pass with no maker, since it asks for no change."""
        asked = self.request
        return (
            isinstance(asked, GoalRequest) and not asked.feedback and (asked.rebase or self.legacy.accepted)
        )

    @property
    def has_feedback(self) -> bool:
        return any(FEEDBACK in criterion.id for criterion in self.criteria)

    @property
    def has_review(self) -> bool:
        """Tell whether any feedback is a pull request's review, whose comments are numbered."""
        words = (each.text.partition(": ")[2] for each in self.criteria if FEEDBACK in each.id)
        return any(map(REVIEW_COMMENT.match, words))

    @property
    def answers_a_review(self) -> bool:
        return bool(REVIEW_COMMENT.match(self.feedback))

    @property
    def feedback(self) -> str:
        """Return what this revision was asked to change, if anything."""
        return (self.request.feedback or "") if isinstance(self.request, GoalRequest) else ""

    @property
    def newest_wish(self) -> str:
        """Return what the work since the last verified result is for. An answer only helps that work on."""
        if not self.revises:
            return self.feedback or self.goal
        verified = [run for run in self.legacy.runs if run.status in ("verified", "already_satisfied")]
        return (verified[-1].feedback if verified else "") or self.goal

    @property
    def finishes(self) -> bool:
        """Tell whether the run ends by finishing its drafts. A child agent leaves that to its parent."""
        request = self.request
        judges_only = isinstance(request, VerifyRequest) and not request.lands
        is_left = judges_only or self.site.sealed or (self.depth and isinstance(request, AgentRequest))
        return self.commit_style is not None and not is_left

    @property
    def goal_is_trusted(self) -> bool:
        """Tell whether memory may quote the goal. A model may write a child's, which `continue` repeats."""
        return not (self.untrusted and (self.depth or self.site.inherits))

    @property
    def scenes(self) -> list[Scene]:
        return [criterion.scene for criterion in self.criteria if criterion.scene]

    @property
    def proves(self) -> bool:
        """Tell whether a check must tell the result from the base. A metric or a trial's grader need not."""
        return self.request.kind != "optimize" and not self.site.sealed

    def confine_to_public(self, key: str) -> None:
        """Take all that is private from the root run `key`, because its code is a stranger's."""
        self.options, self.untrusted = options_for_a_stranger(self.options), True
        grants = {name: getattr(self.options, name) for name in CommandOptions.model_fields}
        self.site, self.maker = self.site.model_copy(update=grants | {"stranger_run": key}), None
        lacks = "`setup`, submodule or grant of yours, nor a package installed from a folder or a repository"
        self.warnings.append(f"It comes from a fork, so it gets no {lacks}.")
        # A firing names the pushed branch, whose Skills may be newer than the commit that the fork left.
        published = (self.request.fired and self.request.base) or self.base
        self.reads = MemoryLocation(repo=self.site.repo, url=self.site.url, at=published, knowledge=[])

    @property
    def needs_a_maker(self) -> bool:
        request = self.request
        return request.role == "maker" if isinstance(request, AgentRequest) else request.kind != "verify"

    @property
    def racers(self) -> int:
        """Return how many attempts divide the budget, if this run is one of them."""
        return self.request.racers if self.depth and isinstance(self.request, GoalRequest) else 0

    @property
    def is_round(self) -> bool:
        return isinstance(self.request, GoalRequest) and self.request.round is not None

    def sees(self, verifier: str) -> bool:
        return any(criterion.scene and criterion.verifier == verifier for criterion in self.criteria)

    @property
    def visual_verifiers(self) -> list[str]:
        """Name the models that judge screenshots."""
        return [self._judge(criterion.verifier) for criterion in self.criteria if criterion.scene]

    def labels(self) -> dict[str, str]:
        fired = self.request.fired
        labels = {REPO: self.site.origin, KIND: self.request.kind, ROUTINE: fired.routine if fired else ""}
        return {name: value[-_KEYWORD_LENGTH:] for name, value in labels.items() if value}

    def restated(self) -> dict[str, Any]:
        """Return the fields of a request that asks a child run for this run's whole goal."""
        asked = self.request.model_dump(include={"goal", "folder", "context", "rubric_text", "visual"})
        return asked | {"repo": self.site.repo, "checks": self.options.checks}

    def part(self, goal: str, **fields: Any) -> GoalRequest:
        """Ask a child for one part. It may edit tests, since verifying the whole asks about that."""
        shared = {"repo": self.site.repo, "context": self.request.context}
        return GoalRequest(goal=goal, part=True, allow_test_changes=True, **shared | fields)

    def agent_files(self, role: str, persona: str) -> list[AgentFile]:
        """Return the user's agent files for a role, the most specific last."""
        return [self.agents[name] for name in dict.fromkeys((role, persona)) if name in self.agents]

    def tools(self, role: RoleName, persona: str) -> tuple[str, ...]:
        # Every command reads a spec, and these import the input of each tool and the answer of each role.
        from loopwright.domain.agent.outside import HARNESS_TOOLS
        from loopwright.domain.agent.roles import ALWAYS, ROLES

        if role == "maker" and self.maker:
            return HARNESS_TOOLS
        file = self._limiting_file(role, persona)
        return tuple(name for name in ROLES[role].tools if not file or name in (*(file.tools or ()), *ALWAYS))

    def may_edit(self, role: str, persona: str) -> bool:
        return not ((file := self._limiting_file(role, persona)) and file.read_only)

    def _limiting_file(self, role: str, persona: str) -> AgentFile | None:
        """Return the most specific agent file that limits the tools."""
        return next((file for file in self.agent_files(role, persona)[::-1] if file.tools is not None), None)

    def _judge(self, verifier: str) -> str:
        return verifier_model(self.lineup, self.agent_files, verifier, sees=self.sees(verifier))

    def opened(self, run: Run, trees: dict[str, str]) -> RunContext:
        request = self.request
        by_stage = sorted(self.criteria, key=lambda criterion: -criterion.stage)
        notes: list[tuple[EventKind, str]] = [("warning", text) for text in self.warnings]
        if self.checks_notice:
            notes.append(("warning", self.checks_notice))
        if self.consulted:
            notes.append(("memory", self.consulted))
        if self.maker and self.needs_a_maker and not self.site.sealed:
            notes.append(("routing", f"maker: {self.options.maker}"))
        solo = None
        if isinstance(request, AgentRequest):
            solo = solo_agent(self.lineup, self.agent_files, request, self.maker)
        return RunContext(
            run=run,
            solo=solo,
            tier=request.tier if isinstance(request, GoalRequest) else "worker",
            attempts=request.attempts if isinstance(request, GoalRequest) and not request.continues else 1,
            rivals=request.compared,
            rerun=not request.needs_a_model,
            kind=request.kind,
            finishes=self.finishes,
            posts=(run.is_root or self.posts_itself) and self.publication is not None,
            lands=run.is_root and isinstance(request, VerifyRequest) and bool(request.lands),
            merges=self.merges,
            start_base=self.start_base,
            verifies_first=self.verifies_first,
            captures_base=run.is_root
            and not self.site.sealed
            and bool(self.start != self.base or self.merges),
            grades="" if not self.site.sealed else "by_verifier" if request.rubric_text else "by_checks",
            uncommitted=self.uncommitted if run.is_root else "",
            limits=self.options.limits,
            base_tree=trees[self.base],
            start=Checkpoint(
                commit=self.start, tree=trees[self.start], branch=self.adds_to and self.adds_to.name
            ),
            gaps=self.legacy.evidence,
            submission=self.legacy.submission,
            steered=len(self.legacy.steering),
            accepted=self.legacy.accepted,
            checks={c.id: (c.stage, short_command(c.command, 80)) for c in self.criteria if c.command},
            verifiers={c.verifier: (c.stage, self._judge(c.verifier)) for c in by_stage},
            scenes={c.scene.key: (c.stage, c.scene.subject) for c in by_stage if c.scene},
            stages=[one_line(name, 60) for name in self.stages],
            tiers=self.lineup.tiers,
            model=self.lineup.pinned or self.options.model,
            notes=[*notes, *(("routing", text) for text in self.lineup.choices)],
            **self.options.model_dump(include=set(RunContext.model_fields) - {"checks", "tiers", "model"}),
        )


def options_for_a_stranger(options: Options) -> Options:
    """Reset every option that is not listed, so that a stranger never gets a newly added power."""
    return Options(**options.model_dump(include=set(OPTIONS_A_STRANGER_KEEPS)), learn=False)


def memory_location_for(repo: str, options: Options, user_home: str) -> MemoryLocation:
    return MemoryLocation(
        repo=repo,
        on=options.memory,
        notes=options.memory_notes,
        user_home=user_home,
        knowledge=options.knowledge,
    )
