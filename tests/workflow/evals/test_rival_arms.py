"""Evals whose arms are makers or models."""

import json
import re

from eval_suites import lines, questions
from harness import commit

HAIKU, SONNET = "claude-haiku-4-5", "claude-sonnet-5-6"


async def test_each_arm_is_priced_and_graded_and_one_that_cannot_start_has_no_failures(
    real_flow, monkeypatch
):
    makers = {"right": {"command": "echo 0.5"}, "broken": {"command": "exit 127"}}
    monkeypatch.setenv("LOOPWRIGHT_MAKERS", json.dumps(makers))
    commit(real_flow.repo, {"evals/suite.jsonl": lines(*questions(1))})
    real_flow.script(maker="7")
    arms = ("--maker", f"built-in:{HAIKU},right,broken")

    asked = await real_flow.cli("eval", "run", *arms)
    prices = dict(re.findall(r"  (\S+): \$([\d.]+), a guess", asked.stderr))
    assert float(prices[f"built-in:{HAIKU}"]) < float(prices["right"]) and "--yes" in asked.stderr
    assert not real_flow.model.requests

    run = await real_flow.json("eval", "run", "evals/suite.jsonl", *arms)
    found = run["evaluation"]
    assert [(a["maker"], a["model"], a["passed"], a["failed"], a["errors"]) for a in found["arms"]] == [
        ("built-in", HAIKU, 0, 1, 0),
        ("right", SONNET, 1, 0, 0),
        ("broken", SONNET, 0, 0, 1),
    ]
    assert [request.model for request in real_flow.model.requests] == [HAIKU]
    shown = (await real_flow.cli("status", run["id"])).stdout
    assert f"right against built-in:{HAIKU}. Too few cases to tell: +100" in shown
    assert "cannot tell which does best" in shown and "broken exited with 127" in shown


async def test_the_suite_of_an_agent_file_takes_no_makers(real_flow):
    agent = "---\nname: sums\ndescription: Sums\n---\nAdd up.\n\n## Eval suite\n`sums.jsonl`\n"
    commit(
        real_flow.repo, {".claude/agents/sums.md": agent, ".claude/agents/sums.jsonl": lines(*questions(1))}
    )
    env = {"LOOPWRIGHT_MAKERS": json.dumps({"mine": {"command": "true"}})}
    refused = await real_flow.cli("eval", "run", "sums", "--maker", "built-in,mine", env=env)
    assert refused.returncode == 2 and "not a maker" in refused.stderr
