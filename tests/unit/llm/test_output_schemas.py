"""Which schemas go to the API, and how an answer to one is read."""

import json

import anthropic
import jsonschema
import pytest

from loopwright.domain.llm.output_schemas import enforceable, normalised
from loopwright.testing.models import MODELS
from loopwright.testing.schemas import check_schemas

TEXT, SIZE = {"type": "string"}, {"enum": ["Small", "very large"]}


def holding(value, **more):
    return {"type": "object", "properties": {"value": value}, "required": ["value"], **more}


@pytest.mark.parametrize(
    ("schema", "value"),
    [
        (holding({"$ref": "#/definitions/size"}, definitions={"size": SIZE}), "Small"),
        (holding({"allOf": [{"$ref": "#/$defs/a~1b"}]}, **{"$defs": {"a/b": TEXT}}), "x"),
        (holding({"oneOf": [TEXT, {"type": "null"}]}), None),
        (holding({"type": "array", "items": holding({"type": "integer", "minimum": 1})}), [{"value": 2}]),
    ],
)
def test_what_is_sent_is_accepted_and_allows_the_answers_that_were_meant(schema, value):
    sent = anthropic.transform_schema(enforceable(schema))
    check_schemas({"output_config": {"format": {"schema": sent}}}, MODELS["claude-sonnet-5-6"])
    assert jsonschema.Draft202012Validator(sent).is_valid({"value": value})


@pytest.mark.parametrize(
    "value",
    [
        {"type": "object"},
        {"type": "object", "additionalProperties": TEXT},
        holding(TEXT, additionalProperties=True),
        holding(TEXT, patternProperties={"^x": TEXT}),
        holding(TEXT) | {"required": ["other"]},
        holding(TEXT, anyOf=[{"required": ["value"]}]),
        {"allOf": [holding(TEXT), {"type": "object", "properties": {"other": TEXT}}]},
        {"type": "array"},
        {"type": "array", "prefixItems": [TEXT, SIZE]},
        {"enum": [[1], [2]]},
        {"enum": []},
        {"$ref": "#"},
        {"type": "object", "properties": {str(number): TEXT for number in range(25)}},
        {},
        True,
    ],
)
def test_a_schema_whose_meaning_the_api_would_change_is_not_sent(value):
    assert enforceable(holding(value)) is None


@pytest.mark.parametrize(
    ("schema", "given", "read"),
    [
        (SIZE, "Very Large", "very large"),
        ({"const": "PASS"}, "Pass", "PASS"),
        ({"anyOf": [{"$ref": "#/$defs/size"}, {"type": "null"}]}, "small", "Small"),
        ({"type": "array", "items": holding(SIZE)}, [{"value": "SMALL"}], [{"value": "Small"}]),
        ({"type": "object", "additionalProperties": SIZE}, {"small": "small"}, {"small": "Small"}),
        ({"anyOf": [SIZE, TEXT]}, "small", "small"),
        ({"enum": ["mb", "MB"]}, "Mb", "Mb"),
        (SIZE, "huge", "huge"),
    ],
)
def test_an_enums_value_gets_the_schemas_case_where_that_is_certain(schema, given, read):
    whole = holding(schema, **{"$defs": {"size": SIZE}})
    assert json.loads(normalised(json.dumps({"value": given}), whole)) == {"value": read}


def test_a_fence_is_dropped_and_a_cut_answer_is_left_as_it_is():
    assert normalised('```json\n{"value": 1}\n```', holding(SIZE)) == '{"value": 1}'
    assert normalised('{"value": "small"', holding(SIZE)) == '{"value": "small"'
