"""A goal's progress from one iteration to the next, and when it ends."""

from loopwright.domain.agent.schema import AgentResult, Conversation, Prompt
from loopwright.domain.common.base import Record, Ref
from loopwright.domain.common.text import digest, plural
from loopwright.domain.llm.routing import AUTO, tier_above
from loopwright.domain.runs.context import Checkpoint, RunContext, RunState
from loopwright.domain.runs.control import WaitResult
from loopwright.domain.runs.options import Limits, Tier
from loopwright.domain.runs.status import Ending
from loopwright.domain.verify.endings import ACCEPT, verified_ending
from loopwright.domain.verify.schema import VerifyTask
from loopwright.domain.verify.verdicts import Verdict

_REMEMBERED = 20


class GoalProgress(Record):
    conversation: Conversation
    tier: Tier | None
    """None when the user has pinned the model."""
    work: Checkpoint
    unsaved: bool = False
    iteration: int = 0
    stage: int = 0
    stalls: int = 0
    failures: int = 0
    warned: bool = False
    submission: Ref | None = None
    baseline: Verdict | None = None
    verdict: Verdict | None = None
    last_gaps: Ref | None = None
    cut_short: str = ""
    failed: dict[str, Verdict] = {}
    """Recent results that did not pass. They are not judged again, which could only win by luck."""

    @classmethod
    def starting(cls, opened: RunContext) -> "GoalProgress":
        pinned = opened.model not in (None, AUTO)
        model = opened.model if pinned and opened.model else opened.tiers[opened.tier]
        return cls(
            conversation=Conversation(key=f"{opened.run.key}/make", role="maker", model=model),
            tier=None if pinned else opened.tier,
            work=opened.start,
            stage=min(len(opened.stages), 1),
            submission=opened.submission,
            last_gaps=opened.gaps,
        )

    def move_to(self, tier: Tier, opened: RunContext, why: str) -> str:
        """Give the work to another tier, in a new conversation. Returns the choice, for the record."""
        old, model = self.conversation, opened.tiers[tier]
        self.tier, self.failures = tier, 0
        if model != old.model:
            key, follows = f"{opened.run.key}/make-{tier}", old.key if old.begun else None
            self.conversation = Conversation(key=key, role="maker", model=model, follows=follows)
        return f"maker: {model} ({tier} tier), since {why}"

    def escalate(self, opened: RunContext) -> str | None:
        failed = self.verdict and self.verdict.outcome == "gaps"
        if (
            self.tier
            and failed
            and self.failures >= opened.escalate_after
            and (tier := tier_above(self.tier))
        ):
            return self.move_to(tier, opened, f"{plural(self.failures, 'iteration')} failed on {self.tier}")
        return None

    @property
    def fingerprint(self) -> str:
        return digest(
            self.work.tree, self.work.proposals, self.submission, self.conversation.steering, self.stage
        )

    def opening(self) -> Prompt:
        return Prompt(template="goal", evidence=self.baseline.evidence if self.baseline else None)

    def gaps(self) -> Prompt | None:
        if not self.last_gaps:
            return None
        values = self.model_dump(include={"iteration", "stage", "stalls", "cut_short"})
        return Prompt(template="gaps", values=values, evidence=self.last_gaps)

    def after_making(self, made: AgentResult, base: str) -> None:
        self.conversation, self.cut_short = made.conversation, made.reason
        self.submission = made.submission or self.submission
        untouched = self.work.commit == base and not (self.submission or self.work.proposals)
        self.failures += 1  # until a stage or the goal passes
        self.stalls = self.stalls + 1 if untouched or self.known_failure() else 0

    def to_verify(self, opened: RunContext) -> VerifyTask:
        return VerifyTask(
            opened=opened,
            name=f"verify-{self.iteration}" + (f"-stage-{self.stage}" if self.stage else ""),
            commit=self.work.commit,
            submission=self.submission,
            proposals=self.work.proposals,
            stage=self.stage,
            base_evidence=self.baseline.evidence if self.baseline else None,
            warned=self.warned,
        )

    def stage_label(self, opened: RunContext) -> str:
        return f" stage {self.stage}, {opened.stages[self.stage - 1]}" if self.stage else ""

    def next_stage(self, stages: int) -> bool:
        """Move on to the next of this many stages. Returns False after the last."""
        if self.stage >= stages:
            return False
        self.stage, self.failures, self.stalls = self.stage + 1, 0, 0
        return True

    def known_failure(self) -> Verdict | None:
        return self.failed.get(self.fingerprint)

    def question(self, opened: RunContext) -> str | None:
        """What a person must answer before the result is accepted, if anything."""
        if self.verdict and self.verdict.needs_a_person:
            return self.verdict.needs_a_person
        if opened.require_approval and self.iteration and self.stage == len(opened.stages):
            return ACCEPT
        return None

    def after_verdict(self, verdict: Verdict) -> None:
        self.verdict, self.warned = verdict, self.warned or verdict.warned
        if self.iteration:
            self.last_gaps = verdict.evidence
        if verdict.outcome == "gaps" and not verdict.warned and (self.iteration or not self.stage):
            self.failed = dict([*self.failed.items(), (self.fingerprint, verdict)][-_REMEMBERED:])

    def exhausted(self, limits: Limits) -> Ending | None:
        last = f" Last verdict: {self.verdict.reason}" if self.verdict else ""
        if self.verdict and self.verdict.outcome != "gaps":
            last = " The maker has not begun on your last steering, or the next stage."
        if self.stalls >= limits.max_stalls:
            count = plural(self.stalls, "iteration")
            return Ending(status="stalled", reason=f"{count} in a row brought nothing new.{last}")
        if self.iteration >= limits.max_iterations:
            count = plural(self.iteration, "iteration")
            return Ending(status="max_iterations", reason=f"The goal was not met in {count}.{last}")
        return None


class GoalContinuation(Record):
    """What a goal continues as new with."""

    state: RunState
    progress: GoalProgress


def maker_ending(made: AgentResult) -> Ending | None:
    """The stops of a maker that end its goal, whatever it has made so far."""
    match made.stop:
        case "blocked":
            return Ending(status="blocked", reason=f"The maker is blocked: {made.reason}")
        case "refused" | "error":
            return Ending(status=made.stop, reason=made.reason)
    return None


def failed_ending(made: AgentResult, verdict: Verdict, extended: bool) -> Ending | None:
    """For work that was not accepted: the ending, if another iteration cannot help."""
    if extended and (verdict.out_of_budget or verdict.outcome != "unverified"):
        return None
    if made.stop == "out_of_budget":
        return Ending(status="out_of_budget", reason=f"{made.reason} Last verdict: {verdict.reason}")
    if verdict.out_of_budget:
        return Ending(status="out_of_budget", reason=verdict.reason)
    if verdict.outcome == "unverified":
        return Ending(status="unverified", reason=verdict.reason)
    return None


def passed_ending(opened: RunContext, progress: GoalProgress, answer: WaitResult | None) -> Ending:
    """For work that passed, or that was left to a person."""
    assert progress.verdict
    ending = verified_ending(progress.verdict, bool(opened.checks), answer)
    if (
        ending.succeeded
        and progress.work.tree == opened.base_tree
        and not (progress.submission or progress.work.proposals)
    ):
        return Ending(status="already_satisfied", reason=f"Nothing needed changing. {ending.reason}")
    return ending
