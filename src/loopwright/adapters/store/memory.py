"""The history of each repository's memory, and which runs consulted what."""

import time
from collections.abc import Collection, Iterable
from dataclasses import dataclass

from sqlalchemy import bindparam, delete, func, insert, or_, select, update

from loopwright.adapters.store.locks import memory_lock
from loopwright.adapters.store.schema import (
    Rows,
    count_rows,
    memory_changes,
    memory_dreams,
    memory_uses,
    proposals,
    results,
    runs,
    upsert,
)
from loopwright.domain.common.text import digest
from loopwright.features.memory.schema.credit import SkillRead, UseKind
from loopwright.features.memory.schema.distill import Distilled, Proposal
from loopwright.features.memory.schema.entries import ChangeState, MemoryChange, MemoryEdit

_WRITING = "writing"
_PENDING = (
    select(memory_changes.c.repo, func.count()).filter_by(state="pending").group_by(memory_changes.c.repo)
)
_SKILLS_READ = select(results.c.name).filter_by(kind=SkillRead.stored_kind, run=bindparam("run"))

_PROPOSE = upsert(proposals, ["run", "source"], "content", "shown")
_FORGET = delete(memory_changes).where(memory_changes.c.id == bindparam("id"))
_LOG, _USE = insert(memory_changes), insert(memory_uses)
_DREAM = upsert(memory_dreams, ["repo"], "sessions")


class Proposals(Rows):
    def put(self, run: str, source: str, proposed: list[Proposal], shown: str) -> None:
        """Replace the source's earlier proposals. `shown` is how a verifier sees them."""
        content = Distilled(proposals=proposed).model_dump_json()
        self._locks.in_tree(run).send(_PROPOSE, run=run, source=source, content=content, shown=shown)

    def of(self, root: str) -> list[Proposal]:
        tree = select(runs.c.key).where(runs.c.root == root)
        query = select(proposals.c.content).where(proposals.c.run.in_(tree))
        rows = self._db.scalars(query.order_by(proposals.c.source))
        return [proposal for content in rows for proposal in Distilled.model_validate_json(content).proposals]

    def shown(self, run: str) -> str:
        query = select(proposals.c.shown).where(proposals.c.run == run).order_by(proposals.c.source)
        return "\n".join(filter(None, self._db.scalars(query)))

    def patch(self, run: str) -> str:
        """Return the maker's edits to memory files, as it made them."""
        files = select(proposals.c.shown).where(proposals.c.run == run, proposals.c.source == "files")
        return self._db.scalar(files) or ""


@dataclass(frozen=True)
class LoggedChange:
    change: MemoryChange
    edit: MemoryEdit | None
    """The edit is kept while it waits for a person or the gate."""
    finished: bool
    """This is False if the writer died, perhaps before the file was changed."""


