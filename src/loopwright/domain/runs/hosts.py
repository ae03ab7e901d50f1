"""Which host holds a run's worktrees, and when the run moves to another."""

from dataclasses import dataclass

from loopwright.domain.common.base import Record

SILENT_AFTER = 15.0
"""A host that has been silent for more seconds than this gets no new run."""


@dataclass(frozen=True)
class HostRow:
    queue: str
    labels: list[str]
    seen: float
    draining: bool
    runs: int


class HostRoute(Record):
    """The route to a run's host. Workflows pass it around as text, in `Run.queue`."""

    queue: str
    placement: str = ""
    """The key of the run whose placement this is. Empty if only this host has the repository."""
    patience: float = 0
    """The seconds of silence after which the run moves to another host."""

    @classmethod
    def read(cls, text: str) -> "HostRoute":
        queue, *rest = text.split(" ")
        return cls(queue=queue, placement=rest[0], patience=float(rest[1])) if rest else cls(queue=queue)

    def __str__(self) -> str:
        return f"{self.queue} {self.placement} {self.patience:g}" if self.placement else self.queue


class Placement(Record):
    queue: str
    label: str | None
    epoch: int
    """How often it has moved."""
    moved_at: float


def silent_host(queue: str) -> str:
    return f"The worker that holds the run, {queue}, does not answer. Start it again."


def fit(hosts: list[HostRow], label: str | None, now: float) -> list[HostRow]:
    """Return the hosts that could take a run, the least busy first."""
    able = (h for h in hosts if now - h.seen < SILENT_AFTER and not h.draining)
    return sorted((h for h in able if label in (None, *h.labels)), key=lambda host: (host.runs, host.queue))


def successor(hosts: list[HostRow], placed: Placement, timeout: float, now: float) -> str | None:
    """Return another host for the run, if its own has been silent for too long."""
    if any(host.queue == placed.queue and now - host.seen < timeout for host in hosts):
        return None
    return next((host.queue for host in fit(hosts, placed.label, now) if host.queue != placed.queue), None)
