"""The commands of the tutorial and the README, typed into `loopwright tutorial`. The model is scripted."""

import os
import re
import subprocess
import sys

from harness import CHECKOUT, thrifty_temporal

from loopwright.testing import tutorial

UNKNOWN_GOAL = 'loopwright goal "Something else" --no-check || echo "exit $?"'


def transcript(page):
    """Return each command of the page's console blocks, with the lines that the page says it prints."""
    text = "".join(re.findall(r"(?ms)^```console\n(.*?)^```", (CHECKOUT / page).read_text()))
    return [part.splitlines() for part in re.split(r"(?m)^\$ ", text)[1:]]


def pattern_of(line):
    """Times, costs and commit ids differ between runs, and an ellipsis stands for any text."""
    parts = re.split(
        r"…|\d\d:\d\d:\d\d|\$[\d.]+|\b[\d.]+s\b|\b[0-9a-f]{7,}\b|\d{4}-\d\d-\d\d(?=\))", line.strip()
    )
    return ".*".join(map(re.escape, parts))


def test_the_commands_print_what_the_pages_show(tmp_path, bwrap):
    steps = transcript("docs/tutorial.md")
    commands = [command for command, *_ in steps]
    assert commands == list(tutorial.COMMANDS)
    script = "".join(f"echo '@@@'\n{command} </dev/null\n" for command in commands)
    environ = {name: os.environ.get(name, "") for name in ("PATH", "PYTHONPATH", "LOOPWRIGHT_CACHE")} | {
        "HOME": str(tmp_path),
        "TMPDIR": str(tmp_path),
        "LANG": "C.UTF-8",
        "LOOPWRIGHT_TEMPORAL_PATH": str(thrifty_temporal()),
    }

    done = subprocess.run(
        [sys.executable, "-m", "loopwright", "tutorial"],
        input=f"set -e; exec 2>&1\n{script}echo '@@@'\n{UNKNOWN_GOAL} </dev/null\n",
        env=environ,
        capture_output=True,
        text=True,
    )

    assert done.returncode == 0 and "SCRIPTED" in done.stderr, done.stdout + done.stderr
    *outputs, unknown = done.stdout.split("@@@\n")[1:]
    printed = dict(zip(commands, outputs, strict=True))
    for command, *shown in [*steps, *transcript("README.md")]:
        for line in shown:
            assert re.search(pattern_of(line), printed[command]), f"{line}\nis not in\n{printed[command]}"
    assert "knows only the tutorial's goals" in unknown and "exit 1" in unknown
