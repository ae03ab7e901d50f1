"""What the evidence of facts showed: on each tree, and last on a repository's main line."""

import time
from collections.abc import Collection

from sqlalchemy import delete, insert, select

from loopwright.adapters.store.locks import memory_lock
from loopwright.adapters.store.schema import Rows, evidence_runs, evidence_standings, upsert
from loopwright.features.memory.schema.distill import ProofRun
from loopwright.features.memory.schema.evidence import Standing

_KEPT_FOR = 30 * 86_400
_NOTE = upsert(evidence_standings, ["repo", "proof"], "problem", "held_at")


class EvidenceRows(Rows):
    """Every `proof` is the digest of a command and what it must show."""

    def on_tree(self, tree: str, proofs: Collection[str]) -> dict[str, ProofRun]:
        query = select(evidence_runs.c.proof, evidence_runs.c.run).where(evidence_runs.c.tree == tree)
        rows = self._db.execute(query)
        return {proof: ProofRun.model_validate_json(run) for proof, run in rows if proof in proofs}

    def put(self, tree: str, proof: str, run: ProofRun) -> None:
        key, now = {"tree": tree, "proof": proof}, time.time()
        self._db.execute(delete(evidence_runs).filter_by(**key))
        self._db.execute(delete(evidence_runs).where(evidence_runs.c.at < now - _KEPT_FOR))
        self._db.execute(insert(evidence_runs), key | {"run": run.model_dump_json(), "at": now})

    def standings(self, repo: str) -> dict[str, Standing]:
        rows = self._db.execute(select(evidence_standings).filter_by(repo=repo))
        return {row.proof: Standing(problem=row.problem, held_at=row.held_at) for row in rows}

    def note(self, repo: str, runs: dict[str, ProofRun], on_main_line: bool) -> None:
        """Evidence that holds on any tree confirms its fact. Only the main line says whether it is broken."""
        known = self.standings(repo)
        for proof, run in runs.items():
            standing = known.get(proof, Standing())
            if run.held:
                standing.held_at = time.time()
            if on_main_line and not run.unchecked:
                standing.problem = run.problem
            self._locks.under(memory_lock(repo)).send(_NOTE, repo=repo, proof=proof, **standing.model_dump())
