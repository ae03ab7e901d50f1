"""Real workflows and real activities on a worker inside the test, where `Client` can start runs."""

import asyncio
import contextlib
import functools
import json
from unittest import mock

from in_process import run_here
from worker_parts import argument_types
from workflow_harness import Flow

from loopwright.adapters.stack.launcher import Stack, StackInfo
from loopwright.testing import roles


class RealFlow(Flow):
    def use(self, activities):
        """Serve these real activities in place of all the fakes."""
        self.activities = activities
        self.home, self.repo, self.model = activities.home, activities.repo, activities.model

        async def open_run(opening):
            opened = await activities.call("open_run", opening)
            opened.run.queue = self.queue
            return opened

        self.fake(**{name: functools.partial(activities.call, name) for name in argument_types()})
        self.fake(open_run=open_run)

    def as_the_stack(self):
        """Within this block, clients start their runs here."""
        address = self.client.service_client.config.target_host
        info = StackInfo(address=address, namespace="default", task_queue=self.queue, has_key=True)
        return mock.patch.multiple(
            Stack, find=lambda *_: info, up=lambda *_: info, admit=lambda *_: contextlib.nullcontext()
        )

    def script(self, **by_role):
        self.model.script = roles(**by_role)

    def show(self, status, path):
        return self.activities.show(status, path)

    def worktrees(self):
        return sorted(path.name for path in (self.home / "worktrees").glob("*"))

    async def recorded(self, key):
        return await self.activities.status(key)

    async def cli(self, *arguments, env=None):
        return await asyncio.to_thread(run_here, self.repo, *arguments, env=env)

    async def json(self, *arguments):
        return json.loads((await self.cli(*arguments, "--json")).stdout)
