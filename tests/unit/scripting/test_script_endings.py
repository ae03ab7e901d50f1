"""A script succeeds only if what it asked for happened, or it dealt with what did not."""

import pytest
from script_host import FAILED, play


def host(call):
    """A call fails if its words begin with "no"."""
    words = next((getattr(call, name) for name in ("prompt", "goal", "command") if hasattr(call, name)), "no")
    if words == "no time":
        return {"status": "timed_out", "exit_code": -9}
    if not words.startswith("no"):
        return {"status": "verified"} if call.kind == "goal" else "ok"
    kinds = {"run": {"status": "error", "exit_code": 1, "output": "red"}, "approve": {"status": "rejected"}}
    return kinds.get(call.kind, FAILED)


@pytest.mark.parametrize(
    ("source", "status"),
    [
        ("await parallel([agent('no'), goal('no'), verify(goal='no')])", "out_of_budget"),
        ("r = await agent('no')\n'fine' if r else 'a fallback'", "out_of_budget"),
        ("await run('ls')\nif not await goal('no'): print('alas')", "out_of_budget"),
        ("[r.exit_code for r in await parallel([run('no'), run('no')])]", "error"),
        ("print(await run('no'))", "error"),
        ("'slow' if not await run('no time') else 'fast'", "timed_out"),
        ("'done' if await approve('Go?') else 'skipped'", "rejected"),
    ],
)
async def test_it_fails_if_nothing_that_it_asked_for_happened(source, status):
    script = await play(source, host)
    assert script.status == status and "succeeded" in script.reason


@pytest.mark.parametrize(
    "source",
    [
        "await parallel([goal('yes'), goal('no')])",
        "await pipeline(['yes', 'no'], agent)",
        "await agent('yes')\nawait run('no')\n'done'",
        "await agent('no')\nawait agent('yes')\nawait run('ls')",
        "await agent('yes')\nawait distill()\n'done'",
    ],
)
async def test_a_failure_that_it_ignores_fails_it(source):
    script = await play(source, host)
    assert not script.finish.ending.succeeded and "never looked" in script.reason
    assert script.output is not None


async def test_a_call_that_was_never_awaited_did_not_happen():
    script = await play("goal('yes')\n'done'", host)
    assert script.status == "error" and "await" in script.reason


@pytest.mark.parametrize(
    "source",
    [
        "await goal('yes') if await run('no TODO is left') else 'nothing to do'",
        "r = await run('no')\n{'clean': r.exit_code == 1}",
        "r = await run('no')\n'red' if r.output.strip() else 'silent'",
        "(await agent('no')) or await agent('yes')",
        "await agent(f\"Explain: {await run('no')}\")",
        "await agent(f\"Merge {await parallel([agent('yes'), agent('no')])}\")",
        "[r.status for r in await parallel([goal('yes'), goal('no')])]",
        "await agent('yes')\n'done' if await approve('Go?') else 'skipped'",
    ],
)
async def test_a_failure_that_it_handles_is_only_counted(source):
    script = await play(source, host)
    assert script.status == "completed" and " failed" in script.reason, script.reason


async def test_a_verified_result_stands_whatever_else_was_tried():
    script = await play("(await parallel([goal('yes'), goal('no')]))[0]", host)
    assert script.status == "verified"
