"""Which model does which work."""

import re
from datetime import date
from difflib import get_close_matches
from typing import Any

from pydantic import ValidationError

from loopwright.domain.common.base import M, Record, UserInput, explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.llm.access import Access
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.runs.options import Options, Tier

AUTO = "auto"
_LADDER: tuple[Tier, ...] = ("grader", "worker", "expert", "orchestrator")
_SNAPSHOT = re.compile(r"[-@]20\d\d-?\d\d-?\d\d$")
_ONLY_AT_ANTHROPIC = ("efforts", "adaptive_thinking", "fallback")


class Lineup(Record):
    """The models that a run may call, each with its price."""

    tiers: dict[Tier, str]
    pinned: str | None
    models: dict[str, ModelInfo]
    choices: list[str] = []
    """Where the tiers differ from the settings, and why."""
    second_verifier: str | None = None

    def avoid(self, refusals: dict[str, str]) -> None:
        """Use the fallback of each model that has refused this work. `refusals` gives the categories."""
        for tier, name in self.tiers.items():
            fallback = self.models[name].fallback
            if name in refusals and fallback and fallback not in refusals:
                self.tiers[tier] = fallback
                why = f"{name} refused this before ({refusals[name]})"
                self.choices.append(f"{tier}: {fallback}, since {why}")

    @property
    def first_maker(self) -> str:
        """The model on which a maker begins, unless it is given a tier."""
        return self.pinned or self.tiers["worker"]

    def in_use(self) -> list[str]:
        """Name the tiers' models from the lowest up, any other chosen one, and then their fallbacks."""
        chosen = [*(self.tiers[tier] for tier in _LADDER), *filter(None, [self.pinned, self.second_verifier])]
        return list(dict.fromkeys([*chosen, *filter(None, (self.models[name].fallback for name in chosen))]))

    def above(self, maker: str) -> str:
        """Return the second verifier's model: the owner's choice, or a tier above the maker's, or the top."""
        if self.second_verifier:
            return self.second_verifier
        tiers = [tier for tier in _LADDER if self.tiers[tier] == maker]
        return self.tiers[(tiers and tier_above(tiers[-1])) or _LADDER[-1]]


class Route(UserInput):
    """The router's structured answer."""

    explanation: str
    tier: Tier


def read_route(answer: str) -> Route:
    try:
        route = Route.model_validate_json(answer)
    except ValidationError:
        return Route(tier="worker", explanation="the router gave no valid answer")
    return Route(tier=route.tier, explanation=one_line(route.explanation, 300))


def account_subject(day: date) -> str:
    """Name what a model is remembered to refuse when the account lacks data retention.

    Asking again costs nothing and the owner may turn retention on, so the subject lasts only for its day.
    """
    return f"account:{day.isoformat()}"


def cannot_see(model: str) -> str:
    return (
        f"{model} would judge a visual criterion, but is not known to see images. If it can, set "
        f'`vision = true` in [models."{model}"]. If not, name a model that can in `tiers.orchestrator`.'
    )


def tier_above(tier: Tier) -> Tier | None:
    return next(iter(_LADDER[_LADDER.index(tier) + 1 :]), None)


def choose_lineup(options: Options, shipped: dict[str, Any], others: dict[str, str]) -> Lineup:
    """Choose a run's models. One without a price is refused, so that no call counts as free."""
    known = _entries(options, shipped)
    tiers = {
        tier: options.tiers.get(tier, options.tiers.get("all", usual))
        for tier, usual in shipped["presets"][options.preset].items()
    }
    lineup = Lineup(tiers=tiers, pinned=None if options.model == AUTO else options.model, models={})
    lineup.second_verifier = options.second_verifier
    others = others | ({options.second_verifier: "second_verifier"} if options.second_verifier else {})
    named = {name: f"tiers.{tier}" for tier, name in options.tiers.items()}
    wanted = [(name, named.get(name, "preset")) for name in tiers.values()] + list(others.items())
    if lineup.pinned:
        wanted.append((lineup.pinned, "model"))
    for name, setting in wanted:
        if name not in lineup.models:
            info = lineup.models[name] = _priced(name, setting, known)
            if info.fallback:
                wanted.append((info.fallback, f"models.{name}.fallback"))
    if options.retention == "zero":
        _keep_off_retention(lineup, set(others))
    return lineup


