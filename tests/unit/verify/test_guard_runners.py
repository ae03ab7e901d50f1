"""One row of the table of runners is enough to teach the guard, triage and `init` a new runner."""

import subprocess
import sys
from pathlib import Path


def test_a_new_runner_is_one_row():
    """Modules read the table when they are imported, so the row is added in a new process."""
    line = [sys.executable, "-c", "import test_guard_runners as it; it.add_a_row(); it.use_the_row()"]
    done = subprocess.run(line, cwd=Path(__file__).parent, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr


def add_a_row():
    from loopwright.domain.verify.runners import Runner

    row = Runner(
        "exunit",
        marker="mix.exs",
        usual_check="mix test",
        language="Elixir",
        select=lambda words, tests, known: [*words, *tests] if words[:1] == ["mix"] else None,
        test_files=("*.case",),
        config_files=("mix.exs",),
        command=r"\bmix test\b",
        bail_flag=r"--max-failures\b",
        failure_start=r" +\d+\) test (\w+)",
        failure_end=r"Finished in ",
    )
    sys.modules[Runner.__module__].RUNNERS += (row,)


def use_the_row():
    from loopwright.domain.verify.guard.files import FileTree, Wrappers, is_test
    from loopwright.domain.verify.guard.results import cut_short
    from loopwright.features.triage.logic.commands import only, usual_checks
    from loopwright.features.triage.logic.logs import read_log

    assert is_test("lib/a.case") and Wrappers.find([], FileTree({}, str)).include("mix.exs")
    assert cut_short("mix test && true", "") and cut_short("mix test --max-failures 1", "")
    assert usual_checks([], FileTree({"mix.exs": ""}, str), "") == ["mix test"]
    assert usual_checks(["exunit"], FileTree({}, str), "app") == ["cd app && mix test"]
    assert only("cd app && mix test", ["adds"], []) == "cd app && mix test adds"
    assert only("mix test", ["adds"], []) == "mix test adds"
    log = read_log("  1) test adds\nwrong sum\nFinished in 1s\nmore")
    assert (log.runners, log.messages) == (["exunit"], {"adds": "wrong sum"})
