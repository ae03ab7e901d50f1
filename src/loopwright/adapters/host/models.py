"""Whether a run's models can do their work, and whether their keys stay out of its commands."""

from loopwright.adapters.host.makers import wire_for
from loopwright.domain.agent.connectors import WEB_SEARCH
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import as_called
from loopwright.domain.llm.models import ModelInfo
from loopwright.domain.llm.routing import cannot_see, owners_access
from loopwright.domain.runs.spec import Spec


def check_models(spec: Spec) -> None:
    """Raise before any spend if a model cannot do its work, or a command would get a model's key."""
    models = spec.lineup.models
    if blind := [name for name in spec.visual_verifiers if not models[name].has("vision")]:
        raise LoopwrightError(cannot_see(blind[0]))
    if WEB_SEARCH in spec.options.connectors and not any(info.has("web_search") for info in models.values()):
        raise LoopwrightError("None of this run's models can search. Leave out the connector `web_search`.")
    for name, access in models_called(spec).items():
        if granted := [
            v for v in access.secret_variables() if v in (*spec.site.pass_env, *spec.site.setup_env)
        ]:
            raise LoopwrightError(
                f"`pass_env` or `setup_env` would give commands {granted[0]}, the key of {name}. "
                f'Put the key in another variable, and name that in [models."{name}"].'
            )
    for entry in owners_access(spec.options).values():
        for variable in entry.secret_variables():  # Its name may be like that of a toolchain's variable.
            spec.site.toolchain.variables.pop(variable, None)


def models_called(spec: Spec) -> dict[str, ModelInfo]:
    """Say how each model will be reached. An outside maker's wire decides that, if the entry does not."""
    lineup, called = spec.lineup, dict(spec.lineup.models)
    if spec.maker and (name := only_proxied(spec)):
        wire = wire_for(spec.options.maker, spec.maker, lineup, name)
        called[name] = as_called(name, called[name], wire)
    return called


def only_proxied(spec: Spec) -> str | None:
    """Name the model that only an outside maker calls, if there is one. It needs no library of ours."""
    lineup = spec.lineup
    ours = (*lineup.tiers.values(), spec.options.second_verifier, *(a.model for a in spec.agents.values()))
    return lineup.pinned if spec.maker and spec.needs_a_maker and lineup.pinned not in ours else None
