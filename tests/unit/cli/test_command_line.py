"""What holds for every command, found by walking the whole command line."""

import json
import re
import shlex
import subprocess
import sys

import pytest
from typer.main import get_command

from loopwright.cli import main
from loopwright.cli.app import app_for


def walk(command, path=()):
    if not hasattr(command, "commands"):
        yield " ".join(path), command
    for name, child in getattr(command, "commands", {}).items():
        yield from walk(child, (*path, name))


COMMANDS = dict(walk(get_command(app_for())))


def having(flag):
    return {name: each for name, command in COMMANDS.items() for each in command.params if flag in each.opts}


def run(home, *words, **environ):
    script = "from loopwright.cli import main; main()"
    command = [sys.executable, "-X", "importtime", "-c", script, *words]
    return subprocess.run(command, env={"HOME": str(home)} | environ, capture_output=True, text=True)


def test_every_command_has_an_example_that_it_accepts():
    for name, command in COMMANDS.items():
        example = re.search(rf"Example: `loopwright {name}\b(.*?)( > \S+)?`", command.help)
        assert example, name
        command.make_context(name, shlex.split(example[1]))


def test_every_flag_and_argument_is_explained():
    assert not [(name, each.name) for name, it in COMMANDS.items() for each in it.params if not each.help]


def test_only_the_worker_and_the_mcp_server_have_no_json():
    assert COMMANDS.keys() - having("--json").keys() == {"worker", "mcp"}


@pytest.mark.parametrize(
    ("flag", "others"),
    [
        *((flag, ()) for flag in ("--json", "--detach", "--connector")),
        ("--limit", ("eval mine",)),
        ("--id", ("eval add",)),
        ("--label", ("worker",)),
        ("--budget", ("extend", "eval benchmark", "eval mine")),
        ("--timeout", ("extend",)),
    ],
)
def test_a_shared_flag_reads_the_same_everywhere(flag, others):
    assert len({(each.metavar, each.help) for name, each in having(flag).items() if name not in others}) == 1


def test_a_command_that_starts_a_run_can_name_limit_and_place_it():
    starters = having("--detach").keys() - {"routine run"}  # a routine's file says these
    assert {"goal", "land", "eval run"} <= starters
    for flag in ("--id", "--budget", "--timeout", "--label"):
        assert starters <= having(flag).keys(), flag


@pytest.mark.parametrize(
    ("words", "said"),
    [("status", "Missing argument"), ("list --limit many", "--limit"), ("report", "Give either")],
)
def test_errors_have_one_shape(words, said, monkeypatch, capsys):
    monkeypatch.setattr(sys, "argv", ["loopwright", *words.split(), "--json"])
    with pytest.raises(SystemExit) as ended:
        main()
    printed = json.loads(capsys.readouterr().out)
    assert (ended.value.code, list(printed)) == (2, ["error"])
    assert said in printed["error"]


@pytest.mark.parametrize("shell", ["bash", "zsh", "fish", None])
def test_completion_and_help_import_nothing_heavy(shell, tmp_path):
    typed = "loopwright mem"
    asking = {"_LOOPWRIGHT_COMPLETE": f"complete_{shell}", "COMP_WORDS": typed, "COMP_CWORD": "1"}
    asking |= {"_TYPER_COMPLETE_ARGS": typed, "_TYPER_COMPLETE_FISH_ACTION": "get-args"}
    result = run(tmp_path, **asking) if shell else run(tmp_path, "--help")
    imported = {line.rpartition("|")[2].strip() for line in result.stderr.splitlines()}
    assert "memory" in result.stdout
    assert "typer" in imported
    assert not imported & {"temporalio", "anthropic", "sqlalchemy", "fastapi", "loopwright.client"}
