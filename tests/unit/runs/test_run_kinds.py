"""What every kind of run must do, and what code outside a run's workflow must not."""

import ast

import pytest
from harness import CHECKOUT
from temporalio import workflow

from loopwright.adapters.host.kinds import run_kind
from loopwright.domain.runs.requests import request_types
from loopwright.domain.runs.status import RunStatus
from loopwright.workers.wiring import WORKFLOWS

every_kind = pytest.mark.parametrize("name", sorted(request_types()))


@every_kind
def test_a_request_has_a_kind_and_a_workflow(name):
    request_type = request_types()[name]
    assert run_kind(name).request_type is request_type
    assert request_type.workflow in {workflow._Definition.must_from_class(each).name for each in WORKFLOWS}


@every_kind
@pytest.mark.parametrize("ending", ["completed", "error", "cancelled"])
def test_a_run_that_ended_with_no_results_is_shown_with_a_next_step(name, ending):
    run = RunStatus(id="early", kind=name, status=ending, reason="It ended early.")
    view = run_kind(name).view(run, 80)
    assert run_kind(name).next_step(run) and view.progress
    assert (view.reason, view.lines) == (run.reason, [])


def test_only_a_runs_own_workflow_assigns_to_its_state():
    writes = [
        f"{path.name}:{node.lineno}"
        for path in (CHECKOUT / "workflows").rglob("*.py")
        for node in ast.walk(ast.parse(path.read_text()))
        if isinstance(getattr(node, "ctx", None), ast.Store) and ".state." in f"{ast.unparse(node)}."
    ]
    assert {place.partition(":")[0] for place in writes} == {"run.py"}, writes
