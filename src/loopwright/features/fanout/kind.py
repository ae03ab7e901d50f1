"""A plan that the user gave, as a file or as a pattern of files."""

import tomllib
from pathlib import Path

from pydantic import ValidationError
from ruamel.yaml import YAML
from ruamel.yaml.error import YAMLError

from loopwright.adapters.git.command import Git, readable
from loopwright.adapters.host.files import read_text
from loopwright.domain.common.base import explain
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import one_line
from loopwright.domain.runs.requests import MAX_TEXT
from loopwright.domain.verify.guard.files import protected as matching
from loopwright.features.fanout.logic import plan_for_files
from loopwright.features.fanout.schema import FanOutRequest, Piece, Plan


def given_plan(request: FanOutRequest, root: Path, base: str, checks: list[str]) -> Plan | None:
    if request.each and (request.plan or request.plan_text):
        raise LoopwrightError("Give --plan or --each, not both.")
    if request.each:
        files = map(readable, Git.as_user(root).entries("ls-tree", "-r", "--name-only", "-z", base))
        return plan_for_files(checks, sorted(matching([request.each], list(files))))
    if request.plan_text is None and request.plan:
        request.plan_text = read_text(root / request.plan, MAX_TEXT)
    if request.plan_text is None:
        return None
    name, text = request.plan or "the plan", request.plan_text
    try:
        data = tomllib.loads(text) if name.endswith(".toml") else YAML(typ="safe").load(text)  # JSON is YAML
        plan = Plan.model_validate({"pieces": data} if isinstance(data, list) else data)
    except ValidationError as error:
        raise LoopwrightError(f"In {name}: {explain(error, Piece)}") from None
    except (YAMLError, ValueError) as error:
        raise LoopwrightError(f"{name} is not JSON, YAML or TOML: {one_line(str(error), 300)}") from None
    plan.ordered()
    return plan
