"""A whole goal in which three vendors' models each have a role."""

import json

from harness import commit

from loopwright import Client
from loopwright.testing import StandIn, after_trying, bash, call, roles, steps, verdict

CALC = "def add(a, b):\n    return a - b\n"
TESTS = "import unittest\n\nclass Calc(unittest.TestCase):\n    def test_nothing(self):\n        pass\n"


def as_a_call(request):
    return call("final_answer", **json.loads(verdict(request).content[0]["text"]))


async def test_a_local_maker_claude_and_a_second_verifier_at_openai(real_flow, monkeypatch):
    commit(real_flow.repo, {"calc.py": CALC, "test_calc.py": TESTS})
    maker = steps(bash("sed -i 's/a - b/a + b/' calc.py"), "Done.")
    second = steps(bash("true"), call("final_answer", verdict="PASS"), as_a_call)
    like = "claude-haiku-4-5"
    with (
        StandIn(roles(maker=maker), "local-key", {"qwen": like}, extras=False) as local,
        StandIn(roles(verifier=second), "openai-key", {"gpt": like}) as openai,
    ):
        variables = {
            "OPENAI_BASE_URL": f"{openai.url}/v1",
            "OPENAI_API_KEY": "openai-key",
            "MINE": "local-key",
        }
        for name, value in variables.items():
            monkeypatch.setenv(name, value)
        real_flow.script(verifier=after_trying(lambda request: verdict(request, failing(request))))
        models = {
            "qwen": {"base_url": local.url, "api_key_env": "MINE", "input": 0, "output": 0},
            "gpt": {"api": "openai", "input": 1, "output": 8},
        }
        settings = {"models": models, "second_verifier": "gpt", "learn": False}
        options = {"repo": real_flow.repo, "checks": ["python -m unittest -q"], "settings": settings}
        ended = await (await Client().goal("Mend add", model="qwen", **options)).result()

    assert ended.status == "verified" and local.rejections == openai.rejections == []
    paid = {(cost.role, cost.model): bool(cost.cost_usd) for cost in ended.costs}
    assert paid == {
        ("maker", "qwen"): False,
        ("verifier", "claude-haiku-5-5"): True,
        ("verifier", "gpt"): True,
    }
    assert [request.wire for request in openai.requests] == ["chat"] * 3
    assert "cannot be used" in openai.requests[-1].last


def failing(request):
    return {"goal": "It subtracts."} if "No file has been changed" in request.text else {}
