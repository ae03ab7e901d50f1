import json

import psutil
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from script_host import FAILED, play, program, result

from loopwright.domain.common.errors import LoopwrightError
from loopwright.features.scripting.io.engine import Engine
from loopwright.features.scripting.io.interpreter import Interpreter
from loopwright.features.scripting.logic import read_arguments
from loopwright.features.scripting.schema import JournalEntry
from loopwright.features.scripting.service import find_script, new_script_path, save_script


def interpreters():
    return [p for p in psutil.Process().children() if p.name() == "monty" and p.status() != "zombie"]


async def test_answers_are_text_and_the_last_expression_is_the_output():
    source = """
notes = await parallel([agent(f"Review {path}", tier="grader") for path in args["paths"]])
print("merging")
(await agent(f"Merge these reviews: {notes}", tier="orchestrator")).upper()
"""
    script = await play(source, lambda call: f"on {call.prompt[-1]}", {"paths": ["a", "b"]})
    assert script.calls[2].prompt == "Merge these reviews: ['on a', 'on b']"
    assert [call.tier for call in script.calls] == ["grader", "grader", "orchestrator"]
    assert (script.status, script.output, script.printed) == ("completed", "ON ]", "merging\n")


async def test_a_failure_is_a_false_value_and_does_not_stop_the_script():
    handled = await play("r = await agent('x')\n[bool(r), r.status, r.reason, f'{r}']", lambda _: FAILED)
    assert handled.output == [False, "out_of_budget", "No money.", "[out_of_budget: No money.]"]
    assert handled.status == "out_of_budget"
    assert (await play("await agent('x')", lambda _: FAILED)).status == "out_of_budget"


@pytest.mark.parametrize(
    "expression",
    [
        "not r",
        "not (1 if r else 0)",
        "(r or 5) == 5",
        "(r and 5) is r",
        "(1 and (r or r) and await agent('never')).reason == 'No money.'",
        "(r or [] or 0) == 0 and ([] and 1) == []",
        "[x for x in [r, 1] if x] == [1]",
        "not any([r]) and not all([1, r]) and all([]) and any([r, 1])",
        "list(filter(None, [r, 1])) == list(filter(bool, [r, 1])) == [1]",
        "list(map(bool, [r, 1])) == [False, True] and isinstance(True, bool)",
        "max([r, 1], key=bool) == 1",
        "f'{r or 1}' == '1'",
    ],
)
async def test_a_failure_is_false_wherever_it_is_tested(expression):
    script = await play(f"r = await agent('x')\nwhile r: 1 / 0\n{expression}", lambda _: FAILED)
    assert script.output is True, script.reason


async def test_a_script_cannot_declare_itself_verified():
    script = await play("r = await goal('x')\nr.status = 'verified'\nr", lambda _: FAILED)
    assert script.status == "out_of_budget"


async def test_a_pipeline_has_no_barrier_and_a_failure_skips_later_stages():
    source = "await pipeline('abc', lambda x: agent(f'1{x}'), lambda x: x.upper(), lambda x: agent(f'2{x}'))"
    script = Interpreter(program(source))
    await script.step([])
    await script.step([result(1, "b")])
    assert [call.prompt for call in script.calls] == ["1a", "1b", "1c", "2B"]
    await script.step([result(0, FAILED), result(2, "c"), result(3, "B done")])
    await script.step([result(4, "C done")])
    await script.close()
    assert script.finish.output[0]["reason"] == "No money."
    assert script.finish.output[1:] == ["B done", "C done"]


async def test_a_result_may_arrive_before_it_is_awaited():
    script = await play(
        "a = agent('a')\nphase('two')\nb = agent('b')\n[await b, await a]", lambda c: c.prompt
    )
    assert script.output == ["b", "a"]
    assert [call.phase for call in script.calls] == ["", "two"]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("x = 1\nawait agent('a')\nx / 0", "line 3: ZeroDivisionError"),
        ("# why\nx = [\n1,\n]\nif x:\n\n    x.nothing", "line 7: AttributeError"),
        ("-" * 50_000 + "1", "too deeply nested"),
        ("\ndef f(:", "line 2: SyntaxError"),
        ("\nawait agnet('a')", "line 2: NameError"),
        ("\nagent('a', tier='best')", "line 2: ValueError: agent(): `tier`"),
        ("\nagent('a', agent='../x')", "line 2: ValueError: agent(): `agent`"),
        ("\nagent('')", "it is empty"),
        ("\ngoal('a', sandbox='none')", "line 2: TypeError"),
        ("\nkeep('main')", "`on` takes a result that has a commit"),
        ("agent('a')", "not awaited"),
        ("float('nan')", "no JSON form"),
        ("x = [1]\nfor _ in range(45):\n    x = [x, x]\nx", "over 500,000 bytes"),
        ("x = []\nx.append(x)\nraise ValueError('mine')", "line 3: ValueError: mine"),
        ("try:\n    while True: pass\nexcept BaseException:\n    pass", "a loop that never ends"),
        ("while True: print('x' * 99)", "a loop that never ends"),
        ("while True: agent('x')", "stopped after 200 calls"),
        ("while True: await agent('x')", "stopped after 200 calls"),
        ("while True:\n    try: nothing()\n    except NameError: pass", "a loop that never ends"),
        ("x = []\nwhile True: x.append('a' * 100_000_000)", "line 2: MemoryError"),
        ("'a' * 10**12", "MemoryError"),
        ("def f(): return f()\nf()", "RecursionError"),
        ("import os\nos.environ['HOME']", "line 2: PermissionError: A script has no files"),
        ("import time\ntime.sleep(99)", "cannot sleep"),
        ("import socket", "No module named 'socket'. A script has no files, environment or network"),
        ("import subprocess", "No module named 'subprocess'"),
    ],
    ids=lambda text: text[:30],
)
async def test_a_fault_ends_the_script_with_its_cause(source, says):
    script = await play(source, seconds=0.3 if "never ends" in says else 5)
    assert script.status == "error"
    assert says in script.reason


