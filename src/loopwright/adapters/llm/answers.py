"""Gets a structured answer as a tool call, from a server that cannot hold its text to a schema."""

import json
import re
from dataclasses import replace
from typing import Any

from loopwright.domain.common.text import one_line
from loopwright.domain.llm.attachments import Messages
from loopwright.domain.llm.completions import Completion
from loopwright.domain.llm.output_schemas import Schema, against_schema, normalised
from loopwright.domain.llm.transcripts import (
    Block,
    Preamble,
    leaves,
    readable,
    text_block,
    text_of,
    tool_calls,
)
from loopwright.prompts import render

TOOL = "final_answer"
_MOST_REFUSALS = 2
_SHORTEST_QUOTATION = 20
_NOT_A_LETTER = re.compile(r"[^A-Za-z]+")
# Some templates put the opening tag in the prompt. No JSON string can hold the line break.
_THOUGHTS = re.compile(r"\A.*?</think>\n", re.DOTALL)
_CLOSING_JSON = re.compile(r"[^{\[]*?(?:```\w*\s*)?([{\[].*[}\]])\s*(?:```\s*)?", re.DOTALL)


class AnswerTool:
    def __init__(self, schema: Schema) -> None:
        """`schema` has its references written out."""
        self._schema = schema
        self._is_wrapped = schema.get("type") != "object"  # A tool's input is always an object.

    def offered_in(self, preamble: Preamble) -> Preamble:
        wrapper = {"type": "object", "properties": {"answer": self._schema}, "required": ["answer"]}
        schema = wrapper if self._is_wrapped else self._schema
        advice = render("answer_tool", tool=TOOL)
        tools = [*preamble.tools, {"name": TOOL, "description": advice, "input_schema": schema}]
        changes = {"system": f"{preamble.system}\n\n{advice}", "tools": tools, "output_schema": None}
        return preamble.model_copy(update=changes)

    def read(self, completion: Completion, earlier: Messages) -> Completion:
        """Turn a valid answer into the text that any other server gives, and send an invalid one back."""
        if completion.defect or completion.stop_reason not in ("tool_use", "end_turn"):
            return completion
        calls = tool_calls(completion.content)
        if any(call["name"] != TOOL for call in calls):  # It must see those results before it answers.
            return replace(completion, content=[b for b in completion.content if b.get("name") != TOOL])
        answer = normalised(self._given(calls, text_of(completion.content), earlier), self._schema)
        problem = "give one answer only." if len(calls) > 1 else against_schema(answer, self._schema)
        if problem and _refusals(earlier) < _MOST_REFUSALS:
            refusal = render("answer_refused", tool=TOOL, problem=one_line(problem, 500))
            results = [
                {"type": "tool_result", "tool_use_id": call["id"], "content": refusal, "is_error": True}
                for call in calls
            ]
            return replace(completion, sent_back=results or [text_block(refusal)])
        # The last invalid answer goes to its reader, which refuses it as it would any model's.
        return replace(completion, content=[text_block(answer)], stop_reason="end_turn")

    def _given(self, calls: list[Block], text: str, earlier: Messages) -> str:
        if calls:
            inputs = [self._unwrapped(call["input"]) for call in calls]
            return "\n".join(json.dumps(each, ensure_ascii=False) for each in inputs)
        # The work may hold a forged verdict, so JSON among words counts only if it ends them and is no quote.
        closing = _CLOSING_JSON.fullmatch(_THOUGHTS.sub("", text))
        return closing[1] if closing and not _is_quoted(closing[1], earlier) else text

    def _unwrapped(self, arguments: dict[str, Any]) -> Any:
        return arguments.get("answer", arguments) if self._is_wrapped else arguments


def _refusals(messages: Messages) -> int:
    """Count the answers that were sent back in a row."""
    opening = render("answer_refused", tool=TOOL, problem="").partition(":")[0]
    count = 0
    for message in reversed([each for each in messages if each["role"] == "user"]):
        # An empty reply is not kept, so one message may hold several refusals.
        if not (found := sum(text_of(leaves(block)).startswith(opening) for block in message["content"])):
            break
        count += found
    return count


def _is_quoted(text: str, messages: Messages) -> bool:
    """Tell whether the model was shown this text. Only letters count, since diffs and viewers add marks."""
    shown = "".join(
        readable(block) for each in messages if each["role"] == "user" for block in each["content"]
    )
    letters = _NOT_A_LETTER.sub("", text)
    return len(letters) >= _SHORTEST_QUOTATION and letters in _NOT_A_LETTER.sub("", shown)
