"""Commands for a repository's memory."""

from collections.abc import Awaitable, Callable
from typing import TYPE_CHECKING, Annotated, Any, TypeVar

import typer

from loopwright.cli.flags import JsonFlag, Limit, Repo, run_flags
from loopwright.cli.output import emit, note, out
from loopwright.cli.start import Starter
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import plural

if TYPE_CHECKING:
    from loopwright.features.memory.logic.lint import Problem
    from loopwright.features.memory.schema.entries import MemoryChange
    from loopwright.features.memory.service import ProjectMemory

T = TypeVar("T")
Wanted = Annotated[
    str, typer.Argument(metavar="WHAT", help="An entry's id, a change's id, or a unique piece of text.")
]
ChangeIds = Annotated[
    list[str] | None, typer.Argument(metavar="ID", help="Changes, as `memory pending` shows them.")
]
AllFlag = Annotated[bool, typer.Option("--all", help="Every pending change, but no candidate.")]

app = typer.Typer(name="memory", no_args_is_help=True, help="See and correct what runs have learned.")


def with_memory(repo: str, action: Callable[["ProjectMemory"], Awaitable[T]]) -> T:
    import asyncio

    from loopwright.client.home import Home

    async def act() -> T:
        return await action(Home(progress=note).memory(repo))

    return asyncio.run(act())


def report_problems(problems: list["Problem"], as_json: bool) -> None:
    if as_json:
        emit({"problems": [problem._asdict() for problem in problems]})
    else:
        for problem in problems:
            out(f"{problem.file}:{problem.line}: {problem.message}")
        out(f"{plural(len(problems), 'problem')}.")
    raise typer.Exit(1 if problems else 0)


def warn(warnings: list[str]) -> None:
    for warning in warnings:
        note(f"Warning: {warning}", "yellow")


@app.command()
def show(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show the entries of STATE.md and its notes, each with its id.

    Example: `loopwright memory show`
    """
    from loopwright.features.memory.cli.views import show_entries
    from loopwright.features.memory.logic.as_json import entry_json

    memory = with_memory(repo, lambda memory: memory.read())
    warn(memory.warnings)
    if as_json:
        emit({"entries": [entry_json(entry) for entry in memory.entries], "warnings": memory.warnings})
    else:
        show_entries(memory.entries)
        if noted := sum(bool(entry.note) for entry in memory.entries):
            note(
                f"\nIn notes: {noted:,} of these. `loopwright memory fold` writes them into STATE.md.", "dim"
            )


@app.command()
def lint(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Exit 1 on a fact with no evidence, a duplicate, a conflict marker, a broken note or an oversized file.

    Example: `loopwright memory lint`
    """
    report_problems(with_memory(repo, lambda memory: memory.lint()), as_json)


@app.command()
def fold(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Write the notes into STATE.md and the Skills, and delete them. One person does it now and then.

    Example: `loopwright memory fold`
    """

    async def fold_notes(memory: "ProjectMemory") -> bool:
        folded = await memory.fold()
        warn(folded.left)
        if as_json:
            emit(folded)
        elif folded.files:
            for file, count in folded.files.items():
                out(f"Folded {plural(count, 'note')} into {file}.")
            on_branch = memory.place.on == "branch"
            step = "Merge loopwright/memory" if on_branch else "Commit these files and the deleted notes"
            note(f"{step} before anyone else folds.")
        elif not folded.left:
            note("There are no notes to fold.")
        return not folded.left

    raise typer.Exit(0 if with_memory(repo, fold_notes) else 1)


@app.command()
def log(limit: Limit = 50, repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """List the changes to memory, newest first.

    Example: `loopwright memory log --limit 10`
    """
    _report(with_memory(repo, lambda memory: memory.log(limit)), as_json, "No change is on record.")


@app.command()
def why(wanted: Wanted, repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show where an entry came from: its runs, its evidence and what that printed.

    Example: `loopwright memory why "in cents"`
    """
    from loopwright.features.memory.cli.views import show_history
    from loopwright.features.memory.logic.as_json import change_json, entry_json

    history = with_memory(repo, lambda memory: memory.why(wanted))
    if as_json:
        changes = [change_json(change) for change in history.changes]
        emit({"entry": history.entry and entry_json(history.entry), "changes": changes})
    else:
        show_history(history)


@app.command()
def revert(wanted: Wanted, repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Take back a change, or the last change to an entry.

    This also restores an entry that was suspended when you discarded its run.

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
        str | None,
        typer.Option(
            metavar="CMD", help="A command that shows it. It runs now, in the sandbox, and at each use."
        ),
    ] = None,
    shows: Annotated[str, typer.Option(metavar="TEXT", help="What that command's output must hold.")] = "",
    repo: Repo = ".",
    as_json: JsonFlag = False,
) -> None:
    """Add an entry of your own. No run rewords or removes it without your approval.

    Evidence holds if it exits 0 and prints any --shows text. It must fail in an empty folder, and it cannot
    see memory's own files.

    Example: `loopwright memory add "Amounts are in cents" --evidence "grep cents db.sql"`
    """
    change = with_memory(
        repo, lambda memory: memory.add(text, section=section, evidence=evidence, shows=shows)
    )
    _report([change], as_json)


@app.command()
def stats(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show how much is verified, how the runs that used each entry turned out, and what learning cost.

    A run counts for the Skills that its maker read, and the entries that it found or relied on. Runs that are
    cancelled, untrusted or stopped by an error do not count. With --json, each of `consulted` has `given`,
    `used`, `merged`, `failed` and `discarded`, and `costs` has `work_usd`, `learning_usd` and
    `learning_share`.

    Example: `loopwright memory stats`
    """
    from loopwright.features.memory.cli.views import show_stats

    found = with_memory(repo, lambda memory: memory.stats())
    emit(found) if as_json else show_stats(found)


@app.command()
def pending(repo: Repo = ".", as_json: JsonFlag = False) -> None:
    """Show the changes that wait for your approval, and the candidates that wait for the gate.

    Example: `loopwright memory pending`
    """
    from loopwright.features.memory.cli.views import show_waiting

    async def waiting(memory: "ProjectMemory") -> list["MemoryChange"]:
        return await memory.pending() + await memory.candidates()

    changes = with_memory(repo, waiting)
    show_waiting(changes) if changes and not as_json else _report(changes, as_json)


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


def _report(changes: list["MemoryChange"], as_json: bool, if_none: str = "No change is pending.") -> None:
    from loopwright.features.memory.cli.views import headline
    from loopwright.features.memory.logic.as_json import change_json

    if as_json:
        emit({"changes": [change_json(change) for change in changes]})
    elif not changes:
        note(if_none)
    else:
        for change in changes:
            out(headline(change))


@app.command()
@run_flags("repo", "label", "as_json")
def recheck(**flags: Any) -> None:
    """Run each fact's evidence again at HEAD, demote what no longer holds, and archive what has expired.

    Example: `loopwright memory recheck`
    """
    starter = Starter(flags)
    starter.follow(starter.client.tend_memory("recheck", **starter.options))


@app.command()
@run_flags("repo", "budget", "label", "as_json")
def dream(**flags: Any) -> None:
    """Have a model review recent runs and the whole memory: merge, generalise, and archive the rest.

    Example: `loopwright memory dream --budget 2`
    """
    starter = Starter(flags)
    starter.follow(starter.client.tend_memory("dream", **starter.options))