async def test_files_are_out_of_reach(tmp_path):
    (tmp_path / "there").write_text("private")
    for source in ("open(args['at'] + '/there').read()", "open(args['at'] + '/new', 'w').write('x')"):
        script = await play(source, args={"at": str(tmp_path)})
        assert "line 1: PermissionError: A script has no files" in script.reason
    assert [path.name for path in tmp_path.iterdir()] == ["there"]


@pytest.mark.parametrize(
    ("source", "says"),
    [
        ("r = await parallel([agent('a', tier='grader'), goal(args.get('g', 'b'))])\nr[1].status", ""),
        ("await agent('a')\nawait agnet('b')", "agnet"),
        ("await agent('a')\nawait agent('b', model='x')", "model"),
        ("agent('a', tier='best')", "`tier`"),
    ],
)
async def test_the_check_finds_faults_that_lie_past_the_first_call(source, says):
    problem = await Engine().check(program(source))
    assert says in problem if says else problem == ""


CHANCY = """
import datetime, random
for _ in range(3):
    await agent(f"{random.random()} {datetime.datetime.now()} {set('abcdefgh')}")
"""


async def test_a_lost_interpreter_is_rebuilt_and_a_live_one_is_not():
    engine, journal, recalls = Engine(), [], []

    async def recall():
        recalls.append(len(journal))
        return program(CHANCY), journal

    async def step():
        results = [result(len(journal) - 1, "ok")] if journal else []
        async with engine.before("run", len(journal), recall) as script:
            await script.step(results)
            journal.append(JournalEntry(results=results, trace=script.trace))
        return script

    await step()
    first = await step()
    await engine.release("run")
    assert (await step()).calls[:2] == first.calls
    assert (await step()).finish.ending.status == "completed"
    assert recalls == [0, 2]

    journal[1:] = [journal[1].model_copy(update={"trace": "other"})]
    with pytest.raises(LoopwrightError, match="did not repeat"):
        await step()
    assert not interpreters()


async def test_an_interpreter_that_is_killed_is_no_fault_of_the_script():
    script = Interpreter(program("await agent('a')"))
    await script.step([])
    (process,) = interpreters()
    process.kill()
    with pytest.raises(RuntimeError, match="died"):  # so the activity is retried, and replays
        await script.step([result(0, "ok")])
    await script.close()


def test_scripts_are_found_by_path_or_name_and_never_overwritten(tmp_path):
    assert "in pairs" in find_script("tournament", tmp_path)
    save_script(new_script_path("tournament", tmp_path), "1")
    assert find_script("tournament", tmp_path) == "1\n"
    (tmp_path / "bad.py").write_text("await agent('a')\nif")
    for attempt, says in [
        (lambda: new_script_path("tournament", tmp_path), "exists"),
        (lambda: new_script_path("../up", tmp_path), "cannot name"),
        (lambda: find_script("turnament", tmp_path), "one of: adversarial-verification"),
        (lambda: find_script(str(tmp_path / "bad.py"), tmp_path), "line 2: SyntaxError"),
        (lambda: read_arguments(["alone"]), "NAME=VALUE"),
    ]:
        with pytest.raises(LoopwrightError, match=says):
            attempt()


@settings(derandomize=True, max_examples=50, deadline=None)
@given(st.recursive(st.none() | st.integers() | st.text(), st.lists, max_leaves=5))
def test_an_argument_is_json_or_else_text(value):
    pairs = [f"a={json.dumps(value)}", "b=x=y", "c=NaN", "d="]
    assert read_arguments(pairs) == {"a": value, "b": "x=y", "c": "NaN", "d": ""}
