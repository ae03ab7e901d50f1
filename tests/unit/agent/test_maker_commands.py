"""Makers as owners really write them, and what the owner is told when one does not work."""

import random
import subprocess
import sys

import pytest
from activity_steps import open_child
from harness import outside, until
from in_process import run_here
from ruamel.yaml import YAML
from temporalio.exceptions import ApplicationError

from loopwright.adapters.host.makers import describe_makers
from loopwright.adapters.sandbox.makers import owners_command
from loopwright.domain.agent.makers import Maker
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.transcripts import text_of
from loopwright.domain.runs.requests import GoalRequest
from loopwright.domain.runs.schema import ChildTask
from loopwright.domain.workspace.environment import Toolchain
from loopwright.settings import Settings


async def logged(activities, run):
    entries = await activities.store.transcript_since(run.key, 0)
    return "\n".join(text_of(entry.content) for entry in entries[1:])


@pytest.mark.parametrize(
    ("written", "meant"),
    [
        ("$HOME/run --yes", "OWN/run --yes"),
        ('"${HOME}/run";~/run|cat', "OWN/run;OWN/run|cat"),
        ('~/"my run" ~/my\\ run', "'OWN/my run' 'OWN/my run'"),
        ("A=~/run; x --config=$HOME/run <~/run", "A=OWN/run; x --config=OWN/run <OWN/run"),
        ("# The owner's\n~/run 'x'", "# The owner's\nOWN/run 'x'"),
        ("~/run ~/run.state >~/run 2>> $HOME/run", "OWN/run ~/run.state >~/run 2>> $HOME/run"),
        ("echo 'See ~/run' a~/run \"", "echo 'See ~/run' a~/run \""),
    ],
)
def test_a_file_in_the_owners_home_is_theirs_unless_it_is_written_to(tmp_path, written, meant):
    for name in ("run", "my run"):
        (tmp_path / name).touch()
    command = owners_command(Maker(command=written), Toolchain(home=str(tmp_path)))
    assert command.replace(str(tmp_path), "OWN") == meant


def test_any_command_is_left_alone_but_for_the_owners_files(tmp_path):
    (tmp_path / "run").touch()
    chance, parts, changed = random.Random(1), ["~/run", "$HOME/run", "/x", *"  \n'\"\\#>=;a"], 0
    for _ in range(500):
        maker = Maker(command="".join(chance.choices(parts, k=chance.randrange(8))))
        assert owners_command(maker, Toolchain(home=str(tmp_path / "empty"))) == maker.command
        changed += owners_command(maker, Toolchain(home=str(tmp_path))) != maker.command
    assert changed > 10


def test_mini_swe_agent_gets_a_prompt_that_no_argument_could_hold(tmp_path):
    prompt = '"\\n %s \x1b\x7f\u2028\r\n' + "😀" * 33_000 + "\n"
    command = f"mini() {{ :; }}; {Settings().known_makers['mini-swe-agent'].command}"
    variables = {"HOME": str(tmp_path), "PATH": "/usr/bin:/bin"}
    subprocess.run(["bash", "-c", command], input=prompt.encode(), env=variables, check=True)
    assert YAML(typ="safe").load((tmp_path / ".task.yaml").read_text()) == {"run": {"task": prompt}}


async def test_logs_say_which_child_a_conversation_belongs_to(activities):
    root = await activities.open(id="race")
    request = await root.put(GoalRequest(goal="Try", repo=str(activities.repo)))
    child = await open_child(activities, root.run, ChildTask(name="attempt-1", kind="goal", request=request))
    for run in (root, child):
        await run.turn(run.agent())

    headings = [
        line for line in run_here(activities.repo, "logs", "race").stdout.splitlines() if "──" in line
    ]

    assert ["race/attempt-1" in line for line in headings] == [False, True]


async def test_a_failed_launch_shows_all_that_it_printed_and_none_of_our_shell(activities, tmp_path):
    (words := tmp_path / "words").write_text("First.\n" + "x" * 500 + "\nNo module named 'helper'")
    run = await activities.open(**outside(f'FILE={words}; cat "$FILE"; kill -KILL $$'))

    made = await run.converse()

    assert "'helper'. The sandbox shows only" in made.reason
    assert "First.\n" in (log := await logged(activities, run)) and "--norc" not in log


async def test_an_agent_that_hangs_before_any_work_ends_the_run_with_its_words(activities, monkeypatch):
    async def until_it_has_spoken(*_):
        await until((activities.home / "worktrees" / run.workspace.key / "home/spoke").exists)

    monkeypatch.setattr("loopwright.activities.agent.outside._watch", until_it_has_spoken)
    run = await activities.open(**outside("echo 'Log in? [y/n]'; touch ~/spoke; sleep 600"))

    made = await run.converse()

    assert made.stop == "error" and "called no model for 1200 seconds" in made.reason
    assert "Log in? [y/n]" in made.reason and "Log in? [y/n]" in await logged(activities, run)


async def test_a_rivals_model_needs_no_library_unless_our_maker_calls_it(activities, monkeypatch):
    monkeypatch.setitem(sys.modules, "openai", None)
    entry = {"input": 1, "output": 1, "api": "openai", "base_url": activities.model.url}
    options = outside("true") | {"models": {"gpt": entry}}

    await activities.open(**options | {"maker": "built-in,mine:gpt"})
    with pytest.raises((ApplicationError, LoopwrightError), match="needs the `openai` extra"):
        await activities.open(**options | {"maker": "mine:gpt,built-in:gpt"})


def test_a_table_can_turn_off_a_shipped_makers_resuming():
    changed = Settings(makers={"codex": {"resumes": False}, "opencode": {"model": "x"}})
    known = Settings(**changed.options.model_dump()).known_makers  # A child's settings are read so.
    assert not known["codex"].resumes and known["opencode"].resumes


@pytest.mark.parametrize(
    ("tables", "said"),
    [
        ({"mine": {"comand": "x"}}, "Did you mean `command`?"),
        ({"mine": {"command": "x", "budget": 1}}, "Move it to the top"),
        ({"claude": {"model": "x"}}, "Did you mean [makers.claude-code]?"),
        ({"mine": {"command": "true", "model": "x"}}, "'x' (setting `makers.mine.model`) has no price"),
        ({"mine": {"command": "$HOME/gone --yes"}}, "needs ~/gone, which is not an executable file"),
    ],
)
def test_a_slip_in_a_makers_table_is_named(tmp_path, tables, said):
    try:
        told = describe_makers(parse(Settings, makers=tables), Toolchain(home=str(tmp_path), path=["/bin"]))
    except LoopwrightError as error:
        told = str(error)
    assert said in told
