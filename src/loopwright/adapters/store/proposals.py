"""What a run's maker has proposed to remember."""

from sqlalchemy import Connection, delete, insert, select

from loopwright.adapters.store.schema import proposals, runs
from loopwright.domain.memory.proposals import Distilled, Proposal


class Proposals:
    def __init__(self, db: Connection) -> None:
        self._db = db

    def put(self, run: str, source: str, proposed: list[Proposal], shown: str) -> None:
        """`shown` is how a verifier sees them. A source's later word replaces its earlier."""
        self._db.execute(delete(proposals).where(proposals.c.run == run, proposals.c.source == source))
        content = Distilled(proposals=proposed).model_dump_json()
        self._db.execute(
            insert(proposals), {"run": run, "source": source, "content": content, "shown": shown}
        )

    def of(self, root: str) -> list[Proposal]:
        """Of every maker in a run's tree."""
        tree = select(runs.c.key).where(runs.c.root == root)
        rows = self._db.scalars(
            select(proposals.c.content).where(proposals.c.run.in_(tree)).order_by(proposals.c.source)
        )
        return [proposal for content in rows for proposal in Distilled.model_validate_json(content).proposals]

    def shown(self, run: str) -> str:
        rows = self._db.scalars(
            select(proposals.c.shown).where(proposals.c.run == run).order_by(proposals.c.source)
        )
        return "\n".join(filter(None, rows))

    def patch(self, run: str) -> str:
        """The maker's edits to memory files, as it made them."""
        files = select(proposals.c.shown).where(proposals.c.run == run, proposals.c.source == "files")
        return self._db.scalar(files) or ""
