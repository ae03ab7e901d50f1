"""Choosing, launching and resuming an outside maker. Its model calls are tested with the meter."""

import asyncio
import json

import pytest
from harness import FIX, commit, files_holding, outside, until
from hypothesis import given
from hypothesis import strategies as st
from temporalio.exceptions import ApplicationError

from loopwright.adapters.host.makers import describe_makers
from loopwright.domain.agent.makers import Maker
from loopwright.domain.agent.outside import HARNESS_TOOLS, read_calls
from loopwright.domain.agent.schema import OutsideTurn, Prompt
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.requests import GoalRequest, VerifyRequest, request_from
from loopwright.domain.runs.revisions import inherited_fields
from loopwright.domain.workspace.environment import Toolchain
from loopwright.features.routines.schema.definitions import Routine
from loopwright.settings import Settings, load_settings
from loopwright.testing import Fault, bash, by_turn, steps

SKILL = "---\nname: sums\ndescription: For any wrong number\n---\nCount on your fingers.\n"
LATER = Prompt(template="invalid", values={"problem": "It is still 41."})


def calling(*calls):
    lines = " ".join(f"'{json.dumps({'name': name, 'input': given})}'" for name, given in calls)
    return f"printf '%s\\n' {lines} >> ~/loopwright/calls.jsonl"


def again(task, made):
    return task.model_copy(
        update={
            "name": f"{task.name}-2",
            "conversation": made.conversation,
            "message": LATER,
            "briefed": False,
        }
    )


async def warnings(run):
    return [event.text for event in (await run.status()).events if event.kind == "warning"]


async def test_it_gets_what_ours_does_and_no_real_key(activities):
    rules = {"AGENTS.md": "Use tabs.", "docs/AGENTS.md": "No jokes.", ".claude/skills/sums/SKILL.md": SKILL}
    commit(activities.repo, rules)
    goal = "Make it 42 $(touch run) 'é' \"`touch run`\""
    run = await activities.open(
        goal, **outside("cat > told; env | grep -v PWD > seen; cp ~/loopwright/skills/* .; echo Bye")
    )

    made = await run.converse()
    work = await run.save()

    told, seen = activities.show(work, "told"), activities.show(work, "seen")
    for expected in (
        goal,
        "sh check.sh",
        "Use tabs.",
        "docs/AGENTS.md",
        "sums: For any wrong",
        "report_blocked",
    ):
        assert expected in told
    assert "Count on your fingers." in activities.show(work, "sums.md")
    assert "ANTHROPIC_BASE_URL=http://127.0.0.1:" in seen and "OPENAI_API_KEY=dummy" in seen
    assert activities.model.api_key not in seen and activities.model.url not in seen
    assert not (activities.home / "worktrees" / run.workspace.key / "tree/run").exists()
    assert (made.stop, await run.text(made.output)) == ("done", "Bye")


@pytest.mark.parametrize("options", [{}, {"sandbox": "none"}])
async def test_it_resumes_its_own_conversation_or_else_starts_from_the_goal(activities, options):
    activities.script(maker=by_turn(bash("cat ~/loopwright/skills/sums.md"), "Done."))
    commit(activities.repo, {".claude/skills/sums/SKILL.md": SKILL})
    run = await activities.open(**outside(resumes=True), **options)
    task = run.agent()

    second = again(task, await run.converse(task))
    made = await run.converse(second)

    resumed = activities.requests("maker")[-1]
    assert (resumed.turn, second.turns) == (2, 3)
    assert "It is still 41." in resumed.last and "Make the answer 42" not in resumed.last
    read = await activities.store.read(lambda tx: tx.memory.skills_read(run.key))
    assert [skill.name for skill in read] == ["sums"]

    for state in (activities.home / "worktrees" / run.workspace.key / "home").glob("*.json"):
        state.unlink()
    assert (await run.converse(again(second, made))).stop == "done"
    afresh = activities.requests("maker")[-2]
    assert afresh.turn == 0 and afresh.last.count("It is still 41.") == 1
    assert "Make the answer 42" in afresh.last and "bash: cat ~/loopwright" in afresh.last


