"""A repository's memory and Skills. Nothing here needs a key or a running stack."""

import asyncio
from collections.abc import Sequence
from pathlib import Path

from loopwright.account import user_home
from loopwright.adapters.git.checkout import find_root
from loopwright.adapters.git.remotes import Remote
from loopwright.adapters.host.fates import refresh_fates
from loopwright.adapters.store.memory_outcomes import spending
from loopwright.client.session import Session
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.secrets import holds_secret
from loopwright.domain.common.text import is_url, printable, refuse_url
from loopwright.domain.runs.fates import TAKEN
from loopwright.domain.runs.spec import memory_location_for
from loopwright.features.memory.io.corrections import Corrections
from loopwright.features.memory.io.credit import read_credits
from loopwright.features.memory.io.folders import Disk, locked, make_home
from loopwright.features.memory.io.folding import Folded
from loopwright.features.memory.io.reading import MemoryReader, errors_about
from loopwright.features.memory.io.repository import MemoryRepository
from loopwright.features.memory.io.writer import today
from loopwright.features.memory.logic import history
from loopwright.features.memory.logic.lint import Problem
from loopwright.features.memory.logic.rechecks import with_standings
from loopwright.features.memory.logic.skills import new_skill, read_skill, skill_slug
from loopwright.features.memory.logic.stats import MemoryStats, Usage, stats_of
from loopwright.features.memory.schema import entries as schema
from loopwright.features.memory.schema.entries import SKILLS, USER_PREFIX, MemoryChange, Skill
from loopwright.settings import load_settings


