"""Searches with a scripted experimenter, on a project whose size is the metric."""

import re

from harness import commit

from loopwright import Client
from loopwright.testing import answer, bash, by_turn, steps

FILES = {
    "a": "50",
    "b": "50",
    "corpus.txt": "0",
    "program.sh": "",
    "bench.sh": ". ./program.sh; echo size $(( $(cat a) + $(cat b) + $(cat corpus.txt) ))",
}
DOES_AS_TOLD = by_turn(lambda request: bash(re.search("The change: (.*)", request.text)[1]), "Done.")


def idea(change, kind="structural", builds_on=None):
    return {"hypothesis": f"Try {change}", "kind": kind, "change": change, "builds_on": builds_on}


def rounds(*ideas):
    lists = [*(each if isinstance(each, list) else [each] for each in ideas), []]
    return steps(*(answer({"analysis": "Less is smaller.", "experiments": each}) for each in lists))


async def start(world, *ideas, files=None, roles=None, **options):
    commit(world.repo, FILES | (files or {}))
    world.script(maker=DOES_AS_TOLD, experimenter=rounds(*ideas), **roles or {})
    options = {"metric": "sh bench.sh", "direction": "minimize", "repo": world.repo} | options
    return await Client().optimize("Make it small", **options)


async def optimize(world, *ideas, **options):
    return await (await start(world, *ideas, **options)).result()


def results(status):
    return [(each.result, each.value) for each in status.experiments]
