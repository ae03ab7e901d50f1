"""What must hold of every run, whatever struck it."""

from collections import Counter
from collections.abc import Callable
from dataclasses import dataclass, field

from benchmarks.chaos.model import Model, Tally
from benchmarks.chaos.work import Job, Work
from benchmarks.rig import Figure, progress

IN_FLIGHT = 1.0
"""A call that was admitted before a run ended may reach the model this many seconds after."""
LAST_STEPS = 60.0
_CAUSES = {
    "cancel": ("cancelled", "cancelled"),
    "terminate": ("error", "terminated"),
    "reset": ("cancelled", "reset"),
}


@dataclass
class Timeline:
    stood_still: list[tuple[float, float]] = field(default_factory=list)
    """In these spans the worker, the server or the store could do nothing."""

    def able_to_work(self, start: float, end: float) -> float:
        return end - start - sum(max(min(end, b) - max(start, a), 0) for a, b in self.stood_still)


def judge(work: Work, undisturbed: list[Job], model: Model, timeline: Timeline) -> list[Figure]:
    ended = [job for job in work.jobs if job.status]
    usual = {(job.kind, job.plan): _result(job) for job in undisturbed if job.status}

    def tallies(job: Job) -> list[Tally]:
        return [tally for name, tally in model.tallies.items() if job.owns(name)]

    def count(name: str, how_many: Callable[[Job], int]) -> Figure:
        for job in filter(how_many, ended):
            progress(
                f"{name}: {job.name} ({job.id}), after {job.control or 'no control'}: {job.status.reason}"
            )
        return Figure(name, sum(map(how_many, ended)), at_most=0)

    def has_a_false_ending(job: Job) -> bool:
        status, (expected, word) = job.status, _CAUSES.get(job.control, ("", ""))
        was_stopped = status.status == expected and word in status.reason
        return not (was_stopped or (status.status == job.plan and _result(job) == usual[job.kind, job.plan]))

    def late_calls(job: Job) -> int:
        end = job.controlled_at if job.control in ("terminate", "reset") else job.status.ended_at.timestamp()
        return sum(at > end + IN_FLIGHT for tally in tallies(job) for at in tally.asked_at)

    def lost_commands(job: Job) -> int:
        return sum(serial not in job.ran for tally in tallies(job) for serial in tally.finished.values())

    def bought_again(job: Job) -> int:
        """A reply whose command ran had been recorded, so its prompt must not be asked again."""
        given = (serials for tally in tallies(job) for serials in tally.issued.values())
        return sum(serial in job.ran for serials in given for serial in serials[:-1])

    def past_the_limit(job: Job) -> float:
        """A run that reaches its time limit gets as long again to distill."""
        span = job.status.started_at.timestamp(), job.status.ended_at.timestamp()
        return timeline.able_to_work(*span) - 2 * job.status.limits.timeout

    stops = [
        timeline.able_to_work(job.controlled_at, job.status.ended_at.timestamp())
        for job in ended
        if job.control
    ]
    kinds = Counter(job.kind for job in work.jobs)
    return [
        Figure("Goals", kinds["goal"]),
        Figure("Fan-outs", kinds["fanout"]),
        Figure("Events acknowledged", kinds["event"]),
        Figure("Events refused to their sender", work.refused_events),
        Figure("Runs that never ended, or whose work was never saved", len(work.live), at_most=0),
        count(
            "Runs open past their limits",
            lambda job: job.status.has_begun and past_the_limit(job) > LAST_STEPS,
        ),
        Figure(
            "Seconds from a cancel, terminate or reset to the end, worst",
            max(stops or [0]),
            at_most=LAST_STEPS,
        ),
        count("Model calls after a run's end", late_calls),
        count("Acknowledged events that got no run", lambda job: not (job.status.has_begun or job.control)),
        Figure("Commands run", sum(job.ran.total() for job in ended)),
        count("Commands run twice", lambda job: job.ran.total() - len(job.ran)),
        count("Finished commands missing from the saved work", lost_commands),
        count("Recorded replies bought again", bought_again),
        count("Endings that do not name their true cause", has_a_false_ending),
        Figure("Makers stopped for filling the disk, and told so", model.fills_stopped),
    ]


def _result(job: Job) -> object:
    """How far a run gets before its time limit depends on the faults, so only its ending is compared."""
    return job.plan if job.plan == "timed_out" else (job.status.iterations, job.work)
