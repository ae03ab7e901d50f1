"""What each form does. Every one is a call that a command makes too."""

from collections.abc import Awaitable, Callable
from pathlib import Path
from typing import Any, NamedTuple, TypeVar

from loopwright.client import RunHandle
from loopwright.client.home import Home
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import is_url
from loopwright.features.ui import schema
from loopwright.features.ui.gateway.views import page_of, render
from loopwright.features.ui.logic import feedback_text, run_options

F = TypeVar("F", bound=schema.Form)


class Done(NamedTuple):
    message: str


class GoTo(NamedTuple):
    page: str


Outcome = Done | GoTo | str
"""A string is a piece of the page."""


class Action(NamedTuple):
    form: type[schema.Form]
    run: Callable[[Home, Any], Awaitable[Outcome]]


async def approve(home: Home, form: schema.Decision) -> Outcome:
    await (await home.root_of(form.run)).approve(form.request, reason=form.reason)
    return Done("Approved.")


async def reject(home: Home, form: schema.Decision) -> Outcome:
    await (await home.root_of(form.run)).reject(form.request, reason=form.reason)
    return Done("Rejected.")


async def pause(home: Home, form: schema.RunForm) -> Outcome:
    await (await home.get(form.run)).pause()
    return Done("Paused. It makes no more model calls.")


async def resume(home: Home, form: schema.RunForm) -> Outcome:
    await (await home.get(form.run)).resume()
    return Done("Resumed.")


async def steer(home: Home, form: schema.Feedback) -> Outcome:
    await (await home.get(form.run)).steer(feedback_text(form))
    return Done("The maker gets it on its next turn.")


async def extend(home: Home, form: schema.Extension) -> Outcome:
    await (await home.get(form.run)).extend(**form.model_dump(exclude={"run"}))
    return Done("Extended.")


async def add_task(home: Home, form: schema.Feedback) -> Outcome:
    await (await home.get(form.run)).add_task(form.text)
    return Done("Added.")


async def cancel(home: Home, form: schema.RunForm) -> Outcome:
    run = await (await home.get(form.run)).cancel()
    return Done(f"It ended as {run.status}." + (f" Its work is on {run.branch}." if run.branch else ""))


async def answer(home: Home, form: schema.Feedback) -> Outcome:
    if not form.text:
        raise LoopwrightError("Type your answer first.")
    return Done(f"It goes on as {(await _continued(home, form)).id}.")


async def send_back(home: Home, form: schema.Feedback) -> Outcome:
    return GoTo(page_of((await _continued(home, form)).id))


async def _continued(home: Home, form: schema.Feedback) -> RunHandle:
    run = await _as_shown(home, form.run)
    return await run.continue_(feedback_text(form) or None, rebase=form.rebase, budget=form.budget)


async def _as_shown(home: Home, run_id: str) -> RunHandle:
    """The client acts on a run's newest revision, which a page that is out of date has not shown."""
    run = await home.get(run_id)
    if newer := (await run.status()).continued_by:
        raise LoopwrightError(f"{newer} has revised it meanwhile. Look at that first.")
    return run


async def land(home: Home, form: schema.Landing) -> Outcome:
    if not form.ids:
        raise LoopwrightError("Tick the results to land.")
    for run_id in form.ids:
        await _as_shown(home, run_id)
    landing = await home.land(form.ids, publish={"pull_request": True} if form.pr else None)
    return GoTo(page_of(landing.id))


async def discard(home: Home, form: schema.Discard) -> Outcome:
    run = await (await _as_shown(home, form.run)).discard(form.reason)
    done = "Dismissed." if run.dismissed else "Discarded. Memory has the reason."
    return Done(
        f"{done} A backlog does not start a dismissed task again."
        if run.kind == "goal" and run.dismissed
        else done
    )


async def start_goal(home: Home, form: schema.Start) -> Outcome:
    if not form.text:
        raise LoopwrightError("Say what should be true when the run ends.")
    return GoTo(page_of((await home.goal(form.text, repo=_repo(form), **run_options(form))).id))


async def start_backlog(home: Home, form: schema.Start) -> Outcome:
    return GoTo(page_of((await home.backlogs().start(**_backlog(form))).id))


async def preview_backlog(home: Home, form: schema.Start) -> Outcome:
    return render("preview", preview=await home.backlogs().preview(**_backlog(form)))


def _backlog(form: schema.Start) -> dict[str, Any]:
    source = {"text": form.text or None, "issues": form.issues}
    return source | run_options(form) | {"repo": _repo(form), "task_budget": form.task_budget}


def _repo(form: schema.Start) -> str:
    """No shell has expanded the `~`."""
    is_at_home = not is_url(form.repo) and form.repo.startswith("~/")
    return str(Path(form.repo).expanduser()) if is_at_home else form.repo


async def approve_change(home: Home, form: schema.MemoryDecision) -> Outcome:
    (change,) = await home.memory(form.repo).approve([form.change])
    return Done(change.summary)


async def reject_change(home: Home, form: schema.MemoryDecision) -> Outcome:
    await home.memory(form.repo).reject([form.change])
    return Done("Rejected. It is not asked about again.")


def _taking(form: type[F], *actions: Callable[[Home, F], Awaitable[Outcome]]) -> dict[str, Action]:
    return {each.__name__: Action(form, each) for each in actions}


ACTIONS = {
    **_taking(schema.Decision, approve, reject),
    **_taking(schema.RunForm, pause, resume, cancel),
    **_taking(schema.Feedback, steer, add_task, answer, send_back),
    **_taking(schema.Extension, extend),
    **_taking(schema.Landing, land),
    **_taking(schema.Discard, discard),
    **_taking(schema.Start, start_goal, start_backlog, preview_backlog),
    **_taking(schema.MemoryDecision, approve_change, reject_change),
}
