"""A run whose checks fail for their environment pays no model and learns nothing."""

import pytest
from harness import CHECK, FIX, commit, git
from owners_server import connecting, listening

from loopwright.domain.runs.requests import GoalRequest, VerifyRequest
from loopwright.features.experiments.schema.workflow import OptimizeRequest
from loopwright.features.fanout.schema import FanOutRequest
from loopwright.features.triage.schema.workflow import TriageRequest
from loopwright.testing import bash, by_turn


@pytest.fixture
def port(bwrap):
    with listening() as port:
        yield port


def assert_stopped(flow, result, port):
    assert f"forward_ports = [{port}]" in " ".join([result.reason, *(each.text for each in result.events)])
    assert (result.status, result.cost_usd, flow.model.requests) == ("error", 0, [])
    assert flow.calls("note_session") == [] and git(flow.repo, "status", "--porcelain") == ""


@pytest.mark.parametrize(
    ("kind", "options"),
    [
        (GoalRequest, {"model": "auto"}),
        (GoalRequest, {"attempts": 2}),
        (FanOutRequest, {}),
        (VerifyRequest, {"base": "HEAD"}),
        (TriageRequest, {}),
    ],
)
async def test_each_kind_of_run_stops(real_flow, port, kind, options):
    result = await real_flow.run(kind=kind, checks=[connecting(port)], learn=True, **options)
    assert_stopped(real_flow, result, port)
    assert not result.children


async def test_a_piece_stops_at_a_check_of_its_own(real_flow, port):
    checks = [f"{connecting(port)} && cat {{}}"]
    result = await real_flow.run(kind=FanOutRequest, each="answer.txt", checks=checks, learn=True)
    assert_stopped(real_flow, result, port)


async def test_a_search_stops_at_its_metric(real_flow, port):
    options = {"metric": connecting(port), "direction": "minimize", "checks": ["true"], "learn": True}
    assert_stopped(real_flow, await real_flow.run(kind=OptimizeRequest, **options), port)


async def test_a_commit_that_mends_the_lack_is_verified(real_flow, port):
    base = commit(real_flow.repo, {"smoke.sh": connecting(port)})
    commit(real_flow.repo, {"smoke.sh": "true"})
    await real_flow.run(
        kind=VerifyRequest, base=base, checks=['eval "$(cat smoke.sh)"'], approval_timeout=0.01
    )
    assert real_flow.requests("verifier")


async def test_a_lack_that_another_failure_hid_is_neither_escalated_nor_learned(real_flow, port):
    real_flow.script(maker=by_turn(FIX, "Done.", bash("touch more"), "Done."))
    result = await real_flow.run(checks=[f"{CHECK} && {connecting(port)}"], learn=True, escalate_after=1)

    assert (result.status, result.iterations) == ("blocked", 2)
    assert f"forward_ports = [{port}]" in result.reason
    assert "Only the owner can change settings" in str(real_flow.requests("maker")[-1])
    assert len({request.model for request in real_flow.model.requests}) == 1
    assert real_flow.calls("note_session") == []
