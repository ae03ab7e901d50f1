"""Gather what was known before a case's commit: memory, and the transcripts of earlier runs."""

import asyncio
import contextlib
from datetime import datetime
from pathlib import Path

from loopwright.adapters.git.command import Git
from loopwright.adapters.git.reading import file_tree
from loopwright.adapters.host.files import decode
from loopwright.adapters.store.database import Store, Tx
from loopwright.domain.common.errors import LoopwrightError
from loopwright.domain.common.text import unix_lines
from loopwright.domain.llm.transcripts import transcript
from loopwright.features.evals.logic.copies import MemoryCopy, came_from, shown_in
from loopwright.features.evals.logic.lessons import TranscriptHistory
from loopwright.features.evals.logic.past import Past
from loopwright.features.evals.logic.suites import EvalCase, Suite
from loopwright.features.evals.schema.results import SuiteSummary
from loopwright.features.memory.io.reading import MemoryReader
from loopwright.features.memory.schema.entries import (
    AGENTS,
    KNOWLEDGE,
    USER_PREFIX,
    MemoryChange,
    MemoryLocation,
)

_EARLIER_RUNS, _MOST_SEARCHED = 50, 5000


async def memory_before(
    store: Store, place: MemoryLocation, memory: MemoryCopy, case: EvalCase
) -> MemoryCopy:
    """Return as much of `memory`, a copy of the one at `place`, as the case may be given."""
    if not (moment := case.memory_before) or not memory.files:
        return memory
    changes = await store.read(_applied, place.origin) if await store.exists() else []

    def cut() -> MemoryCopy:
        texts = _committed(place, memory, case.commit or "HEAD", moment) | _untouched(place, memory, moment)
        return Past(moment, texts, changes).of(memory)

    return await asyncio.to_thread(cut)


def earlier_transcripts(tx: Tx, run: str, suite: Suite, before: datetime | None = None) -> TranscriptHistory:
    """Gather the transcripts of earlier runs in the repository, except those that saw one of the cases."""
    keys = tx.records.ended_before(run, _MOST_SEARCHED if before else _EARLIER_RUNS)
    if before:
        keys = [key for key in keys if (ended := tx.records.bare(key).ended_at) and ended <= before]
    history = TranscriptHistory()
    for key in reversed(keys[:_EARLIER_RUNS]):
        entries = tx.transcripts.ends(key, 100) if not tx.results.get(key, SuiteSummary) else []
        if entries and not shown_in(suite.cases, [transcript(entries, 10**9)]):
            status = tx.records.status(key)
            if not any(came_from(case, status.id) for case in suite.cases):
                history = history.after(entries, f"{status.status}. {status.reason}")
    return history


def _applied(tx: Tx, origin: str) -> list[MemoryChange]:
    return tx.memory.changes(origin, "applied")[::-1]


def _committed(place: MemoryLocation, memory: MemoryCopy, commit: str, moment: datetime) -> dict[str, str]:
    git = Git.as_user(Path(place.repo))
    last = git("rev-list", "-1", "--first-parent", f"--min-age={int(moment.timestamp())}", commit, "--")
    if not last:
        return {}
    then = place.model_copy(update={"at": last, "user_home": "", "knowledge": []})
    texts, tree = MemoryReader(then).texts(), file_tree(git, last)
    for file in (file for file in memory.files if file.startswith(f"{KNOWLEDGE}/")):
        # A copy holds knowledge in its usual folder, wherever the setting says that it lies.
        inside = file.removeprefix(f"{KNOWLEDGE}/")
        is_moved = any(Path(inside).is_relative_to(folder) for folder in place.knowledge)
        texts.setdefault(file, tree.read(inside if is_moved else file))
    return texts


def _untouched(place: MemoryLocation, memory: MemoryCopy, moment: datetime) -> dict[str, str]:
    """Return the files that were last written before the moment. An agent file is a person's settings."""
    found = {file: text for file, text in memory.files.items() if file.startswith(f"{AGENTS}/")}
    for file, text in memory.files.items():
        inside = file.removeprefix(f"{KNOWLEDGE}/")
        paths = [Path(place.repo, file), Path(place.repo, inside), Path("/", inside)]
        for path in [Path(place.user_home, file[2:])] if file.startswith(USER_PREFIX) else paths:
            with contextlib.suppress(OSError, LoopwrightError):
                is_old = path.is_file() and path.stat().st_mtime < moment.timestamp()
                if is_old and unix_lines(decode(path.read_bytes()).text) == unix_lines(text):
                    found[file] = text
    return found
