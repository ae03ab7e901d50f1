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
from loopwright.domain.workspace.credentials import MOST_SECRETS, name_secrets

_REMEMBERED = 20
_MOST_OBSTRUCTED = 2
"""The maker gets one chance to do without what is lacking, since its own change may be what needs it."""

MAKER_IS_BLOCKED = "The maker is blocked:"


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
    submission: Ref | None = None
    baseline: Verdict | None = None
    verdict: Verdict | None = None
    last_gaps: Ref | None = None
    newest: Ref | None = None
    """This is the latest verification. `verdict` is an older one when a failed result comes back."""
    cut_short: str = ""
    failed: dict[str, Verdict] = {}
    """Recent results that did not pass. They are not judged again, which could only win by luck."""
    sent_back: list[str] = []
    """The maker was last told to take secrets out of these files."""
    obstructed: int = 0
    """This many iterations in a row have failed for the environment."""

    @classmethod
    def starting(cls, context: RunContext) -> "GoalProgress":
        pinned = context.model not in (None, AUTO)
        model = context.model if pinned and context.model else context.tiers[context.tier]
        return cls(
            conversation=Conversation(key=f"{context.run.key}/make", role="maker", model=model),
            tier=None if pinned else context.tier,
            work=context.start,
            stage=min(len(context.stages), 1),
            submission=context.submission,
            last_gaps=context.gaps,
        )

    def move_to(self, tier: Tier, context: RunContext, why: str) -> str:
        """Move the work to another tier, in a new conversation, and describe the choice."""
        old, model = self.conversation, context.tiers[tier]
        self.tier, self.failures = tier, 0
        if model != old.model:
            key, follows = f"{context.run.key}/make-{tier}", old.key if old.begun else None
            self.conversation = Conversation(key=key, role="maker", model=model, follows=follows)
        return f"maker: {model} ({tier} tier), since {why}"

    def escalate(self, context: RunContext) -> str | None:
        failed = self.verdict and self.verdict.outcome == "gaps" and not self.obstacle
        due = failed and self.failures >= context.escalate_after
        if due and self.tier and (tier := tier_above(self.tier)):
            return self.move_to(tier, context, f"{plural(self.failures, 'iteration')} failed on {self.tier}")
        return None

    @property
    def obstacle(self) -> str:
        return self.verdict.obstacle if self.verdict else ""

    @property
    def words(self) -> tuple[Ref | None, Ref | None]:
        """Return the proposals and the answer, if they are part of the result."""
        return (self.work.proposals, self.submission) if self.work.words_count else (None, None)

    def _fingerprint(self, files: str) -> str:
        missing = (*self.work.left_out, *map(str, self.work.withheld), *self.work.ignored_work)
        return digest(files, *self.words, self.conversation.steering, self.stage, *missing)

    def opening(self) -> Prompt:
        return Prompt(template="goal", evidence=self.baseline.evidence if self.baseline else None)

    def gaps(self) -> Prompt | None:
        if not self.last_gaps:
            return None
        values = self.model_dump(include={"iteration", "stage", "stalls", "cut_short"})
        if self.work.ignored:
            values["ignored"] = list(map(str, self.work.ignored))
        return Prompt(template="gaps", values=values, evidence=self.last_gaps)

    def after_making(self, made: AgentResult, base: str) -> None:
        self.conversation, self.cut_short = made.conversation, made.reason
        self.submission = made.submission or self.submission
        untouched = self.work.commit == base and not any(self.words) and not self.work.withheld
        untouched = untouched and not self.work.ignored_work
        self.failures += 1  # It counts as a failure until it passes.
        self.stalls = self.stalls + 1 if untouched or self.known_failure() else 0

    def to_verify(self, context: RunContext) -> VerifyTask:
        base_evidence = self.baseline.evidence if self.baseline else None
        return VerifyTask(
            opened=context,
            name=f"verify-{self.iteration}" + (f"-stage-{self.stage}" if self.stage else ""),
            commit=self.work.commit,
            submission=self.submission,
            proposals=self.work.proposals,
            stage=self.stage,
            base_evidence=base_evidence,
            earlier=self.newest or self.last_gaps or base_evidence,
            maker=self.conversation.model,
            left_out=self.work.left_out,
            withheld=self.work.withheld,
        )

    def secrets_question(self) -> str | None:
        """Return what to ask a person if the maker has kept secrets that it was sent back for."""
        files = {secret.path for secret in self.work.withheld}
        if not files or not files <= set(self.sent_back):
            return None
        more = ", and maybe more" if len(self.work.withheld) == MOST_SECRETS else ""
        return (
            f"The maker kept what looks like a secret: {name_secrets(self.work.withheld)}{more}. No commit "
            f"has it, so `diff` does not show it: read it in {self.work.folder}. May it be committed?"
        )

    def stage_label(self, context: RunContext) -> str:
        return f" stage {self.stage}, {context.stages[self.stage - 1]}" if self.stage else ""

    def next_stage(self, stages: int) -> bool:
        """Move on to the next stage, or return False after the last."""
        if self.stage >= stages:
            return False
        self.stage, self.failures, self.stalls = self.stage + 1, 0, 0
        return True

    def known_failure(self) -> Verdict | None:
        exact, loose = self._fingerprint(self.work.tree), self._fingerprint(self.work.substance)
        return self.failed.get(exact) or self.failed.get(loose)

    def question(self, context: RunContext) -> str | None:
        """Return what a person must answer before the result is accepted."""
        if self.verdict and self.verdict.needs_a_person:
            return self.verdict.needs_a_person
        if context.require_approval and self.iteration and self.stage == len(context.stages):
            return ACCEPT
        return None

    def after_verdict(self, verdict: Verdict) -> None:
        self.verdict, self.sent_back = verdict, [secret.path for secret in self.work.withheld]
        self.obstructed = self.obstructed + 1 if verdict.obstacle else 0
        if verdict not in self.failed.values():
            self.newest = verdict.evidence
        if self.iteration:
            self.last_gaps = verdict.evidence
        if verdict.outcome == "gaps" and not verdict.warned and (self.iteration or not self.stage):
            key = self._fingerprint(self.work.substance if verdict.any_spacing else self.work.tree)
            self.failed = dict([*self.failed.items(), (key, verdict)][-_REMEMBERED:])

    def exhausted(self, limits: Limits) -> Ending | None:
        is_last = self.stalls >= limits.max_stalls or self.iteration >= limits.max_iterations
        if self.obstacle and (is_last or self.obstructed >= _MOST_OBSTRUCTED):
            return Ending(status="blocked", reason=self.obstacle)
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
    state: RunState
    progress: GoalProgress


