"""Anthropic's Messages API, with its extras and without."""

import json
from dataclasses import replace
from typing import Any

from loopwright.domain.llm.models import Wire
from loopwright.testing import streaming
from loopwright.testing.models import ModelLimits
from loopwright.testing.validation import validate
from loopwright.testing.wire import Json, Rejected, without


class Messages:
    wire: Wire = "messages"

    def read(self, body: Json, headers: dict[str, str], model: ModelLimits) -> tuple[Json, ModelLimits]:
        if "anthropic-version" not in headers:
            raise Rejected("anthropic-version", "this header is required")
        form = _without_betas(body, headers.get("anthropic-beta", ""))
        validate(form, model)
        binding = body.get("thinking", {}).get("block_binding", {})
        if binding.get("prefix_mismatch_behavior") == "drop_block":
            model = replace(model, binds_thinking=False)
        return form, model

    def whole(self, message: Json, body: Json) -> Json:
        return message

    def halves(self, message: Json, body: Json) -> tuple[list[Json], list[Json]]:
        return streaming.halves(message)

    def frame(self, event: Json) -> str:
        return f"event: {event['type']}\ndata: {json.dumps(event)}\n\n"

    def error(self, kind: str, message: str, code: str | None) -> Json:
        details = {"details": {"error_code": code}} if code else {}
        return {"type": "error", "error": {"type": kind, "message": message, **details}}

    def error_event(self, kind: str, message: str) -> Json:
        return self.error(kind, message, None)


class PlainMessages(Messages):
    """A server that speaks Messages for another model. What it does not know, it mostly drops in silence."""

    def read(self, body: Json, headers: dict[str, str], model: ModelLimits) -> tuple[Json, ModelLimits]:
        for index, tool in enumerate(body.get("tools", [])):
            if "input_schema" not in tool:
                raise Rejected(f"tools.{index}.input_schema", "Field required")
        form = without(body, "output_config", "thinking", "cache_control", "context_management")
        if "tools" in form:
            form["tools"] = [without(tool, "strict") for tool in form["tools"]]
        model = replace(
            model,
            default_effort=None,
            thinking=("disabled",),
            binds_thinking=False,
            min_cached_tokens=model.window + 1,
            forced_tool_choice=True,
            system_messages=False,
        )
        return super().read(form, headers, model)


def _without_betas(body: Json, betas: str) -> Json:
    """Take out the fields of each beta that the request names. Any that are left will be refused."""
    form = dict(body)
    if "context-management-" in betas:
        form = without(form, "context_management")
    if isinstance(thinking := form.get("thinking"), dict):
        if "thinking-binding-controls-" in betas:
            thinking = without(thinking, "block_binding")
        if "thinking-display-updates-" in betas and thinking.get("display") == "updates":
            thinking = without(thinking, "display")
        form["thinking"] = thinking
    if "advanced-tool-use-" in betas and isinstance(form.get("tools"), list):
        form["tools"] = [without(tool, "defer_loading") for tool in form["tools"]]
    if "per-turn-control-" in betas and isinstance(form.get("messages"), list):
        said = (message for message in form["messages"] if not _only_controls(message))
        form["messages"] = [without(message, "output_config") for message in said]
    return form


def _only_controls(message: Any) -> bool:
    return "output_config" in message and (message.get("role"), message.get("content")) == ("system", [])
