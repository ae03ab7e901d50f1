"""Bounds the checks that run at once on this host, by their number and by the cores that they keep busy."""

import asyncio
import contextlib
import math
import os
import re
import time
from collections.abc import AsyncIterator, Callable
from dataclasses import dataclass, field, replace
from pathlib import Path

import psutil

_CPU_QUOTA, _CPU_PRESSURE = Path("/sys/fs/cgroup/cpu.max"), Path("/proc/pressure/cpu")


@dataclass(frozen=True)
class Demand:
    cores: float
    reaches_outside: bool = False
    """Two such checks could meet at a port, a database or a device, so they take turns."""
    is_rerun: bool = False
    """Reruns come last, since an agent can work while they run."""
    overdue_after: float | None = None
    """After so many seconds it gives up its cores, so that one that hangs does not stop every other run."""


@dataclass(eq=False)
class _Ticket:
    demand: Demand
    admitted: asyncio.Event = field(default_factory=asyncio.Event)


class CheckSlots:
    def __init__(self, limit: int | None = None, cores: int | None = None) -> None:
        self.cores = cores or usable_cores()
        self._limit = limit or 2 * self.cores
        self._tickets: list[_Ticket] = []

    @contextlib.asynccontextmanager
    async def turn(self, demand: Demand) -> AsyncIterator[None]:
        self._tickets.append(ticket := _Ticket(demand))
        timer = None
        try:
            self._admit()
            await ticket.admitted.wait()
            if demand.overdue_after is not None:
                timer = asyncio.get_running_loop().call_later(demand.overdue_after, self._free_cores, ticket)
            yield
        finally:
            if timer:
                timer.cancel()
            self._tickets.remove(ticket)
            self._admit()

    def _free_cores(self, ticket: _Ticket) -> None:
        ticket.demand = replace(ticket.demand, cores=0)
        self._admit()

    def _admit(self) -> None:
        running = [each.demand for each in self._tickets if each.admitted.is_set()]
        waiting = (each for each in self._tickets if not each.admitted.is_set())
        for ticket in sorted(waiting, key=lambda each: each.demand.is_rerun):
            if ticket.demand.reaches_outside and any(each.reaches_outside for each in running):
                continue
            cores = sum(each.cores for each in (*running, ticket.demand))
            if running and (len(running) >= self._limit or cores > self.cores):
                return  # Letting smaller checks pass could keep this one waiting for ever.
            running.append(ticket.demand)
            ticket.admitted.set()


def usable_cores() -> int:
    """Count the cores that this process may use, which in a container are fewer than the machine's."""
    cores = len(os.sched_getaffinity(0)) if psutil.LINUX else os.cpu_count() or 1
    with contextlib.suppress(OSError, ValueError):
        quota, period = map(int, _CPU_QUOTA.read_text().split())
        return min(cores, math.ceil(quota / period))
    return cores


def watch_cpu_wait() -> Callable[[], float]:
    """Return a function that gives the share of the time since now in which processes waited for a core."""
    began, waited = time.monotonic(), _seconds_waited()
    return lambda: round((_seconds_waited() - waited) / max(time.monotonic() - began, 1), 2)


def _seconds_waited() -> float:
    with contextlib.suppress(OSError):  # Only Linux keeps this count.
        return int(re.findall(r"total=(\d+)", _CPU_PRESSURE.read_text())[0]) / 1e6
    return 0
