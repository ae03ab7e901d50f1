"""How runs look in a terminal."""

import shlex
from collections import Counter
from collections.abc import Iterator
from datetime import UTC, datetime

from loopwright.adapters.host.kinds import StatusView, run_kind
from loopwright.cli.output import console, emit, out
from loopwright.domain.commits.messages import not_signed
from loopwright.domain.common.base import format_duration
from loopwright.domain.common.text import (
    clip,
    dollars,
    first_paragraph,
    one_line,
    plural,
    short_command,
    table_lines,
)
from loopwright.domain.llm.transcripts import TranscriptEntry, readable
from loopwright.domain.runs import attempts
from loopwright.domain.runs.progress import the_rest
from loopwright.domain.runs.status import LIVE, SUCCESS, Event, RunStatus
from loopwright.domain.verify.output import ending
from loopwright.domain.verify.verdicts import CriterionResult
from loopwright.domain.workspace.changes import diffstat, file_list

MARKS = {True: ("✓", "green"), False: ("✗", "red"), None: ("·", "dim")}
_MOST_COMMANDS = 12
_EVENT_STYLES = {"warning": "yellow", "refusal": "yellow", "waiting": "yellow", "step": "bold"}


def colour(run: RunStatus) -> str:
    if run.ended:
        return "green" if run.succeeded else "red"
    return "cyan" if run.status == "running" else "yellow"


def event_line(event: Event) -> tuple[str, str]:
    indent = "" if event.kind in ("step", "control", "waiting", "warning") else "  "
    style = _EVENT_STYLES.get(event.kind, "")
    return f"{event.at.astimezone():%H:%M:%S} {indent}{event.text}", style


def report(status: RunStatus, as_json: bool) -> None:
    emit(status) if as_json else show_status(status)


def show_status(run: RunStatus, program: str = "loopwright") -> None:
    view = run_kind(run.kind).view(run, console().width)
    _show_heading(run, view)
    out()
    _show_evidence(run, view)
    out()
    _row("Goal", one_line(run.goal))
    _show_progress(run)
    _show_history(run, view)
    _show_next_steps(run, program)


def _show_heading(run: RunStatus, view: StatusView) -> None:
    took = (run.ended_at or datetime.now(UTC)) - (run.started_at or datetime.now(UTC))
    spent = ", ".join(filter(None, (view.work_done, format_duration(took.total_seconds()))))
    but = ", but not published" if run.unpublished and run.status in SUCCESS else ""
    out(f"{run.status}{but}: {run.id} ({spent})", f"bold {colour(run)}")
    if view.reason:
        out(view.reason)
    if run.unsaved:
        out(run.unsaved, "yellow")
    if run.proof and run.proof.summary not in view.reason:
        out(run.proof.summary)


def _show_evidence(run: RunStatus, view: StatusView) -> None:
    for line, style in view.lines:
        out(line, style)
    for criterion in run.criteria:
        _show_criterion(criterion)
    if run.caveat:
        out(run.caveat, "yellow")
    if run.unsigned:
        out(not_signed(run.unsigned), "yellow")
    for line, style in tree_lines(run, 30) if view.shows_children else ():
        out(line, style)
    for concern in run.guard.concerns:
        if concern.text not in run.reason:
            out(f"! {one_line(concern.text, 400)}", "yellow")
    for remark in run.guard.notes:
        out(f"· {one_line(remark, 400)}", "dim")
    _show_result(run)
    if run.answer:
        out(f"\n{run.answer.strip()}" if run.criteria or run.children else run.answer.strip())
    for patch in dict.fromkeys(request.diff for request in run.requests if request.diff):
        out()
        show_diff(patch)


def _show_progress(run: RunStatus) -> None:
    if not run.ended:
        _row("Step", f"{run.step} ({run.activity})" if run.activity else run.step)
    for number, command in enumerate(run.commands[:_MOST_COMMANDS]):
        _row("" if number else "Now", command.heading(run.id))
        if command.line:
            out(f"{'':<9}│ {command.line}", "dim")
    if rest := the_rest(run.commands, _MOST_COMMANDS):
        _row("", rest)
    for request in run.requests:
        _row("Request", f"{request.id}, open until {request.expires_at.astimezone():%Y-%m-%d %H:%M}")


def _show_history(run: RunStatus, view: StatusView) -> None:
    remembered = ["memory"] if view.shows_memory_edits else []
    for event in {(each.kind, each.text): each for each in run.events}.values():
        if (
            event.kind in ("warning", "control", "ignored", "refusal", "routing", *remembered)
            and event.text not in run.reason
        ):
            _row(event.kind.title(), event.text)
    for refusal in run.refused_hosts:
        if refusal.reason not in run.reason:
            _row("Network", refusal.reason)
    for number, stage in enumerate(run.stages, 1):
        _row(f"Stage {number}", f"{stage.name}: verified at {stage.commit[:12]}")
    _row("Cost", run.spend)
    for cost in run.costs:
        guess = f", {dollars(cost.estimated_usd)} of it estimated" if cost.estimated_usd else ""
        calls = plural(cost.calls, "call")
        _row("", f"{cost.role} on {cost.model}: {calls}, {cost.shown}{guess}")


