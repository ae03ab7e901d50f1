"""Build a suite from a repository's history and its merged runs."""

from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path

from loopwright.client.session import Session

USUAL_LIMIT, USUAL_BUDGET = 30, 2.0


@dataclass
class Mined:
    suite: Path
    """The file exists unless `cases` is 0."""
    cases: int = 0
    """How many the suite holds now."""
    added: list[str] = field(default_factory=list)
    from_runs: int = 0
    examined: int = 0
    passed_over: dict[str, int] = field(default_factory=dict)
    cost_usd: float = 0
    stopped: str = ""
    """Why it ended before the history or the limit did."""


class Mining:
    def __init__(self, session: Session) -> None:
        self._session = session

    async def mine(
        self,
        repo: str | Path = ".",
        *,
        output: str | Path | None = None,
        limit: int = USUAL_LIMIT,
        checks: Sequence[str] = (),
        use_model: bool = True,
        budget: float = USUAL_BUDGET,
        top_up: bool = False,
    ) -> Mined:
        """Add merged runs, and then commits, to `output`: at most `limit` new cases.

        With `top_up`, as for an evaluation that was given no suite, the checkout is left alone: the default
        output lies in the home, every merged run is added, and commits only until there are `limit` cases.
        Without `use_model`, nothing is spent. Progress goes to the session. Raise `LoopwrightError` if the
        tests cannot run and the suite is empty.
        """
        raise NotImplementedError

    async def memory_notice(self, suite: str | Path, repo: str | Path = ".") -> str:
        """Say so if most cases are older than all of memory, so that its arm gets nothing. Else return ""."""
        raise NotImplementedError
