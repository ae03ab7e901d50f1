"""Checks and describes the makers that a run's children will have, before any of them starts."""

from loopwright.adapters.host.machine import Host
from loopwright.domain.common.base import parse
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.runs.rivals import Rival
from loopwright.domain.runs.spec import Spec
from loopwright.features.fanout.schema import Plan


def filled_in(spec: Spec, rival: Rival) -> Rival:
    """Return the rival with the maker and model that the settings give it."""
    own = Host.prepare_rival(spec, rival)
    return Rival(maker=own.options.maker, model=own.lineup.first_maker)


def check_named_maker(spec: Spec, name: str) -> None:
    Host.prepare_rival(spec, parse(Rival, maker=name))


def check_plan(spec: Spec, plan: Plan) -> None:
    for maker, piece in {piece.maker: piece for piece in reversed(plan.pieces) if piece.maker}.items():
        try:
            check_named_maker(spec, maker)
        except LoopwrightError as error:
            raise LoopwrightError(f"In the piece {piece.id}: {error}") from None
