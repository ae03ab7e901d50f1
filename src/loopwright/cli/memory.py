"""Commands for a repository's memory."""

import shlex
from collections.abc import Awaitable, Callable
from pathlib import PurePosixPath
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from loopwright.cli.flags import Limit, Repo
from loopwright.cli.output import JsonFlag, emit, note, out
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.text import one_line, plural

if TYPE_CHECKING:
    from loopwright.client.memory import ProjectMemory
    from loopwright.domain.memory.entries import Entry
    from loopwright.domain.memory.history import Change
    from loopwright.domain.memory.lint import Problem

T = TypeVar("T")
Wanted = Annotated[
    str, typer.Argument(metavar="WHAT", help="An entry's id, a change's id, or a unique piece of text.")
]
ChangeIds = Annotated[
    list[str] | None, typer.Argument(metavar="[ID]...", help="Changes, as `memory pending` shows them.")
]
AllFlag = Annotated[bool, typer.Option("--all", help="Every pending change, but no candidate.")]
_MOST_CONSULTED = 20

app = typer.Typer(no_args_is_help=True, help="See and correct what runs have learned.")


def with_memory(repo: str, action: Callable[["ProjectMemory"], Awaitable[T]]) -> T:
    import asyncio

    from loopwright.client.home import Home

    async def act() -> T:
        return await action(Home().memory(repo))

    return asyncio.run(act())


def report_problems(problems: list["Problem"], as_json: bool) -> None:
    if as_json:
        emit({"problems": [problem._asdict() for problem in problems]})
    else:
        for problem in problems:
            out(f"{problem.file}:{problem.line}: {problem.message}")
        out(f"{plural(len(problems), 'problem')}.")
    raise typer.Exit(1 if problems else 0)


def how_to_gate(file: str) -> str:
    path = PurePosixPath(file)
    name = shlex.quote(path.parent.name if path.name == "SKILL.md" else path.stem)
    return f"`loopwright skill improve {name} --rounds 0` tries its candidates on held-out cases."


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}", "yellow")


