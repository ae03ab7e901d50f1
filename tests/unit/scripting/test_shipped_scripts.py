from pathlib import Path

import pytest
from script_host import FAILED, play

from loopwright.features.scripting.service import named_scripts

SHIPPED = named_scripts(Path(__file__).parent)


async def shipped(name, host, **args):
    return await play(SHIPPED[name], host, args)


@pytest.mark.parametrize("name", SHIPPED)
async def test_a_missing_argument_is_named_before_any_call(name):
    script = await shipped(name, None)
    assert "KeyError" in script.reason
    assert script.calls == []


async def test_fan_out_and_synthesize_tells_the_merger_what_failed():
    def host(call):
        return FAILED if call.prompt.endswith(": b") else call.prompt[-1] if call.tier == "worker" else "all"

    script = await shipped("fan-out-and-synthesize", host, task="Review", items=["a", "b"])
    assert script.output == "all"
    assert "## a\na\n\n## b\n[out_of_budget: No money.]" in script.calls[-1].prompt
    script = await shipped("fan-out-and-synthesize", lambda _: FAILED, task="Review", items=["a", "b"])
    assert (script.status, len(script.calls)) == ("out_of_budget", 2)


async def test_adversarial_verification_lets_only_unrefuted_claims_stand():
    holds, breaks = ({"answer": {"evidence": "e", "refuted": refuted}} for refuted in (False, True))
    replies = iter([{"answer": {"claims": ["x", "y", "z"]}}, holds, holds, holds, breaks, holds, FAILED])
    script = await shipped("adversarial-verification", lambda _: next(replies), task="Find bugs")
    assert {each["claim"]: each["verdict"] for each in script.output} == {
        "x": "stands",
        "y": "refuted",
        "z": "unchecked",
    }


@pytest.mark.parametrize(("rounds", "status"), [(2, "verified"), (1, "error")])
async def test_loop_until_done_builds_on_each_round(rounds, status):
    def host(call):
        if call.kind == "agent":
            return {"commit": f"{call.on or ''}+"}
        if call.kind == "run" and call.on != "++":
            return {"status": "error", "output": "2 left"}
        return {"status": "verified" if call.kind == "verify" else "completed"}

    script = await shipped("loop-until-done", host, task="Fix", until="make", rounds=rounds)
    assert script.status == status
    assert "2 left" in script.calls[1].prompt
    assert [call.on for call in script.calls if call.kind == "keep"] == ["+", "++"][:rounds]


async def test_classify_and_act_follows_each_class():
    def host(call):
        if call.phase == "act":
            return call.prompt
        return FAILED if call.prompt[-1] == "." else {"answer": {"class": call.prompt[-1]}}

    script = await shipped("classify-and-act", host, items=["!", "?", "."], actions={"!": "Fix", "?": "Say"})
    assert [each["result"] for each in script.output[:2]] == ["Fix\n\n!", "Say\n\n?"]
    assert [each["done"] for each in script.output] == [True, True, False]


async def test_a_tournament_with_a_bye_and_a_dropout_finds_the_best():
    entries = iter(["3", FAILED, "1", "9", "2", "5"])

    def host(call):
        if call.phase == "enter":
            return next(entries)
        first, second = call.prompt.split("## A\n")[1].split("\n\n## B\n")
        return {"answer": {"why": "", "winner": "A" if first > second else "B"}}

    script = await shipped("tournament", host, task="A big digit", entries=6)
    assert (script.output, len(script.calls)) == ("9", 6 + 4)


async def test_a_loop_of_loops_chains_its_goals_and_stops_at_a_failure():
    def host(call):
        name = getattr(call, "goal", "")
        return FAILED if name == "bad" else {"status": "verified", "commit": name or call.on}

    script = await shipped("loop-of-loops", host, goals=["a", {"goal": "b", "checks": ["make"]}])
    made = [(call.kind, call.on) for call in script.calls]
    assert made == [("goal", None), ("keep", "a"), ("goal", "a"), ("keep", "b"), ("verify", "b")]
    assert (script.status, script.calls[-1].checks) == ("verified", ["make"])
    script = await shipped("loop-of-loops", host, goals=["a", "bad", "c"])
    assert (script.status, len(script.calls)) == ("out_of_budget", 3)
