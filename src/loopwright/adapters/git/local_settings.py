"""The settings for version managers that the owner keeps in their checkout, and out of git. This blocks."""

import os
from pathlib import Path

import tomli_w

from loopwright.adapters.git.command import Git
from loopwright.adapters.sandbox import conda
from loopwright.adapters.sandbox.cargo import cargo_files
from loopwright.adapters.sandbox.dependencies import DependencyMount
from loopwright.adapters.sandbox.mise import FOLDERS, Mise, config_names
from loopwright.adapters.sandbox.settings_files import keep, table_of, text_of
from loopwright.domain.common.text import digest
from loopwright.domain.workspace import tool_settings
from loopwright.domain.workspace.environment import CommandEnvironment
from loopwright.domain.workspace.tool_settings import CARGO_FILES, VERSION_FILES

_MANIFESTS = (
    *("pyproject.toml", "setup.py", "requirements.txt", "package.json", "Cargo.toml", "go.mod", "Gemfile"),
    *("pom.xml", "mise.toml", ".mise.toml", ".tool-versions"),
)


def local_settings(site: CommandEnvironment, tracked: list[Path], mirror: Path) -> list[DependencyMount]:
    """Offer copies of them that lack their secrets. The copies are kept in the mirror's folder."""
    texts = {path: _public(site.repo / path) for path in _local_files(site, tracked)}
    copies = mirror / "local-settings" / digest(texts)
    for path, text in texts.items():
        keep(copies / path, text)
    return [DependencyMount(path=path, owner=copies) for path in texts]


def withheld_variables(site: CommandEnvironment, tracked: list[Path]) -> dict[str, Path]:
    """Map each variable that the owner sets for mise, Cargo or conda, and commands lack, to its file."""
    files = [*cargo_files(site), *(site.repo / path for path in _local_files(site, tracked))]
    files += Mise(site).files() if site.toolchain.variables.keys() >= FOLDERS else []
    found = {name: file for file in files for name in tool_settings.withheld_variables(table_of(file))}
    return found | dict(conda.withheld_variables(site))


def _local_files(site: CommandEnvironment, tracked: list[Path]) -> list[Path]:
    repo, start = Path(site.repo), Path(site.folder)
    folders = {start, *start.parents, *(path.parent for path in tracked if path.name in _MANIFESTS)}
    names = (*VERSION_FILES, *CARGO_FILES, *config_names(site.toolchain))
    present = {
        folder / name for folder in folders for name in names if os.access(repo / folder / name, os.R_OK)
    }
    if not (absent := sorted(present.difference(tracked))):
        return []
    # A file that the checkout tracks is absent because this commit does without it.
    git = Git.as_user(repo).using(GIT_LITERAL_PATHSPECS="1")
    paths = [Path(os.fsdecode(name)) for name in git.entries("ls-files", "-z", "--others", "--", *absent)]
    return [path for path in paths if not (repo / path).is_symlink()]


def _public(file: Path) -> str:
    if file.name in VERSION_FILES:
        return tool_settings.versions_only(text_of(file))
    if file.parent.name == ".cargo":
        return tomli_w.dumps(tool_settings.public_cargo(table_of(file), ""))
    return tomli_w.dumps(tool_settings.public_mise(table_of(file)))
