"""What a run finds piece by piece, such as its trials. Each is a row, so a partial run reports too."""

from typing import TypeVar

from pydantic import BaseModel
from sqlalchemy import Connection, insert, select, update

from loopwright.adapters.store.schema import results

M = TypeVar("M", bound=BaseModel)


class Results:
    """A row's kind is the name of its model, so renaming one needs a migration."""

    def __init__(self, db: Connection) -> None:
        self._db = db

    def put(self, run: str, content: BaseModel, name: str = "") -> None:
        key, text = {"run": run, "kind": type(content).__name__, "name": name}, content.model_dump_json()
        if not self._db.execute(update(results).filter_by(**key), {"content": text}).rowcount:
            self._db.execute(insert(results), key | {"content": text})

    def get(self, run: str, kind: type[M], name: str = "") -> M | None:
        text = self._db.scalar(select(results.c.content).filter_by(run=run, kind=kind.__name__, name=name))
        return kind.model_validate_json(text) if text else None

    def one(self, run: str, kind: type[M], name: str = "") -> M:
        found = self.get(run, kind, name)
        assert found, f"run {run} has no {kind.__name__} {name}"
        return found

    def all(self, run: str, kind: type[M]) -> list[M]:
        """In the order in which they were first put."""
        query = select(results.c.content).filter_by(run=run, kind=kind.__name__).order_by(results.c.position)
        return [kind.model_validate_json(text) for text in self._db.scalars(query)]
