"""A repository's memory: reading it, and the only way that it is changed."""

import asyncio
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from datetime import UTC, datetime
from typing import Any, Literal

from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import holds_secret, mask
from loopwright.domain.common.text import digest, printable
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.schema.results import GateDecision
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.folding import Folded, fold
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.writing import TRIES, PendingWrite, archive, draft, keeps_changing
from loopwright.features.memory.logic.history import edits_to_undo
from loopwright.features.memory.logic.search import Document
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import MemoryChange, MemoryEdit, MemoryEntry, MemoryLocation

_Author = Literal["run", "gate", "approved", "person"]
# These fields hold loopwright's own words, so they are not searched for secrets.
_LABELS: dict[str, Any] = {"op": True, "entry": {"section"}}


class MemoryRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, place: MemoryLocation) -> schema.Memory:
        return await asyncio.to_thread(MemoryReader(place).memory)

    async def skill_file(self, place: MemoryLocation, name: str, file: str | None = None) -> str:
        return await asyncio.to_thread(MemoryReader(place).skill_file, name, file)

    async def documents(self, place: MemoryLocation) -> list[Document]:
        return await asyncio.to_thread(MemoryReader(place).documents)

    async def copy(self, place: MemoryLocation, also: str = "") -> MemoryCopy:
        return MemoryCopy(files=await asyncio.to_thread(MemoryReader(place).texts, also))

    async def apply(
        self,
        place: MemoryLocation,
        edits: Sequence[MemoryEdit],
        run: str,
        key: str,
        secrets: Sequence[str] = (),
    ) -> list[MemoryChange]:
        """Return a change for each edit. A repeated `key` finishes what was begun and repeats nothing."""
        changes = []
        for number, edit in enumerate(edits):
            section = edit.entry and edit.entry.section
            identity = (place.origin, key, number, edit.op, edit.file, edit.target, section)
            changes.append(await self._settle(place, _proposed(identity, edit, run), edit, "run", secrets))
        return changes

    async def add(self, place: MemoryLocation, entry: MemoryEntry) -> MemoryChange:
        """Add the entry as a person's, so that no run may reword or remove it."""
        edit = MemoryEdit(op="add", file=entry.file, entry=entry)
        change = _proposed((place.origin, datetime.now(UTC)), edit, "")
        return await self._settle(place, change, edit, "person")

    async def approve(self, place: MemoryLocation, change: MemoryChange) -> MemoryChange:
        logged = await self._store.memory_change(change.id)
        if not (logged and logged.edit):
            raise LoopwrightError(f"Change {change.id} is not pending. See `loopwright memory pending`.")
        return await self._settle(place, change, logged.edit, "approved")

    async def conclude(
        self, place: MemoryLocation, change: MemoryChange, decision: GateDecision, asks: str
    ) -> MemoryChange:
        """Act on the gate's decision. `change` holds its findings, and `asks` why a person must agree."""
        logged = await self._store.memory_change(change.id)
        if not (logged and (edit := logged.edit) and logged.change.state == "candidate"):
            return logged.change if logged else change
        if decision == "promoted":
            edit.needs_approval = asks or edit.needs_approval
            return await self._settle(place, change, edit, "gate")
        if decision == "dropped":
            return await self._store.mark_memory_change(change, "dropped")
        return await self._store.hold_memory_change(place.origin, change, edit)

    async def reject(self, change: MemoryChange) -> MemoryChange:
        return await self._store.mark_memory_change(change, "rejected")

    async def revert(self, place: MemoryLocation, change: MemoryChange) -> MemoryChange:
        async with locked(_root(place, change.file)):
            for _ in range(TRIES):
                undone = await asyncio.to_thread(draft, place, edits_to_undo(change))
                message = f"Revert change {change.id}"
                if undone.text == undone.old.text or await asyncio.to_thread(undone.write, message):
                    return await self._store.mark_memory_change(change, "reverted")
        raise keeps_changing(change.file)

    async def fold(self, place: MemoryLocation) -> Folded:
        async with locked(place.repo):
            return await asyncio.to_thread(fold, place)

    async def _settle(
        self,
        place: MemoryLocation,
        change: MemoryChange,
        edit: MemoryEdit,
        author: _Author,
        secrets: Sequence[str] = (),
    ) -> MemoryChange:
        async def settle() -> MemoryChange:
            async with locked(_root(place, edit.file)):
                return await _EditTransaction(self._store, place, change, edit, author, secrets).run()

        # A cancelled caller must not release the lock while a thread is still writing.
        return await asyncio.shield(settle())


