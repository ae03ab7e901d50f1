"""Whether an agent's structured answer can be used."""

from __future__ import annotations

import json
from typing import TYPE_CHECKING, Any

from pydantic import ValidationError

from loopwright.activities.support import durable
from loopwright.domain.base import explain
from loopwright.domain.errors import LoopwrightError
from loopwright.domain.plans import Plan
from loopwright.domain.requests import AgentRequest
from loopwright.domain.roles import ROLES
from loopwright.domain.steps import Answered
from loopwright.domain.text import one_line

if TYPE_CHECKING:
    from loopwright.adapters.store.database import Store


class Answers:
    def __init__(self, store: Store) -> None:
        self._store = store

    @durable
    async def check_answer(self, answered: Answered) -> str:
        """What is wrong with it, or nothing."""
        request, ref = (await self._store.spec(answered.run)).request, answered.answer
        assert isinstance(request, AgentRequest)
        text = await self._store.read(lambda tx: tx.blobs.text(ref)) if ref else ""
        if request.output_schema:
            return one_line(_against_schema(text, request.output_schema), 500)
        if not (form := ROLES[request.role].output):
            return ""
        try:
            if isinstance(answer := form.model_validate_json(text), Plan):
                answer.ordered()
        except ValidationError as error:
            return explain(error, form)
        except LoopwrightError as error:
            return str(error)
        return ""


def _against_schema(text: str, schema: dict[str, Any]) -> str:
    import jsonschema  # slow to load, and seldom needed
    import referencing

    try:
        # An empty registry, or a `$ref` would be fetched from the network.
        jsonschema.validate(json.loads(text), schema, registry=referencing.Registry())
    except json.JSONDecodeError as error:
        return f"it is not JSON ({error})."
    except jsonschema.ValidationError as error:
        return f"at {error.json_path}, {error.message}."
    except (jsonschema.SchemaError, referencing.exceptions.Unresolvable) as error:
        raise LoopwrightError(f"The output schema is not valid: {one_line(str(error), 300)}") from None
    return ""
