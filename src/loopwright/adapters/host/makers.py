"""Whether an outside maker can work here: it is installed, and can call the models that it will be given."""

import shutil

from loopwright.adapters.sandbox.makers import find_program
from loopwright.domain.agent.makers import BUILT_IN, Maker
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.llm.access import Wire, wires_of
from loopwright.domain.llm.routing import Lineup
from loopwright.domain.runs.spec import Spec
from loopwright.domain.workspace.environment import Toolchain
from loopwright.settings import Settings


def check_maker(spec: Spec) -> None:
    """Raise before any spend if the run's maker could not start."""
    if spec.maker and spec.needs_a_maker:
        if not spec.site.url:  # A run of a URL uses the programs of whichever host takes it.
            _require_installed(spec.options.maker, spec.maker, spec.site.toolchain, spec.site.repo)
        _require_models(spec.options.maker, spec.maker, spec.lineup)


def describe_makers(settings: Settings, toolchain: Toolchain) -> str:
    """Say which makers are ready, without running any. Raise only if the default one is not."""
    chosen, ready, others = settings.outside_maker, [BUILT_IN], []
    for name, maker in settings.known_makers.items():
        try:
            _require_installed(name, maker, toolchain, ".")
            _require_models(name, maker, settings.model_copy(update={"maker": name}).lineup)
            ready.append(name)
        except LoopwrightError as error:
            if chosen and name == settings.maker:
                raise
            is_missing = maker.install and not find_program(maker, toolchain)
            others.append(f"{name} is not installed: {maker.install}" if is_missing else str(error))
    shown = (f"{name} (the default)" if name == settings.maker else name for name in ready)
    return "\n".join([f"ready: {', '.join(shown)}", *others])


def wire_for(name: str, maker: Maker, lineup: Lineup, model: str) -> Wire:
    served = wires_of(model, lineup.models[model])
    if wire := next((each for each in maker.wires or served if each in served), None):
        return wire
    vendor = "Anthropic's Messages API" if "messages" in maker.wires else "OpenAI's API"
    raise LoopwrightError(
        f"{name} calls only models in {vendor}, and {model} is not one. Give it one with --model, or as "
        f'`model` in [makers.{name}]; a new model needs a table [models."NAME"] with its prices.'
    )


def _require_installed(name: str, maker: Maker, toolchain: Toolchain, repo: str) -> None:
    # A project's own programs join PATH only once its dependencies are in a worktree.
    in_project = shutil.which(maker.needs, path=f"{repo}/.venv/bin") if maker.needs else None
    if maker.needs and not (find_program(maker, toolchain) or in_project):
        remedy = (
            f"Install it with `{maker.install}`" if maker.install else f"Install it, or mend [makers.{name}]"
        )
        where = "is not an executable file" if "/" in maker.needs else "is not on your PATH"
        raise LoopwrightError(f"The maker {name} needs {maker.needs}, which {where}. {remedy}.")


def _require_models(name: str, maker: Maker, lineup: Lineup) -> None:
    """Unless its model is pinned, a maker that fails moves up the tiers."""
    tiers = [lineup.tiers["worker"], lineup.tiers["expert"], lineup.tiers["orchestrator"]]
    for model in [lineup.pinned] if lineup.pinned else tiers:
        wire_for(name, maker, lineup, model)
