"""How child runs divide their root's budget."""

from collections.abc import Sequence

from loopwright.domain.common.names import StoredResult
from loopwright.domain.llm.models import Nanos


class Sharers(StoredResult):
    """How many children divide a root's budget, begun or not, where that can change as it runs."""

    stored_kind = "Sharers"

    count: int


def share_of(budget: Nanos, sharers: int, ended: Sequence[Nanos], live: Sequence[Nanos] = ()) -> Nanos:
    """Divide what the `ended` runs have left equally among the others, begun or not.

    A `live` one may have used more than that before others joined. It then counts as ended.
    """
    left, others = budget - sum(ended), sharers - len(ended)
    for used in sorted(live, reverse=True):
        if others > 1 and used * others > left:
            left, others = left - used, others - 1
    return max(left, 0) // max(others, 1)
