"""A new kind of run touches only the three places that docs/architecture.md names."""

import json
import os
import shutil

from harness import CHECKOUT, environment, make_repo, run_cold, thrifty_temporal

from loopwright.testing import StandIn

NEW_FILES = {
    "features/shout/__init__.py": "",
    "features/shout/schema.py": """
from typing import Literal
from loopwright.domain.common.names import Activity
from loopwright.domain.runs.requests import RunInput

class ShoutRequest(RunInput):
    workflow = "Shout"
    kind: Literal["shout"] = "shout"

SHOUT = Activity[str, str]("shout")
""",
    "features/shout/kind.py": """
from loopwright.adapters.host.kinds import RunKind
from loopwright.features.shout.schema import ShoutRequest

class ShoutKind(RunKind[ShoutRequest]):
    request_type = ShoutRequest

    def next_step(self, run):
        return "Rest your voice."

KIND = ShoutKind()
""",
    "features/shout/cli.py": """
from loopwright.cli.flags import COMMON_FLAGS, run_flags
from loopwright.cli.start import Starter
from loopwright.features.shout.schema import ShoutRequest

@run_flags(*COMMON_FLAGS, "repo")
def shout(text: str, **flags):
    starter = Starter(flags)
    starter.follow(starter.client.start(ShoutRequest, goal=text, **starter.options))

COMMANDS = {"Start a run": [shout]}
""",
    "workflows/shout.py": """
from temporalio import workflow
from loopwright.domain.runs.status import Ending, RunStatus
from loopwright.features.shout.schema import SHOUT, ShoutRequest
from loopwright.workflows.runtime.calls import call
from loopwright.workflows.runtime.run import RunWorkflow
from loopwright.workflows.runtime.starting import entry_point

@workflow.defn(name=ShoutRequest.workflow)
class ShoutWorkflow(RunWorkflow):
    @entry_point
    async def run(self, request: ShoutRequest) -> RunStatus:
        async def work():
            self.set_answer(await call(SHOUT, request.goal, "shout"))
            return Ending(status="completed", reason="It shouted.")

        return await self.run_once(request, work)

WORKFLOWS = [ShoutWorkflow]
""",
    "activities/shout.py": """
from loopwright.activities.runtime.defining import implements
from loopwright.features.shout.schema import SHOUT

class ShoutActivities:
    def __init__(self, store):
        self._store = store

    @implements(SHOUT)
    async def shout(self, text: str) -> str:
        return await self._store.put(text.upper())

def build_activities(shared):
    return [ShoutActivities(shared.store)]
""",
}


def test_a_new_kind_of_run_needs_no_edit_to_the_core(tmp_path, sandbox_mode):
    package, repo = tmp_path / "source/loopwright", make_repo(tmp_path / "repo")
    shutil.copytree(CHECKOUT / "src/loopwright", package)
    for name, text in NEW_FILES.items():
        (package / name).parent.mkdir(exist_ok=True)
        (package / name).write_text(text)
    own = {"PYTHONPATH": str(package.parent), "LOOPWRIGHT_TEMPORAL_PATH": str(thrifty_temporal())}
    with StandIn("unscripted") as model:
        environ = os.environ | environment(tmp_path / "home", model, sandbox_mode) | own
        try:
            done = run_cold(["shout", "hello", "--json"], repo, environ)
        finally:
            run_cold(["down"], repo, environ)

    assert done.returncode == 0, done.stderr
    status = json.loads(done.stdout)
    assert (status["kind"], status["answer"], status["next_step"]) == ("shout", "HELLO", "Rest your voice.")
