"""The rules that a well-shaped request must still keep."""

import re
from collections.abc import Iterator
from itertools import groupby
from typing import NamedTuple

from loopwright.testing.images import check_images
from loopwright.testing.models import ModelLimits
from loopwright.testing.schemas import check_schemas
from loopwright.testing.shapes import check_shapes, one_of
from loopwright.testing.wire import Json, Rejected, blocks, leaves

TOOL_NAME = re.compile(r"[a-zA-Z0-9_-]{1,128}")
PROPERTY_NAME = re.compile(r"[a-zA-Z0-9_.-]{1,64}")
MIN_THINKING_BUDGET = 1024


class RequestTurn(NamedTuple):
    """Consecutive messages of one role, which the API merges."""

    path: str
    role: str
    blocks: list[tuple[str, Json]]


_BUILT_IN = {"text_editor_20250728": "str_replace_based_edit_tool", "web_search_20250305": "web_search"}


def validate(body: Json, model: ModelLimits) -> None:
    check_shapes(body)
    _check_parameters(body, model)
    _check_tools(body, model)
    check_schemas(body, model)
    turns = list(turns_of(body["messages"]))
    _check_order(turns, model)
    check_tool_calls(turns)
    _check_searches(turns)
    every_leaf = (leaf for turn in turns for path, block in turn.blocks for leaf in leaves(path, block))
    check_images([(path, leaf) for path, leaf in every_leaf if leaf["type"] == "image"], model)


def _check_parameters(body: Json, model: ModelLimits) -> None:
    if not 1 <= body["max_tokens"] <= model.max_output:
        raise Rejected("max_tokens", f"must be from 1 to {model.max_output} on this model")
    mode, effort = model.thinking_mode(body), model.effort(body)
    one_of("thinking.type", mode, model.thinking)
    if effort is not None:
        one_of("output_config.effort", effort, model.efforts)
    if mode == model.thinking_up_to_high and effort in ("xhigh", "max"):
        raise Rejected("thinking.type", f"{mode!r} is accepted only up to effort 'high'")
    budget = body.get("thinking", {}).get("budget_tokens", 0)
    if mode == "enabled" and not MIN_THINKING_BUDGET <= budget < body["max_tokens"]:
        reason = f"must be {MIN_THINKING_BUDGET} or more, and below max_tokens"
        raise Rejected("thinking.budget_tokens", reason)


def _check_tools(body: Json, model: ModelLimits) -> None:
    names: list[str] = []
    for index, tool in enumerate(body.get("tools", [])):
        path = f"tools.{index}"
        if not TOOL_NAME.fullmatch(tool["name"]):
            raise Rejected(f"{path}.name", f"must match {TOOL_NAME.pattern}")
        if tool["name"] in names:
            raise Rejected(f"{path}.name", "tool names must be unique")
        names.append(tool["name"])
        if "input_schema" not in tool:
            one_of(f"{path}.name", tool["name"], (_BUILT_IN[tool["type"]],))
        elif tool["input_schema"].keys() & {"oneOf", "allOf", "anyOf"}:
            raise Rejected(f"{path}.input_schema", "oneOf, allOf and anyOf are not supported at the root")
        elif not all(map(PROPERTY_NAME.fullmatch, tool["input_schema"].get("properties", {}))):
            raise Rejected(f"{path}.input_schema.properties", f"keys must match {PROPERTY_NAME.pattern}")
        else:
            one_of(f"{path}.input_schema.type", tool["input_schema"].get("type"), ("object",))
    choice = body.get("tool_choice", {})
    if choice.get("type") in ("any", "tool"):
        if not model.forced_tool_choice or model.thinking_mode(body) == "enabled":
            raise Rejected("tool_choice", "tool use cannot be forced on this model with this thinking")
        if not names or choice.get("name", names[0]) not in names:
            raise Rejected("tool_choice", "no such tool is offered")


def turns_of(messages: list[Json]) -> Iterator[RequestTurn]:
    if not messages:
        raise Rejected("messages", "at least one message is required")
    for role, group in groupby(enumerate(messages), key=lambda pair: pair[1]["role"]):
        members = list(group)
        turn = RequestTurn(f"messages.{members[0][0]}", role, [])
        for index, message in members:
            content = blocks(message["content"])
            if not content and not (role == "assistant" and index == len(messages) - 1):
                raise Rejected(f"messages.{index}.content", "content must not be empty")
            turn.blocks.extend((f"messages.{index}.content.{at}", block) for at, block in enumerate(content))
        yield turn


def _check_order(turns: list[RequestTurn], model: ModelLimits) -> None:
    roles = [None, *(turn.role for turn in turns), None]
    for before, turn, after in zip(roles, turns, roles[2:], strict=False):
        if turn.role == "system" and not model.system_messages:
            raise Rejected(turn.path, "this model takes no system messages")
        if turn.role == "system" and (before != "user" or after == "user"):
            raise Rejected(turn.path, "a system message must follow a user turn, and not precede one")
        if turn.blocks and turn.blocks[-1][1]["type"] == "thinking":
            raise Rejected(turn.blocks[-1][0], "an assistant message cannot end in thinking")


def check_tool_calls(turns: list[RequestTurn]) -> None:
    seen: set[str] = set()
    unanswered: dict[str, str] = {}
    for turn in turns:
        past_results = False
        for path, block in turn.blocks:
            if block["type"] != "tool_result":
                past_results = True
            elif past_results:
                raise Rejected(path, "tool_result blocks must come first in their message")
            elif unanswered.pop(block["tool_use_id"], None) is None:
                raise Rejected(path, "this tool_result matches no open tool_use in the previous message")
            else:
                _check_result(path, block)
        _require_answered(unanswered)
        for path, block in turn.blocks:
            if block["type"] == "tool_use":
                if block["id"] in seen:
                    raise Rejected(path, "tool_use ids must be unique")
                seen.add(block["id"])
                unanswered[block["id"]] = path
    _require_answered(unanswered)


def _check_searches(turns: list[RequestTurn]) -> None:
    """A search that has no result yet runs at the next request, unless more than tool results follows it."""
    pending: dict[str, str] = {}
    for turn in turns:
        for path, block in turn.blocks:
            if block["type"] == "server_tool_use":
                pending[block["id"]] = path
            elif block["type"] == "web_search_tool_result":
                pending.pop(block["tool_use_id"], None)
            elif pending and turn.role != "assistant" and block["type"] != "tool_result":
                raise Rejected(
                    next(iter(pending.values())), "this search has no web_search_tool_result block"
                )


def _require_answered(unanswered: dict[str, str]) -> None:
    for call_id, path in unanswered.items():
        raise Rejected(path, f"tool_use {call_id} has no tool_result in the next message")


def _check_result(path: str, result: Json) -> None:
    if "status" in result and "is_error" in result:
        raise Rejected(path, "status and is_error cannot both be set")
    if result.get("is_error") and {block["type"] for block in blocks(result.get("content"))} != {"text"}:
        raise Rejected(path, "an is_error result must hold text, and only text")
