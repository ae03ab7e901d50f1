import os
import subprocess
import uuid
from typing import get_args

import pytest
from thrift import one_copy_of_etc, system_searched_once

from loopwright.adapters.git.mirror import Mirrors
from loopwright.adapters.git.worktrees import Worktrees
from loopwright.adapters.sandbox.backends import sandboxes
from loopwright.adapters.store.database import Store
from loopwright.domain.workspace.environment import CommandEnvironment, SandboxMode, Workspace
from loopwright.domain.workspace.install_requests import InstallRequest
from loopwright.settings import Settings


class Project:
    """A user's repository, a loopwright home, and one workspace."""

    def __init__(self, root, mode, bwrap):
        self.path, self.home, self.bwrap = root / "mon dépôt: a,b", root / "lw home: é", bwrap
        self.store = None
        self.settle_in(self.home)
        self.site = CommandEnvironment(repo=str(self.path), sandbox=mode)
        self.workspace = None
        self.path.mkdir()
        self.git("init", "-b", "main")
        self.commit_as_user({"a.txt": "one\n", ".gitignore": ".env\n"})

    @property
    def repo(self):
        return self.site.repo

    def move_to(self, path):
        self.path, self.site = path, self.site.model_copy(update={"repo": str(path)})

    def plainly(self):
        """Under names that PATH can hold."""
        self.move_to(self.path.rename(self.path.with_name("mon dépôt")))
        self.settle_in(self.home.with_name("lw home é"))

    def settle_in(self, home, own_ports=tuple):
        self.home, self.mirrors = home, Mirrors(home)
        self.sandboxes = sandboxes(Settings(bwrap_path=self.bwrap), own_ports)
        self.worktrees = Worktrees(home, self.mirrors, self.sandboxes, self.store)

    def configure(self, **settings):
        self.site = CommandEnvironment(**self.site.model_dump() | settings)

    async def afresh(self, commit=None, run=None):
        """Go on in a new worktree, of a new run unless one is named."""
        self.workspace = await self.new_workspace(commit)
        self.workspace.run = run or self.workspace.run

    def git(self, *arguments):
        line = ["git", "-c", "user.name=U", "-c", "user.email=u@example.com", "-c", "maintenance.auto=false"]
        line += map(str, arguments)
        return subprocess.run(line, cwd=self.path, check=True, capture_output=True, text=True).stdout.strip()

    def put(self, files, mode=0o644):
        for name, text in files.items():
            (self.path / name).parent.mkdir(parents=True, exist_ok=True)
            (self.path / name).write_text(text)
            (self.path / name).chmod(mode)

    def commit_as_user(self, files):
        self.put(files)
        self.git("add", "-A")
        self.git("commit", "-m", "Change")
        self.base = self.git("rev-parse", "HEAD")

    def fingerprint(self):
        """Every file in the checkout and its git directory."""
        return {path: path.read_bytes() for path in self.path.rglob("*") if path.is_file()}

    async def new_workspace(self, commit=None):
        if commit is None:
            await self.mirrors.fetch(self.repo, self.base)
        key = uuid.uuid4().hex
        return Workspace(key=key, run=key, queue="here", commit=commit or self.base)

    async def handle(self):
        self.workspace = self.workspace or await self.new_workspace()
        return self.site, self.workspace

    async def run(self, command, timeout=60):
        return await self.worktrees.run(*await self.handle(), command, timeout)

    async def sh(self, command):
        result = await self.run(f"set -e; {command}")
        assert result.exit_code == 0, result.output
        return result.output

    async def read(self, path):
        return await self.worktrees.read_file_or_image(*await self.handle(), path)

    async def write(self, path, data):
        await self.worktrees.write(*await self.handle(), path, data)

    async def commit(self, command=":"):
        await self.sh(command)
        return await self.worktrees.commit(*await self.handle(), "Work")

    async def install(self, *packages):
        if not self.store:
            self.store = Store(self.path.parent)
            await self.store.migrate()
            self.settle_in(self.home)
        return await self.worktrees.install(
            *await self.handle(), InstallRequest(packages=packages, reason="r")
        )

    async def changed(self, commit):
        return await self.mirrors.changed(self.repo, self.base, commit)


@pytest.fixture
def _thrift():
    with system_searched_once(), one_copy_of_etc():
        yield


@pytest.fixture(params=get_args(SandboxMode))
def either(request, tmp_path, _thrift):
    """A project in each sandbox mode."""
    bwrap = request.getfixturevalue("bwrap") if request.param == "bubblewrap" else None
    return Project(tmp_path, request.param, bwrap)


@pytest.fixture
def boxed(tmp_path, bwrap, _thrift):
    return Project(tmp_path, "bubblewrap", bwrap)


@pytest.fixture
def project(tmp_path):
    return Project(tmp_path, "none", None)


@pytest.fixture
def nap():
    """A long sleep that no other process on the machine shares."""
    return f"sleep 170.{int.from_bytes(os.urandom(4))}"
