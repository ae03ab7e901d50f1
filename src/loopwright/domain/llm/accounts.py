"""Who pays for a model call, and how much is left."""

from dataclasses import dataclass

from loopwright.domain.llm.models import Nanos, to_nanos
from loopwright.domain.runs.options import Options


@dataclass(frozen=True)
class Payer:
    effect: str
    root: str
    run: str
    day: str
    role: str
    model: str


@dataclass(frozen=True)
class Account:
    """It counts money, or else the tokens of free models."""

    limit: Nanos
    spent: Nanos
    reserved: Nanos

    @property
    def room(self) -> Nanos:
        return self.limit - self.spent - self.reserved


def token_limit(options: Options, budget: Nanos) -> int:
    """Return a root run's limit on free tokens. `extend` raises it by the same factor as the budget."""
    return round(options.token_budget * max(budget / max(to_nanos(options.budget), 1), 1))