@dataclass
class _EditTransaction:
    """Writes one edit to its file, or queues it. The caller holds the lock."""

    store: Store
    place: MemoryLocation
    change: MemoryChange
    edit: MemoryEdit
    author: _Author
    secrets: Sequence[str]

    @property
    def _was_held(self) -> bool:
        return self.author in ("gate", "approved")

    async def run(self) -> MemoryChange:
        logged = await self.store.memory_change(self.change.id)
        if logged and logged.finished and not (self._was_held and logged.edit):
            return logged.change
        if await asyncio.to_thread(self._holds_secret):
            blank = {"after": None, "reason": "", "output": "", "file": mask(self.change.file, self.secrets)}
            self.change = self.change.model_copy(update=blank)
            return await self._log("skipped", "It holds a secret, and secrets never enter memory.")
        begun = logged.change if logged and not logged.finished else None
        for _ in range(TRIES):
            if settled := await self._try(begun):
                return settled
        return await self._log_or_raise("pending", keeps_changing(self.edit.file))

    async def _try(self, begun: MemoryChange | None) -> MemoryChange | None:
        """Return None if the file changed meanwhile. `begun` is the change of a writer that died."""
        try:
            pending = await asyncio.to_thread(draft, self.place, [self.edit], self.author == "person")
        except LoopwrightError as error:
            return await self._log_or_raise("skipped", error)
        if pending.skipped and begun:
            self.change = begun
            return await self._finish()
        shown, now = self.change.before, self._masked(pending.before)
        if self._was_held and shown and now and shown.text != now.text:
            return await self._log("skipped", "The entry has been edited since this change was proposed.")
        after = self._masked(pending.after or (self.edit.entry if pending.skipped else None))
        self.change = self.change.model_copy(update={"before": now, "after": after})
        if pending.skipped:
            return await self._log("skipped", pending.skipped)
        if self.author == "run" and self.edit.proposed and self.edit.file != schema.STATE:
            if not (pending.after or self.edit.gated):
                self.change.evaluation = "Not evaluated: a removal needs no gate."
            elif not (self.edit.gated or pending.has_suite):
                self.change.evaluation = "Not evaluated: the Skill has no suite."
            elif self.edit.untrusted:  # The gate's agents would read it, and pass it on as their own.
                self.change.evaluation = "Not evaluated: the gate tries no text from outside."
            else:
                return await self._log("candidate", "It waits to be tried on held-out cases.")
        if self.author in ("run", "gate") and (why := _needs_approval(self.edit, pending)):
            return await self._log("pending", why)
        message = self._as("applied").model_copy(update={"written_to": ""}).summary
        self.change.written_to = pending.note
        if self.author == "run":  # An approved edit stays pending until it is in the file.
            await self.store.log_memory_change(self.place.origin, self._as("applied"), False)
        try:
            written = await asyncio.to_thread(pending.write, message)
        except LoopwrightError as error:
            return await self._log_or_raise("pending", error)
        return await self._finish() if written else None

    async def _finish(self) -> MemoryChange:
        try:
            await asyncio.to_thread(archive, self.place, self.change)
        except LoopwrightError as error:
            return await self._log("applied", f"It was not archived. {error}")
        # Once for each run, tell whoever looks in STATE.md for the change where to find it.
        is_session = self.change.after is not None and self.change.after.section == "session"
        hints = self.change.written_to and (is_session or self.author == "person")
        return await self._log(
            "applied", "`loopwright memory show` prints the whole memory." if hints else ""
        )

    async def _log_or_raise(self, state: schema.ChangeState, error: LoopwrightError) -> MemoryChange:
        """Raise for a person, who can put it right. For a run or the gate, log the error."""
        if self.author not in ("run", "gate"):
            raise error
        return await self._log(state, str(error))

    async def _log(self, state: schema.ChangeState, note: str = "") -> MemoryChange:
        repo, change = self.place.origin, self._as(state, note)
        if state in ("pending", "candidate"):
            return await self.store.hold_memory_change(repo, change, self.edit)
        await self.store.log_memory_change(repo, change)
        return change

    def _as(self, state: schema.ChangeState, note: str = "") -> MemoryChange:
        written_to = self.change.written_to if state == "applied" else ""
        changed = {"state": state, "note": note, "written_to": written_to, "at": datetime.now(UTC)}
        return self.change.model_copy(update=changed)

    def _holds_secret(self) -> bool:
        texts = _texts(self.edit.model_dump(exclude=_LABELS))
        return any(holds_secret(text, self.secrets) for text in texts)

    def _masked(self, entry: MemoryEntry | None) -> MemoryEntry | None:
        """Mask any secret that a person wrote into the file, so that it goes no further."""
        return entry and MemoryEntry.model_validate(_mask_all(entry.model_dump(), self.secrets))


def _proposed(identity: tuple[object, ...], edit: MemoryEdit, run: str) -> MemoryChange:
    return MemoryChange(
        id=f"c{digest(*identity, length=11)}",
        at=datetime.now(UTC),
        run=run,
        op=edit.op,
        file=edit.file,
        state="pending",
        after=edit.entry,
        reason=printable(edit.reason),
        output=printable(edit.output),
    )


def _needs_approval(edit: MemoryEdit, pending: PendingWrite) -> str:
    if edit.untrusted:
        return "It comes from a run that read text from outside."
    if edit.needs_approval:
        return edit.needs_approval
    if edit.file.startswith(schema.USER_PREFIX):
        return "It changes your own Skills, which every project reads."
    if pending.before and not pending.before.ours:
        return "It changes an entry that a person wrote."
    return ""


def _root(place: MemoryLocation, file: str) -> str:
    return place.user_home if file.startswith(schema.USER_PREFIX) and place.user_home else place.repo


def _texts(value: object) -> Iterator[str]:
    if isinstance(value, str):
        yield value
    elif isinstance(value, dict | list):
        for each in value.values() if isinstance(value, dict) else value:
            yield from _texts(each)


def _mask_all(fields: dict[str, object], secrets: Sequence[str]) -> dict[str, object]:
    masked = dict(fields)
    for name in fields.keys() - {"id", "file", "section"}:
        if isinstance(value := fields[name], str):
            masked[name] = mask(value, secrets)
        elif isinstance(value, dict):
            masked[name] = _mask_all(value, secrets)
    return masked
