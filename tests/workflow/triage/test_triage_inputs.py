"""What a triage makes of a log alone, of a written input and of bad input."""

import json

import pytest
from harness import commit, git

from loopwright import Client, LoopwrightError
from loopwright.testing import call


async def test_a_log_alone_is_matched_to_the_tests_here(real_flow, tmp_path):
    tests = "def test_race():\n    pass\n\ndef test_fetch():\n    pass\n"
    settings = "[pytest]\naddopts = --disable-plugin-autoload\n"
    commit(real_flow.repo, {"test_it.py": tests, "pytest.ini": settings})
    (tmp_path / "ci.log").write_text(
        "2026-01-02T03:04:05.6Z FAILED test_it.py::test_race - assert 1 == 2\n"
        "2026-01-02T03:04:05.6Z FAILED test_it.py::test_fetch - OSError: Could not resolve host\n"
        "2026-01-02T03:04:05.6Z FAILED test_gone.py::test_x[`reboot`] - assert 0 (run: false)\n"
    )
    done = await real_flow.cli("triage", "--log", tmp_path / "ci.log", "--reruns", 1, "--no-learn", "--json")
    assert (done.returncode, json.loads(done.stdout)["status"]) == (1, "blocked"), done.stdout
    assert [each["class"] for each in json.loads(done.stdout)["failures"]] == ["flake", "infra", "unknown"]
    assert real_flow.model.requests == [] and git(real_flow.repo, "status", "--porcelain") == ""


async def test_a_written_input_works_and_a_failed_fix_is_not_offered(real_flow):
    real_flow.script(maker=call("report_blocked", reason="It is beyond me."))
    request = {"repo": str(real_flow.repo), "checks": ["sh check.sh"]}
    await real_flow.client.execute_workflow("Triage", request, id="by-hand", task_queue=real_flow.queue)
    status = await (await Client().get("by-hand")).status()
    assert status.status == "unverified", status.reason
    assert [(each.kind, each.action, each.branch) for each in status.failures] == [("bug", "not_fixed", None)]


@pytest.mark.parametrize(
    ("options", "complaint"),
    [
        ({}, "nothing to triage"),
        ({"log": "no-such.log"}, "does not exist"),
        ({"junit": __file__}, "not JUnit XML"),
        ({"checks": ["true"], "last_good": "HEAD"}, "does not come before"),
    ],
)
async def test_bad_input_is_refused_before_a_run_starts(real_flow, options, complaint):
    with pytest.raises(LoopwrightError, match=complaint):
        await Client().triage(repo=real_flow.repo, **options)
