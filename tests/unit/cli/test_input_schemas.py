"""`loopwright schema` describes what each workflow takes."""

import json

import jsonschema
import pytest
from in_process import run_here

from loopwright.domain.runs.requests import request_types

GOAL = {"goal": "Tidy up", "repo": "/repo", "checks": ["true"], "timeout": "8h", "settings": {"max_turns": 5}}


def test_it_has_a_valid_schema_for_each_workflow_type(tmp_path):
    schemas = json.loads(run_here(tmp_path, "schema").stdout)
    assert schemas.keys() == {each.workflow for each in request_types().values()}
    for schema in schemas.values():
        jsonschema.Draft202012Validator.check_schema(schema)


def test_the_schema_of_a_goal_takes_and_refuses_what_the_workflow_does(tmp_path):
    schema = json.loads(run_here(tmp_path, "schema", "Goal").stdout)
    jsonschema.validate(GOAL, schema)
    for wrong in ({"check": ["true"]}, {"settings": {"max_turn": 5}}, {"budget": -1}):
        with pytest.raises(jsonschema.ValidationError):
            jsonschema.validate(GOAL | wrong, schema)
    assert not schema["properties"].keys() & {"toolchain", "fired"}


def test_an_unknown_type_gets_the_nearest(tmp_path):
    done = run_here(tmp_path, "schema", "fanout")
    assert done.returncode == 2 and "Did you mean `FanOut`?" in done.stderr