def _keep_off_retention(lineup: Lineup, others: set[str]) -> None:
    barred = {name for name, info in lineup.models.items() if info.needs_retention}
    for info in lineup.models.values():
        if info.fallback in barred:
            info.fallback = None
    for tier, name in lineup.tiers.items():
        if name in barred and (fallback := lineup.models[name].fallback):
            lineup.tiers[tier] = fallback
            lineup.choices.append(f"{tier}: {fallback}, since {name} needs 30-day retention")
    if stuck := sorted(barred & {lineup.pinned, *others, *lineup.tiers.values()}):
        raise _retention_error(stuck[0])


def _retention_error(name: str) -> LoopwrightError:
    return LoopwrightError(
        f'{name} needs 30-day data retention, and `retention` is "zero". Choose another model.'
    )


def price_model(options: Options, shipped: dict[str, Any], name: str) -> ModelInfo:
    """Return the entry of any model that a run with these options may call, or say why it may not."""
    info = _priced(name, "", _entries(options, shipped))
    if info.needs_retention and options.retention == "zero":
        raise _retention_error(name)
    return info


def owners_access(options: Options) -> dict[str, Access]:
    """Read how to reach each of the owner's models. Even an unused entry is stored, so all are checked."""
    found = {}
    for name, fields in options.models.items():
        if unknown := next((key for key in fields if key not in ModelInfo.model_fields), None):
            _refuse_field(name, unknown, fields[unknown])
        found[name] = _read_entry(Access, name, {k: v for k, v in fields.items() if k in Access.model_fields})
    return found


def _refuse_field(name: str, field: str, value: object) -> None:
    """Say what was likely meant. The value is not quoted, since it may be a key."""
    if field == "model":
        advice = "`model` is not known. Use `id` for the server's name, or move the line to the top."
    elif field in Options.model_fields:
        advice = f"`{field}` has no place in that table. Move it to the top of the file."
    elif isinstance(value, dict) and (field[:1].isdigit() or value.keys() & ModelInfo.model_fields):
        advice = f'A name with a dot in it must be in quotes: [models."{name}.{field}"].'
    else:
        _read_entry(ModelInfo, name, {"input": 0, "output": 0, field: value})
        return
    raise LoopwrightError(f'In [models."{name}"]: {advice}')


def _entries(options: Options, shipped: dict[str, Any]) -> dict[str, Any]:
    known = dict(shipped["models"])
    for name, access in owners_access(options).items():
        dropped = _ONLY_AT_ANTHROPIC if access.is_elsewhere else ()
        inherited = {key: value for key, value in known.get(name, {}).items() if key not in dropped}
        known[name] = inherited | options.models[name]
    return known


def _priced(name: str, setting: str, known: dict[str, Any]) -> ModelInfo:
    """A dated snapshot with no entry of its own counts as its model."""
    entry = name if name in known else _SNAPSHOT.sub("", name)
    if entry not in known:
        near = "".join(f" Did you mean {match}?" for match in get_close_matches(name, known, 1))
        where = f" (setting `{setting}`)" if setting else ""
        raise LoopwrightError(
            f"The model {name!r}{where} has no price, so no budget could hold it.{near} "
            f'To use it, add a table [models."{name}"] with its `input` and `output` prices, '
            "in dollars a million tokens, to your config.toml."
        )
    return _read_entry(ModelInfo, entry, known[entry])


def _read_entry(kind: type[M], name: str, fields: dict[str, Any]) -> M:
    try:
        return kind.model_validate(fields)
    except ValidationError as error:
        raise LoopwrightError(f'In [models."{name}"]: {explain(error, kind)}') from None
