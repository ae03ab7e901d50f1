"""Triage from end to end. The classes come from real runs; the fixes come from a scripted model."""

import subprocess
import sys
from pathlib import Path

from harness import commit, git, history_bytes

from loopwright import Client
from loopwright.testing import answer, bash, by_turn

PYTEST = "python -m pytest -q -p no:cacheprovider tests"
# An index on disk stands in for a registry. What `setup` installs is ignored by git, like a .venv.
SETUP = 'mkdir lib && cp "index/$(cat requirements.txt)" lib/greeter.py'
PROJECT = {
    "loopwright.toml": f"setup = '{SETUP}'\n",
    ".gitignore": "lib/\n",
    "pytest.ini": "[pytest]\npythonpath = . lib\naddopts = --disable-plugin-autoload\n",
    "requirements.txt": "greeter==1.0\n",
    "index/greeter==1.0": "def hello():\n    return 'hello'\n",
    "index/greeter==2.0": "def greet():\n    return 'hello'\n",
    "calc.py": "def add(a, b):\n    return a + b\n",
    "tests/test_calc.py": (
        "import pytest\nfrom calc import add\n\n"
        "@pytest.mark.parametrize('n', [1, 2], ids=['one', '$(touch x); it\\'s two'])\n"
        "def test_add(n):\n    assert add(n, n) == 2 * n\n\n"
        "def test_zero():\n    assert add(0, 0) == 0\n"
    ),
    "tests/test_greeting.py": "from greeter import hello\n\ndef test_hello():\n    assert hello()\n",
    "tests/test_outside.py": (
        "import os, pathlib\n\n"
        "def test_race():\n"
        "    mark = pathlib.Path.home() / 'ran'\n"
        "    won = not mark.exists()\n"
        "    mark.touch() if won else mark.unlink()\n"
        "    assert won\n\n"
        "def test_payment():\n    assert os.environ['PAYMENTS_TOKEN']\n\n"
        "def test_big():\n    bytearray(2**60)\n"
    ),
}
SKILL = ".claude/skills/ci-triage/SKILL.md"


async def test_one_failure_of_each_class_is_triaged_rightly(world):
    good = commit(world.repo, PROJECT)
    bumped = commit(world.repo, {"requirements.txt": "greeter==2.0\n"})
    broken = commit(world.repo, {"calc.py": "def add(a, b):\n    return a - b\n"})
    head = commit(world.repo, {"README": "Calc\n"})
    world.script(
        maker=by_turn(bash("sed -i 's/a - b/a + b/' calc.py"), "Done."), distiller=answer({"proposals": []})
    )

    run = await Client().triage(repo=world.repo, checks=[PYTEST], reruns=1, flaky_reruns=1, learn=True)
    status = await run.result()
    assert status.status == "blocked", f"{status.reason}\n{status.answer}"
    found = {each["class"]: each for each in world.json("status", run.id)["failures"]}
    assert {kind: (each["tests"][0], each["action"]) for kind, each in found.items()} == {
        "bug": ("tests/test_calc.py::test_add[$(touch x); it's two]", "fixed"),
        "dependency": ("tests/test_greeting.py", "rolled_back"),
        "flake": ("tests/test_outside.py::test_race", "documented"),
        "env": ("tests/test_outside.py::test_payment", "escalated"),
        "infra": ("tests/test_outside.py::test_big", "escalated"),
    }
    bug, dependency = found["bug"], found["dependency"]
    assert (len(status.failures), len(bug["tests"])) == (5, 2)
    assert (bug["last_good"], bug["first_bad"]) == (bumped, broken)
    assert (dependency["last_good"], dependency["first_bad"]) == (good, bumped)
    assert git(world.repo, "diff", "--name-only", head, bug["branch"]) == "calc.py"
    assert git(world.repo, "diff", "--name-only", head, dependency["branch"]) == "requirements.txt"
    assert len(git(world.repo, "branch", "--list", "loopwright/*").splitlines()) == 2
    assert bug["branch"] in status.answer and "PAYMENTS_TOKEN" in status.answer
    assert bug["branch"] in status.next_step and dependency["branch"] in status.next_step

    assert "Decide by what you can run" in world.requests("maker")[0].system
    skill, state = (world.repo / SKILL).read_text(), (world.repo / "STATE.md").read_text()
    assert "Decide by what you can run" in skill and "test_payment: env" in skill
    assert "test_race: flake" in state and "test_add" not in state
    validator = Path(sys.executable).with_name("agentskills")
    subprocess.run([validator, "validate", (world.repo / SKILL).parent], check=True)
    assert world.worktrees() == []
    assert not any(b"bytearray" in history_bytes(each) for each in await world.histories(run.id))
