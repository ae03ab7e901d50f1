"""The command that describes each workflow's input."""

import json
from typing import Annotated

from typer import Argument

from loopwright.cli.flags import JsonFlag
from loopwright.domain.common.errors import LoopwrightError


def schema(
    workflow: Annotated[str | None, Argument(metavar="TYPE", help="A workflow type, such as Goal.")] = None,
    as_json: JsonFlag = False,
) -> None:
    """Print the JSON Schema of a workflow's input, for starting it from Temporal. With no type, print all.

    Example: `loopwright schema Goal`
    """
    from loopwright.domain.runs.control import name_the_known
    from loopwright.domain.runs.requests import input_schemas

    schemas = input_schemas()
    if workflow is not None and workflow not in schemas:
        raise LoopwrightError(f"The workflow type is {workflow!r}. {name_the_known(workflow, list(schemas))}")
    print(json.dumps(schemas[workflow] if workflow else schemas, indent=2))
