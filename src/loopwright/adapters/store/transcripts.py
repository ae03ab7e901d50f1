"""Conversations, append-only."""

import json
import time
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

from sqlalchemy import Select, bindparam, func, insert, select, text, update

from loopwright.adapters.store.locks import run_of, tree_lock
from loopwright.adapters.store.schema import Rows, conversations, messages
from loopwright.domain.common.base import Ref
from loopwright.domain.llm.attachments import image_tokens
from loopwright.domain.llm.transcripts import BYTES_A_TOKEN, Block, Preamble, TranscriptEntry, tool_calls
from loopwright.domain.runs.context import Run

_COLUMNS = select(messages.c.position, messages.c.conversation, messages.c.role, messages.c.content)
_ENTRIES = _COLUMNS.order_by(messages.c.position)
_ENTRY = _ENTRIES.where(messages.c.position == bindparam("at"))
_LATER = _ENTRIES.where(messages.c.conversation == bindparam("key"), messages.c.position > bindparam("after"))
_SAME = select(messages.c.position).filter_by(conversation=bindparam("key"), source=bindparam("source"))
_APPEND = text(
    "INSERT INTO messages (conversation, source, role, content, at, calls_tools) "
    "VALUES (:key, :source, :role, :content, :at, :calls_tools) "
    "ON CONFLICT (conversation, source) DO NOTHING RETURNING position"
).columns(messages.c.position)
_BEGAN = select(func.min(messages.c.at)).where(messages.c.conversation == bindparam("key"))
_BEGIN = insert(conversations)
_HEAD = select(conversations).where(conversations.c.key == bindparam("which"))
_AMEND = update(conversations).where(conversations.c.key == bindparam("which"))
_GROW = _AMEND.values(new_bytes=conversations.c.new_bytes + bindparam("size"))


@dataclass(frozen=True)
class ConversationRow:
    key: str
    root: str
    run: str
    role: str
    preamble: Ref
    steering: int
    known_tokens: int
    """The API counted this many tokens at the last reply."""
    new_bytes: int
    """This much was added since. An image counts as a text of as many tokens."""


class Transcripts(Rows):
    def begin(self, key: str, run: Run, role: str, preamble: Preamble) -> bool:
        """Return False if the conversation had begun already."""
        if fresh := not self._sql.first(_HEAD, which=key):
            dumped = preamble.model_dump_json()
            values = {"preamble": self._tx.blobs.put(dumped), "new_bytes": len(dumped)}
            values |= {"key": key, "root": run.root_key, "run": run.key, "role": role}
            self._locks.under(tree_lock(run.root_key)).send(_BEGIN, **values)
        return fresh

    def head(self, key: str) -> ConversationRow:
        return ConversationRow(*self._sql.one(_HEAD, which=key))

    def amend(self, key: str, **fields: Any) -> None:
        self._locks.in_tree(run_of(key)).send(_AMEND, which=key, **fields)

    def append(self, key: str, source: str, role: str, content: list[Block]) -> int:
        """Return the entry's position. A source that was appended before is not appended again.

        The tree's lock also makes its positions appear in order, so a reader can go on from the last it saw.
        """
        sql, dumped = self._locks.in_tree(run_of(key)), json.dumps(content)
        values = {
            "role": role,
            "content": dumped,
            "at": time.time(),
            "calls_tools": bool(tool_calls(content)),
        }
        if not (added := sql.returning(_APPEND, key=key, source=source, **values)):
            return int(sql.scalar(_SAME, key=key, source=source))
        if role == "user":
            sql.send(_GROW, which=key, size=len(dumped) + image_tokens(content) * BYTES_A_TOKEN)
        return int(added[0].position)

    def entries(self, key: str, after: int = 0) -> list[TranscriptEntry]:
        return _entries(self._sql.all(_LATER, key=key, after=after))

    def replies(self, key: str, turn: str) -> list[TranscriptEntry]:
        """Return the replies that an outside maker got in the launches of one turn."""
        of_turn = messages.c.source.startswith(f"{turn}/", autoescape=True)
        return self._load(_ENTRIES.where(of_turn).filter_by(conversation=key, role="assistant"))

    def of_makers(self, root: str) -> list[tuple[str, str]]:
        """List the run's and the conversation's key for each maker in a run and its children."""
        among = conversations.c.key.in_(_conversations_under(root)), conversations.c.role == "maker"
        rows = self._db.execute(select(conversations.c.run, conversations.c.key).where(*among))
        return [(run, key) for run, key in rows]

    def began(self, key: str) -> float:
        return self._sql.scalar(_BEGAN, key=key) or 0.0

    def entry(self, position: int) -> TranscriptEntry:
        return _entries(self._sql.all(_ENTRY, at=position))[0]

    def since(self, root: str, position: int, limit: int = 500) -> list[TranscriptEntry]:
        keys = _conversations_under(root)
        later = _ENTRIES.where(messages.c.conversation.in_(keys), messages.c.position > position)
        return self._load(later.limit(limit))

    def ends(self, root: str, count: int) -> list[TranscriptEntry]:
        """Return the first and the last `count` entries of a run."""
        keys = _conversations_under(root)
        last = select(messages.c.position).where(messages.c.conversation.in_(keys))
        last = last.order_by(messages.c.position.desc()).limit(count)
        entries = [*self.since(root, 0, count), *self._load(_ENTRIES.where(messages.c.position.in_(last)))]
        return list({entry.position: entry for entry in entries}.values())

    def _load(self, query: Select[int, str, str, str]) -> list[TranscriptEntry]:
        return _entries(self._db.execute(query))


def _entries(rows: Iterable[Any]) -> list[TranscriptEntry]:
    return [TranscriptEntry(position, key, role, json.loads(text)) for position, key, role, text in rows]


def _conversations_under(run: str) -> Select[str]:
    return select(conversations.c.key).where((conversations.c.root == run) | (conversations.c.run == run))
