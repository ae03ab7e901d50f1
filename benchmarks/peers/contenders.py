"""The three harnesses, each behind the same two calls.

loopwright runs as shipped, with its sandbox, check, verifier and memory, and only its limits on turns and
spend are raised. The peers have no sandbox. pydantic-ai has prompt caching and Temporal's default worker
settings, and it neither continues as new nor stores payloads elsewhere.
"""

import asyncio
import contextlib
import tempfile
import time
from collections.abc import AsyncIterator, Sequence
from pathlib import Path
from typing import Any

from temporalio.client import Client as TemporalClient
from temporalio.client import WorkflowFailureError
from tests.support.harness import CHECK, FILES, World, make_repo

from benchmarks.peers.install import python_of
from benchmarks.peers.processes import Child, child
from benchmarks.peers.task import Task, pages
from loopwright import Client
from loopwright.client import RunHandle
from loopwright.domain.common.errors import LoopwrightError

OURS, PYDANTIC_AI, MINI = "loopwright", "pydantic-ai", "mini-swe-agent"
_QUEUE = "peer"
_LOOK_SECONDS = 5
_PATIENCE_SECONDS = 180
_OFFLINE = {
    "DO_NOT_TRACK": "1",
    "HF_HUB_OFFLINE": "1",
    "LITELLM_LOCAL_ANTHROPIC_BETA_HEADERS": "True",
    "LITELLM_LOCAL_AUTOROUTER_PRESETS": "True",
    "LITELLM_LOCAL_BLOG_POSTS": "True",
    "LITELLM_LOCAL_MODEL_COST_MAP": "True",
    "LITELLM_LOCAL_POLICY_TEMPLATES": "True",
    "MSWEA_SILENT_STARTUP": "1",
    "PYDANTIC_AI_NO_BANNER": "1",
    "PYDANTIC_AI_NO_VERSION_CHECK": "1",
}


class Contender:
    """A task's name is also the id of its workflow, if it has one."""

    name: str

    def __init__(self, world: World, pid: int) -> None:
        self.world, self.pid = world, pid

    async def do(self, tasks: Sequence[Task]) -> list[dict[str, Any]]:
        """Run the tasks at once to their ends. Returns the stand-in's notes, once they prove the work."""
        work = asyncio.gather(*map(self._run, tasks))
        try:
            heard = time.perf_counter()
            while not (await asyncio.wait([work], timeout=_LOOK_SECONDS))[0]:
                # A harness may retry for ever, so rejections and silence are looked for here.
                heard = max(heard, *(self.world.model.notes(task)["replied"] for task in tasks))
                if time.perf_counter() - heard > _PATIENCE_SECONDS:
                    raise LoopwrightError(
                        f"{self._log()[-3000:]}\n{self.name} has asked the model nothing for "
                        f"{_PATIENCE_SECONDS} s. Its log ends as above."
                    )
                self._require_alive()
            work.result()
        finally:
            work.cancel()
            await asyncio.gather(work, return_exceptions=True)
        notes = [self.world.model.notes(task) for task in tasks]
        for task, noted in zip(tasks, notes, strict=True):
            if len(noted["gaps"]) != task.turns:
                raise LoopwrightError(f"{self.name} ended after {len(noted['gaps'])} of {task.turns} turns.")
        return notes

    async def _run(self, task: Task) -> None:
        raise NotImplementedError

    def _log(self) -> str:
        raise NotImplementedError

    def _require_alive(self) -> None:
        if not self.world.stack.server.alive():
            raise LoopwrightError("The Temporal server stopped. Try a smaller size.")


class Loopwright(Contender):
    """Goals as shipped: sandbox, checks, verifier and memory."""

    name = OURS

    def __init__(self, world: World, temporal: TemporalClient, repo: Path) -> None:
        super().__init__(world, world.stack.find().worker_pid)
        self.client, self.repo, self._temporal = Client(), repo, temporal

    async def start(self, task: Task) -> RunHandle:
        # The default limits would stop a task of this length, or a crowd of them. Nothing else is changed.
        limits = {"max_turns": task.turns + 10, "budget": 1000, "daily_budget": 100_000}
        return await self.client.goal(task.text, id=task.name, repo=self.repo, checks=[CHECK], **limits)

    async def _run(self, task: Task) -> None:
        run = await self.start(task)
        await self._temporal.get_workflow_handle(run.id).result()  # as for the peer: polling would add load
        status = await run.status()
        if (status.status, status.iterations) != ("verified", task.setbacks + 1):
            raise LoopwrightError(
                f"A goal ended as {status.status} in iteration {status.iterations}. {status.reason}"
            )

    def _log(self) -> str:
        return self.world.stack.worker.log.read_text(errors="replace")

    def _require_alive(self) -> None:
        if not self.world.stack.find():
            raise LoopwrightError("loopwright's stack stopped. Try a smaller size.")


class PydanticAI(Contender):
    name = PYDANTIC_AI

    def __init__(self, world: World, temporal: TemporalClient, worker: Child) -> None:
        super().__init__(world, worker.pid)
        self._temporal, self._worker = temporal, worker

    async def _run(self, task: Task) -> None:
        try:
            await self._temporal.execute_workflow("PeerAgent", task.text, id=task.name, task_queue=_QUEUE)
        except WorkflowFailureError as error:
            raise LoopwrightError(f"{self.name} did not finish: {error.cause}. Try fewer turns.") from None

    def _log(self) -> str:
        return self._worker.log()

    def _require_alive(self) -> None:
        super()._require_alive()
        self._worker.require_alive()


class Mini(Contender):
    name = MINI

    def __init__(self, world: World, process: Child) -> None:
        super().__init__(world, process.pid)
        self._process = process

    async def _run(self, task: Task) -> None:
        if (ending := await asyncio.to_thread(self._process.ask, task.text)) != "Submitted":
            raise LoopwrightError(f"{self.name} ended as {ending}.")

    def _log(self) -> str:
        return self._process.log()


def new_repo(world: World, turns: int) -> Path:
    folder = Path(tempfile.mkdtemp(dir=world.home.parent)) / "repo"
    return make_repo(folder, FILES | {"pages.txt": pages(turns)})


async def ours(world: World, turns: int) -> Loopwright:
    return Loopwright(world, await world.temporal(), new_repo(world, turns))


@contextlib.asynccontextmanager
async def contender(name: str, world: World, turns: int) -> AsyncIterator[Contender]:
    """Ready for tasks of up to so many turns, in a repository of its own."""
    if name == OURS:
        yield await ours(world, turns)
        return
    repo, python = new_repo(world, turns), python_of(name)
    env = _OFFLINE | {"ANTHROPIC_API_KEY": world.model.api_key, "ANTHROPIC_BASE_URL": world.model.url}
    if name == MINI:
        with child(python, "mini_agent", cwd=repo, env=env) as process:
            yield Mini(world, process)
    else:
        with child(
            python, "pydantic_worker", world.stack.find().address, _QUEUE, cwd=repo, env=env
        ) as worker:
            yield PydanticAI(world, await world.temporal(), worker)
