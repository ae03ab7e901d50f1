"""Makers and models that race for one goal, or that a script or a plan names."""

import json
import re

import pytest
from harness import CHECK, FIX, FIXER, git

from loopwright import Client, LoopwrightError
from loopwright.testing import answer, bash, by_turn, call

HAIKU, SONNET = "claude-haiku-4-5", "claude-sonnet-5-6"
MAKERS = {
    "neat": {"command": "echo 42 > answer.txt; echo made >> log"},
    "broken": {"command": "exit 127"},
    "absent": {"command": "no-such-agent"},
}


@pytest.fixture(autouse=True)
def _makers(real_flow, monkeypatch):
    monkeypatch.setenv("LOOPWRIGHT_MAKERS", json.dumps(MAKERS))


async def test_a_race_shows_every_attempt_and_goes_on_with_the_winner(real_flow):
    real_flow.script(maker=by_turn(bash("seq 9 > bulk"), call("report_blocked", reason="No.")))
    flags = ("--maker", "built-in,broken", "--maker", f"neat:{HAIKU}", "--check", CHECK)
    run = await real_flow.json("goal", "Make the answer 42", *flags)

    shown = [(a["maker"], a["model"], a["status"], a["added"], a["kept"]) for a in run["attempts"]]
    assert shown == [
        ("built-in", SONNET, "blocked", 9, False),
        ("broken", SONNET, "error", 0, False),
        ("neat", HAIKU, "verified", 2, True),
    ]
    assert f"attempt 3 (neat:{HAIKU}) is kept" in run["reason"]
    assert f"3, kept  neat      {HAIKU}" in (await real_flow.cli("status", run["id"])).stdout
    assert (
        "| `3, kept` | `neat` |"
        in (await real_flow.cli("report", run["id"], "--format", "markdown", "-o", "-")).stdout
    )

    revised = await real_flow.json("continue", run["id"], "Log it again")
    assert git(real_flow.repo, "show", f"{revised['branch']}:log") == "made\nmade"


FREE = {
    "models": {name: {"input": 0, "output": 0, "cache_read": 0} for name in (SONNET, HAIKU)},
    "token_budget": 100_000,
}


@pytest.mark.parametrize("limit", [{"budget": 1}, FREE])
async def test_a_spendthrift_leaves_the_other_its_share(real_flow, limit):
    def maker(request):
        if request.model == HAIKU:
            return FIXER(request)
        dear = bash(f"echo {request.turn}")
        dear.usage = {"output_tokens": request.body["max_tokens"]}
        return dear

    real_flow.script(maker=maker)
    run = await real_flow.run(model=[SONNET, HAIKU], agents_at_once=1, **limit)

    spender, other = run.attempts
    assert spender.status == "out_of_budget" and re.search(r"\$0.50.*share|50,000", spender.reason)
    assert spender.cost_usd <= 0.5
    assert (run.status, other.kept) == ("verified", True)


async def test_every_named_maker_is_checked_before_any_spend(real_flow, tmp_path):
    (script := tmp_path / "script.py").write_text("try:\n  await goal('x', maker='nat')\nfinally:\n  pass")
    client, repo = Client(), real_flow.repo
    for start, problem in [
        (lambda: client.goal("x", repo=repo, maker=["neat", "absent"]), "not on your PATH"),
        (lambda: client.goal("x", repo=repo, model=[HAIKU, "unpriced"]), "has no price"),
        (lambda: client.run(script, repo=repo), "line 2: goal.*no maker 'nat'.*built-in, .*neat"),
        (
            lambda: client.fanout("x", repo=repo, plan_text="- {id: a, goal: x, maker: nat}"),
            "piece a: .*neat",
        ),
    ]:
        with pytest.raises(LoopwrightError, match=problem):
            await start()
    assert not real_flow.model.requests


async def test_a_script_names_a_maker_for_a_goal_or_an_agent(real_flow, tmp_path):
    (script := tmp_path / "script.py").write_text(
        "made = await agent('Mend it', maker='neat', isolated=True)\n"
        "unknown = await goal('Mend it', maker='n' + 'at')\n"
        "[(await run('cat log', on=made)).output, unknown.reason]"
    )
    log, reason = (await (await Client().run(script, repo=real_flow.repo)).result()).output
    assert log == "made\n" and "The makers are" in reason and not real_flow.model.requests


async def test_a_planner_that_names_an_unknown_maker_is_asked_again(real_flow):
    plans = (answer({"pieces": [{"id": "a", "goal": "Mend it", "maker": name}]}) for name in ("nat", "neat"))
    real_flow.script(planner=by_turn(*plans), maker=FIX)
    run = await (await Client().fanout("Mend it", repo=real_flow.repo, checks=[CHECK])).result()
    assert "The makers are" in real_flow.requests("planner")[-1].last
    assert (run.status, real_flow.show(run, "log")) == ("verified", "made")
