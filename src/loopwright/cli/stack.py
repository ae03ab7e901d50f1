"""Commands for the background stack: up, down, worker and doctor."""

from typing import Annotated

import typer

from loopwright.cli.output import JsonFlag, emit, note, out

RestartFlag = Annotated[
    bool,
    typer.Option("--restart", help="Replace the worker, so that it takes this shell's key and endpoint."),
]


def up(as_json: JsonFlag = False, restart: RestartFlag = False) -> None:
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
        return
    out(
        "Stopped. Unfinished runs go on at the next `loopwright up`."
        if was_running
        else "Nothing is running."
    )


def worker(
    labels: Annotated[
        list[str] | None, typer.Option("--label", metavar="NAME", help="What runs can ask for, such as gpu.")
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


def doctor(
    repo: Annotated[
        str | None, typer.Option(metavar="PATH", help="The git repository, on this machine.")
    ] = None,
    check: Annotated[
        list[str] | None, typer.Option(metavar="CMD", help="Try this, not the settings' checks.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Check that this machine can run goals and the repository's checks, and say what to fix.

    Example: `loopwright doctor --check "pytest -q"`
    """
    from loopwright.adapters.stack.doctor import diagnose

    diagnosis = diagnose(note, repo, check)
    if as_json:
        emit(diagnosis)
    else:
        for found in diagnosis.checks:
            label = f"{'ok' if found.ok else 'FAIL':<6}{found.name:<10}"
            out(label + found.detail.replace("\n", "\n" + " " * len(label)), "" if found.ok else "red")
    if not diagnosis.ok:
        raise typer.Exit(1)
