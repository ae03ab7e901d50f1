"""The optional features. Each is found by its name, here and in `workflows/` and `activities/`."""

import importlib
import importlib.util
import pkgutil
from collections.abc import Iterator
from types import ModuleType


def feature_modules(pattern: str) -> Iterator[ModuleType]:
    """Import the module that `pattern` names, with `{}` for the feature, in each feature in turn."""
    names = (pattern.format(feature.name) for feature in pkgutil.iter_modules(__path__))
    return (importlib.import_module(name) for name in names if importlib.util.find_spec(name))


def import_schemas() -> None:
    """Import every feature's `schema`, whether that is one file or a folder."""
    for schema in feature_modules("loopwright.features.{}.schema"):
        for module in pkgutil.iter_modules(getattr(schema, "__path__", [])):
            importlib.import_module(f"{schema.__name__}.{module.name}")
