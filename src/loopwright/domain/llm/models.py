"""What a model costs and can do, and the price of a call."""

import math
from typing import Annotated, Literal, Self

from pydantic import Field, model_validator

from loopwright.domain.common.base import Record
from loopwright.domain.llm.access import Access
from loopwright.domain.llm.access import Wire as Wire

Nanos = int
"""Billionths of a dollar, because whole numbers add up exactly."""

Provider = Literal["anthropic", "bedrock", "vertex", "foundry"]
Capability = Literal["vision", "prompt_caching", "structured_output", "native_editor", "web_search"]
Price = Annotated[float, Field(ge=0)]
_WRITE_5M, _WRITE_1H = 1.25, 2.0
DEAREST_REGION = "us"
_REGION_FACTORS = {DEAREST_REGION: 1.1}


def to_nanos(dollars: float) -> Nanos:
    return round(dollars * 1e9)


def to_dollars(nanos: Nanos) -> float:
    return nanos / 1e9


class Usage(Record):
    input: int = 0
    output: int = 0
    cache_read: int = 0
    cache_write: int = 0
    cache_write_1h: int = 0
    searches: int = 0

    @property
    def prompt(self) -> int:
        return self.input + self.cache_read + self.cache_write + self.cache_write_1h


class ModelInfo(Access):
    """One entry of the models file. Prices are dollars a million tokens."""

    input: Price
    output: Price
    cache_read: Price | None = None
    search: Price = 0.01
    """Dollars for one web search."""
    long_prompt: int | None = None
    long_prompt_factor: Annotated[float, Field(ge=1)] = 1
    context: Annotated[int, Field(ge=1000)] = 200_000
    max_output: Annotated[int, Field(ge=1)] = 64_000
    efforts: list[str] = []
    adaptive_thinking: bool = False
    needs_retention: bool = False
    fallback: str | None = None
    ids: dict[Provider, Annotated[str, Field(min_length=1)]] = {}
    bedrock_version: str | None = None
    """The API version to ask Bedrock for, if it does not serve this model under the SDK's."""
    vision: bool | None = None
    prompt_caching: bool | None = None
    structured_output: bool | None = None
    """Whether the server holds an answer to a JSON Schema. If not, the answer comes as a tool call."""
    native_editor: bool | None = None
    """Whether the server knows the editor tool that Anthropic defines. If not, it is sent a schema."""
    web_search: bool | None = None

    @model_validator(mode="after")
    def _fits_its_server(self) -> Self:
        if self.api == "openai" and (self.native_editor or self.web_search or self.adaptive_thinking):
            raise ValueError("`native_editor`, `web_search` and `adaptive_thinking` need the Messages API")
        if self.is_elsewhere and "max_output" not in self.model_fields_set:
            # A conversation is compacted at three quarters of the context, which leaves this for a reply.
            self.max_output = min(self.max_output, self.context // 4)
        return self

    def has(self, capability: Capability) -> bool:
        """A capability that the entry leaves out is there at the Claude API, and nowhere else."""
        declared: bool | None = getattr(self, capability)
        return not self.is_elsewhere if declared is None else declared

    @property
    def is_free(self) -> bool:
        """Tell whether no budget in dollars could stop it."""
        return not (self.input or self.output or self.cache_read)

    def id_at(self, provider: Provider, name: str) -> str:
        """Return the provider's id for the model that loopwright calls `name`."""
        usual = self.id or (f"global.anthropic.{name}" if provider == "bedrock" else name)
        return self.ids.get(provider, usual)

    def in_region(self, region: str | None) -> "ModelInfo":
        """Return the prices of inference that is kept within a region, as a workspace may demand."""
        if self.api == "openai" or not (factor := _REGION_FACTORS.get(str(region))):
            return self
        prices = self.model_dump(include={"input", "output", "cache_read"}, exclude_none=True)
        return self.model_copy(update={name: price * factor for name, price in prices.items()})

    def cost(self, usage: Usage) -> Nanos:
        written = usage.cache_write * _WRITE_5M + usage.cache_write_1h * _WRITE_1H
        read_price = self.input if self.cache_read is None else self.cache_read
        micros = (usage.input + written) * self.input + usage.cache_read * read_price
        micros += usage.output * self.output
        if self.long_prompt is not None and usage.prompt > self.long_prompt:
            micros *= self.long_prompt_factor
        return math.ceil(round(micros * 1000, 3)) + usage.searches * to_nanos(self.search)
