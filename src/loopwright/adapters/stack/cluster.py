"""A Temporal cluster that someone else runs, in place of the embedded stack."""

import contextlib
import os
import time
from collections.abc import Mapping
from functools import cached_property

from sqlalchemy import make_url

from loopwright.adapters.stack.launcher import TASK_QUEUE, Stack, StackInfo
from loopwright.adapters.stack.tools import Progress
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.hosts import Hosts
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import Access
from loopwright.domain.runs.hosts import SILENT_AFTER
from loopwright.settings import Settings

_CHOOSES_A_CLUSTER = ("TEMPORAL_ADDRESS", "TEMPORAL_PROFILE", "TEMPORAL_CONFIG_FILE")


def stack_for(settings: Settings, environ: Mapping[str, str] | None = None) -> Stack:
    if any((os.environ if environ is None else environ).get(name) for name in _CHOOSES_A_CLUSTER):
        return Cluster(settings, environ)
    if settings.database_url:
        raise LoopwrightError("`database_url` is for a fleet. Set TEMPORAL_ADDRESS too, or unset it.")
    return Stack(settings, environ)


class Cluster(Stack):
    """loopwright starts nothing on a cluster. The store says whether a worker is there."""

    is_embedded = False
    absence = "No worker is running; `loopwright worker` starts one."

    def find(self) -> StackInfo | None:
        return self.up() if self.hosts(since=time.time() - SILENT_AFTER) else None

    def hosts(self, since: float) -> list[str]:
        return [host.queue for host in self._store.peek(Hosts.all) or [] if host.seen > since]

    def up(self, progress: Progress | None = None, restart: bool = False) -> StackInfo:
        if restart:
            raise LoopwrightError(
                "With a cluster, stop each worker and start it again with `loopwright worker`."
            )
        return self._info

    def admit(self, progress: Progress | None = None) -> contextlib.AbstractContextManager[object]:
        """A fleet's runs use its workers' credentials, of which a client knows nothing."""
        return contextlib.nullcontext()

    def require_keys(self, models: Mapping[str, Access]) -> None:
        """A fleet's worker checks its own, as it opens the run."""

    def reach(self, progress: Progress | None = None) -> StackInfo:
        return self._info

    def revive(self, progress: Progress | None = None) -> StackInfo | None:
        return None

    def down(self) -> None:
        raise LoopwrightError("With a cluster there is no stack to stop. Send a worker SIGTERM to drain it.")

    def ports(self) -> list[int]:
        suffix = self._profile[0].rpartition(":")[2]
        ports = [int(suffix)] if suffix.isdigit() else [80, 443]  # The SDK dials a URL.
        if self._settings.database_url:
            url = make_url(self._settings.database_url)
            # libpq also takes ports from the query, where each host may have its own, and from PGPORT.
            hosts, more = (url.normalized_query.get(name, ()) for name in ("host", "port"))
            named = [str(url.port or ""), *more, *(host.rpartition(":")[2] for host in hosts if ":" in host)]
            listed = ",".join(filter(None, named)) or self._environ.get("PGPORT") or "5432"
            ports += map(int, filter(str.isdigit, listed.split(",")))
        return ports

    def take_over(self, progress: Progress | None = None) -> str:
        address = self._profile[0]
        self.hold_home(address)
        return address

    def hold_home(self, address: str) -> int:
        """Claim the home's worker slot, and return the descriptor of its lock."""
        with self._launching():
            if worker := self.worker.alive():
                raise LoopwrightError(
                    f"This home has a worker (pid {worker.pid}). Give each its own LOOPWRIGHT_HOME."
                )
            return self._claim_worker(address)

    def task_queue(self, store: str) -> str:
        """Name the queue after the store, so that another store's workers never take its tasks."""
        return f"{TASK_QUEUE}-{store}"

    @cached_property
    def _info(self) -> StackInfo:
        if not (store := self._store.peek(Hosts.store_id)):
            raise LoopwrightError("No worker has served this store yet. Start `loopwright worker`.")
        address, namespace = self._profile
        return StackInfo(
            address=address, namespace=namespace, task_queue=self.task_queue(store), has_key=True
        )

    @cached_property
    def _profile(self) -> tuple[str, str]:
        from temporalio.envconfig import ClientConfigProfile

        try:
            profile = ClientConfigProfile.load(override_env_vars=dict(self._environ))
        except RuntimeError as error:
            raise LoopwrightError(f"Temporal's configuration cannot be read: {error}. Correct it.") from None
        if not profile.address:
            raise LoopwrightError("Temporal's profile has no address. Add one, or set TEMPORAL_ADDRESS.")
        return profile.address, profile.namespace or "default"

    @cached_property
    def _store(self) -> Store:
        return Store(self._home, self._settings.database_url)
