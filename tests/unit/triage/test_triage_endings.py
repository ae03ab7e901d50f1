"""A triage succeeds only if it leaves nothing failing without a fix."""

import pytest

from loopwright.features.triage.logic.digest import triage_ending
from loopwright.features.triage.schema.findings import TriageFinding


def finding(kind, action):
    branch = "loopwright/fix" if action in ("fixed", "patched", "rolled_back") else None
    texts = {"cause": "", "error": "", "next_step": ""}
    return TriageFinding(
        tests=["FROM-A-LOG"], kind=kind, action=action, branch=branch, evidence=[], repro=None, **texts
    )


FIXED = finding("bug", "fixed")


@pytest.mark.parametrize(
    ("findings", "left_out", "status"),
    [
        ([], [], "already_satisfied"),
        ([FIXED, finding("dependency", "rolled_back"), finding("dependency", "patched")], [], "completed"),
        ([FIXED, finding("flake", "documented")], [], "blocked"),
        *(([finding(kind, "escalated")], [], "blocked") for kind in ("env", "infra", "unknown")),
        ([FIXED], ["3 clusters past the first 20."], "blocked"),
        ([], ["1 cluster, since the run ended early."], "blocked"),
        ([finding("bug", "not_fixed"), finding("flake", "documented")], [], "unverified"),
    ],
)
def test_the_ending_follows_what_the_user_is_left_with(findings, left_out, status):
    ending = triage_ending(findings, left_out, [])
    assert ending.status == status
    assert "FROM-A-LOG" not in ending.reason, "the reason goes into memory"
