"""A repository's memory: reading it, and the only way that it is changed."""

import asyncio
from collections.abc import Iterator, Sequence
from datetime import UTC, datetime
from typing import Any, Literal

from loopwright.adapters.store.database import Store
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import holds_secret, mask
from loopwright.domain.common.text import digest, printable
from loopwright.features.evals.logic.copies import MemoryCopy
from loopwright.features.evals.schema.results import GateDecision
from loopwright.features.memory.io.folders import locked
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.io.writing import TRIES, PendingWrite, archive, draft, restless
from loopwright.features.memory.logic.history import undoing
from loopwright.features.memory.logic.search import Document
from loopwright.features.memory.schema.entries import (
    STATE,
    USER_PREFIX,
    ChangeState,
    Memory,
    MemoryChange,
    MemoryEdit,
    MemoryEntry,
    MemoryLocation,
)

_Author = Literal["run", "gate", "approved", "person"]
_LABELS: dict[str, Any] = {"op": True, "entry": {"section"}}  # our own words, whatever a secret's value is


class MemoryRepository:
    def __init__(self, store: Store) -> None:
        self._store = store

    async def read(self, place: MemoryLocation) -> Memory:
        return await asyncio.to_thread(MemoryReader(place).memory)

    async def skill_file(self, place: MemoryLocation, name: str, file: str | None = None) -> str:
        """A Skill's SKILL.md, or a file beside it."""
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
        """A change for each edit. Repeating a `key` finishes what was begun, and does nothing twice."""
        changes = []
        for number, edit in enumerate(edits):
            identity = (
                place.origin,
                key,
                number,
                edit.op,
                edit.file,
                edit.target,
                edit.entry and edit.entry.section,
            )
            changes.append(await self._settle(place, _proposed(identity, edit, run), edit, "run", secrets))
        return changes

    async def add(self, place: MemoryLocation, entry: MemoryEntry) -> MemoryChange:
        """As a person, so that no run may reword or remove it."""
        edit = MemoryEdit(op="add", file=entry.file, entry=entry)
        return await self._settle(
            place, _proposed((place.origin, datetime.now(UTC)), edit, ""), edit, "person"
        )

    async def approve(self, place: MemoryLocation, change: MemoryChange) -> MemoryChange:
        logged = await self._store.memory_change(change.id)
        if not (logged and logged.edit):
            raise LoopwrightError(f"Change {change.id} is not pending. See `loopwright memory pending`.")
        return await self._settle(place, change, logged.edit, "approved")

    async def conclude(
        self, place: MemoryLocation, change: MemoryChange, decision: GateDecision, asks: str
    ) -> MemoryChange:
        """Of a candidate. `change` carries what the gate found, and `asks` why a person must agree too."""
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
                undone = await asyncio.to_thread(draft, place, undoing(change))
                if undone.new == undone.old or await asyncio.to_thread(
                    undone.write, f"Revert change {change.id}"
                ):
                    return await self._store.mark_memory_change(change, "reverted")
        raise restless(change.file)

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
                return await _Settling(self._store, place, change, edit, author, secrets).run()

        # Shielded: a cancelled caller must not give up the lock while a thread is still writing.
        return await asyncio.shield(settle())


