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
MISTAKES = {
    'for p in args["paths"]: print(p)': "--arg paths=",
    'await parallel([agent(p) for p in args["paths"]])': "--arg paths=",
    'if args["deep"] or fix: print(1)': "--arg deep=",
    "args.path": "`path`",
    'for p in "ab": await agent(p, tier="opus")': "'opus'",
    '[agent(p, role="maker") for p in "ab"]': "'maker'",
    'if fix: await verify(fix, checks="ls")': "`checks`",
    'await goal("More", checks=f"ls {fix}")': "`checks`",
    'await run(["ls"])': "`command`",
    'fix["commit"]': "indexed",
    "for gap in fix: print(gap)": "looped over",
    '"It gave " + fix': "added",
    "await fix": "not awaitable",
    'rs = await parallel([goal("a")]); rs[0].comit': "`comit`",
    'rs = await parallel([goal(p) for p in "ab"]); [r.comit for r in rs]': "`comit`",
    'a, b = await parallel([agent("a"), agent("b")]); b.comit': "`comit`",
    'rs = await parallel([goal("a")]); rs.commit': "`commit`",
    'open("x")': "no files",
    "import time; time.sleep(1)": "cannot sleep",
}
RUNS = [
    'state = {"best": None}\nasync def f(): state["best"] = await goal("x")\nawait f()\nstate["best"].commit',
    'state = {"n": 0}\ndef f(): state["n"] = "a"\nf()\nstate["n"].upper() + state["n"]',
    '"""Doc."""\nfrom __future__ import annotations\ndef f(x: Later) -> "Never": return x\nf(1)',
    "from __future__ import annotations\n1",
    "from typing import TYPE_CHECKING\nif TYPE_CHECKING:\n    import requests",
    'def f(x: int) -> int: return x.upper()\nf("a").lower()',
    FIRST + 'fix.foo if hasattr(fix, "foo") else 1',
    FIRST + 'def plain(x): return isinstance(x, dict)\nfix["commit"] if plain(fix) else fix.commit',
    FIRST + 'def f(): return fix["commit"]\ntry: f()\nexcept TypeError: pass',
    FIRST + 'fix = {"commit": fix.commit}\nfix["commit"]',
    FIRST + 'def f(fix): return fix["a"]\nf({"a": "%s" % fix})',
    'rs = await parallel([goal("a")])\ndef f(x): x[0] = {"a": 1}\nf(rs)\nrs[0]["a"]',
    'rs = await parallel([agent("a")])\nrs[0].upper() + rs[0][0] + rs[:1].pop()',
    'rows = [["a"]]\nrows[0].append({})\nrows[0][1].keys()',
    'exec("late = 1")\nlate',
    'try: await agent("a", tier="opus")\nexcept ValueError: pass',
    'def open(x): return x\ndef agent(tier): return tier\nopen(agent(tier="opus"))',
    'await goal("a", checks=("ls",), max_iterations="3", tier=None, phase=0)',
    'for p in []: args["no"]\n[args["no"] for p in []], 1 or args["no"], 2 < 1 < args["no"]',
    'if "no" not in args: return 1\nargs["no"]',
]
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


@pytest.mark.parametrize("line", MISTAKES)
async def test_a_line_that_must_fail_is_found(line):
    assert (await play(FIRST + line, args={"path": "a"})).status == "error"
    (fault,) = faults(FIRST + line, ["path"])
    assert fault.startswith("line 2: ") and MISTAKES[line] in fault


@pytest.mark.parametrize("source", RUNS)
async def test_a_script_that_runs_is_not_refused(source):
    assert (await play(source)).status == "completed"
    assert faults(source, []) == []


def test_lines_are_counted_past_a_future_import():
    assert faults("from __future__ import annotations\nprnit(1)", [])[0].startswith("line 2: ")


async def test_a_failure_is_a_whole_sentence():
    assert (await play('raise ValueError("No good")')).reason.endswith("ValueError: No good.")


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


def test_a_maker_is_no_other_kind_of_agent():
    (fault,) = faults("await agent('x', maker='codex', role='planner')", [])
    assert "takes no `role`" in fault
