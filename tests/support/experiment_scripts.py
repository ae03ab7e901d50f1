"""What a scripted experimenter says."""

from loopwright.testing import answer, steps


def idea(change, kind="structural", builds_on=None):
    return {"hypothesis": f"Try {change}", "kind": kind, "change": change, "builds_on": builds_on}


def rounds(*ideas):
    lists = [*(each if isinstance(each, list) else [each] for each in ideas), []]
    return steps(*(answer({"analysis": "Less is smaller.", "experiments": each}) for each in lists))


def results(status):
    return [(each.result, each.value) for each in status.experiments]
