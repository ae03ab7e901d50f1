"""Commands that keep the home in order."""

from typing import Annotated

from typer import Option

from loopwright.cli.output import JsonFlag, emit, out

DryRun = Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")]


def gc(
    older_than: Annotated[str, Option(metavar="30d", help="Keep what is newer than this.")] = "30d",
    dry_run: DryRun = False,
    as_json: JsonFlag = False,
) -> None:
    """Reclaim left-over worktrees, old transcripts and refs. Branches, results and receipts stay.

    Example: `loopwright gc --older-than 7d --dry-run`
    """
    import asyncio

    from loopwright.client.home import Home
    from loopwright.domain.text import plural

    report = asyncio.run(Home().gc(older_than=older_than, dry_run=dry_run))
    if as_json:
        emit(report)
        return
    gone = "Would remove" if dry_run else "Removed"
    for each in report.worktrees:
        out(
            f"{gone if each.removed else 'Kept'} {each.worktree}: {each.reason}",
            "" if each.removed else "yellow",
        )
    for folder in report.environments:
        out(f"{gone} {folder}: it is built again when needed.")
    if report.remote_refs:
        out(f"{gone} {plural(report.remote_refs, 'ref')} from under refs/loopwright/ on remotes.")
    for warning in report.warnings:
        out(warning, "yellow")
    count = plural(sum(each.removed for each in report.worktrees), "worktree")
    size = f"{report.store_bytes / 1e6:.1f} MB"
    out(f"{gone} {count}, and the transcripts of {plural(len(report.transcripts), 'run')} ({size}).")
