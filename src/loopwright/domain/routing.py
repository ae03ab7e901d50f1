"""Which model does which work."""

from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from loopwright.domain.base import Model, explain
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.models import ModelInfo
from loopwright.domain.options import Options, Tier


class Lineup(Model):
    """The models that a run may call, each with its price."""

    tiers: dict[Tier, str]
    pinned: str | None
    models: dict[str, ModelInfo]


def choose_lineup(options: Options, shipped: dict[str, Any]) -> Lineup:
    """Refuses any model without a price, so that nothing is ever counted as free."""
    known = shipped["models"] | {
        name: shipped["models"].get(name, {}) | fields for name, fields in options.models.items()
    }
    tiers = shipped["presets"][options.preset] | options.tiers
    wanted = {name: f"tiers.{tier}" for tier, name in tiers.items()}
    if options.model:
        wanted[options.model] = "model"
    models = {name: _priced(name, setting, known) for name, setting in wanted.items()}
    for name, info in list(models.items()):
        if info.fallback:
            models[info.fallback] = _priced(info.fallback, f"models.{name}.fallback", known)
    return Lineup(tiers=tiers, pinned=options.model, models=models)


def _priced(name: str, setting: str, known: dict[str, Any]) -> ModelInfo:
    if name not in known:
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
        raise LoopwrightError(
            f"The model {name!r} (setting `{setting}`) has no price, so no budget could hold it.{near} "
            f'To use it, add a table [models."{name}"] with its `input` and `output` prices, '
            "in dollars a million tokens, to your config.toml."
        )
    try:
        return ModelInfo.model_validate(known[name])
    except ValidationError as error:
        raise LoopwrightError(f'In [models."{name}"]: {explain(error, ModelInfo)}') from None