class _Settling:
    """One edit's way into its file or the queue, under the lock."""

    def __init__(
        self,
        store: Store,
        place: MemoryLocation,
        change: MemoryChange,
        edit: MemoryEdit,
        author: _Author,
        secrets: Sequence[str],
    ) -> None:
        self._store, self._place, self._change = store, place, change
        self._edit, self._author, self._secrets = edit, author, secrets
        self._was_held = author in ("gate", "approved")

    async def run(self) -> MemoryChange:
        logged = await self._store.memory_change(self._change.id)
        if logged and logged.finished and not (self._was_held and logged.edit):
            return logged.change
        if await asyncio.to_thread(self._holds_secret):
            blank = {
                "after": None,
                "reason": "",
                "output": "",
                "file": mask(self._change.file, self._secrets),
            }
            self._change = self._change.model_copy(update=blank)
            return await self._log("skipped", "It holds a secret, and secrets never enter memory.")
        begun = logged.change if logged and not logged.finished else None
        for _ in range(TRIES):
            if settled := await self._try(begun):
                return settled
        return await self._trouble("pending", restless(self._edit.file))

    async def _try(self, begun: MemoryChange | None) -> MemoryChange | None:
        """None if the file changed meanwhile. `begun` is what a writer that died was about to do."""
        try:
            next_ = await asyncio.to_thread(draft, self._place, [self._edit], self._author == "person")
        except LoopwrightError as error:
            return await self._trouble("skipped", error)
        if next_.skipped and begun:
            self._change = begun
            return await self._finish()
        shown, now = self._change.before, self._masked(next_.before)
        if self._was_held and shown and now and shown.text != now.text:
            return await self._log("skipped", "The entry has been edited since this change was proposed.")
        entries = {
            "before": next_.before,
            "after": next_.after or (self._edit.entry if next_.skipped else None),
        }
        self._change = self._change.model_copy(update={side: self._masked(e) for side, e in entries.items()})
        if next_.skipped:
            return await self._log("skipped", next_.skipped)
        if self._author == "run" and self._edit.proposed and self._edit.file != STATE:
            if self._edit.gated or next_.has_suite:
                return await self._log("candidate", "It waits to be tried on held-out cases.")
            self._change.evaluation = "Not evaluated: the Skill has no suite."
        if self._author in ("run", "gate") and (why := _needs_approval(self._edit, next_)):
            return await self._log("pending", why)
        if self._author == "run":  # an approved edit stays pending instead, until it is in the file
            await self._store.log_memory_change(self._place.origin, self._as("applied"), False)
        try:
            written = await asyncio.to_thread(next_.write, self._as("applied").summary)
        except LoopwrightError as error:
            return await self._trouble("pending", error)
        return await self._finish() if written else None

    async def _finish(self) -> MemoryChange:
        try:
            await asyncio.to_thread(archive, self._place, self._change)
        except LoopwrightError as error:
            return await self._log("applied", f"It was not archived. {error}")
        return await self._log("applied")

    async def _trouble(self, state: ChangeState, error: LoopwrightError) -> MemoryChange:
        """A person is there to put it right; a run is not."""
        if self._author not in ("run", "gate"):
            raise error
        return await self._log(state, str(error))

    async def _log(self, state: ChangeState, note: str = "") -> MemoryChange:
        repo, change = self._place.origin, self._as(state, note)
        if state in ("pending", "candidate"):
            return await self._store.hold_memory_change(repo, change, self._edit)
        await self._store.log_memory_change(repo, change)
        return change

    def _as(self, state: ChangeState, note: str = "") -> MemoryChange:
        return self._change.model_copy(update={"state": state, "note": note, "at": datetime.now(UTC)})

    def _holds_secret(self) -> bool:
        return any(
            holds_secret(text, self._secrets) for text in _texts(self._edit.model_dump(exclude=_LABELS))
        )

    def _masked(self, entry: MemoryEntry | None) -> MemoryEntry | None:
        """A person may have written a secret into the file. It goes no further."""
        return entry and MemoryEntry.model_validate(_mask_all(entry.model_dump(), self._secrets))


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


def _needs_approval(edit: MemoryEdit, next_: PendingWrite) -> str:
    if edit.needs_approval:
        return edit.needs_approval
    if edit.file.startswith(USER_PREFIX):
        return "It changes your own Skills, which every project reads."
    if next_.before and not next_.before.ours:
        return "It changes an entry that a person wrote."
    return ""


def _root(place: MemoryLocation, file: str) -> str:
    return place.user_home if file.startswith(USER_PREFIX) and place.user_home else place.repo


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