class ProjectMemory:
    def __init__(self, session: Session, repo: str | Path) -> None:
        url = str(repo) if is_url(str(repo)) else ""
        root = Remote.at(session.settings.home, url).refresh() if url else find_root(Path(repo).absolute())
        self._home, self._store = session.settings.home, session.store
        self._progress = session.progress
        self._repository = MemoryRepository(session.store)
        self.place = memory_location_for(str(root), load_settings(root, home=self._home), str(user_home()))
        if url:
            self.place.url, self.place.on, self.place.user_home = url, "branch", ""

    async def read(self) -> schema.Memory:
        """Return memory as its files have it, with what is known of its facts' evidence and branches."""
        memory = await self._repository.read(self.place)
        if not await self._store.exists():
            return memory
        memory = with_standings(memory, await self._store.evidence_standings(self.place.origin))
        for entry in memory.all_entries:
            # The files go on naming a merged branch until a run has checked the fact.
            if entry.only_on and await self._is_merged(entry.run, entry.only_on):
                entry.only_on = None
        return memory

    async def _is_merged(self, run_id: str | None, branch: str) -> bool:
        if not (key := run_id and await self._store.find_run(run_id)):
            return False
        key = await self._store.newest_revision(key)
        await refresh_fates(self._store, self._home, [key])
        run = await self._store.status(key)
        return run.fate in TAKEN and run.branch == branch

    async def lint(self) -> list[Problem]:
        """Lint only the project's memory, so that the result is the same on every machine."""
        return await asyncio.to_thread(MemoryReader(self.place.model_copy(update={"user_home": ""})).lint)

    async def fold(self) -> Folded:
        """Write the notes into STATE.md, the Skills and the archive, and delete them."""
        return await self._repository.fold(self.place)

    async def log(self, limit: int | None = None) -> list[MemoryChange]:
        """Return the changes, newest first."""
        return await self._changes(None, limit)

    async def pending(self) -> list[MemoryChange]:
        """Return the oldest first."""
        return (await self._changes("pending"))[::-1]

    async def candidates(self) -> list[MemoryChange]:
        """Return the edits that wait for the gate, oldest first."""
        return (await self._changes("candidate"))[::-1]

    async def why(self, wanted: str) -> history.EntryHistory:
        return history.find_history(wanted, (await self.read()).all_entries, await self.log())

    async def revert(self, wanted: str) -> MemoryChange:
        """Take back a change, or the last change to an entry."""
        found = await self.why(wanted)
        change = next((change for change in found.changes if change.state == "applied"), None)
        if change is None:
            raise LoopwrightError(
                f"No applied change matches {wanted!r}. See `loopwright memory log`, or edit the file."
            )
        if change.after and not (found.entry and found.entry.raw == change.after.raw):
            where = (found.entry and found.entry.note) or change.file
            raise LoopwrightError(
                f"The entry has changed since {change.id}. Revert the later change, or edit {where}."
            )
        return await self._repository.revert(self.place, change)

    async def add(
        self, text: str, *, section: str | None = None, evidence: str | None = None, shows: str = ""
    ) -> MemoryChange:
        """Add a person's entry, by default a rule, or a fact if it has evidence, which must hold."""
        evidence = printable(evidence or "").strip()
        kind = history.section_to_add_to(section) if section else "facts" if evidence else "rules"
        if not text.strip():
            raise LoopwrightError("The entry is empty. Say what should be remembered.")
        if not evidence and (kind == "facts" or shows):
            raise LoopwrightError("A fact needs evidence. Give a command that shows it, with --evidence.")
        if shows and kind == "failures":
            raise LoopwrightError("A failure's command only reproduces it. Leave out --shows.")
        entry = schema.MemoryEntry(section=kind, text=printable(text).strip(), date=today())
        if evidence and kind == "failures":
            entry.repro = evidence
        elif evidence:
            entry.proof = schema.Proof(command=evidence, shows=printable(shows))
        _refuse_secrets(text, evidence, shows)
        make_home(self._home)
        if not await self._store.exists():
            await self._store.migrate()
        if entry.proof:
            # This import is late because it loads the sandbox, which no other command here needs.
            from loopwright.features.memory.io.own_evidence import require_evidence

            await require_evidence(self._store, self._home, self.place, entry.proof, self._progress)
        return await self._repository.add(self.place, entry)

    async def approve(self, ids: Sequence[str] | None = None) -> list[MemoryChange]:
        """Apply these changes, or all that are pending. A candidate is applied only by its id."""
        changes = await self._pending(ids)
        for change in changes:
            if change.state == "candidate" and not change.evaluation:
                change.evaluation = "Not evaluated: it was approved before the gate tried it."
        return [await self._repository.approve(self.place, change) for change in changes]

    async def reject(self, ids: Sequence[str] | None = None) -> list[MemoryChange]:
        """Drop these changes, or all that are pending. They are not asked about again."""
        return [await self._repository.reject(change) for change in await self._pending(ids)]

    async def stats(self) -> MemoryStats:
        memory, store, repo = await self.read(), self._store, self.place.origin
        if not await store.exists():
            return stats_of(memory, Usage(), {}, [], pending=0)
        await refresh_fates(store, self._home)
        given = await store.memory_counts(repo, ["given"])
        used = await store.memory_counts(repo, ["used", "named"])
        credits, spent = await read_credits(store, repo), await store.read(spending, repo)
        return stats_of(memory, Usage(given=given, used=used), credits, spent, len(await self.pending()))

    async def skill(self, name: str) -> Skill:
        return await asyncio.to_thread(MemoryReader(self.place).skill, name)

    async def skill_file(self, name: str, file: str | None = None) -> str:
        return await self._repository.skill_file(self.place, name, file)

    async def lint_skills(self, name: str | None = None, user: bool = False) -> list[Problem]:
        """Lint one Skill, or else all the project's or all the user's."""
        reader = MemoryReader(self.place)
        if name is None:
            return await asyncio.to_thread(reader.lint_skills, user)
        by_folder = f"{USER_PREFIX if user else ''}{SKILLS}/{name}/SKILL.md"
        problems = await asyncio.to_thread(reader.lint_skill, by_folder) if "/" not in name else []
        return problems or await asyncio.to_thread(reader.lint_skill, (await self.skill(name)).file)

    async def new_skill(self, name: str, description: str = "", user: bool = False) -> Skill:
        """Create the Skill on disk, where it can be edited, even if memory is kept on a branch."""
        _refuse_secrets(name, description)
        repo = refuse_url(self.place.origin)
        root = self.place.user_home if user else repo
        path, text = f"{SKILLS}/{skill_slug(name)}/SKILL.md", new_skill(name, description)
        file = USER_PREFIX + path if user else path
        async with locked(root):
            with errors_about(file):
                disk = Disk(root, confined=not user)
                made = await asyncio.to_thread(disk.swap, path, None, text.encode(), "")
        if not made:
            raise LoopwrightError(f"{file} exists already. Edit it, or choose another name.")
        return read_skill(text, file, str(Path(root, path)), [])

    async def _pending(self, ids: Sequence[str] | None) -> list[MemoryChange]:
        waiting = await self.pending() + (await self.candidates() if ids else [])
        pending = {change.id: change for change in waiting}
        if unknown := [each for each in ids or () if each not in pending]:
            raise LoopwrightError(f"{unknown[0]!r} is not a pending change. See `loopwright memory pending`.")
        return [change for change in pending.values() if ids is None or change.id in ids]

    async def _changes(
        self, state: schema.ChangeState | None, limit: int | None = None
    ) -> list[MemoryChange]:
        if not await self._store.exists():
            return []
        return await self._store.memory_changes(self.place.origin, state, limit)


async def note_discard(session: Session, key: str, run_id: str, reason: str) -> None:
    """Keep the reason as a lesson, and suspend what the run taught."""
    _refuse_secrets(reason)
    await Corrections(session.store, session.settings.home, lambda _: []).discarded(key, run_id, reason)


def _refuse_secrets(*texts: str) -> None:
    if any(map(holds_secret, texts)):
        raise LoopwrightError(
            "That looks like a secret, and secrets never enter memory. Leave its value out."
        )