class MemoryLog(Rows):
    def get(self, change_id: str) -> LoggedChange | None:
        row = self._db.execute(select(memory_changes).where(memory_changes.c.id == change_id)).first()
        if row is None:
            return None
        edit = MemoryEdit.model_validate_json(row.edit) if row.edit else None
        return LoggedChange(MemoryChange.model_validate_json(row.change), edit, row.state != _WRITING)

    def put(self, repo: str, change: MemoryChange, finished: bool = True) -> None:
        """Log the change as the newest, in place of any with its id."""
        self._locks.under(memory_lock(repo)).send(_FORGET, id=change.id)
        self._insert(repo, change, state=change.state if finished else _WRITING)

    def hold(self, repo: str, change: MemoryChange, edit: MemoryEdit) -> MemoryChange:
        """Keep an edit for a person or the gate. If the same was asked before, that change is returned."""
        entry = edit.entry and (edit.entry.section, edit.entry.text.casefold().split())
        request = digest(edit.op, edit.file, edit.target, entry)
        same = select(memory_changes.c.change).where(
            memory_changes.c.repo == repo,
            memory_changes.c.request == request,
            memory_changes.c.state.in_(("pending", "rejected", "candidate", "dropped")),
        )
        self._locks.under(memory_lock(repo)).send(_FORGET, id=change.id)
        if earlier := self._db.scalar(same):
            return MemoryChange.model_validate_json(earlier)
        self._insert(repo, change, state=change.state, request=request, edit=edit.model_dump_json())
        return change

    def mark(self, change: MemoryChange, state: ChangeState) -> MemoryChange:
        marked = change.model_copy(update={"state": state, "note": ""})
        values = {"state": state, "change": marked.model_dump_json(), "edit": None}
        self._db.execute(update(memory_changes).where(memory_changes.c.id == change.id), values)
        return marked

    def changes(
        self, repo: str, state: ChangeState | None = None, limit: int | None = None
    ) -> list[MemoryChange]:
        wanted = memory_changes.c.state == state if state else memory_changes.c.state != _WRITING
        query = select(memory_changes.c.change).where(memory_changes.c.repo == repo, wanted)
        rows = self._db.scalars(query.order_by(memory_changes.c.position.desc()).limit(limit))
        return [MemoryChange.model_validate_json(row) for row in rows]

    def lessons(
        self,
        state: str,
        since: float,
        repos: Collection[str] | None,
        run_ids: Collection[str] | None,
        limit: int | None,
    ) -> tuple[list[MemoryChange], int]:
        """Return the last changes that runs made, by repository and newest first, and the number of all."""
        table, by = memory_changes.c, memory_changes.c.run
        query = select(table.repo).where(table.state == state, table.learned >= since)
        if repos is not None:
            query = query.where(table.repo.in_(repos))
        if run_ids is not None:
            parts = (by.startswith(f"{each}/", autoescape=True) for each in run_ids)
            query = query.where(or_(by.in_(run_ids), *parts))
        newest = query.add_columns(table.position, table.change).order_by(table.learned.desc()).limit(limit)
        rows = sorted(self._db.execute(newest), key=lambda row: (row.repo, -row.position))
        changes = [MemoryChange.model_validate_json(row.change) for row in rows]
        return changes, count_rows(self._db, query) if len(rows) == limit else len(rows)

    def pending_counts(self) -> dict[str, int]:
        """Count by repository the changes that wait for a person."""
        return dict(self._db.execute(_PENDING).all())

    def record_given(self, repo: str, run_key: str, ids: Iterable[str]) -> None:
        self._record(repo, run_key, "given", ids)

    def record_used(self, repo: str, run_key: str, ids: Iterable[str]) -> None:
        self._record(repo, run_key, "used", ids)

    def record_named(self, repo: str, run_key: str, ids: Iterable[str]) -> None:
        """Note what the distiller says that the work relied on."""
        self._record(repo, run_key, "named", ids)

    def record_read(self, repo: str, run_key: str, read: SkillRead, entries: Iterable[str]) -> None:
        """Note that an agent has read a Skill, and with it these entries."""
        if not self._tx.results.get(run_key, SkillRead, read.name):
            self._tx.records.note(run_key, "memory", f"Read the Skill {read.name}")
        self._tx.results.put(run_key, read, read.name)
        self.record_used(repo, run_key, [f"skill:{read.name}", *entries])

    def given(self, run_key: str) -> list[str]:
        return self._ids(run_key, "given")

    def used(self, run_key: str) -> list[str]:
        return self._ids(run_key, "used", "named")

    def skills_read(self, run_key: str) -> list[SkillRead]:
        """List the Skills read in this run and, if it is a root, in its parts."""
        tree = select(runs.c.key).where((runs.c.key == run_key) | (runs.c.root == run_key))
        query = select(results.c.content).where(
            results.c.kind == SkillRead.stored_kind, results.c.run.in_(tree)
        )
        return list(map(SkillRead.model_validate_json, self._db.scalars(query.order_by(results.c.position))))

    def skill_subjects(self, run_key: str) -> list[str]:
        """Name the Skills read in this run as `Spec.subjects` would. Every turn asks this."""
        return [f"skill:{row.name}" for row in self._sql.all(_SKILLS_READ, run=run_key)]

    def counts(self, repo: str, kinds: Collection[UseKind]) -> dict[str, int]:
        """Count for each entry the runs that made any of these uses of it."""
        query = select(memory_uses.c.entry, func.count(memory_uses.c.run.distinct()))
        query = query.where(memory_uses.c.repo == repo, memory_uses.c.kind.in_(kinds))
        return dict(self._db.execute(query.group_by(memory_uses.c.entry)).all())

    def mark_dream(self, repo: str) -> None:
        self._locks.under(memory_lock(repo)).send(_DREAM, repo=repo, sessions=self._sessions(repo))

    def runs_since_dream(self, repo: str) -> int:
        then = self._db.scalar(select(memory_dreams.c.sessions).where(memory_dreams.c.repo == repo))
        return max(0, self._sessions(repo) - (then or 0))

    def _sessions(self, repo: str) -> int:
        query = select(func.count()).select_from(memory_changes)
        query = query.filter_by(repo=repo, section="session", state="applied")
        return self._db.scalar(query) or 0

    def _insert(self, repo: str, change: MemoryChange, **more: str) -> None:
        is_a_note = any(each.section == "session" for each in change.entries)
        values: dict[str, object] = {
            "id": change.id,
            "repo": repo,
            "section": change.after.section if change.after else "",
            "change": change.model_dump_json(),
            "run": change.run,
            "touches_facts": any(each.section == "facts" for each in change.entries),
            "learned": change.at.timestamp() if change.run and not is_a_note else None,
        }
        self._locks.under(memory_lock(repo)).send(_LOG, **values, **more)

    def _ids(self, run_key: str, *kinds: UseKind) -> list[str]:
        query = select(memory_uses.c.entry).where(memory_uses.c.run == run_key, memory_uses.c.kind.in_(kinds))
        return list(self._db.scalars(query.distinct().order_by(memory_uses.c.entry)))

    def _record(self, repo: str, run_key: str, kind: UseKind, ids: Iterable[str]) -> None:
        row = {"repo": repo, "run": run_key, "kind": kind, "at": time.time()}
        wanted = set(ids)
        for entry in wanted and wanted - set(self._ids(run_key, kind)):
            self._locks.in_tree(run_key).send(_USE, entry=entry, **row)
