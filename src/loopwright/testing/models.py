"""What each model accepts. This is apart from the product's table, so that a mistake there fails a test."""

from dataclasses import dataclass, replace

from loopwright.testing.wire import Json

EFFORTS = ("low", "medium", "high", "xhigh", "max")


@dataclass(frozen=True)
class ModelLimits:
    default_effort: str | None = "high"
    efforts: tuple[str, ...] = EFFORTS
    thinking: tuple[str, ...] = ("adaptive",)  # The default comes first.
    thinking_up_to_high: str | None = None  # This mode is refused above effort "high".
    thinking_display: str = "omitted"
    binds_thinking: bool = False  # True means that some accounts check the prefix.
    min_cached_tokens: int = 512
    window: int = 1_000_000
    max_output: int = 128_000
    max_images: int = 600
    max_image_tokens: int = 4784
    forced_tool_choice: bool = True
    prefill: bool = False
    system_messages: bool = True
    unknown_schema_keywords: bool = True
    needs_retention: bool = False
    chat_max_tokens: bool = True  # False means that a chat's limit must be `max_completion_tokens`.

    def thinking_mode(self, body: Json) -> str:
        return str(body.get("thinking", {}).get("type", self.thinking[0]))

    def effort(self, body: Json) -> str | None:
        return body.get("output_config", {}).get("effort") or self.default_effort


_RECENT = ModelLimits(binds_thinking=True, forced_tool_choice=False)
_FIVE_SIX = replace(_RECENT, default_effort="medium", unknown_schema_keywords=False)
_OLDER = ModelLimits(thinking_display="summarized", max_image_tokens=1568)

MODELS = {
    "claude-fable-5-2": replace(_RECENT, needs_retention=True),
    "claude-fable-5-1": replace(_RECENT, needs_retention=True),
    "claude-fable-5": ModelLimits(needs_retention=True),
    "claude-opus-5-6": replace(_FIVE_SIX, needs_retention=True),
    "claude-opus-5-5": replace(_RECENT, default_effort="medium"),
    "claude-opus-5": ModelLimits(thinking=("adaptive", "disabled"), thinking_up_to_high="disabled"),
    "claude-opus-4-8": ModelLimits(thinking=("disabled", "adaptive"), min_cached_tokens=1024),
    "claude-sonnet-5-6": _FIVE_SIX,
    "claude-sonnet-5-5": replace(
        _RECENT, thinking=("adaptive", "between_tools"), thinking_up_to_high="between_tools"
    ),
    "claude-sonnet-5": ModelLimits(
        thinking=("adaptive", "disabled"), min_cached_tokens=1024, system_messages=False
    ),
    "claude-sonnet-4-6": replace(
        _OLDER,
        efforts=("low", "medium", "high", "max"),
        thinking=("disabled", "adaptive", "enabled"),
        min_cached_tokens=1024,
        system_messages=False,
    ),
    "claude-haiku-5-5": ModelLimits(
        default_effort="medium",
        thinking=("adaptive", "disabled"),
        thinking_up_to_high="disabled",
        binds_thinking=True,
    ),
    "claude-haiku-4-5": replace(
        _OLDER,
        default_effort=None,
        efforts=(),
        thinking=("disabled", "enabled"),
        min_cached_tokens=4096,
        window=200_000,
        max_output=64_000,
        max_images=100,
        prefill=True,
    ),
}

_GPT = ModelLimits(window=400_000, chat_max_tokens=False)
OPENAI_MODELS = {"gpt-5.5": _GPT, "gpt-5.6-sol": _GPT}  # Only OpenAI's wires serve these.