def maker_ending(made: AgentResult, obstacle: str = "") -> Ending | None:
    """Return an ending if the maker's stop ends the goal, whatever it has made."""
    match made.stop:
        case "blocked":
            return Ending(status="blocked", reason=f"{MAKER_IS_BLOCKED} {made.reason} {obstacle}".rstrip())
        case "refused" | "error":
            return Ending(status=made.stop, reason=made.reason)
    return None


def failed_ending(made: AgentResult, verdict: Verdict, extended: bool) -> Ending | None:
    """Return the ending for work that was not accepted, if another iteration cannot help."""
    if extended and (verdict.out_of_budget or verdict.outcome != "unverified"):
        return None
    if made.stop == "out_of_budget":
        return Ending(
            status="out_of_budget", reason=f"{made.reason} Last verdict: {verdict.obstacle or verdict.reason}"
        )
    if made.stop == "unusable":
        return made.ending()
    if verdict.out_of_budget:
        return Ending(status="out_of_budget", reason=verdict.reason)
    if verdict.outcome == "unverified":
        return Ending(status="unverified", reason=verdict.reason)
    return None


def passed_ending(context: RunContext, progress: GoalProgress, answer: WaitResult | None) -> Ending:
    """Return the ending for work that passed, or that was left to a person."""
    assert progress.verdict
    ending = verified_ending(progress.verdict, answer)
    unchanged = progress.work.tree == context.base_tree
    if ending.succeeded and unchanged and not any(progress.words):
        return Ending(status="already_satisfied", reason=f"Nothing needed changing. {ending.reason}")
    return ending