async def test_it_calls_the_harness_through_a_file(activities):
    search, submit = ("search_memory", {"query": "zebra"}), ("submit", {"answer": "It is 42."})
    script = f"""case $(tail -n 1) in
        *"write the calls anew"*) {calling(search)} ;;
        "Nothing matches.") {calling(("remember", {"text": "Sums are hard."}), submit)}; echo Handed in ;;
        *) {calling(submit)}; echo '{{"name": "bash"' >> ~/loopwright/calls.jsonl ;;
    esac"""
    run = await activities.open(**outside(script))

    made = await run.converse()

    assert [await run.text(made.submission), await run.text(made.output)] == ["It is 42.", "Handed in"]
    assert "Sums are hard." in await activities.store.read(lambda tx: tx.proposals.shown(run.key))


@pytest.mark.parametrize(
    ("command", "stop", "said"),
    [
        ("echo 42 > answer.txt; echo Oops; exit 3", "done", "mine exited with 3: Oops"),
        ("echo Please log in; exit 1", "error", "mine exited with 1: Please log in"),
        ("sleep 600", "error", "mine called no model for 0.2 seconds"),
        (calling(("report_blocked", {"reason": "Which answer?"})) + "; exit 1", "blocked", "Which answer?"),
    ],
)
async def test_how_it_exits_decides_only_whether_there_is_work_to_verify(activities, command, stop, said):
    run = await activities.open(**outside(command), command_timeout=0.1 if "sleep" in command else 60)

    made = await run.converse()

    assert made.stop == stop and said in " ".join([made.reason, *await warnings(run)])


async def test_an_outage_is_waited_out_and_turns_are_counted_across_launches(activities):
    activities.script(maker=steps(FIX, Fault(529), bash("true")))
    run = await activities.open(**outside(), max_turns=3, backoff=0.001)

    made = await run.converse()

    assert made.stop == "turn_limit"
    assert [bool(request.usage) for request in activities.requests("maker")] == [True, False, True, True]


async def test_a_launch_that_was_cut_off_keeps_its_work_and_its_count(activities):
    activities.script(maker=steps(FIX, bash("touch begun; sleep 600"), bash("true")))
    run = await activities.open(**outside())
    task = run.agent()
    message, turn = task.next_message(), task.next_turn()
    launch = OutsideTurn(
        turn=turn.model_copy(update={"message": message}), workspace=run.workspace, turns_left=3
    )
    first = asyncio.create_task(activities.call("run_outside_maker", launch))
    await until((activities.home / "worktrees" / run.workspace.key / "tree/begun").exists)

    work = await run.save()  # Saving stops the worktree's jobs, as a worker's death would.
    await asyncio.gather(first, return_exceptions=True)
    reply = await activities.call("run_outside_maker", launch)

    assert (reply.kind, reply.turns, activities.show(work, "answer.txt")) == ("unfinished", 3, "42")
    assert "all, part or none" in activities.requests("maker")[-1].last
    assert not files_holding(activities.model.api_key, activities.home / "worktrees")


async def test_a_command_may_name_its_program_and_files_by_their_whole_paths(
    activities, tmp_path, sandbox_mode
):
    (folder := tmp_path / "my tools").mkdir()
    (folder / "agent").write_text('#!/bin/sh\ncat "$1"; cat "${1%/*}/private" 2>&-; true\n')
    (folder / "agent").chmod(0o755)
    (folder / "words").write_text("Named.")
    (folder / "private").write_text("Not named.")
    run = await activities.open(**outside(f"'{folder}/agent' '{folder}/words'"))

    said = await run.text((await run.converse()).output)

    assert said == ("Named.Not named." if sandbox_mode == "none" else "Named.")


@pytest.mark.parametrize(
    ("options", "said"),
    [
        ({"maker": "claude"}, "no maker 'claude'. Did you mean claude-code?"),
        (outside("KEY=1 no-such-agent --yes"), "needs no-such-agent, which is not on your PATH"),
        (outside(" "), r"\[makers.mine\] needs a `command`"),
        (outside("true", wires=["responses"]), "claude-sonnet-5-6 is not one. Give it one with --model"),
        (outside("true", model="gpt-none"), "'gpt-none' .* has no price"),
    ],
)
async def test_a_maker_that_could_not_start_is_refused_before_any_spend(activities, options, said):
    with pytest.raises((ApplicationError, LoopwrightError), match=said):
        await activities.open(**options)


