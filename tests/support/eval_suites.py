"""Suites, and scripted models that answer by what their prompts hold."""

import json
import re

from harness import commit

from loopwright import Client
from loopwright.testing import answer, call

SKILL = ".claude/skills/sums/SKILL.md"
HELPFUL, HARMFUL = "Amounts are in cents.", "Always give zero."


def lines(*cases):
    return "".join(json.dumps(case) + "\n" for case in cases)


def questions(count, split=None, start=0):
    numbers = range(start, start + count)
    return [
        {"id": f"q{n}", "goal": f"Price of item {n}?", "expected": f"{n}.5", "split": split} for n in numbers
    ]


def analyst(request):
    """Right only if it has been told the helpful rule, and not the harmful one."""
    item = re.search(r"Price of item (\d+)", request.last)[1]
    return call(
        "submit", answer=f"{item}.5" if HELPFUL in request.text and HARMFUL not in request.text else "0"
    )


def with_skill(world, cases, rules="", name="sums"):
    folder = f".claude/skills/{name}"
    text = (
        f"---\nname: {name}\ndescription: Ledger work\n---\n## Rules\n{rules}\n## Eval suite\n`cases.jsonl`\n"
    )
    commit(world.repo, {f"{folder}/SKILL.md": text, f"{folder}/cases.jsonl": lines(*cases)})


def suite(world, *cases):
    path = world.repo.parent / "suite.jsonl"
    path.write_text(lines(*cases))
    return path


async def evaluate(world, suite=None, **options):
    return await (await Client().evaluate(suite, repo=world.repo, **options)).result()


def outcomes(status):
    return {case.id: case.outcome for case in status.cases}


def improving(text, op="add", target=""):
    return answer({"diagnosis": "They share a cause.", "op": op, "target": target, "text": text})
