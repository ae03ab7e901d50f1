"""Each workflow's current details in Temporal's UI. They answer a query, and so cost no history."""

import shlex

from loopwright.domain.agent.task import AgentTask
from loopwright.domain.common.markdown import code, literal
from loopwright.domain.common.text import dollars, one_line, plural
from loopwright.domain.runs.context import Run, RunState
from loopwright.domain.runs.status import RunStatus, UiSummary

_MARKS = {True: "**met**", False: "**not met**", None: "**not judged**"}
_MOST_QUESTIONS = 5


def run_details(state: RunState, iteration_noun: str) -> str:
    run, status = state.opened.run, state.status
    summary = state.glance or UiSummary()
    parts = [
        f"**{status.status}**" + ("" if status.ended else f" · {literal(status.step)}"),
        _spend(status, iteration_noun),
        *(_questions(run, status) or [literal(status.reason, 700), _how_to_go_on(run, status)]),
        f"Goal: {literal(summary.goal, 200)}" if summary.goal else "",
        _criteria(summary) if summary.evidence == state.evidence else "",
        f"Branch: {code(status.branch)}" if status.branch else "",
        "" if run.is_root else _part_of(run),
    ]
    return "\n\n".join(filter(None, parts))


def agent_details(task: AgentTask, doing: str) -> str:
    who = task.conversation
    role, turns = f"{who.role} {who.persona}".strip(), f"{task.turns} of {plural(task.max_turns, 'turn')}"
    return (
        f"**{literal(role)}** on {code(who.model)} · {turns} taken\n\n"
        f"Now: {literal(doing, 700)}\n\n"
        f"{_part_of(task.run)} The transcript: {_command('logs', task.run.id)}"
    )


def part_details(run: Run, doing: str) -> str:
    return f"Now: {literal(doing, 300)}\n\n{_part_of(run)}"


def firing_details(routine: str, run_id: str) -> str:
    return (
        f"The routine {_name(routine)} fired. Its run is {_name(run_id)}: look there, and send signals there."
    )


def _spend(status: RunStatus, iteration_noun: str) -> str:
    """Show amounts as code, because the UI reads a pair of dollar signs as a formula."""
    spend = f"Spent {code(dollars(status.cost_usd))} of {code(dollars(status.limits.budget))}"
    if status.status == "running":
        spend += " before this step"
    if iteration_noun:
        return f"{spend} · {status.iterations} of {plural(status.limits.max_iterations, iteration_noun)}"
    return spend


def _questions(run: Run, status: RunStatus) -> list[str]:
    if not status.requests:
        return []
    asked = [
        f"**Question** {code(request.id)}, open until {request.expires_at:%Y-%m-%d %H:%M} UTC: "
        + literal(request.question, 700)
        for request in status.requests[:_MOST_QUESTIONS]
    ]
    if more := status.requests[_MOST_QUESTIONS:]:
        asked.append(f"And {len(more)} more; {_command('status', run.id)} lists all.")
    several = len(status.requests) > 1
    data = "the question's id as a JSON string" if several else "no data"
    command = _command("approve", run.id, status.requests[0].id if several else "")
    return [*asked, f"To answer, send the signal `approve` or `reject` with {data}, or run {command}."]


def _how_to_go_on(run: Run, status: RunStatus) -> str:
    if status.status in ("paused", "waiting"):
        return f"To go on, send the signal `resume`, or run {_command('resume', run.id)}."
    return ""


def _criteria(summary: UiSummary) -> str:
    lines = [f"- {_MARKS[met]}: {literal(text)}" for text, met in summary.criteria]
    return "\n".join([*lines, f"- and {summary.left_out} more"] if summary.left_out else lines)


def _part_of(run: Run) -> str:
    return f"Part of the run {_name(run.root_id)}, which takes the signals."


def _command(verb: str, run_id: str, argument: str = "") -> str:
    return code(f"loopwright {verb} {shlex.quote(one_line(run_id, 300))} {argument}".strip())


def _name(text: str) -> str:
    return code(one_line(text, 300))
