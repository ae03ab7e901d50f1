"""What a transaction may write while others write too.

In SQLite a writer is always alone. In PostgreSQL it is alone unless its caller names a lock. It may then
write only what its locks cover: at any other write it is rolled back, and run again alone. So a missing lock
costs time, and no data. Locks are taken in one order, which rules out a deadlock.

Reads are not checked. A function that decides from another tree's rows must take that tree's lock, or use
`Store.write`.
"""

import re
from enum import IntEnum
from typing import NamedTuple

from sqlalchemy import bindparam, select

from loopwright.adapters.store.schema import runs
from loopwright.adapters.store.statements import Statements

_ROOT = select(runs.c.root).where(runs.c.key == bindparam("key"))
_ROOTS_KEPT = 20_000


class Scope(IntEnum):
    """These are in the order in which they are taken. Blobs and the day's account follow, at the commit."""

    TREE = 1
    """It covers a root run and its children: their records, budgets, transcripts and results."""
    ROUTINE = 2
    FOLLOWER = 3
    REPOSITORY = 4
    """It covers what a repository's runs decide about each other: standings, revisions and claims."""
    MEMORY = 5
    TABLE = 6
    """It covers a table that no other depends on."""


class Lock(NamedTuple):
    scope: Scope
    name: str


def tree_lock(root: str) -> Lock:
    return Lock(Scope.TREE, root)


def routine_lock(name: str) -> Lock:
    return Lock(Scope.ROUTINE, name)


def follower_lock(key: str) -> Lock:
    return Lock(Scope.FOLLOWER, key)


def repository_lock(repo: str) -> Lock:
    return Lock(Scope.REPOSITORY, repo)


def memory_lock(repo: str) -> Lock:
    return Lock(Scope.MEMORY, repo)


def table_lock(name: str) -> Lock:
    return Lock(Scope.TABLE, name)


def run_of(key: str) -> str:
    """The key of an effect, a conversation or a workspace begins with its run's."""
    return re.split("[/-]", key, maxsplit=1)[0]


class MustBeAlone(BaseException):
    """The transaction has to begin again, as the only writer. No handler inside it may stop that."""


class Locks:
    """The locks of one transaction. `roots` is the store's memory of each run's root, which never changes."""

    def __init__(self, sql: Statements, roots: dict[str, str], is_alone: bool) -> None:
        self._sql, self._roots, self.is_alone = sql, roots, is_alone
        self._held: list[Lock] = []

    def take(self, lock: Lock) -> bool:
        """Wait for a lock, before reading what it covers. Return False if nothing had to be taken."""
        if self.is_alone or lock in self._held:
            return False
        if self._held and lock < self._held[-1]:
            raise MustBeAlone
        self._held.append(lock)
        self._sql.lock(f"{lock.scope.name} {lock.name}")
        return True

    def take_tree(self, run: str) -> None:
        if not self.is_alone:
            self.take(self._tree_of(run))

    def under(self, lock: Lock) -> Statements:
        """Begin a write. It is too late to take the lock now, since the write may rest on an earlier read."""
        return self._sql if self.is_alone or lock in self._held else self.alone()

    def in_tree(self, run: str) -> Statements:
        return self._sql if self.is_alone else self.under(self._tree_of(run))

    def alone(self) -> Statements:
        if not self.is_alone:
            raise MustBeAlone
        return self._sql

    def none_needed(self) -> Statements:
        """Begin a write that is right whatever others write: it rests on no read, and cannot clash."""
        return self._sql

    def _tree_of(self, run: str) -> Lock:
        if not (root := self._roots.get(run)):
            if not (root := self._sql.scalar(_ROOT, key=run)):
                raise MustBeAlone
            if len(self._roots) >= _ROOTS_KEPT:
                self._roots.clear()
            self._roots[run] = root
        return tree_lock(root)
