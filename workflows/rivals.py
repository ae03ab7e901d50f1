"""Several attempts at one goal, of which the best is kept."""

from loopwright.activities.planning import Planning
from loopwright.domain.status import Ending
from loopwright.domain.text import plural
from loopwright.domain.tickets import Outcome, Ticket
from loopwright.workflows.calls import call, together
from loopwright.workflows.root import Root
from loopwright.workflows.tree import Tree


async def compete(root: Root) -> Ending:
    tree, opened = Tree(root), root.state.opened
    root.note("step", plural(opened.attempts, "attempt"))
    request = await call(Planning.ask_for_a_rival, opened.run.key, "brief the attempts")

    async def attempt(number: int) -> Outcome:
        ticket = Ticket(name=f"attempt-{number}", kind="goal", request=request, phase="attempts")
        outcome = await tree.run(ticket, f"attempt {number} of {opened.attempts}")
        root.note("verdict", f"attempt {number}: {outcome.status}")
        return outcome

    outcomes = await together(attempt(number) for number in range(1, opened.attempts + 1))
    best = outcomes[
        await call(Planning.pick_best, [each.key for each in outcomes], "pick the best", opened.run.queue)
    ]
    root.state.status.iterations = best.iterations
    await tree.adopt(best.commit, best)
    passed = f"{sum(each.succeeded for each in outcomes)} of {len(outcomes)} attempts passed"
    reason = f"{passed}; attempt {outcomes.index(best) + 1} is kept. {best.reason}"
    return await root.accepted(Ending(status=best.status, reason=reason))
