"""Finds the extras that the settings and the stored routines need, and this install lacks."""

import contextlib
from functools import partial

from sqlalchemy.exc import SQLAlchemyError

from loopwright.adapters.host.extras import require_interpreter, require_mcp
from loopwright.adapters.store.database import Store
from loopwright.adapters.store.routines import RoutineRows
from loopwright.domain.common.errors import LoopwrightError
from loopwright.settings import Settings


def missing_extras(settings: Settings) -> list[str]:
    """Each line gives the command that installs one. A routine was checked only when it was applied."""
    needs = [partial(require_mcp, options.connectors) for options in (settings, *settings.repos.values())]
    with (
        contextlib.suppress(LoopwrightError, SQLAlchemyError),  # `check_store` says what is wrong with it.
        contextlib.closing(Store(settings.home, settings.database_url)) as store,
    ):
        for applied in store.peek(RoutineRows.all) or []:
            needs.append(partial(require_mcp, applied.options.connectors, f"The routine {applied.name}"))
            if applied.routine.kind == "script":
                needs.append(partial(require_interpreter, f"The routine {applied.name}"))
    missing = []
    for need in needs:
        try:
            need()
        except LoopwrightError as error:
            missing.append(str(error))
    return list(dict.fromkeys(missing))