@app.command()
def show(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show the entries of STATE.md, each with its id.

    Example: `loopwright memory show`
    """
    memory = with_memory(repo, lambda memory: memory.read())
    warn(memory.warnings)
    if as_json:
        emit({"entries": [_as_json(entry) for entry in memory.entries], "warnings": memory.warnings})
        return
    if not memory.entries:
        note('Memory is empty. Runs fill it, and so does: loopwright memory add "…"')
    shown = ""
    for entry in memory.entries:
        if _section(entry) != shown:
            out(("\n" if shown else "") + (shown := _section(entry)), "bold")
        _show_entry(entry)


@app.command()
def lint(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Exit 1 on a fact with no evidence, a duplicate or an oversized file.

    Example: `loopwright memory lint`
    """
    report_problems(with_memory(repo, lambda memory: memory.lint()), as_json)


@app.command()
def log(
    limit: Limit = 50,
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """List the changes to memory, newest first.

    Example: `loopwright memory log --limit 10`
    """
    _report(with_memory(repo, lambda memory: memory.log(limit)), as_json, "No change is on record.")


@app.command()
def why(wanted: Wanted, repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show where an entry came from: its runs, its evidence and what that printed.

    Example: `loopwright memory why "in cents"`
    """
    story = with_memory(repo, lambda memory: memory.why(wanted))
    if as_json:
        emit({"entry": story.entry and _as_json(story.entry), "changes": story.changes})
        return
    if entry := story.entry:
        author = (
            f"run {entry.run}" if entry.ours and entry.run else "loopwright" if entry.ours else "a person"
        )
        out(f"{entry.file}:{entry.line}, {_section(entry)}, by {author}", "bold")
        _show_entry(entry)
    else:
        out("It is not in memory now.", "bold")
    for change in story.changes:
        out()
        _show_in_full(change)


@app.command()
def revert(wanted: Wanted, repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Take back a change, or the last change to an entry.

    Example: `loopwright memory revert "in cents"`
    """
    _report([with_memory(repo, lambda memory: memory.revert(wanted))], as_json)


@app.command()
def add(
    text: Annotated[str, typer.Argument(metavar="TEXT", help="What to remember.")],
    section: Annotated[
        str | None,
        typer.Option(
            metavar="NAME",
            help="facts, rules, failures or lessons. By default a rule, or a fact if it has evidence.",
        ),
    ] = None,
    evidence: Annotated[
        str | None, typer.Option(metavar="CMD", help="A command that shows it, for `memory recheck` to run.")
    ] = None,
    shows: Annotated[str, typer.Option(metavar="TEXT", help="What that command's output must hold.")] = "",
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Add an entry of your own. No run rewords or removes it without your approval.

    Example: `loopwright memory add "Amounts are in cents" --evidence "grep cents db.sql"`
    """
    change = with_memory(
        repo, lambda memory: memory.add(text, section=section, evidence=evidence, shows=shows)
    )
    _report([change], as_json)


@app.command()
def stats(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show how much is verified, how many entries each stage holds, and how often each is consulted.

    Example: `loopwright memory stats`
    """
    found = with_memory(repo, lambda memory: memory.stats())
    if as_json:
        emit(found)
        return
    share = f" ({found.coverage:.0%})" if found.coverage is not None else ""
    out(f"{found.verified} of {plural(found.facts, 'fact')} verified{share}.", "bold")
    counts = found.stages | {
        "Hypotheses": found.hypotheses,
        "Skills": found.skills,
        "Pending changes": found.pending,
    }
    for name, count in counts.items():
        out(f"{count:>7,}  {name}")
    if found.consulted:
        out("\n  Given   Used  Entry", "bold")
    for entry in found.consulted[:_MOST_CONSULTED]:
        out(f"{entry.given:>7,}{entry.used:>7,}  {entry.id}  {one_line(entry.text, 60)}")
    if len(found.consulted) > _MOST_CONSULTED:
        out(f"… and {len(found.consulted) - _MOST_CONSULTED:,} more, which --json lists.")


@app.command()
def pending(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show the changes that wait for your approval, and the candidates that wait for the gate.

    Example: `loopwright memory pending`
    """
    candidates = with_memory(repo, lambda memory: memory.candidates())
    changes = with_memory(repo, lambda memory: memory.pending()) + candidates
    if as_json or not changes:
        _report(changes, as_json)
        return
    for change in changes:
        _show_in_full(change)
        out()
    note("Answer with `loopwright memory approve ID` or `loopwright memory reject ID`.")
    for file in dict.fromkeys(change.file for change in candidates):
        note(f"{how_to_gate(file)} --all leaves them alone.")


@app.command()
def approve(
    ids: ChangeIds = None, every: AllFlag = False, repo: Repo = ".", as_json: JsonFlag = False
) -> None:
    """Apply pending changes.

    Example: `loopwright memory approve --all`
    """
    _report(with_memory(repo, lambda memory: memory.approve(_chosen(ids, every))), as_json)


@app.command()
def reject(
    ids: ChangeIds = None, every: AllFlag = False, repo: Repo = ".", as_json: JsonFlag = False
) -> None:
    """Drop pending changes. You are not asked about the same again.

    Example: `loopwright memory reject --all`
    """
    _report(with_memory(repo, lambda memory: memory.reject(_chosen(ids, every))), as_json)


def _chosen(ids: list[str] | None, every: bool) -> list[str] | None:
    if bool(ids) == every:
        raise LoopwrightError(
            "Give either the ids of changes or --all. `loopwright memory pending` shows them."
        )
    return ids or None


def _section(entry: "Entry") -> str:
    from loopwright.domain.memory.history import SECTION_NAMES

    return entry.heading if entry.section == "other" and entry.heading else SECTION_NAMES[entry.section]


def _as_json(entry: "Entry") -> dict[str, Any]:
    return entry.model_dump(mode="json", exclude={"raw", "heading"}) | {"section": _section(entry)}


def _show_entry(entry: "Entry") -> None:
    doubt = (
        "hypothesis"
        if entry.hypothesis
        else "no evidence"
        if entry.section == "facts" and not entry.verified
        else ""
    )
    out(f"  {entry.id}  {' '.join(entry.text.split())}{f' [{doubt}]' if doubt else ''}")
    details = {
        "evidence": entry.proof and entry.proof.command,
        "shows": entry.proof and entry.proof.shows,
        "repro": entry.repro,
        "cites": ", ".join(entry.cites),
        "only on": entry.only_on,
    }
    for name, detail in details.items():
        if detail:
            out(f"  {' ' * len(entry.id)}  {name}: {detail}", "cyan")


def _report(changes: list["Change"], as_json: bool, if_none: str = "No change is pending.") -> None:
    if as_json:
        emit({"changes": changes})
    elif not changes:
        note(if_none)
    else:
        for change in changes:
            out(_headline(change))


def _headline(change: "Change") -> str:
    return f"{change.id}  {change.at.astimezone():%Y-%m-%d %H:%M}  {change.run or 'you'}  {change.summary}"


def _show_in_full(change: "Change") -> None:
    out(_headline(change), "bold")
    for sign, style, entry in (("-", "red", change.before), ("+", "green", change.after)):
        for line in (entry.raw or entry.text).splitlines() if entry else ():
            out(f"  {sign} {line}", style)
    if change.reason:
        out(f"  Reason: {change.reason}")
    if change.evaluation and change.evaluation not in change.summary:
        out(f"  Evaluation: {change.evaluation}")
    if change.output:
        out("  The evidence printed:")
        for line in change.output.splitlines():
            out(f"    {line}", "dim")
