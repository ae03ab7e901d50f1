"""What holds for every command, found by walking the whole command line."""

import json
import os
import re
import shlex
import subprocess
import sys

import pytest
from typer.main import get_command
from typer.testing import CliRunner

from loopwright.adapters.llm.probe import MOST_SPEND
from loopwright.cli import main
from loopwright.cli.app import app_for
from loopwright.cli.flags import GUARD_FLAGS
from loopwright.domain.common.base import as_seconds, parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.models import to_dollars
from loopwright.domain.runs.options import Options
from loopwright.domain.verify.scenes import Scene
from loopwright.features.evals.io.suites import USUAL_SUITE
from loopwright.features.evals.schema.workflow import EvaluateRequest
from loopwright.features.evals.service.mining import USUAL_BUDGET, USUAL_LIMIT
from loopwright.features.experiments.schema.workflow import OptimizeRequest
from loopwright.features.triage.schema.workflow import TriageRequest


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


def test_only_commands_that_print_no_data_have_no_json():
    assert COMMANDS.keys() - having("--json").keys() == {"worker", "mcp", "tutorial"}


def test_a_flag_that_can_be_repeated_says_so():
    repeatable = [each for it in COMMANDS.values() for each in it.params if each.multiple]
    assert not [each.opts for each in repeatable if not re.search("(?i)repeatable|several", each.help)]


def test_a_revision_takes_the_guard_flags_of_a_goal():
    assert all({"goal", "continue"} <= having(f"--{name.replace('_', '-')}").keys() for name in GUARD_FLAGS)


def test_a_bad_duration_has_one_wording():
    with pytest.raises(LoopwrightError) as alone:
        as_seconds("soon")
    with pytest.raises(LoopwrightError) as in_a_request:
        parse(Options, timeout="soon")
    assert str(alone.value) in str(in_a_request.value)


def test_every_duration_is_named_as_one():
    flags = ("--timeout", "--metric-timeout", "--since", "--older-than")
    assert {each.metavar for flag in flags for each in having(flag).values()} == {"DURATION"}


@pytest.mark.parametrize(
    ("words", "usage"),
    [("", "COMMAND [ARGS]..."), ("continue", "{ID} [FEEDBACK]"), ("memory approve", "[ID]...")],
)
def test_help_shows_no_value_for_a_switch_and_no_doubled_brackets(words, usage):
    shown = CliRunner().invoke(app_for(words.split()), [*words.split(), "--help"]).output
    assert not re.search("<(bool|str|list)", shown)
    assert re.search(r"\[OPTIONS\] (.*\S)", shown)[1] == usage


def test_a_figure_that_help_gives_as_a_default_is_the_real_one():
    requests = {"optimize": OptimizeRequest, "triage": TriageRequest}
    for name, command in COMMANDS.items():
        models = (requests.get(name, EvaluateRequest), Options, Scene)
        for each in command.params:
            if not (said := re.search(r"(?i)by default \$?([\d/]\w*(\.\d+)?)", each.help)):
                continue
            defaults = (it.model_fields[each.name].default for it in models if each.name in it.model_fields)
            real = next(default for default in defaults if default is not None)
            if isinstance(real, int | float):
                assert (as_seconds if each.metavar == "DURATION" else float)(said[1]) == real, each.opts
            else:
                assert real in (said[1], [said[1]]), each.opts


def test_help_agrees_with_the_constants_that_it_is_too_light_to_import():
    assert f"${to_dollars(MOST_SPEND)}." in having("--live")["doctor"].help
    assert all(USUAL_SUITE in having("--suite")[name].help for name in ("eval add", "eval mine"))
    mining = having("--limit")["eval mine"].default, having("--budget")["eval mine"].default
    assert mining == (USUAL_LIMIT, USUAL_BUDGET)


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


def test_a_reader_that_leaves_early_causes_no_traceback(tmp_path):
    reading, writing = os.pipe()
    os.close(reading)
    script = "from loopwright.cli import main; main()"
    command = [sys.executable, "-c", script, "report", "--since", "1d", "--format", "markdown"]
    environ = {"HOME": str(tmp_path), "PYTHONPATH": os.pathsep.join(sys.path)}
    result = subprocess.run(command, env=environ, stdout=writing, stderr=subprocess.PIPE)
    os.close(writing)
    assert result.stderr == b""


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
