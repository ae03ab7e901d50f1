"""Have a cheap model write mined cases' goals. Each is a run, so it is metered, and is never bought twice."""

import difflib
from itertools import count

from loopwright.client.handle import RunHandle
from loopwright.client.session import Session, make_request
from loopwright.domain.common.secrets import mask
from loopwright.domain.common.text import clip, digest, dollars, printable
from loopwright.domain.runs.requests import AgentRequest
from loopwright.domain.runs.status import RunStatus
from loopwright.features.evals.io.mining.history import Candidate
from loopwright.features.evals.logic.mining.goals import interface, without_the_fix
from loopwright.prompts import render

_LONGEST_TESTS, _LONGEST_SYMPTOMS, _LONGEST_ANSWER = 16_000, 4000, 6000


class NoMoreGoals(Exception):
    """The budget is spent, or the model is out of reach."""


class GoalWriter:
    def __init__(self, session: Session, origin: str, budget: float) -> None:
        self._session, self._origin, self._budget = session, origin, budget
        self.spent = 0.0

    async def write(self, candidate: Candidate, symptoms: str) -> str:
        """Return the model's words, or "" if it refuses. It is never shown the fix."""
        for attempt in count(1):
            run_id = f"mine-{digest(self._origin, candidate.case.fix_commit, length=12)}-{attempt}"
            if not (key := await self._session.find(run_id)):
                break
            earlier = await RunHandle(self._session, run_id, key).result()
            if earlier.status in ("completed", "refused"):
                return _goal(earlier)
        if (left := self._budget - self.spent) <= 0:
            raise self._out_of_budget()
        request = make_request(
            AgentRequest,
            goal=f"Write the task for {candidate.case.id}",
            repo=self._origin,
            role="reporter",
            # As outside text it is shown as data, and no later run finds it by searching.
            context=_material(candidate, symptoms),
            budget=left,
            learn=False,
            connectors=[],
            require_approval=False,
        )
        run = await RunHandle(self._session, *await self._session.start(run_id, request)).result()
        self.spent += run.cost_usd
        if run.status == "out_of_budget":
            raise self._out_of_budget()
        if run.status not in ("completed", "refused"):
            raise NoMoreGoals(f"No goal could be written. {run.reason} --no-model needs no model.")
        return _goal(run)

    def _out_of_budget(self) -> NoMoreGoals:
        return NoMoreGoals(f"The budget of {dollars(self._budget)} pays for no more goals. Raise --budget.")


def _goal(run: RunStatus) -> str:
    return clip(printable(run.answer or "").strip(), _LONGEST_ANSWER) if run.status == "completed" else ""


def _material(candidate: Candidate, symptoms: str) -> str:
    source, tests = candidate.source, candidate.tests
    diffs = (
        difflib.unified_diff(e.before.split("\n"), e.after.split("\n"), e.path, e.path, lineterm="")
        for e in tests
    )
    text = render(
        "report",
        message=without_the_fix(candidate.case.goal, source, tests),
        names=interface(source, tests),
        tests=clip("\n".join(line for diff in diffs for line in diff), _LONGEST_TESTS),
        symptoms=clip(symptoms, _LONGEST_SYMPTOMS),
    )
    return clip(mask(printable(text)), 2 * _LONGEST_TESTS)
