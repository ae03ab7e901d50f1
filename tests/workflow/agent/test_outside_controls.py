"""A goal with an outside maker obeys the same controls as any other."""

from harness import TINY_AGENT, outside, processes, reaches, until

from loopwright.testing import bash, steps


def waiting_for(name):
    return bash(f"touch ~/at-{name}; until [ -e ~/{name} ]; do sleep 0.02; done")


async def test_pause_steering_the_daily_cap_and_cancel(real_flow):
    dear, marker = bash("echo 42 > answer.txt"), f"agent-of-{real_flow.queue}"
    dear.usage = {"input_tokens": 1_000_000}
    real_flow.script(maker=steps(waiting_for("pause"), waiting_for("steer"), dear, waiting_for("ever")))
    run = await real_flow.start(**outside(f"{TINY_AGENT} {marker}", resumes=True), daily_budget=2)
    home = real_flow.home / f"worktrees/{run.key}-make/home"

    await until((home / "at-pause").exists)
    await run.pause()
    (home / "pause").touch()
    await until(lambda: not processes(marker))
    assert len(real_flow.requests("maker")) == 1
    await run.resume()

    await until((home / "at-steer").exists)
    await run.steer("Use echo")
    (home / "steer").touch()
    waiting = await reaches(run, "waiting")
    steered = real_flow.requests("maker")[-1]
    assert "daily cap" in waiting.reason and steered.turn == 2 and "Use echo" in steered.last
    assert "--daily-budget" in waiting.next_step
    await run.extend(daily_budget=10)

    await until((home / "at-ever").exists)
    ended = await run.cancel()
    assert (ended.status, real_flow.show(ended, "answer.txt")) == ("cancelled", "42")
    assert not processes(marker) and [cost.calls for cost in ended.costs] == [4]
