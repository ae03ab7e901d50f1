"""Builds a firing's request. From the trigger, it takes only commit ids and numbers."""

from typing import Any

from loopwright.domain.common.base import Ref, parse
from loopwright.domain.common.text import digest
from loopwright.domain.runs.options import Options
from loopwright.domain.runs.requests import Fired, VerifyRequest, request_types
from loopwright.domain.runs.spec import OPTIONS_A_STRANGER_KEEPS, options_for_a_stranger
from loopwright.features.backlog.logic.task_lists import TaskList
from loopwright.features.fanout.logic import is_for_each
from loopwright.features.routines.schema.definitions import AppliedRoutine, Trigger
from loopwright.features.routines.schema.firings import Launch

_MAKE_FIXES = ("goal", "fanout", "triage")
_KEPT_FOR_A_FORK = {"goal", "folder", "rubric", "rubric_text", "ref"}
_FILLED_FROM = {"rubric": "rubric_text", "plan": "plan_text", "script": "script"}


def verifies_event_commit(applied: AppliedRoutine, trigger: Trigger) -> bool:
    """Every other run starts from the routine's own branch, and so runs no outsider's code."""
    return applied.routine.kind == "verify" and trigger.commit is not None


def work_key(applied: AppliedRoutine, trigger: Trigger) -> str:
    """Return a key shared by firings that one fix would serve. Only triage ignores the trigger's text."""
    routine = applied.routine
    if routine.kind not in _MAKE_FIXES:
        return ""
    asked = [routine.run.get(name) for name in ("goal", "rubric", "rubric_text", "plan", "each")]
    text = "" if routine.kind == "triage" else trigger.text
    text += trigger.report.body if text and trigger.report else ""
    key = digest(applied.repo, applied.branch, routine.kind, asked, applied.options.checks, text)
    return f"fork:{key}" if trigger.fork else key  # Other firings' fixes may hold unpushed commits.


def named_files(applied: AppliedRoutine) -> dict[str, str]:
    run = applied.routine.run
    return {name: str(run[name]) for name in _FILLED_FROM if name in run}


def request_for(
    applied: AppliedRoutine,
    trigger: Trigger,
    base: str,
    files: dict[str, str],
    context: Ref | None = None,
    listed: TaskList | None = None,
) -> Any:
    fields, options = applied.routine.split()[0], applied.options
    fields |= {_FILLED_FROM[name]: text for name, text in files.items()}
    kind = request_types()[applied.routine.kind]
    if listed:
        fields.setdefault("tasks", listed.tasks)
    if kind is VerifyRequest:
        fields["ref"] = trigger.commit or base
    if trigger.fork:  # A fork's text reaches an agent, even if its code does not run.
        options = options_for_a_stranger(options)
        withheld = Options.model_fields.keys() - OPTIONS_A_STRANGER_KEEPS
        fields = {name: fields[name] for name in fields.keys() - withheld}
    if trigger.fork and verifies_event_commit(applied, trigger):
        fields = {name: fields[name] for name in fields.keys() & _KEPT_FOR_A_FORK}
    if publication := _publication(applied, trigger):
        fields["publish"] = publication
    return parse(
        kind,
        **fields,
        repo=applied.repo,
        base=base,
        settings=options.model_dump(mode="json"),
        toolchain=applied.toolchain,
        fired=Fired(routine=applied.name, context=context, fork=trigger.fork),
    )


def launch_on_open_fixes(request: Any, merged: str, branches: list[str], stale: list[str]) -> Launch:
    """Start from `merged`, the tip with `branches` merged in, so that the run solves only what is new."""
    notes = [f"{branch} no longer merges." for branch in stale]
    if not branches:
        return Launch(request=request, note=" ".join(notes))
    request.fired.has_logs = False  # A CI failure that passes with a fix would look like a flake.
    fixes = ", ".join(branches)
    fired = request.fired.model_copy(update={"open_fixes": branches})
    if request.kind == "triage":  # Triage runs the checks first, so it needs no recheck.
        request = request.model_copy(update={"base": merged, "fired": fired})
        return Launch(request=request, note=" ".join(notes))
    kept = {"goal", "repo", "folder", "base", "rubric", "rubric_text", "toolchain"}
    shared = request.model_dump(include=kept)
    checks = [check for check in request.settings["checks"] if not is_for_each(check)]
    return Launch(
        request=request.model_copy(update={"base": merged}),
        note=" ".join([f"It started from what is still open on {fixes}.", *notes]),
        recheck=VerifyRequest(
            **shared, ref=merged, fired=fired, settings=request.settings | {"checks": checks}
        ),
        recheck_note=f"What is still open on {fixes} was verified again, on today's tip.",
    )


def _publication(applied: AppliedRoutine, trigger: Trigger) -> dict[str, Any] | None:
    wanted = applied.routine.publish
    comment_on = (trigger.pull or trigger.issue) if wanted.comment else None
    if not (wanted.pull_request or wanted.issues or comment_on):
        return None
    # A number means something only in the repository that it came from.
    repository = trigger.repository if comment_on else wanted.repository or trigger.repository
    target = {"comment_on": comment_on, "repository": repository, "base": applied.branch}
    return wanted.model_dump(include={"pull_request", "follow", "issues"}) | target
