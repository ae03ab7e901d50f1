"""A start that is refused says why in plain words, and leaves a record."""

import pytest
from temporalio.client import WorkflowFailureError

GOAL = {"goal": "Tidy up", "repo": "/repo"}


async def refusal(flow, workflow, *given):
    with pytest.raises(WorkflowFailureError) as failure:
        await flow.client.execute_workflow(workflow, args=given, id=flow.queue, task_queue=flow.queue)
    assert flow.calls("refuse_start")[-1].ending.reason == failure.value.cause.message
    return failure.value.cause.message


async def test_input_that_does_not_fit_is_explained_by_the_public_fields(flow):
    for workflow, given, expected in [
        ("Goal", [GOAL | {"check": ["true"]}], "`check` is not known. Did you mean `checks`?"),
        ("Goal", [GOAL | {"checks": "true"}], "`checks` should be a valid list"),
        ("Verify", [{"ref": "main"}], "`repo` is missing"),
        ("Agent", [GOAL | {"budget": -1}], "`budget` should be greater than 0"),
        ("Script", [GOAL], "Give a script or a task"),
        ("FanOut", ["Tidy up"], "one JSON object"),
        ("Optimize", [[GOAL]], "one JSON object"),
        ("Triage", [b"\xff"], "one JSON object"),
        ("Goal", [], "one JSON object"),
        ("Goal", [{"goal": "\0", "repo": 7}], "NUL"),
    ]:
        said = await refusal(flow, workflow, *given)
        assert expected in said and f"loopwright schema {workflow}" in said


async def test_a_valid_request_that_cannot_be_pinned_is_recorded_and_returns_its_status(flow):
    flow.fail("open_run", "/repo is missing.")
    assert (await flow.run()).reason == flow.calls("refuse_start")[0].ending.reason == "/repo is missing."


async def test_a_request_too_large_to_pass_on_is_refused(flow):
    result = await flow.run(protect=["答" * 100_000] * 6)
    assert result.status == "error" and "too large for Temporal" in result.reason
