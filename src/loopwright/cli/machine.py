"""Commands that set up and look after this machine."""

from pathlib import Path
from typing import Annotated, Any

from typer import Option, confirm

from loopwright.cli.flags import JsonFlag, LocalRepo
from loopwright.cli.output import emit, is_interactive, note, out
from loopwright.domain.common.errors import LoopwrightError


def up(
    as_json: JsonFlag = False,
    restart: Annotated[
        bool,
        Option("--restart", help="Replace the worker. Unfinished runs take this shell's key and endpoint."),
    ] = False,
) -> None:
    """Start the Temporal server and the worker in the background, and resume unfinished runs.

    Example: `loopwright up --restart`
    """
    from loopwright.adapters.stack.cluster import stack_for
    from loopwright.settings import load_settings

    info = stack_for(load_settings()).up(note, restart=restart)
    if as_json:
        emit(info)
        return
    if not info.server_pid:
        out(f"Cluster {info.address} (namespace {info.namespace}, task queue {info.task_queue})")
        return
    out(f"Server  {info.address} (pid {info.server_pid}, namespace {info.namespace})")
    out(f"UI      {info.ui}")
    out(f"Worker  task queue {info.task_queue} (pid {info.worker_pid})")
    if info.temporal_cli:
        out(f"CLI     {info.temporal_cli}")
    if not info.has_key:
        note("The worker has no API key. Set ANTHROPIC_API_KEY or api_key_command first.", "yellow")


def down(as_json: JsonFlag = False) -> None:
    """Stop the worker and the server. Unfinished runs go on at the next `up`, even under the service.

    Example: `loopwright down`
    """
    from loopwright.adapters.stack.cluster import stack_for
    from loopwright.settings import load_settings

    stack = stack_for(load_settings())
    was_running = stack.server.alive() or stack.worker.alive()
    stack.down()
    if as_json:
        emit({"stopped": bool(was_running)})
    elif was_running:
        out("Stopped. Unfinished runs go on at the next `loopwright up`.")
    else:
        out("Nothing is running.")


def worker(
    labels: Annotated[
        list[str] | None,
        Option("--label", metavar="NAME", help="What runs can ask for, such as gpu. Repeatable."),
    ] = None,
) -> None:
    """Run a worker in this terminal: one of a fleet, or in place of the background one. Ctrl-C stops it.

    Example: `loopwright worker --label gpu`
    """
    from loopwright.adapters.stack.cluster import stack_for
    from loopwright.settings import load_settings
    from loopwright.workers.process import run_worker

    settings = load_settings(labels=labels) if labels else load_settings()
    stack = stack_for(settings)
    run_worker(settings, stack.take_over(note))
    note("The worker has stopped." + " Runs wait until `loopwright up` starts another." * stack.is_embedded)


def gc(
    older_than: Annotated[
        str | None,
        Option(metavar="DURATION", help="Keep what is newer, such as 7d, in place of `gc_older_than`."),
    ] = None,
    forget: Annotated[
        str | None, Option(metavar="REPO", help="Delete a lost repository's mirror, with its unmerged work.")
    ] = None,
    dry_run: Annotated[bool, Option("--dry-run", help="Say what would be done, and do nothing.")] = False,
    as_json: JsonFlag = False,
) -> None:
    """Reclaim left-over worktrees, old transcripts, and lost repositories' mirrors. Unmerged work stays.

    Example: `loopwright gc --older-than 7d --dry-run`
    """
    import asyncio

    from loopwright.client.home import Home
    from loopwright.domain.common.text import plural

    report = asyncio.run(Home().gc(older_than=older_than, dry_run=dry_run, forget=forget))
    if as_json:
        emit(report)
        return
    gone = "Would remove" if dry_run else "Removed"
    for each in report.worktrees:
        verb, style = (gone, "") if each.removed else ("Kept", "yellow")
        out(f"{verb} {each.worktree}: {each.reason}", style)
    for lost in report.mirrors:
        out(
            f"{gone if lost.removed else 'Kept'} {lost.mirror}: {lost.reason}",
            "" if lost.removed else "yellow",
        )
    for path in (*report.left_out, *report.logs):
        out(f"{gone} {path}.")
    for folder in report.environments:
        out(f"{gone} {folder}: it is built again when needed.")
    if report.remote_refs:
        out(f"{gone} {plural(report.remote_refs, 'ref')} from under refs/loopwright/ on remotes.")
    for warning in report.warnings:
        out(warning, "yellow")
    count = plural(sum(each.removed for each in report.worktrees), "worktree")
    size = f"{report.store_bytes / 1e6:.1f} MB"
    out(f"{gone} {count}, and the transcripts of {plural(len(report.transcripts), 'run')} ({size}).")


def init(
    repo: LocalRepo = ".",
    skill: Annotated[
        bool | None,
        Option("--skill/--no-skill", help="Add a Skill that tells an editor's agent when to hand work over."),
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Detect the project's stack, write a short loopwright.toml, and offer a Skill for your editor's agent.

    Example: `loopwright init --skill`
    """
    from loopwright.adapters.git.checkout import inspect_checkout
    from loopwright.features.editor.service.setup import SKILL_FILE, how_to_register, write_skill

    root = Path(inspect_checkout(repo).root)
    path, skill_path = root / "loopwright.toml", root / SKILL_FILE
    found = {} if skill and path.exists() else _write_settings(path)
    say = (lambda _: None) if as_json else out
    if found:
        names = " and ".join(found["stacks"])
        say(f"Wrote {path} for {names}." if names else f"Wrote {path}. Name your checks in it.")
        say("`loopwright doctor` runs its checks in the sandbox.")
    if skill is None and not skill_path.exists():
        if is_interactive() and not as_json:
            skill = confirm(
                "Add a Skill that tells your editor's agent when to hand work over?", default=True
            )
        else:
            say("`loopwright init --skill` lets your editor's agent hand work over.")
    if skill:
        say(
            f"Wrote {skill_path}." if write_skill(root) else f"{skill_path} exists already, and is unchanged."
        )
        say("\n".join(how_to_register(root)))
    if as_json:
        emit({"path": str(path), **found, "skill": str(skill_path) if skill_path.exists() else None})


def _write_settings(path: Path) -> dict[str, Any]:
    """Return what was detected."""
    from loopwright.adapters.git.needs import checkout_files, has_environments
    from loopwright.domain.workspace.evident_checks import evident_checks
    from loopwright.domain.workspace.manifests.finding import projects_for
    from loopwright.domain.workspace.needs import setup_setting
    from loopwright.domain.workspace.starter_settings import starter_settings

    files = checkout_files(path.parent)
    found = evident_checks(files)
    names, checks = list(dict.fromkeys(each.language for each in found)), [each.command for each in found]
    setup = setup_setting(projects_for(files, "", checks), checks)
    try:
        with path.open("x", encoding="utf-8") as file:
            file.write(starter_settings(checks, setup, has_environments(path.parent, files, checks)))
    except FileExistsError:
        raise LoopwrightError(
            f"{path} exists already. Edit it, or delete it and try again. --skill adds only the Skill."
        ) from None
    except OSError as error:
        raise LoopwrightError(f"Cannot write {path}: {error}. Check the folder's permissions.") from None
    return {"stacks": names, "checks": checks, "setup": setup}
