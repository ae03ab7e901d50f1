"""A routine under a name of its own, and a remote for its repository."""

import secrets

from fake_github import REPOSITORY
from harness import CHECK, commit, git

from loopwright.client.home import Home
from loopwright.features.routines.schema.definitions import Trigger

GOAL = {"goal": "Make the answer 42", "checks": [CHECK]}
QUICK = {"kind": "script", "script": "quick.py"}


class Nightly:
    """One routine, under a name of its own."""

    def __init__(self, world):
        self.world, self.name, self.api = world, f"r{secrets.token_hex(3)}", Home().routines()

    async def add(self, run=None, template=None, **values):
        if run == QUICK:
            commit(self.world.repo, {"quick.py": "1 + 1\n"})
        values |= {"run": run or {}}
        return await self.api.add(
            self.name, values, template=template, github=REPOSITORY, repo=self.world.repo
        )

    async def fire(self, source="api", **about):
        return await self.api.outcome(
            self.name, await self.api.fire(self.name, Trigger(source=source, **about))
        )

    async def history(self):
        return await self.api.history(self.name)

    async def schedule(self):
        return (await self.api._session.temporal.connection())[0].get_schedule_handle(f"routine-{self.name}")


def clone(world, tmp_path):
    """Gives the repository a remote, and returns someone else's copy."""
    git(tmp_path, "clone", "-q", "--bare", world.repo, "remote.git")
    git(world.repo, "remote", "add", "origin", tmp_path / "remote.git")
    git(tmp_path, "clone", "-q", "remote.git", "theirs")
    return tmp_path / "theirs"


def branches(world):
    return git(world.repo, "branch", "--list", "loopwright/*").split()
