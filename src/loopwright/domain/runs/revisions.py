"""What a run that goes on from an ended one keeps of it."""

from typing import Any

from loopwright.domain.common.text import clip
from loopwright.domain.runs.options import ENTRY_TABLES, Limits
from loopwright.domain.runs.requests import MAX_TEXT, GoalRequest, RunInput, placeholder_goal
from loopwright.domain.runs.spec import EarlierRun, Spec
from loopwright.domain.runs.status import RunStatus
from loopwright.domain.verify.criteria import FEEDBACK, Criterion
from loopwright.domain.workspace.environment import CommandOptions

FIXED = {"goal", "checks", "rubric", "rubric_text", "visual", "folder", "issue"}
"""No later run can change these fields, since the whole change is judged by one set of rules."""

# Limits and grants come from today's settings, which the user may have changed so that the run can go on.
_OPTIONS_READ_AGAIN = {*Limits.model_fields, *CommandOptions.model_fields, *ENTRY_TABLES}
_ONE_RUNS_OWN = {"kind", "settings", "toolchain", "base", "include_uncommitted", "delegated"}
_FIELDS_KEPT = set(RunInput.model_fields) - _ONE_RUNS_OWN
_RUNS_RECALLED = 5


def inherited_fields(earlier: Spec) -> dict[str, Any]:
    """Return the request's fields and the settings that hold until a later run gives others."""
    fields = earlier.request.model_dump(include=_FIELDS_KEPT - {"context"}, exclude_defaults=True)
    if earlier.publication and (
        earlier.posts_itself or not earlier.depth
    ):  # This has its defaults filled in.
        fields["publish"] = earlier.publication.model_dump()
    fields |= {name: table for name, table in earlier.request.settings.items() if name in ENTRY_TABLES}
    if earlier.depth and earlier.options.models:  # Its root's request may have given these.
        fields["models"] = earlier.options.models
    return earlier.options.model_dump(exclude=_OPTIONS_READ_AGAIN, exclude_defaults=True) | fields


def unheeded(request: GoalRequest, earlier: Spec) -> list[str]:
    """Warn of fields that plain JSON gave although they cannot change."""
    given, kept = request.model_dump(include={"goal", "checks", "rubric_text"}), inherited_fields(earlier)
    usual = {"goal": placeholder_goal(request.continues or "")}
    names = [
        f"`{name}`"
        for name, value in sorted(given.items())
        if value and value not in (kept.get(name), usual.get(name))
    ]
    return [f"A revision keeps its run's rules, so these were not used: {', '.join(names)}."] if names else []


def joined_context(first: str, added: str) -> str:
    """Return the outside text that the first run had, with what came for this run alone."""
    return clip("\n\n".join(dict.fromkeys(filter(None, (first, added)))), MAX_TEXT)


def recalled(before: list[EarlierRun], run: RunStatus, feedback: str | None) -> list[EarlierRun]:
    """Return what the maker is told of the last few runs, of which `run` is the newest."""
    newest = EarlierRun(
        status=run.status, reason=run.reason, closing_words=run.closing_words, feedback=feedback or ""
    )
    return [*before, newest][-_RUNS_RECALLED:]


def with_feedback(criteria: list[Criterion], feedback: str, stages: int) -> list[Criterion]:
    """Add the feedback as it was written. No command in it is run, since a reviewer may only be quoting."""
    number = 1 + sum(each.id.startswith(FEEDBACK) for each in criteria)
    verifier = next((each.verifier for each in criteria if each.id == "goal"), "")
    text = f"This feedback is met: {feedback.strip()}"
    return [*criteria, Criterion(id=f"{FEEDBACK}{number}", text=text, stage=stages, verifier=verifier)]


def keep_feedback(spec: Spec, failed: Spec) -> None:
    """Give a new try the answers that an earlier one got, so that it does not ask for them again."""
    said = [each for each in failed.criteria if each.id.startswith(FEEDBACK)]
    spec.criteria += [each.model_copy(update={"stage": len(spec.stages)}) for each in said]
    spec.legacy.runs = failed.legacy.runs if said else []  # These hold the questions.
    spec.untrusted |= bool(said) and failed.untrusted


def without_stages(spec: Spec) -> None:
    spec.criteria, spec.stages = [each.model_copy(update={"stage": 0}) for each in spec.criteria], []
