"""Commands that act on a live run."""

from typing import TYPE_CHECKING, Annotated

from typer import Argument, Option

from loopwright.cli.flags import JsonFlag, RunId
from loopwright.cli.goal_text import goal_text
from loopwright.cli.inspect import with_run
from loopwright.cli.output import emit, out
from loopwright.domain.common.errors import DiskFull, LoopwrightError, Unavailable

if TYPE_CHECKING:
    from loopwright.client import RunStatus

RequestId = Annotated[str | None, Argument(metavar="REQUEST", help="Needed only when several are pending.")]
Reason = Annotated[str, Option(metavar="TEXT", help="Why; it goes on the record.")]


def pause(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Make no more model calls until `resume`. The deadline's clock stops.

    Example: `loopwright pause iso-weeks`
    """
    _confirm(with_run(run_id, lambda run: run.pause()), as_json)


def resume(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Go on after a pause, or after you have mended the key or the account's limit.

    On an ended run, follow its pull request again.

    Example: `loopwright resume iso-weeks`
    """
    _confirm(with_run(run_id, lambda run: run.resume()), as_json)


def steer(
    run_id: RunId,
    message: Annotated[str, Argument(metavar="TEXT", help="What to tell it.")],
    as_json: JsonFlag = False,
) -> None:
    """Send the maker a message, which it gets on its next turn.

    Example: `loopwright steer iso-weeks "Leave the public API as it is"`
    """
    message = goal_text(message)
    _confirm(with_run(run_id, lambda run: run.steer(message)), as_json)


def extend(
    run_id: RunId,
    iterations: Annotated[
        int | None,
        Option("--iterations", "--max-iterations", metavar="N", help="More tries, or experiments."),
    ] = None,
    budget: Annotated[float | None, Option(metavar="USD", help="More to spend.")] = None,
    timeout: Annotated[str | None, Option(metavar="DURATION", help="More working time, such as 8h.")] = None,
    daily_budget: Annotated[
        float | None, Option(metavar="USD", help="More to spend a day, for this run only.")
    ] = None,
    as_json: JsonFlag = False,
) -> None:
    """Add to a run's limits. With no option, add its first iterations, budget and time again.

    Example: `loopwright extend iso-weeks --budget 5 --iterations 3`
    """
    status = with_run(
        run_id,
        lambda run: run.extend(
            iterations=iterations, budget=budget, timeout=timeout, daily_budget=daily_budget
        ),
    )
    _confirm(status, as_json)


def approve(run_id: RunId, request: RequestId = None, reason: Reason = "", as_json: JsonFlag = False) -> None:
    """Grant what a waiting run asks for.

    Example: `loopwright approve iso-weeks`
    """
    _confirm(with_run(run_id, lambda run: run.approve(request, reason=reason)), as_json)


def reject(run_id: RunId, request: RequestId = None, reason: Reason = "", as_json: JsonFlag = False) -> None:
    """Refuse what a waiting run asks for.

    Example: `loopwright reject iso-weeks --reason "Keep that test"`
    """
    _confirm(with_run(run_id, lambda run: run.reject(request, reason=reason)), as_json)


def cancel(run_id: RunId, as_json: JsonFlag = False) -> None:
    """Stop a run. Its work so far stays on its branch.

    On an ended run, stop following its pull request.

    Example: `loopwright cancel iso-weeks`
    """
    from loopwright.cli.views import report

    try:
        report(with_run(run_id, lambda run: run.cancel()), as_json)
    except DiskFull:
        raise
    except Unavailable as error:
        raise LoopwrightError(f"{error} `temporal workflow cancel` works without the store.") from None


def _confirm(status: "RunStatus", as_json: bool) -> None:
    from loopwright.cli.views import show_following

    if as_json:
        emit(status)
        return
    if status.ended and status.following:
        show_following(status)
        return
    done = [event.text for event in status.events if event.kind == "control"]
    out(f"{status.id} is {status.status}. {done[-1] if done else ''}")
    out(f"Next: {status.next_step}")
