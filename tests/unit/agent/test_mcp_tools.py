"""MCP tools as the Claude API needs them, and what a hosted server's refusal says."""

import pytest
from fake_github import Loopback
from jsonschema import Draft202012Validator

from loopwright.adapters.llm.connectors import Connectors
from loopwright.domain.agent.connectors import McpServer, McpTool, with_distinct_names
from loopwright.domain.common.errors import LoopwrightError
from loopwright.testing.validation import PROPERTY_NAME, TOOL_NAME


def tool(name="search", **schema):
    return McpTool(server="s", tool=name, description="", input_schema=schema)


def test_names_that_the_api_refuses_are_mapped_both_ways():
    names = ["$filter", "@filter", "_filter", "ids[]", "page size", "名前", "", "x" * 65, "x" * 66, "a\n"]
    searching = tool(properties={name: {"const": name} for name in names}, required=names)
    shown = searching.definition["input_schema"]
    assert all(map(PROPERTY_NAME.fullmatch, shown["properties"])) and "_filter" in shown["properties"]
    given = {alias: shown["properties"][alias]["const"] for alias in shown["required"]}
    assert searching.arguments(given) == {name: name for name in names}


def test_nested_names_and_references_to_them_keep_their_meaning():
    row = {"properties": {"a/b": {"type": "integer"}}, "required": ["a/b"], "default": {"required": ["$"]}}
    properties = {"rows[]": {"items": row}, "properties": {"$ref": "#/properties/rows%5B%5D/items"}}
    searching = tool(properties=properties)
    shown = searching.definition["input_schema"]
    rows, _ = shown["properties"]
    (inner,) = shown["properties"][rows]["items"]["required"]
    given = {rows: [{inner: 1}], "properties": {inner: 2}}
    assert Draft202012Validator(shown).is_valid(given) and PROPERTY_NAME.fullmatch(inner)
    assert not Draft202012Validator(shown).is_valid({"properties": {inner: "text"}})
    assert searching.arguments(given) == {"rows[]": [{"a/b": 1}], "properties": {"a/b": 2}}
    assert shown["properties"][rows]["items"]["default"] == row["default"]


def test_no_two_tools_share_a_name():
    tools = [tool(name) for name in ("get", "a.b", "a_b", "x" * 200, "x" * 201)]
    names = [each.name for each in with_distinct_names(tools)]
    assert len(set(names)) == 5 and names[0] == "mcp__s__get" and all(map(TOOL_NAME.fullmatch, names))


class Refusing(Loopback):
    def __init__(self, status):
        self.status = status

    def answer(self, *_):
        return self.status, b"No", {}


@pytest.mark.parametrize(
    ("status", "token_env", "remedy"),
    [
        (401, None, "`token_env`"),
        (403, "WIKI_TOKEN", "Export a WIKI_TOKEN"),
        (404, None, "Streamable HTTP"),
        (405, None, "only SSE"),
        (503, None, "later"),
    ],
)
async def test_a_refusal_gives_its_status_and_the_remedy(status, token_env, remedy, monkeypatch):
    monkeypatch.setenv("WIKI_TOKEN", "hush-hush-token")
    with Refusing(status) as hosted, pytest.raises(LoopwrightError, match=f"HTTP {status}.*{remedy}"):
        server = McpServer(url=f"{hosted.url}/sse", token_env=token_env, tools=["read"])
        await Connectors(lambda: {"wiki": server}).describe(["wiki"])
