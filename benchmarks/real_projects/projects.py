"""Downloads a project, makes it a repository, and sets it up as its owner would."""

import hashlib
import os
import shutil
import subprocess
import sys
import tomllib
import urllib.request
from dataclasses import dataclass
from pathlib import Path

from tests.support.harness import git

from loopwright.domain.common.errors import LoopwrightError

# The rig replaces HOME and PATH, so the programs of the shell that started the benchmark are noted first.
_TOOL_HOMES = {"RUSTUP_HOME": Path.home() / ".rustup", "PYENV_ROOT": Path.home() / ".pyenv"}
_TOOLS = {name: os.environ.get(name, str(path)) for name, path in _TOOL_HOMES.items() if path.is_dir()}
# A project's owner would not have loopwright's own environment activated, with its pytest and plugins.
_PATH = os.pathsep.join(each for each in os.get_exec_path() if not Path(each).is_relative_to(sys.prefix))


@dataclass(frozen=True)
class Project:
    name: str
    language: str
    version: str
    archive: str
    sha256: str
    setup: str
    check: str
    shell: str = "true"
    folder: str = "."
    monorepo: bool = False


def listed_projects() -> list[Project]:
    tables = tomllib.loads(Path(__file__).with_name("projects.toml").read_text())
    return [Project(name, **table) for name, table in tables.items()]


def debian_mirror() -> str:
    listing = ("apt-get", "indextargets", "--format", "$(REPO_URI)", "Origin: Debian", "Label: Debian")
    found = subprocess.run(listing, capture_output=True, text=True).stdout if shutil.which("apt-get") else ""
    if not found:
        raise LoopwrightError("apt knows no Debian mirror. Name one with --mirror.")
    return found.split()[0]


class Owner:
    """Someone who works on one project, with a home and tools of their own."""

    def __init__(self, project: Project, folder: Path) -> None:
        self.project, self._folder = project, folder / project.name
        self.checkout = self._folder / "checkout"

    def set_up(self, mirror: str) -> None:
        ready = self._folder / "ready"
        if ready.exists():
            return
        shutil.rmtree(self._folder, ignore_errors=True)
        for name in ("home", "tools/bin"):
            (self._folder / name).mkdir(parents=True)
        self._unpack(mirror)
        git(self.checkout, "init", "-qb", "main")
        git(self.checkout, "add", "--all", "--force")
        git(self.checkout, "commit", "-qm", "Release")
        git(self.checkout, "tag", "-am", "Release", self.project.version)
        done = self.type(self.project.setup, self.checkout)
        if done.returncode:
            output = (done.stdout + done.stderr)[-3000:]
            raise LoopwrightError(f"{self.project.name} cannot be set up in the shell:\n{output}")
        ready.touch()

    def clone(self) -> Path:
        """Return a new clone, in which nothing is installed."""
        shutil.rmtree(clone := self._folder / "clone", ignore_errors=True)
        git(self._folder, "clone", "-q", self.checkout, clone)
        return clone

    def type(self, command: str, folder: Path) -> subprocess.CompletedProcess[str]:
        tools = self._folder / "tools"
        own = {"HOME": str(self._folder / "home"), "TOOLS": str(tools), "PATH": f"{tools}/bin:{_PATH}"}
        return subprocess.run(
            ["bash", "-c", command],
            cwd=folder,
            env=os.environ | _TOOLS | own,
            stdin=subprocess.DEVNULL,
            capture_output=True,
            text=True,
        )

    def _unpack(self, mirror: str) -> None:
        with urllib.request.urlopen(f"{mirror.rstrip('/')}/{self.project.archive}", timeout=60) as response:
            data = response.read()
        if hashlib.sha256(data).hexdigest() != self.project.sha256:
            raise LoopwrightError(f"{self.project.archive} is not the archive that the list names.")
        (self._folder / "archive").write_bytes(data)
        self.checkout.mkdir()
        unpack = ("tar", "-xf", "../archive", "--strip-components=1", "--no-same-owner")
        subprocess.run(unpack, cwd=self.checkout, check=True)
