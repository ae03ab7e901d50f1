"""Commands that land or discard a result."""

from typing import Annotated, Any

from typer import Argument, Option

from loopwright.cli.flags import COMMON_FLAGS, JsonFlag, RunId, run_flags
from loopwright.cli.inspect import with_run
from loopwright.cli.output import emit, out
from loopwright.cli.start import Starter


@run_flags(*COMMON_FLAGS, "checks", "pr")
def land(
    ids: Annotated[list[str], Argument(metavar="ID", help="Verified runs, in the order to merge.")],
    onto: Annotated[str, Option(metavar="REF", help="The tip to put them on.")] = "HEAD",
    **flags: Any,
) -> None:
    """Put results on today's tip, verify them together by all their criteria, and leave one branch.

    Example: `loopwright land iso-weeks type-hints --check "pytest -q"`
    """
    starter = Starter(flags)
    starter.follow(starter.client.land(ids, onto=onto, **starter.options))


def discard(
    run_id: RunId,
    reason: Annotated[str, Option(metavar="TEXT", help="Why, for a result. Later runs are told.")] = "",
    as_json: JsonFlag = False,
) -> None:
    """Remove a result's branch, and add your reason to memory as a lesson; or dismiss a failed run.

    Example: `loopwright discard iso-weeks --reason "We take no new dependencies"`
    """
    run = with_run(run_id, lambda run: run.discard(reason))
    if as_json:
        emit(run)
        return
    if run.dismissed:
        out(f"Dismissed {run.id}. It left no result, so nothing is deleted and memory is not told.")
        return
    out(f"Discarded {run.id}. `loopwright diff` still shows the change.")
    if run.pull_request:
        out(f"Its pull request is yours to close: {run.pull_request}")
