"""Reads the text of a plan file."""

import tomllib

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from loopwright.domain.common.base import explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.features.fanout.schema import Piece, Plan


def read_plan(text: str, name: str, is_toml: bool) -> Plan:
    try:
        data = tomllib.loads(text) if is_toml else YAML(typ="safe").load(text)  # JSON is YAML.
        plan = Plan.model_validate({"pieces": data} if isinstance(data, list) else data)
    except ValidationError as error:
        raise LoopwrightError(f"In {name}: {explain(error, Piece)}") from None
    except (YAMLError, ValueError) as error:
        raise LoopwrightError(f"{name} is not JSON, YAML or TOML: {one_line(str(error), 300)}") from None
    plan.ordered()
    return plan