async def test_a_continued_run_has_its_own_makers_and_todays_prices(activities):
    config, price = activities.home / "config.toml", "[models.{}]\ninput = {}\noutput = 1\n".format
    config.write_text(price("old", 1))
    earlier = await (await activities.open(**outside("true"))).spec()
    config.write_text(price("old", 2) + price("new", 3) + '[makers.other]\ncommand = "true"')

    today = load_settings(**request_from(GoalRequest, **inherited_fields(earlier)).overrides())

    assert {name: entry["input"] for name, entry in today.models.items()} == {"old": 2, "new": 3}
    assert (today.maker, sorted(today.makers)) == ("mine", ["mine", "other"])


async def test_a_run_with_no_maker_does_not_need_it_installed(activities):
    assert (
        await activities.open(kind=VerifyRequest, base="HEAD", **outside("no-such-agent"))
    ).opened.kind == "verify"


@pytest.mark.parametrize("text", ['maker = "codex"', '[makers.mine]\ncommand = "true"'])
def test_a_repository_neither_adds_nor_chooses_a_maker(tmp_path, text):
    (tmp_path / "loopwright.toml").write_text(text)
    with pytest.raises(LoopwrightError, match="a repository may not decide"):
        load_settings(tmp_path, home=tmp_path / "home")


def test_nor_does_its_routine_add_one_or_choose_one_without_a_grant():
    with pytest.raises(LoopwrightError, match="not add one"):
        Routine.model_construct(run={"goal": "Tidy up", **outside()}).split()
    chosen = Routine(run={"goal": "Tidy up", "rivals": [{"maker": "codex"}, {"maker": "opencode"}]})
    assert [power.split()[0] for power in chosen.powers(Settings())] == ["rivals"]


def test_doctor_says_which_makers_are_ready_and_runs_none(tmp_path):
    for name in ("claude", "codex"):
        (tmp_path / name).write_text(f"#!/bin/sh\ntouch {tmp_path}/ran\n")
        (tmp_path / name).chmod(0o755)
    toolchain, gpt = Toolchain(path=[str(tmp_path)]), {"gpt": {"input": 1, "output": 2, "api": "openai"}}

    ready, *others = describe_makers(Settings(), toolchain).splitlines()
    with_a_model = Settings(maker="codex", makers={"codex": Maker(model="gpt")}, models=gpt)

    assert ready == "ready: built-in (the default), claude-code"
    assert "codex calls only models in OpenAI's API" in others[0]
    assert others[1] == "opencode is not installed: npm install -g opencode-ai"
    assert "codex (the default)" in describe_makers(with_a_model, toolchain)
    assert not (tmp_path / "ran").exists()
    with pytest.raises(LoopwrightError, match="Install it with `npm install -g opencode-ai`"):
        describe_makers(Settings(maker="opencode"), toolchain)


@given(
    st.lists(st.text(min_size=1).filter(str.strip), max_size=4),
    st.sampled_from([None, 2]),
    st.text(max_size=20),
)
def test_calls_read_back_as_written_and_anything_else_is_named(answers, indent, junk):
    text = "\r\n".join(
        json.dumps({"name": "submit", "input": {"answer": each}}, indent=indent) for each in answers
    )
    try:
        calls = read_calls(text + junk, HARNESS_TOOLS, "k")
    except LoopwrightError as error:
        assert junk.strip() and f"Call {len(answers) + 1} is not" in str(error)
    else:
        assert [call["input"]["answer"] for call in calls] == answers and not junk.strip()


@pytest.mark.parametrize(
    ("name", "said"), [("bash", "There is no tool 'bash'"), ("submit", "Invalid input: .*answer")]
)
def test_a_call_that_could_not_be_carried_out_is_sent_back(name, said):
    with pytest.raises(LoopwrightError, match=said):
        read_calls(json.dumps({"name": name, "input": {"command": "ls"}}), HARNESS_TOOLS, "k")
