"""What an outside maker is told when it is launched, and what it hands back when it exits."""

import json
import re
from dataclasses import dataclass

from loopwright.domain.agent.schema import TurnResult
from loopwright.domain.agent.tools import parse_call
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line, with_full_stop
from loopwright.domain.llm.transcripts import Block, TranscriptEntry, text_of, tool_calls
from loopwright.domain.workspace.environment import CommandResult

HARNESS_TOOLS = (
    "submit",
    "report_blocked",
    "remember",
    "request_install",
    "search_memory",
    "read_skill",
    "screenshot",
)
"""An outside maker calls these by writing to `CALLS_FILE`. For all else it has tools of its own."""
FOLDER = "loopwright"
"""This folder of its HOME has what the harness gives it."""
CALLS_FILE = f"{FOLDER}/calls.jsonl"

_NEED_NO_ANSWER = ("submit", "report_blocked", "remember")
_CALL_ID = "harness_"
_MOST_CALLS = 20
_CANNOT_RUN = (126, 127)
_MISSING = re.compile("No such file|No module named|Cannot find (module|package)")
_OUT_OF_SIGHT = (
    "The sandbox shows only the programs on your PATH, or on the worker's for a run of a URL, and the files "
    "that the maker's command names. Name others in `mounts`."
)


@dataclass(frozen=True)
class Telling:
    """A conversation, split by what the agent has yet to read."""

    standing: list[Block]
    """A new conversation needs these again: the goal, all steering, and the latest gaps."""
    work: list[TranscriptEntry]
    """The agent's replies so far, and the results of its own tools."""
    due: list[Block]

    @classmethod
    def of(cls, entries: list[TranscriptEntry]) -> "Telling":
        answered = max((each.position for each in entries if each.role == "assistant"), default=0)
        prompts = [each for each in entries if _is_prompt(each)]
        read = [each for each in prompts if each.position < answered and text_of(each.content)]
        latest = [each for each in prompts if text_of(each.content) and not _is_steering(each)][-1:]
        kept = [each for each in read if each in (read[0], *latest) or _is_steering(each)]
        return cls(
            standing=[block for each in kept for block in each.content],
            work=[each for each in entries if answered and each.role != "note" and each not in prompts],
            due=[block for each in prompts if each.position > answered for block in each.content],
        )


def _is_prompt(entry: TranscriptEntry) -> bool:
    """Tell whether the harness wrote the entry. Of the agent's requests, only tool results are kept."""
    ours = (block.get("tool_use_id", _CALL_ID).startswith(_CALL_ID) for block in entry.content)
    return entry.role == "user" and all(ours)


def _is_steering(entry: TranscriptEntry) -> bool:
    return text_of(entry.content).endswith("</steering>")


def read_calls(text: str, offered: tuple[str, ...], key: str) -> list[Block]:
    """Read the calls file as tool calls. Raise if any is invalid, so that none is carried out."""
    calls, rest, decoder = list[Block](), text.strip(), json.JSONDecoder(strict=False)
    while rest:
        number = len(calls) + 1
        if number > _MOST_CALLS:
            raise LoopwrightError(f"It has more than {_MOST_CALLS} calls.")
        try:
            call, end = decoder.raw_decode(rest)
            json.dumps(call, ensure_ascii=False, allow_nan=False).encode()
        except (ValueError, RecursionError) as error:
            raise LoopwrightError(f"Call {number} is not valid JSON: {one_line(str(error))}.") from None
        if not (isinstance(call, dict) and isinstance(call.get("name"), str) and "input" in call):
            raise LoopwrightError(f"Call {number} is not an object with `name` and `input`.")
        parse_call(call["name"], call["input"], offered)
        identity = f"{_CALL_ID}{key}_{number}"
        calls.append({"type": "tool_use", "id": identity, "name": call["name"], "input": call["input"]})
        rest = rest[end:].lstrip()
    return calls


def awaits_results(calls: list[Block]) -> bool:
    return any(call["name"] not in _NEED_NO_ANSWER for call in calls)


def closing_words(replies: list[TranscriptEntry]) -> str:
    """Some agents end with a fixed command, and so give their commit message a reply or two earlier."""
    texts = [text for each in replies if (text := text_of(each.content)).strip()]
    return next((text for text in reversed(texts[-3:]) if "```commit" in text), "".join(texts[-1:]))


def skills_opened(replies: list[TranscriptEntry], names: list[str]) -> list[str]:
    """Name the Skills whose files the agent's tool calls mention."""
    calls = json.dumps(
        [call["input"] for each in replies for call in tool_calls(each.content)], ensure_ascii=False
    )
    return [name for name in names if f"skills/{skill_file(name)}" in calls]


def skill_file(name: str) -> str:
    return re.sub(r"[^\w-]", "-", name) + ".md"


def complaint(name: str, ran: CommandResult, failure: TurnResult | None, most_silence: float) -> str:
    """Say what went wrong in a launch that the meter did not stop, if anything did."""
    if failure:
        return f"The last model call of {name} failed. {failure.reason}"
    words = one_line(ran.output[-400:], 400)
    if ran.timed_out:
        stopped = f"{name} called no model for {most_silence:g} seconds, and was stopped."
        return with_full_stop(f"{stopped} It last printed: {words}") if words else stopped
    return (
        with_full_stop(f"{name} exited with {ran.exit_code}: {words}".rstrip(": ")) if ran.exit_code else ""
    )


def setback(
    complaint: str, ran: CommandResult, failure: TurnResult | None, replied: bool, changed: bool
) -> TurnResult | None:
    """Return why the work of a launch with a complaint is not to be verified yet, or ever.

    Exit codes mislead, so whatever an agent has changed is verified, unless it was cut off by the API.
    """
    if failure and failure.kind != "rejected" and (ran.exit_code or not changed):
        return failure
    never_began = not replied and (not changed or (ran.exit_code in _CANNOT_RUN and not failure))
    if never_began or (failure and not changed):
        return TurnResult(kind="rejected", reason=complaint if failure else f"{complaint} {_remedy(ran)}")
    return None


def _remedy(ran: CommandResult) -> str:
    if ran.timed_out:
        return "It changed nothing. Check that it asks no questions, and calls the URL that it is given."
    if "Argument list too long" in ran.output:
        return "An argument holds at most 128 KB, so pass the prompt on standard input or in a file."
    if ran.exit_code in _CANNOT_RUN or _MISSING.search(ran.output):
        return _OUT_OF_SIGHT
    return "It changed nothing. Check its command."