def _show_next_steps(run: RunStatus, program: str) -> None:
    if run.branch:
        _row("Branch", run.branch)
    if run.fate not in (None, "open"):
        _row("Fate", "merged with edits" if run.fate == "edited" else run.fate)
    elif run.branch:
        _row("Review", f"{program} diff {shlex.quote(run.id)}")
    if any(criterion.sight and criterion.sight.shots for criterion in run.criteria):
        _row("See", f"{program} screenshots {shlex.quote(run.id)}")
    for post in run.published:
        _row("Posted", post.url)
    show_following(run)
    if run.discarded:
        _row("Discard", run.discarded)
    if run.ui:
        _row("Temporal", run.ui)
    _row("Next", run.next_step)


def show_following(run: RunStatus) -> None:
    for each in run.following:
        until = f"{each.until.astimezone():%Y-%m-%d %H:%M}"
        how = f"goes on in the background, until {until} at the latest" if each.is_live else "has ended"
        _row("Follow", f"Following {each.pull_request} {how} ({each.usage})")
        for line in filter(None, (each.reason, each.problem, each.next_step(run.id))):
            _row("", line)


def show_diff(patch: str) -> None:
    for line in patch.removesuffix("\n").split("\n"):
        out(line.removesuffix("\r"), {"+": "green", "-": "red", "@": "cyan", "d": "bold"}.get(line[:1], ""))


def show_entry(entry: TranscriptEntry) -> None:
    for block in entry.content:
        if not (text := readable(block).strip()):
            continue
        if block["type"] == "tool_use":
            out(f"$ {text}", "cyan")
        elif block["type"] == "tool_result":
            out(_prefixed("  ", text), "red" if block.get("is_error") else "dim")
        elif entry.role == "assistant":
            out(text)
        else:
            out(_prefixed("> ", text), "yellow" if entry.role == "note" else "magenta")


def tree_lines(run: RunStatus, room: int) -> Iterator[tuple[str, str]]:
    if 0 < len(run.attempts) <= room or (run.attempts and run.ended):
        yield from _attempts(run)
        return
    for phase in dict.fromkeys(child.phase for child in run.children):
        children = [child for child in run.children if child.phase == phase]
        counts = Counter(child.status for child in children)
        summary = ", ".join(f"{n} {status}" for status, n in counts.items())
        yield f"{one_line(phase) or 'agents'}: {summary}", "bold"
        if len(children) > room:
            children.sort(key=lambda child: child.status in SUCCESS)
        for child in children[:room]:
            mark, style = MARKS[None if child.status in LIVE else child.status in SUCCESS]
            about = child.activity if child.status in LIVE and child.activity else child.goal
            name, cost = one_line(child.id, 200), dollars(child.cost_usd)
            yield f"  {mark} {name}  {child.status}  {cost}  {first_paragraph(about, 60)}", style
        if len(children) > room:
            yield f"    and {len(children) - room} more", "dim"


def _attempts(run: RunStatus) -> Iterator[tuple[str, str]]:
    heading, *rows = table_lines(attempts.HEADINGS, list(map(attempts.row_of, run.attempts)))
    yield f"  {heading[0]}", "bold"
    doing = {child.id: child.activity for child in run.children}
    for attempt, (row, _) in zip(run.attempts, rows, strict=True):
        mark, style = MARKS[None if attempt.status in LIVE else attempt.status in SUCCESS]
        yield f"{mark} {row}", style
        why = "" if attempt.kept or attempt.status in SUCCESS else attempt.reason
        about = doing.get(attempt.id) if attempt.status == "running" else why
        yield f"    {one_line(attempt.id, 200)}  {one_line(about or '', 200)}".rstrip(), "dim"


def _show_criterion(criterion: CriterionResult) -> None:
    mark, style = MARKS[criterion.met]
    out(f"{mark} {short_command(criterion.text, 200)}", style)
    if criterion.check and criterion.evidence != criterion.check.outcome:
        out(f"    {criterion.check.outcome}", "dim")
    if criterion.evidence:
        out(_prefixed("    ", clip(criterion.evidence, 600)), "dim")
    for difference in criterion.differences[:8]:
        out(f"    ≠ {one_line(str(difference), 400)}", "dim")
    if criterion.check and not criterion.check.passed:
        _show_end(criterion.check.excerpt)
    if criterion.sight:
        for error in criterion.sight.errors[:5]:
            out(f"    ! {error}", "dim")
        if criterion.sight.fault and criterion.sight.output.strip():
            _show_end(criterion.sight.output)


def _show_result(run: RunStatus) -> None:
    """Show any other doubts, the diffstat, and what the maker and the verifiers said."""
    doubts = [doubt for doubt in run.proof.doubts if doubt[1:] not in run.proof.summary] if run.proof else []
    if doubts or run.changes or run.closing_words or run.remarks:
        out()
    for doubt in doubts:
        _row("Doubt", one_line(doubt, 400))
    if run.changes:
        _row("Changes", diffstat(run.changes))
        for line in file_list(run.changes, 15):
            _row("", line)
    said = [("Maker", run.closing_words), *(("Verifier", remark) for remark in run.remarks)]
    for who, words in said:
        if words and words not in run.reason and words != (run.answer or "").strip():
            _row(who, _prefixed(" " * 9, clip(words, 1500)).lstrip())


def _show_end(output: str) -> None:
    out(_prefixed("    │ ", ending(output)), "dim")


def _row(label: str, value: str) -> None:
    out(f"{label:<9}{value}")


def _prefixed(prefix: str, text: str) -> str:
    return "\n".join(prefix + line for line in text.splitlines())
