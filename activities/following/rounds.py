"""Starts a follower's rounds, and takes in how they end."""

from datetime import UTC, datetime

from loopwright.activities.following.needs import Need
from loopwright.activities.runtime.dependencies import SharedAdapters
from loopwright.adapters.temporal.executions import describe
from loopwright.domain.common.text import one_line, slug
from loopwright.domain.runs.options import Limits
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.spec import Spec
from loopwright.domain.runs.status import SUCCESS, RunStatus
from loopwright.domain.workspace.environment import CommandOptions
from loopwright.features.following.io.followers import Followers
from loopwright.features.following.logic import replies
from loopwright.features.following.logic.payloads import Pull
from loopwright.features.following.schema.follower import Ending, Follower, Reply, Round
from loopwright.features.publishing.io.remote import BRANCH_MOVED

_SUMMARIES = {"review": "answer a review", "ci": "mend failed CI", "conflict": "merge the base"}
# A person's `continue` reads these again. Nobody is there to give a round what its first run was given.
_PINNED = {*Limits.model_fields, *CommandOptions.model_fields} - {"budget", "daily_budget"}


class Rounds:
    def __init__(self, shared: SharedAdapters) -> None:
        self._store, self._temporal, self._secrets = shared.store, shared.temporal, shared.secrets
        self._followers = Followers(shared.store, shared.temporal, shared.task_queue)

    async def newest_run(self, follower: Follower) -> RunStatus:
        """Return the last run of the branch's chain, which may be the owner's own revision."""
        key = (follower.run and await self._store.find_run(follower.run)) or follower.root
        return await self._store.status(await self._store.newest_revision(key))

    async def begin(self, follower: Follower, spec: Spec, pull: Pull, need: Need) -> None:
        status, newest = follower.status, await self.newest_run(follower)
        last = follower.outrun
        is_again = last and (last.id, last.settles) == (newest.id, need.settles)
        budget = min(spec.options.budget, status.budget - status.cost_usd)
        request = {
            "continues": newest.id,
            "round": "again" if is_again else "new",
            "feedback": need.feedback,
            "context": need.context,
            "rebase": need.cause == "conflict",
            "budget": budget,
            "settings": spec.options.model_dump(mode="json", include=_PINNED),
            "publish": {"pull_request": True, "base": pull.base.ref},
        }
        follower.started += 1
        follower.numbered += len(need.threads)
        follower.round = Round(
            id=f"{slug(follower.run or '')}-round-{follower.started}-{follower.key[:4]}",
            cause=need.cause,
            request=await self._store.put(GoalRequest.model_validate(request)),
            continues=newest.id,
            head=pull.head.sha,
            budget=budget,
            threads=need.threads,
            settles=need.settles,
        )
        status.rounds += 1
        status.runs.append(follower.round.id)
        status.reason = f"{follower.round.id} is working on {need.about}."
        follower.quiet_since = datetime.now(UTC)
        await self._store.put_result(follower.key, follower)  # After a crash, the same run is started.
        await self.tend(follower)

    async def tend(self, follower: Follower) -> None:
        """Start the current round if it has not started, cancel it if following ends, or take in its end."""
        if not (round := follower.round):
            return None
        key = await self._store.find_run(round.id)
        if key and (run := await self._store.status(key)).ended:
            return await self._settle(follower, round, run, key)
        found = await describe(self._temporal, round.id)
        if not key and found and found.ending and (found.first or follower.ending):
            # It was terminated before it had a record, or following ends before it has started.
            lost = RunStatus(id=round.id, status="cancelled", reason=found.ending.reason)
            return await self._settle(follower, round, lost, None)
        if follower.ending:
            await self._followers.cancel(round.id)
        elif not key:
            await self._followers.start_round(round, _SUMMARIES[round.cause])
        return None

    async def _settle(self, follower: Follower, round: Round, run: RunStatus, key: str | None) -> None:
        status = follower.status
        follower.round, follower.quiet_since = None, datetime.now(UTC)
        if not run.has_begun and (await self.newest_run(follower)).id != round.continues:
            status.rounds -= 1  # The owner's own revision came first, so the round is made again after it.
            return
        spec = await self._store.spec(key) if key and run.has_begun else None
        is_pushed = run.status in SUCCESS and any(post.branch == follower.branch for post in run.published)
        pushed = run.commit if is_pushed and run.commit != round.head else None
        secrets = self._secrets(spec.site) if spec and not spec.site.stranger_run else None
        is_outrun = any(BRANCH_MOVED in problem for problem in run.unpublished)
        follower.outrun = round if is_outrun else None
        # What was outrun or cut short stays unhandled, for the next round or for `resume`.
        if follower.ending and not is_pushed and (run.unpublished or run.status == "cancelled"):
            follower.outbox += _cut_short(round, follower.ending)
        elif not is_outrun:
            follower.outbox += replies.after_round(round.threads, run, pushed, secrets)
            follower.handled += round.settles
        follower.replaced_head = round.head if pushed else follower.replaced_head
        follower.is_spent = run.status == "out_of_budget" and round.budget >= status.budget - status.cost_usd
        status.cost_usd += run.cost_usd
        status.reason = f"{run.id} ended as {run.status}{f', and pushed {pushed[:12]}' if pushed else ''}."
        if is_outrun:
            status.reason += " Somebody pushed meanwhile, so it is done again on the new head."
        elif not run.succeeded:
            status.reason += f" {one_line(run.reason, 200)}"
        await self._store.put_result(follower.key, follower)  # Whoever sees a reply may ask for the status.


def _cut_short(round: Round, ending: Ending) -> list[Reply]:
    """These have names of their own, which leaves room for the real replies if following goes on."""
    why = "revision was cancelled" if ending.state == "stopped" else f"pull request was {ending.state} first"
    threads = (each.model_copy(update={"post": f"{each.post}:unmet"}) for each in round.threads)
    return [Reply(to=thread, text=f"Nothing was changed: the {why}.") for thread in threads]
