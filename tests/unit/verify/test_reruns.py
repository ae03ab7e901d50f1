"""How often checks run again, and how many run at once."""

import asyncio
import contextlib

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from loopwright.adapters.host.check_slots import CheckSlots, Demand
from loopwright.domain.verify.checks import CheckResult, is_repeatable
from loopwright.domain.verify.reruns import (
    at_once,
    combine_reruns,
    cores_needed,
    overdue_after,
    reruns_due,
    was_crowded_out,
)


def ran(outcome="+", seconds=10, **more):
    """`+` passes, `-` fails, and `~` fails for a lack of cores."""
    facts = {"exit_code": int(outcome != "+"), "crowded_out": int(outcome == "~"), "timed_out": False}
    return CheckResult(command="c", seconds=seconds, excerpt="", output="", **facts | more)


def series(outcomes, seconds=10, reruns=2, was_flaky=False, together=1):
    """Run rounds as they fall due, so many at a time. Returns their number and the combined result."""
    rounds, done = [{"c": ran(each, seconds)} for each in outcomes], 1
    while due := reruns_due(rounds[:done], reruns, was_flaky):
        done += min(due, together)
    return done, combine_reruns(rounds[:done])["c"]


@pytest.mark.parametrize(
    ("results", "seconds", "reruns", "was_flaky", "runs"),
    [
        ("+" * 20, 1, 2, False, 3),
        ("+" * 20, 1, 0, True, 1),
        ("+" * 20, 1, 2, True, 11),
        ("+" * 20, 600, 2, False, 2),
        ("+" * 20, 600, 2, True, 3),
        ("-" * 20, 1, 2, False, 3),
        ("-" * 20, 60, 2, False, 1),
        ("+-+", 1, 2, False, 2),
        ("-+-", 1, 2, False, 2),
    ],
)
def test_reruns_are_spent_where_they_can_matter(results, seconds, reruns, was_flaky, runs):
    done, result = series(results, seconds, reruns, was_flaky)
    assert (done, result.passed, result.flaky) == (runs, "-" not in results, len(set(results)) == 2)


@settings(derandomize=True, max_examples=200, deadline=None)
@given(
    st.text("++++-", min_size=11, max_size=11),
    st.sampled_from([2, 60, 600]),
    st.booleans(),
    st.integers(2, 8),
)
def test_reruns_side_by_side_find_what_they_would_in_turn(outcomes, seconds, was_flaky, together):
    (_, in_turn), (_, beside) = (series(outcomes, seconds, 2, was_flaky, n) for n in (1, together))
    assert (beside.passed, beside.flaky) == (in_turn.passed, in_turn.flaky)


def test_a_rerun_that_was_crowded_out_is_replaced_by_many_and_still_reported():
    done, result = series("+~" + "+" * 20)
    assert (done, result.passed, result.flaky, result.is_unsteady) == (12, True, False, True)
    assert series("+~++-" + "+" * 20)[1].flaky
    assert series("+" + "~" * 20)[1].flaky


def test_only_a_failure_with_less_of_the_machine_than_a_pass_was_crowded_out():
    first = ran(cpu_seconds=10, cpu_wait=0.3)
    assert was_crowded_out(ran("-", cpu_seconds=6, cpu_wait=0.6), first)
    assert was_crowded_out(ran(exit_code=137), first)
    assert not was_crowded_out(ran("-", cpu_seconds=6, cpu_wait=0.4), first)
    assert not was_crowded_out(ran("-", cpu_seconds=10, cpu_wait=0.6), first)
    assert not was_crowded_out(ran("+", cpu_wait=0.9), first)
    assert not was_crowded_out(ran("-", cpu_wait=0.9), ran("-", cpu_seconds=10))
    assert not was_crowded_out(ran("-", cpu_wait=0.9), ran(cpu_seconds=1))
    assert not was_crowded_out(ran(exit_code=137, timed_out=True), first)


@pytest.mark.parametrize(
    ("earlier", "cores", "together", "beside_a_maker"),
    [
        (ran(cpu_seconds=10.4), 1, 8, 4),
        (ran(cpu_seconds=0.1), 0.25, 32, 16),
        (ran(cpu_seconds=0.1, cpu_wait=1), 0.25, 32, 16),
        (ran(cpu_seconds=3, cpu_wait=0.9), 1, 8, 4),
        (ran(cpu_seconds=62), 6.25, 1, 1),
        (ran(cpu_seconds=1e9), 8, 1, 1),
        (ran(seconds=60), 8, 1, 1),
        (ran("-", seconds=0.2), 1, 8, 4),
        (ran("-", seconds=100, timed_out=True), 1, 8, 4),
    ],
)
def test_a_check_is_given_the_cores_that_it_last_used(earlier, cores, together, beside_a_maker):
    assert cores_needed(earlier, 100, 8) == cores
    assert [at_once({"c": earlier}, 100, 8, beside) for beside in (False, True)] == [together, beside_a_maker]


@pytest.mark.parametrize(
    "fault",
    [
        {"timed_out": True},
        {"lacked_room": True},
        {"exit_code": 137},
        {"crowded_out": 1},
        {"not_found": ["c"]},
    ],
)
def test_a_result_that_the_machine_decided_is_not_kept(fault):
    assert is_repeatable(ran("-")) and not is_repeatable(ran("-", **fault))


class Queue:
    """Checks that ask for their turns in the order given, and run until they are ended."""

    def __init__(self, slots):
        self._slots, self._tasks, self.running = slots, {}, []

    async def add(self, **demands):
        self._tasks |= {name: asyncio.create_task(self._run(name, each)) for name, each in demands.items()}
        return await self.end()

    async def end(self, *names):
        for name in names:
            self._tasks.pop(name).cancel()
        for _ in range(3):
            await asyncio.sleep(0)
        return "".join(sorted(self.running))

    async def _run(self, name, demand):
        async with self._slots.turn(demand):
            self.running.append(name)
            with contextlib.suppress(asyncio.CancelledError):
                await asyncio.Event().wait()
            self.running.remove(name)


async def test_checks_are_bounded_by_their_number_and_by_the_cores():
    queue = Queue(CheckSlots(limit=3, cores=2))
    assert await queue.add(**dict.fromkeys("abcd", Demand(0.25))) == "abc"
    assert await queue.add(e=Demand(2), f=Demand(0.25)) == "abc"
    assert await queue.end("a", "b", "c") == "d"
    assert await queue.end("d") == "e"
    assert await queue.end("f", "e") == ""
    assert await queue.add(g=Demand(64)) == "g"
    await queue.end("g")


async def test_a_check_that_hangs_gives_up_its_cores_but_not_its_place():
    queue = Queue(CheckSlots(limit=2, cores=2))
    await queue.add(a=Demand(2, overdue_after=0), b=Demand(1), c=Demand(1))
    assert await queue.end() == "ab"
    await queue.end("a", "b", "c")
    earlier = None, ran(seconds=5), ran(seconds=600), ran("-", seconds=1800, timed_out=True)
    assert list(map(overdue_after, earlier)) == [300, 90, 1800, 300]


async def test_checks_that_reach_outside_take_turns_and_reruns_come_last():
    queue, outside = Queue(CheckSlots(limit=2, cores=8)), Demand(1, reaches_outside=True)
    assert await queue.add(a=outside, b=outside, c=Demand(1)) == "ac"
    assert await queue.add(d=Demand(1, is_rerun=True), e=Demand(1)) == "ac"
    assert await queue.end("c") == "ae"
    assert await queue.end("a") == "be"
    assert await queue.end("b", "e") == "d"
    await queue.end("d")
