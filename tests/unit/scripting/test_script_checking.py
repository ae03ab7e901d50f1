"""A script is refused for a line that must fail, and for nothing else."""

from pathlib import Path

import pytest
from script_host import play
from temporalio.exceptions import ApplicationError

from loopwright.features.scripting.io.checking import faults
from loopwright.features.scripting.schema import ScriptRequest
from loopwright.features.scripting.service import named_scripts

FIRST = 'fix = await goal("Fix it")\n'
TYPOS = {
    "prnit(fix)": "`prnit`",
    "fix.comit": "`comit`",
    'await goal("More", check=["true"])': "`check`",
    'await agent("More", tier="grder")': "'grder'",
    'goal("More").status': "`status`",
    'await phase("end")': "not awaitable",
    "import requests": "'requests'",
    "import json; json.dumsp(1)": "`dumsp`",
    'args["pth"]': "--arg pth=",
    "def more(): yield 1": "yield",
    "print(fix": "SyntaxError",
}
VALID = """
best = None
for _ in range(2):
    best = await goal("Again")
count: int = "wrongly annotated"
class Box:
    pass
box = Box()
box.size = list(map(str, [1]))
def remember():
    global late
    late = getattr(box, "size")
remember()
try:
    import yaml
except ImportError:
    yaml = None
mixed = {"number": 1, "items": []}
mixed["items"].append(mixed["number"] + 1)
extra = args["extra"] if args.get("extra") else args["path"]
[best.commit, box.size, late, mixed, extra]
"""


@pytest.mark.parametrize("line", TYPOS)
def test_a_typo_on_the_last_line_is_found(line):
    (fault,) = faults(FIRST + line, ["path"])
    assert fault.startswith("line 2: ") and TYPOS[line] in fault


async def test_a_script_that_runs_is_not_refused_for_its_types():
    assert (await play(VALID, args={"path": "a"})).status == "completed"
    assert faults(VALID, ["path"]) == []
    assert faults(VALID, ["path"], strict=True)


def test_the_shipped_scripts_pass():
    for source in named_scripts(Path("/")).values():
        assert faults(source, ["task", "items", "actions", "until", "goals"]) == []


async def test_the_worker_refuses_a_script_that_came_past_the_client(activities):
    with pytest.raises(ApplicationError, match="would fail at line 2: Name `prnit`"):
        await activities.open(kind=ScriptRequest, script=f"{FIRST}prnit(fix)")
