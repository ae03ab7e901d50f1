"""Commands that look at runs."""

import contextlib
import sys
import tempfile
from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import TYPE_CHECKING, Annotated, TypeVar

from typer import Option

from loopwright.cli.flags import JsonFlag, Limit, RepoFilter, RunId, StatusFilter
from loopwright.cli.output import emit, note, out
from loopwright.domain.common.errors import LoopwrightError

if TYPE_CHECKING:
    from loopwright.client import RunHandle
    from loopwright.domain.runs.status import RunStatus

T = TypeVar("T")


def with_run(run_id: str, action: Callable[["RunHandle"], Awaitable[T]]) -> T:
    import asyncio

    from loopwright.client import Client

    async def act() -> T:
        return await action(await Client(progress=note).get(run_id))

    return asyncio.run(act())


def status(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Show where a run stands: its criteria and evidence, its cost, and the next step.

    Example: `loopwright status iso-weeks`
    """
    from loopwright.cli.views import report

    report(with_run(run_id, lambda run: run.status()), as_json)


def receipt(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Print the proof of a result as Markdown: commits, commands with output, verdicts and cost.

    Example: `loopwright receipt iso-weeks > receipt.md`
    """
    from loopwright.domain.runs.receipts import as_markdown

    found = with_run(run_id, lambda run: run.receipt())
    emit(found) if as_json else out(as_markdown(found))


def wait(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Follow a run to its end. Exits 0 if it succeeded, 1 if not, 3 if it waits for you.

    Example: `loopwright wait iso-weeks`
    """
    from loopwright.cli.follow import follow
    from loopwright.client import Client

    follow(Client(progress=note).get(run_id), as_json)


def list_(
    limit: Limit = 20,
    unmerged: Annotated[bool, Option("--unmerged", help="Only results that you have not merged.")] = False,
    repo: RepoFilter = None,
    status: StatusFilter = None,
    as_json: JsonFlag = False,
) -> None:
    """List runs with their tasks: those that wait for you first, then the newest.

    Example: `loopwright list --unmerged`
    """
    import asyncio

    from loopwright.cli.list_view import show_list
    from loopwright.client.home import Home
    from loopwright.domain.runs.payloads import brief_status

    home = Home()
    runs = asyncio.run((home.unmerged if unmerged else home.runs)(limit, repo=repo, status=status))
    if as_json:
        emit({"runs": [brief_status(run) for run in runs]})
    elif runs:
        show_list(runs, asyncio.run(home.repo_names()))
    elif repo or status:
        note("No run matches.")
    elif unmerged:
        note("Nothing waits to be merged.")
    else:
        note('No runs yet. Start one with: loopwright goal "…" --check "…"')


def diff(
    run_id: RunId,
    memory: Annotated[bool, Option("--memory", help="Its edits to memory files instead.")] = False,
    edits: Annotated[bool, Option("--edits", help="What you changed in merging it instead.")] = False,
    iteration: Annotated[int | None, Option(metavar="N", help="Only what this iteration changed.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Show what a run has changed, with its revisions. Piped, it is a patch.

    Example: `loopwright diff iso-weeks`
    """
    from loopwright.cli.views import show_diff

    if edits and (memory or iteration is not None):
        raise LoopwrightError("--edits goes with neither --memory nor --iteration.")
    if not (memory or edits) and iteration is None:
        run_id = _newest_version(run_id)
    raw = with_run(
        run_id, lambda run: run.edits() if edits else run.patch(memory=memory, iteration=iteration)
    )
    patch = (
        raw.decode(errors="replace")
        if memory or edits
        else with_run(run_id, lambda run: run.diff(iteration=iteration))
    )
    if as_json:
        emit({"id": run_id, "diff": patch})
    elif edits and not patch:
        note("It has not been merged with edits.")
    elif not patch and (made := _tasks_with_work(run_id)):
        note(f"Each task of a backlog has its own diff. Give one of these ids: {', '.join(made)}")
    elif not patch:
        note(f"Iteration {iteration} changed nothing." if iteration else "The run has changed nothing.")
    elif sys.stdout.isatty():
        show_diff(patch)
    else:
        sys.stdout.buffer.write(raw)


def _tasks_with_work(run_id: str) -> list[str]:
    return [task.id for task in with_run(run_id, lambda run: run.status()).tasks if task.id and task.branch]


def _newest_version(run_id: str) -> str:
    """Return the run whose work the branch holds. A revision that has just begun has none yet."""

    async def find(run: "RunHandle") -> "RunStatus":
        return await (await run.newest()).status()

    run = with_run(run_id, find)
    while not run.commit and run.continues and run.id != run_id:
        run = with_run(run.continues, lambda earlier: earlier.status())
    if run.id != run_id:
        note(f"Showing {run.id}, the newest revision of {run_id}.")
    return run.id


def logs(
    run_id: RunId,
    follow: Annotated[bool, Option("--follow", "-f", help="Keep printing until the run ends.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Read what the run's agents were told, said and did.

    Example: `loopwright logs iso-weeks --follow`
    """
    import asyncio

    from loopwright.cli.progress import Footer
    from loopwright.cli.views import show_entry
    from loopwright.client.home import Home

    async def read(footer: Footer) -> None:
        home = Home()
        entries = home.transcript(run_id, follow, footer.show)
        if as_json:
            emit({"id": run_id, "messages": [vars(entry) async for entry in entries]})
            return
        speaker, ids = "", dict[str, str]()
        async for entry in entries:
            footer.close()
            if entry.conversation != speaker:
                speaker = entry.conversation
                key, _, name = speaker.partition("/")
                ids[key] = ids.get(key) or await home.id_of(key)
                whose = "" if ids[key] == run_id else f"{ids[key]} / "  # Children's lines are interleaved.
                out(f"\n── {whose}{name} ──", "bold")
            show_entry(entry)
        if not speaker:
            note("There is no transcript: no agent has begun, or `gc` has reclaimed it.")

    with contextlib.closing(Footer()) as footer:
        asyncio.run(read(footer))


def screenshots(
    run_id: RunId,
    folder: Annotated[
        Path | None,
        Option(
            "--output", "-o", metavar="DIR", help="Where to write them; by default a new temporary folder."
        ),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Write the screenshots of a run's last verification to files, and print their paths.

    Example: `loopwright screenshots home-page --output shots`
    """

    async def write(run: "RunHandle") -> None:
        if not (images := await run.screenshots()):
            raise LoopwrightError(f"{run.id} has no screenshots. `loopwright status` shows its criteria.")
        target = (folder or Path(tempfile.mkdtemp(prefix="loopwright-screenshots-"))).absolute()
        try:
            target.mkdir(parents=True, exist_ok=True)
            for name, data in images.items():
                (target / name).write_bytes(data)
        except OSError as error:
            raise LoopwrightError(
                f"Cannot write to {target}: {error.strerror}. Give another --output."
            ) from None
        files = [str(target / name) for name in images]
        emit({"id": run.id, "files": files}) if as_json else out("\n".join(files))

    with_run(run_id, write)
